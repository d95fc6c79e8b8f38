//! Where tensors live and ops run.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use crate::fork::PerProcess;
use crate::gpu::{GpuError, Stream};
use crate::settings::Settings;
use crate::{Result, Schedule, Tuning};

/// The CPU, or one stream of a CUDA card, with the settings that ops run under there. It is cheap to clone.
///
/// An op runs on the device of its first tensor. On a card it is queued on the device's stream, and the call returns
/// without waiting for it.
///
/// A setting that the device leaves open comes from the environment: `GK_SCHEDULE`, `GK_TUNE` or `GK_CHECK`. If one of
/// those has a value that means nothing, ops fail with [`Error::Setting`](crate::Error::Setting).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    stream: Option<Stream>,
    pub(crate) settings: Settings,
}

impl Device {
    /// The CPU, which interprets specs. It is the reference for results, and is not tuned for speed.
    pub fn cpu() -> Self {
        Self { stream: None, settings: Settings::default() }
    }

    /// A CUDA card. All devices that this gives for one card share a stream.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        static STREAMS: PerProcess<Mutex<BTreeMap<usize, Stream>>> = PerProcess::new();
        let mut streams = STREAMS.get().lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Self::from_stream(match streams.entry(ordinal) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(Stream::new(ordinal)?).clone(),
        }))
    }

    /// The first CUDA card, or the CPU if there is no card or no driver. A card that cannot be used is an error.
    pub fn best() -> Result<Self> {
        match Self::cuda(0) {
            Err(crate::Error::Gpu(GpuError::NoDriver { .. } | GpuError::NoCard { .. })) => Ok(Self::cpu()),
            other => other,
        }
    }

    /// A stream of your own. All of gk's work for this device, allocation included, is queued on it.
    #[cfg(feature = "cudarc")]
    pub fn from_cudarc(stream: std::sync::Arc<cudarc::driver::CudaStream>) -> Result<Self> {
        Ok(Self::from_stream(Stream::from_cudarc(stream)?))
    }

    /// Borrows a `CUstream`, such as PyTorch's current one.
    ///
    /// # Safety
    /// `stream` must be a stream of the card's primary context, and must outlive the device, its clones and the
    /// tensors on them. 0 and 1 are the legacy default stream, and 2 is the per-thread one. A tensor that is dropped
    /// during a graph capture lasts until gk's first allocation after it.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: usize) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        Ok(Self::from_stream(unsafe { Stream::from_raw(ordinal, stream)? }))
    }

    pub(crate) fn from_stream(stream: Stream) -> Self {
        Self { stream: Some(stream), settings: Settings::default() }
    }

    /// The same card and settings with a new stream, whose work can overlap that of others. The CPU stays as it is.
    pub fn with_new_stream(&self) -> Result<Self> {
        Ok(Self { stream: self.ordinal().map(Stream::new).transpose()?, settings: self.settings })
    }

    /// Forces a schedule wherever it applies, or with `None` leaves the choice to gk. Overrides `GK_SCHEDULE`.
    #[must_use]
    pub fn with_schedule(mut self, schedule: impl Into<Option<Schedule>>) -> Self {
        self.settings.schedule = Some(schedule.into());
        self
    }

    /// Whether a `dot` of f32 may round its operands to TF32, to run on the tensor cores. By default it may not,
    /// and with `NVIDIA_TF32_OVERRIDE=0` in the environment it never does.
    #[must_use]
    pub fn with_tf32(mut self, allowed: bool) -> Self {
        self.settings.tf32 = allowed;
        self
    }

    /// How hard to look for the fastest kernel. Overrides `GK_TUNE`.
    #[must_use]
    pub fn with_tuning(mut self, tuning: Tuning) -> Self {
        self.settings.tuning = Some(tuning);
        self
    }

    /// Whether the CPU device looks for elements that two points of a grid store to. Overrides `GK_CHECK`.
    #[must_use]
    pub fn with_checking(mut self, checking: bool) -> Self {
        self.settings.checking = Some(checking);
        self
    }

    /// Whether this is a CUDA card.
    pub fn is_cuda(&self) -> bool {
        self.stream.is_some()
    }

    /// The card's number, or `None` for the CPU.
    pub fn ordinal(&self) -> Option<usize> {
        self.stream.as_ref().map(Stream::ordinal)
    }

    /// The card's name, such as `NVIDIA H100 80GB HBM3`, or `CPU`.
    pub fn name(&self) -> &str {
        self.stream.as_ref().map_or("CPU", Stream::name)
    }

    /// Waits until all work queued on the device is done.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.stream.as_ref().map_or(Ok(()), Stream::synchronize)?)
    }

    #[doc(hidden)]
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    /// Equal for devices that can reach one another's memory.
    pub(crate) fn card_id(&self) -> Option<usize> {
        self.stream.as_ref().map(Stream::card_id)
    }
}

/// `cpu`, or `cuda:` and the card's number.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ordinal() {
            Some(ordinal) => write!(f, "cuda:{ordinal}"),
            None => f.write_str("cpu"),
        }
    }
}
