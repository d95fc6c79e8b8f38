//! Memory that was dropped during a graph capture, which is a time when it cannot be given back.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::lock;

static POSTPONED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

/// Keeps a value until the next [`retry`].
pub(super) fn postpone(value: impl Send + 'static) {
    lock(&POSTPONED).push(Box::new(value));
    ANY.store(true, Relaxed);
}

/// Drops the values. Those whose capture is still under way postpone themselves again.
pub(super) fn retry() {
    if ANY.load(Relaxed) && ANY.swap(false, Relaxed) {
        let values = mem::take(&mut *lock(&POSTPONED));
        drop(values);
    }
}
