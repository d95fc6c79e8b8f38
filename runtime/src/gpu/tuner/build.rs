//! Compiles and loads many kernels at once.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use crate::gpu::card::Card;
use crate::gpu::digest::Digest;
use crate::gpu::log::Progress;
use crate::gpu::module::{Module, Source};
use crate::gpu::{GpuError, cores, lock};
use crate::interrupt;

/// What became of each source that was started on.
pub(super) type Built = HashMap<Digest, Result<Arc<Module>, GpuError>>;

/// Loads sources in order, each unless the time given with it has passed.
pub(super) fn build(card: &'static Card, mut jobs: Vec<(&Source, Option<Instant>)>, progress: &Progress<'_>) -> Built {
    let mut seen = HashSet::new();
    jobs.retain(|(source, _)| seen.insert(source.digest));
    let (next, built) = (AtomicUsize::new(0), Mutex::new(Built::new()));
    let work = || {
        while let Some((source, deadline)) = jobs.get(next.fetch_add(1, Relaxed)) {
            if deadline.is_none_or(|deadline| Instant::now() < deadline) || card.modules.has(source.digest) {
                let module = card.modules.get(card, source);
                let mut built = lock(&built);
                built.insert(source.digest, module);
                progress.show(format_args!("compiled {} of {} kernels", built.len(), jobs.len()));
            }
            interrupt::poll();
        }
    };
    let missing = jobs.iter().filter(|(source, _)| !card.modules.has(source.digest)).count();
    // Not rayon's pool: the caller may be one of its threads, and the others may be waiting for this very launch.
    thread::scope(|scope| {
        if missing > 1 {
            // This thread works too, so nothing is lost if another cannot be started.
            (1..missing.min(cores())).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        }
        // If this thread is interrupted, the others start on no more.
        scopeguard::defer! { next.store(jobs.len(), Relaxed) }
        work();
    });
    built.into_inner().unwrap_or_else(PoisonError::into_inner)
}
