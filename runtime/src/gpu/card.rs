//! A card, in one context.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Arc, Mutex, OnceLock};

use super::driver::{Driver, refuse_fork};
use super::memory::Pools;
use super::module::Modules;
use super::per_thread::Sequence;
use super::sys::{CUcontext, CUdevice, CUdevice_attribute, CUstreamCaptureMode};
use super::{GpuError, lock};
use crate::plan::Target;

const OLDEST_SM: u32 = 75;

/// What keeps one of the driver's handles alive.
pub type Owner = Arc<dyn Send + Sync>;

/// A context and what gk keeps in it. Each lives as long as the process.
pub(super) struct Card {
    pub driver: &'static Driver,
    pub ordinal: usize,
    pub name: String,
    pub target: Target,
    pub l2_bytes: usize,
    /// `None` on a card with no stream-ordered allocator.
    pub pools: Option<Pools>,
    pub modules: Modules,
    /// Held while launches are timed, so that two tuning runs do not disturb each other.
    pub timing: Mutex<()>,
    pub per_thread: Sequence,
    context: CUcontext,
    /// Keeps a context that is not the primary one alive.
    _owner: Option<Owner>,
}

// SAFETY: the driver's handles can be used from any thread.
unsafe impl Send for Card {}
// SAFETY: as above.
unsafe impl Sync for Card {}

static CARDS: Mutex<Vec<&'static Card>> = Mutex::new(Vec::new());

impl Card {
    /// A card in its primary context, which is the one that PyTorch and the CUDA runtime use.
    #[inline]
    pub fn primary(ordinal: usize) -> Result<&'static Self, GpuError> {
        static RECENT: [OnceLock<&'static Card>; 64] = [const { OnceLock::new() }; 64];
        let slot = RECENT.get(ordinal);
        if let Some(card) = slot.and_then(OnceLock::get) {
            return Ok(card);
        }
        let card = Self::find(ordinal, None)?;
        Ok(slot.map_or(card, |slot| slot.get_or_init(|| card)))
    }

    /// A card in a context of the user's.
    #[cfg(feature = "cudarc")]
    pub fn of(context: &Arc<cudarc::driver::CudaContext>) -> Result<&'static Self, GpuError> {
        if context.is_primary() {
            Self::primary(context.ordinal())
        } else {
            Self::find(context.ordinal(), Some((context.cu_ctx().cast(), Arc::clone(context) as _)))
        }
    }

    /// `given` is a context to use in place of the primary one.
    fn find(ordinal: usize, given: Option<(CUcontext, Owner)>) -> Result<&'static Self, GpuError> {
        let driver = Driver::get()?;
        let count = driver.cards()?;
        if ordinal >= count {
            return Err(GpuError::NoCard { ordinal, count });
        }
        let (context, owner) = given.unzip();
        let (mut device, mut context) = (0, context.unwrap_or(ptr::null_mut()));
        // SAFETY: the card exists, and both results are writable.
        unsafe {
            driver.cuDeviceGet(&mut device, ordinal as i32)?;
            if owner.is_none() {
                driver.cuDevicePrimaryCtxRetain(&mut context, device)?;
            }
        }
        let mut cards = lock(&CARDS);
        if let Some(card) = cards.iter().find(|card| card.context == context) {
            return Ok(card);
        }
        let card = Box::leak(Box::new(Self::open(driver, ordinal, device, context, owner)?));
        cards.push(card);
        Ok(card)
    }

    fn open(
        driver: &'static Driver,
        ordinal: usize,
        device: CUdevice,
        context: CUcontext,
        _owner: Option<Owner>,
    ) -> Result<Self, GpuError> {
        use CUdevice_attribute::*;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the device exists, and `value` is writable.
            unsafe { driver.cuDeviceGetAttribute(&mut value, attribute, device) }.map(|()| value as u32)
        };
        let mut name = [0u8; 256];
        // SAFETY: `name` has that much room.
        unsafe { driver.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)? };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let sm = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if sm < OLDEST_SM {
            return Err(GpuError::OldCard { name, sm });
        }
        let target = Target {
            sm,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_per_multiprocessor: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        };
        let l2_bytes = get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        let mut card = Self {
            driver,
            ordinal,
            name,
            target,
            l2_bytes,
            pools: None,
            modules: Modules::default(),
            timing: Mutex::new(()),
            per_thread: Sequence::default(),
            context,
            _owner,
        };
        if get(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0 {
            let _current = card.enter_relaxed()?;
            card.pools = Some(Pools::new(driver, ordinal)?);
        }
        Ok(card)
    }

    /// Makes the card's context this thread's current one.
    #[inline]
    pub fn enter(&self) -> Result<Current, GpuError> {
        refuse_fork()?;
        let mut current = ptr::null_mut();
        // SAFETY: `current` is writable, and the context is never destroyed.
        unsafe {
            self.driver.cuCtxGetCurrent(&mut current)?;
            if current != self.context {
                self.driver.cuCtxPushCurrent_v2(self.context)?;
            }
        }
        Ok(Current { driver: self.driver, pushed: current != self.context, mode: None, _thread: PhantomData })
    }

    /// As [`Self::enter`], and also allows the calls that would otherwise spoil a graph capture on any stream.
    pub fn enter_relaxed(&self) -> Result<Current, GpuError> {
        let mut current = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is writable.
        unsafe { self.driver.cuThreadExchangeStreamCaptureMode(&mut mode)? };
        current.mode = Some(mode);
        Ok(current)
    }
}

/// Gives the thread back its own context and capture mode when dropped.
pub(super) struct Current {
    driver: &'static Driver,
    pushed: bool,
    mode: Option<CUstreamCaptureMode>,
    _thread: PhantomData<*const ()>,
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this undoes what was done on this same thread. It fails only once the driver has shut down.
        unsafe {
            if let Some(mode) = &mut self.mode {
                let _ = self.driver.cuThreadExchangeStreamCaptureMode(mode);
            }
            if self.pushed {
                let _ = self.driver.cuCtxPopCurrent_v2(&mut ptr::null_mut());
            }
        }
    }
}
