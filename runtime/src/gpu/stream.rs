//! Streams and events.

use std::sync::Arc;
use std::{fmt, ptr};

use super::GpuError;
use super::card::{Card, Owner};
use super::driver::Driver;
use super::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags, CUstreamCaptureStatus};
use crate::plan::Target;

/// A card and one of its streams. It is cheap to clone, and any thread can use it: the thread's current context is
/// left as it was.
#[derive(Clone)]
pub struct Stream {
    pub(super) card: &'static Card,
    raw: usize,
    /// What keeps `raw` alive, unless the caller does.
    _owner: Option<Owner>,
}

impl Stream {
    /// How many cards the driver sees.
    pub fn cards() -> Result<usize, GpuError> {
        Driver::get()?.cards()
    }

    /// Makes a new stream on a card.
    pub fn new(ordinal: usize) -> Result<Self, GpuError> {
        let card = Card::primary(ordinal)?;
        let _current = card.enter_relaxed()?;
        let mut raw = ptr::null_mut();
        // SAFETY: a context is current, and `raw` is writable.
        unsafe { card.driver.cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)? };
        Ok(Self { card, raw: raw as usize, _owner: Some(Arc::new(Created(card, raw as usize))) })
    }

    /// Uses a stream of cudarc's.
    #[cfg(feature = "cudarc")]
    pub fn from_cudarc(stream: Arc<cudarc::driver::CudaStream>) -> Result<Self, GpuError> {
        Ok(Self { card: Card::of(stream.context())?, raw: stream.cu_stream() as usize, _owner: Some(stream) })
    }

    /// Borrows a `CUstream`. After the first use of a card, this neither allocates nor calls the driver.
    ///
    /// # Safety
    /// `raw` must be zero or a stream of the card's primary context, and must outlive the result, its clones and the
    /// memory allocated from them.
    #[inline]
    pub unsafe fn from_raw(ordinal: usize, raw: usize) -> Result<Self, GpuError> {
        Ok(Self { card: Card::primary(ordinal)?, raw, _owner: None })
    }

    /// The card's number.
    pub fn ordinal(&self) -> usize {
        self.card.ordinal
    }

    /// The card's name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.card.name
    }

    /// What the planner needs to know of the card.
    pub fn target(&self) -> &Target {
        &self.card.target
    }

    /// Identifies the card and its context. Streams with equal ids can share memory and executables.
    pub fn card_id(&self) -> usize {
        ptr::from_ref(self.card) as usize
    }

    /// The `CUstream`.
    pub fn raw(&self) -> CUstream {
        self.raw as CUstream
    }

    /// Whether the stream's work is being recorded in a graph.
    pub fn is_capturing(&self) -> Result<bool, GpuError> {
        let _current = self.card.enter()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and `status` is writable.
        unsafe { self.card.driver.cuStreamIsCapturing(self.raw(), &mut status)? };
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Waits until the stream's work is done.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        let _current = self.card.enter_relaxed()?;
        self.refuse_capture()?;
        // SAFETY: the stream is alive.
        unsafe { self.card.driver.cuStreamSynchronize(self.raw()) }
    }

    /// Makes this stream's later work wait for the work that `other` has been given so far. The host does not wait.
    pub fn wait_for(&self, other: &Stream) -> Result<(), GpuError> {
        if self == other {
            return Ok(());
        }
        let event = Event::record(other, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        let _current = self.card.enter()?;
        // SAFETY: both are alive, and the driver keeps a destroyed event for as long as a stream waits on it.
        unsafe { self.card.driver.cuStreamWaitEvent(self.raw(), event.raw, 0) }
    }

    /// Asking the driver to wait during a capture would spoil the capture as well as fail.
    pub(super) fn refuse_capture(&self) -> Result<(), GpuError> {
        if self.is_capturing()? { Err(GpuError::Capturing) } else { Ok(()) }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.card, other.card) && self.raw == other.raw
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("card", &self.card.ordinal).field("raw", &self.raw()).finish()
    }
}

/// A stream that gk made.
struct Created(&'static Card, usize);

impl Drop for Created {
    fn drop(&mut self) {
        let Ok(_current) = self.0.enter_relaxed() else { return };
        // SAFETY: nothing refers to the stream now, and the driver lets its work finish.
        let _ = unsafe { self.0.driver.cuStreamDestroy_v2(self.1 as CUstream) };
    }
}

/// A point in a stream's work.
pub(super) struct Event {
    card: &'static Card,
    raw: CUevent,
}

impl Event {
    /// Marks the end of the work that `stream` has been given so far.
    pub fn record(stream: &Stream, flags: CUevent_flags) -> Result<Self, GpuError> {
        let (card, mut raw) = (stream.card, ptr::null_mut());
        let _current = card.enter()?;
        // SAFETY: a context is current, and `raw` is writable.
        unsafe { card.driver.cuEventCreate(&mut raw, flags as u32)? };
        let event = Self { card, raw };
        // SAFETY: both are alive, and of one context.
        unsafe { card.driver.cuEventRecord(raw, stream.raw())? };
        Ok(event)
    }

    /// The microseconds since an earlier event. The card must have passed both.
    pub fn since(&self, start: &Self) -> Result<f64, GpuError> {
        let _current = self.card.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both are alive, and `milliseconds` is writable.
        unsafe { self.card.driver.cuEventElapsedTime(&mut milliseconds, start.raw, self.raw)? };
        Ok(f64::from(milliseconds) * 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let Ok(_current) = self.card.enter() else { return };
        // SAFETY: nothing else refers to the event.
        let _ = unsafe { self.card.driver.cuEventDestroy_v2(self.raw) };
    }
}
