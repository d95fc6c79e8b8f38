//! The memory behind tensors.

use std::alloc;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::gpu::{Loan, Stream};
use crate::{Device, Error, Result};

/// Memory that any number of tensors view.
pub(crate) struct Storage {
    _owner: Box<dyn Send + Sync>,
    /// How many [`Claim`]s read it, or [`WRITER`].
    claims: AtomicUsize,
}

const WRITER: usize = usize::MAX;

impl Storage {
    /// Memory that lives for as long as `owner` does.
    pub fn kept_by(owner: impl Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { _owner: Box::new(owner), claims: AtomicUsize::new(0) })
    }

    /// New memory and its address, a multiple of 16. It is cleared on the CPU, but not on a card.
    pub fn allocate(device: &Device, bytes: usize) -> Result<(Arc<Self>, usize)> {
        if let Some(stream) = device.stream() {
            let memory = stream.allocate(bytes)?;
            let address = memory.address();
            return Ok((Self::kept_by(memory), address));
        }
        let memory = Host::new(bytes).ok_or_else(|| Error::OutOfMemory { device: device.to_string(), bytes })?;
        let address = memory.address;
        Ok((Self::kept_by(memory), address))
    }

    /// The same memory, for use on `guest` once `home` has done the work that it has now.
    pub fn lend(self: &Arc<Self>, home: &Stream, guest: &Stream) -> Result<Arc<Self>> {
        Ok(Self::kept_by(Loan::new(Arc::clone(self) as _, home, guest)?))
    }

    /// The right to read or to write, unless that would race with another thread. It never waits, so it cannot
    /// deadlock with a thread pool that runs other tasks in the middle of a call.
    pub fn claim(self: &Arc<Self>, write: bool) -> Option<Claim> {
        let next =
            |claims| if write { (claims == 0).then_some(WRITER) } else { (claims < WRITER - 1).then(|| claims + 1) };
        self.claims.fetch_update(Acquire, Relaxed, next).ok()?;
        Some(Claim { storage: Arc::clone(self), write })
    }
}

/// A use of host memory that is under way.
pub(crate) struct Claim {
    storage: Arc<Storage>,
    write: bool,
}

impl Claim {
    pub fn is_on(&self, storage: &Arc<Storage>) -> bool {
        Arc::ptr_eq(&self.storage, storage)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.storage.claims.fetch_sub(if self.write { WRITER } else { 1 }, Release);
    }
}

struct Host {
    address: usize,
    layout: alloc::Layout,
}

impl Host {
    fn new(bytes: usize) -> Option<Self> {
        let layout = alloc::Layout::from_size_align(bytes.max(1), 16).ok()?;
        // SAFETY: the size is not zero.
        let pointer = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { address: pointer.as_ptr() as usize, layout })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this address with this layout.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) }
    }
}

/// A buffer of cudarc's, which frees itself on its stream as the dropping thread knows that stream.
#[cfg(feature = "cudarc")]
pub(super) struct Foreign<T> {
    pub buffer: Option<Arc<cudarc::driver::CudaSlice<T>>>,
    pub stream: Stream,
}

#[cfg(feature = "cudarc")]
impl<T> Drop for Foreign<T> {
    fn drop(&mut self) {
        // This puts the free after gk's work from other threads, and makes the context current, which cudarc does not do
        // here although a default stream needs it. It fails only if the context is lost.
        let _ = self.stream.enqueue(|| {
            self.buffer = None;
            Ok(())
        });
    }
}
