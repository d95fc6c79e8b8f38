//! Kernels loaded on a card, each only once.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::card::Card;
use super::digest::Digest;
use super::sys::{CUfunction, CUfunction_attribute, CUmodule};
use super::{Compiler, GpuError, lock};
use crate::plan::{Kernel, Size, Target};

/// How many modules that no plan uses stay loaded, in case a later tuning run wants them.
const IDLE_MODULES: usize = 128;

/// A kernel's source, once it is decided which sizes are passed.
#[derive(Clone)]
pub(super) struct Source {
    pub name: String,
    pub text: String,
    /// The names of the passed sizes.
    pub passed: Vec<String>,
    /// Their values, as the kernel reads them.
    pub words: Vec<i64>,
    pub digest: Digest,
    /// What it compiles to, if a bundle has that.
    pub cubin: Option<Arc<Vec<u8>>>,
}

impl Source {
    pub fn new(kernel: &Kernel, is_passed: impl Fn(&Size) -> bool) -> Self {
        let mut passed = Vec::new();
        let (text, words) = kernel.render(|size| is_passed(size).then(|| passed.push(size.name.clone())).is_some());
        let digest = Digest::of(&kernel.name).and(&text);
        Self { name: kernel.name.clone(), digest, text, passed, words, cubin: None }
    }

    /// Its cubin: from its bundle, the disk cache or NVRTC.
    pub fn compile(&self, target: &Target) -> Result<Arc<Vec<u8>>, GpuError> {
        match &self.cubin {
            Some(cubin) => Ok(Arc::clone(cubin)),
            None => Ok(Arc::new(Compiler::get(target)?.compile_cached(&self.name, &self.text, target)?.image)),
        }
    }
}

/// A card's modules, by the digest of their source.
#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<Digest, Slot>>);

struct Slot {
    /// Locked while it is compiled, so that other threads wait rather than compile it too.
    module: Arc<(Mutex<()>, OnceLock<Arc<Module>>)>,
    used: Instant,
}

impl Modules {
    pub fn has(&self, digest: Digest) -> bool {
        lock(&self.0).get(&digest).is_some_and(|slot| slot.module.1.get().is_some())
    }

    /// The module for a source, which is loaded unless it has been.
    pub fn get(&self, card: &'static Card, source: &Source) -> Result<Arc<Module>, GpuError> {
        let shared = {
            let mut slots = lock(&self.0);
            let slot =
                slots.entry(source.digest).or_insert_with(|| Slot { module: Arc::default(), used: Instant::now() });
            slot.used = Instant::now();
            Arc::clone(&slot.module)
        };
        let (loading, loaded) = &*shared;
        let _loading = lock(loading);
        if let Some(module) = loaded.get() {
            return Ok(Arc::clone(module));
        }
        let module = Module::load(card, source)?;
        Ok(Arc::clone(loaded.get_or_init(|| Arc::new(module))))
    }

    /// Unloads the idle modules that were used longest ago.
    pub fn trim(&self) {
        let mut slots = lock(&self.0);
        let is_idle = |slot: &Slot| {
            Arc::strong_count(&slot.module) == 1
                && slot.module.1.get().is_none_or(|module| Arc::strong_count(module) == 1)
        };
        let mut idle: Vec<_> =
            slots.iter().filter(|(_, slot)| is_idle(slot)).map(|(digest, slot)| (slot.used, *digest)).collect();
        idle.sort();
        let removed: Vec<_> = idle.iter().rev().skip(IDLE_MODULES).map(|(_, digest)| slots.remove(digest)).collect();
        // Unloading can wait for the card, which other threads should not have to.
        drop(slots);
        drop(removed);
    }
}

/// A loaded kernel.
pub(super) struct Module {
    card: &'static Card,
    raw: CUmodule,
    pub function: CUfunction,
    /// Held while an attribute is raised.
    attributes: Mutex<()>,
}

// SAFETY: the driver's handles can be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    fn load(card: &'static Card, source: &Source) -> Result<Self, GpuError> {
        let cubin = source.compile(&card.target)?;
        let name = CString::new(&*source.name).unwrap_or_default();
        let _current = card.enter_relaxed()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the image is a whole cubin, by NVRTC's word or by its checksum.
        unsafe { card.driver.cuModuleLoadData(&mut raw, cubin.as_ptr().cast())? };
        let mut module = Self { card, raw, function: ptr::null_mut(), attributes: Mutex::new(()) };
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { card.driver.cuModuleGetFunction(&mut module.function, raw, name.as_ptr())? };
        Ok(module)
    }

    /// Lifts the function's limits to what a launch needs, or says why that launch could not work.
    pub fn admit(&self, kernel: &Kernel) -> Result<(), GpuError> {
        use CUfunction_attribute::*;
        let _current = self.card.enter_relaxed()?;
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the function is loaded, and `value` is writable.
            unsafe { self.card.driver.cuFuncGetAttribute(&mut value, attribute, self.function) }.map(|()| value as u32)
        };
        // SAFETY: the function is loaded.
        let set = |attribute, value: u32| unsafe {
            self.card.driver.cuFuncSetAttribute(self.function, attribute, value as i32)
        };
        let most = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if kernel.threads > most {
            let reason = format!("it has {} threads in a block, but room for {most}", kernel.threads);
            return Err(GpuError::Unlaunchable { kernel: kernel.name.clone(), reason });
        }
        let _raising = lock(&self.attributes);
        if kernel.shared_bytes > get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? {
            set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes)?;
        }
        if kernel.cluster > 8 {
            set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let Ok(_current) = self.card.enter_relaxed() else { return };
        // SAFETY: only tuning runs have launched it, and they waited for it. See `Runnable::adopt`.
        let _ = unsafe { self.card.driver.cuModuleUnload(self.raw) };
    }
}
