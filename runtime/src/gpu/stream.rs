//! Streams and events.

use std::sync::Arc;
use std::{fmt, ptr};

use super::GpuError;
use super::card::{Card, Owner};
use super::driver::Driver;
use super::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags, CUstreamCaptureStatus};
use crate::plan::Target;

/// `CU_STREAM_LEGACY`, which is another handle of stream zero.
const LEGACY: usize = 1;
/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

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
    /// `raw` must be 0, 1, 2 or a stream of the card's primary context, and must outlive the result, its clones and the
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

    /// The id of the capture that the stream is in, if any.
    pub(super) fn capture(&self) -> Result<Option<u64>, GpuError> {
        let _current = self.card.enter()?;
        let (mut status, mut id) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, 0);
        let (graph, nodes, node_count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive, the first two results are writable, and the others are optional.
        unsafe {
            self.card.driver.cuStreamGetCaptureInfo_v2(self.raw(), &mut status, &mut id, graph, nodes, node_count)?
        };
        Ok((status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE).then_some(id))
    }

    /// Runs `queue`, which gives the stream work, with the card's context current. That work follows all that gk has
    /// given to an equal stream on any thread.
    #[inline]
    pub(crate) fn enqueue<T>(&self, queue: impl FnOnce() -> Result<T, GpuError>) -> Result<T, GpuError> {
        let _current = self.card.enter()?;
        if self.raw == PER_THREAD { self.card.per_thread.append(self, queue) } else { queue() }
    }

    /// Waits until the stream's work is done.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        let _current = self.card.enter_relaxed()?;
        self.refuse_capture()?;
        // SAFETY: the stream is alive.
        self.enqueue(|| unsafe { self.card.driver.cuStreamSynchronize(self.raw()) })
    }

    /// Makes this stream's later work wait for the work that `other` has been given so far.
    ///
    /// An event must not cross the boundary of a capture: one from outside spoils it, and one from inside draws the
    /// waiting stream in, whose work then does not run. So the host waits in place of a graph, and the reverse fails.
    pub fn wait_for(&self, other: &Stream) -> Result<(), GpuError> {
        if self == other {
            return Ok(());
        }
        match (self.capture()?, other.capture()?) {
            (ours, theirs) if ours == theirs => {
                let event = other.enqueue(|| Event::record(other, CUevent_flags::CU_EVENT_DISABLE_TIMING))?;
                self.enqueue(|| event.hold(self))
            }
            (_, None) => other.synchronize(),
            (_, Some(_)) => Err(GpuError::CaptureBoundary),
        }
    }

    /// Asking the driver to wait during a capture would spoil the capture as well as fail.
    pub(super) fn refuse_capture(&self) -> Result<(), GpuError> {
        if self.is_capturing()? { Err(GpuError::Capturing) } else { Ok(()) }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        let handle = |stream: &Self| if stream.raw == LEGACY { 0 } else { stream.raw };
        ptr::eq(self.card, other.card) && handle(self) == handle(other)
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

// SAFETY: the driver's handles can be used from any thread.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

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

    /// Makes the later work of `stream` wait for this point.
    pub fn hold(&self, stream: &Stream) -> Result<(), GpuError> {
        let _current = stream.card.enter()?;
        // SAFETY: both are alive, and the driver keeps a destroyed event for as long as a stream waits on it.
        unsafe { stream.card.driver.cuStreamWaitEvent(stream.raw(), self.raw, 0) }
    }

    /// Waits until the card has passed this point.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        let _current = self.card.enter_relaxed()?;
        // SAFETY: the event is alive.
        unsafe { self.card.driver.cuEventSynchronize(self.raw) }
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
