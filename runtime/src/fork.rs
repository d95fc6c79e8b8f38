//! What survives `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held stays held. Whatever a CPU call locks
//! is therefore in a [`PerProcess`], which a child makes afresh, and whatever it initialises once is in a
//! `once_cell::race::OnceBox`, which never waits. A CUDA call is refused before it locks anything.

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{fmt, ptr};

/// How many forks lie between this process and the ancestor that first asked.
#[inline]
pub(crate) fn generation() -> u64 {
    static FORKS: AtomicU64 = AtomicU64::new(0);
    static COUNTING: AtomicBool = AtomicBool::new(false);
    // Threads that race here count each fork twice, which does no harm.
    if !COUNTING.load(Acquire) {
        #[cfg(unix)]
        {
            extern "C" fn count() {
                FORKS.fetch_add(1, Relaxed);
            }
            // SAFETY: the handler only adds to an atomic, which a child may do.
            unsafe { libc::pthread_atfork(None, None, Some(count)) };
        }
        COUNTING.store(true, Release);
    }
    FORKS.load(Relaxed)
}

/// A value that starts as its default in each process. A child leaks its parent's, which may be half changed.
pub(crate) struct PerProcess<T> {
    /// Null, or a box of the value and the generation that made it.
    current: AtomicPtr<(u64, T)>,
    /// Any thread may make, share or drop the value, as with this type.
    _value: PhantomData<OnceLock<T>>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), _value: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> &T {
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: a box that was stored is freed only when `self` is dropped.
            match unsafe { current.as_ref() } {
                Some((made_in, value)) if *made_in == generation() => return value,
                _ => self.replace(current),
            }
        }
    }

    #[cold]
    fn replace(&self, stale: *mut (u64, T)) {
        let fresh = Box::into_raw(Box::new((generation(), T::default())));
        if self.current.compare_exchange(stale, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: another thread came first, so nothing else has seen this box.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: it is null or a box, and nothing borrows the value any more.
        unsafe {
            if current.as_ref().is_some_and(|(made_in, _)| *made_in == generation()) {
                drop(Box::from_raw(current));
            }
        }
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerProcess").finish_non_exhaustive()
    }
}
