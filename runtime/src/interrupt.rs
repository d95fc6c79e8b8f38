//! Stops a long call part way, for Ctrl-C in Python.
//!
//! Long loops call [`poll`], which unwinds to [`interruptible`]. So no half-computed value is ever used, and the code
//! between the two needs no error for it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

/// The time between two checks. One may have to wait some milliseconds for Python's lock.
pub(crate) const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Watch {
    should_stop: fn() -> bool,
    /// When to check next. A call that never polls does not read the clock.
    due: Option<Instant>,
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
    static CHECKING: Cell<bool> = const { Cell::new(false) };
}

/// The payload of the unwinding.
struct Interrupted;

/// Runs `work`, or gives `None` once `should_stop` says so. That is asked on this thread, about ten times a second,
/// while a grid runs on the CPU or is tuned. The outputs of a call that was stopped hold anything.
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> Option<T> {
    let outer = WATCH.replace(Some(Watch { should_stop, due: None }));
    let result = catch_unwind(AssertUnwindSafe(work));
    WATCH.set(outer);
    match result {
        Ok(value) => Some(value),
        Err(payload) if payload.is::<Interrupted>() => None,
        Err(panic) => resume_unwind(panic),
    }
}

/// Whether this thread is within [`interruptible`].
pub(crate) fn is_watched() -> bool {
    WATCH.get().is_some()
}

/// Whether this thread is within a check, which can run a signal handler while an outer call holds locks.
pub(crate) fn is_checking() -> bool {
    CHECKING.get()
}

/// Unwinds if this thread's call should stop.
pub(crate) fn poll() {
    let Some(Watch { should_stop, due }) = WATCH.get() else { return };
    match due {
        Some(due) if Instant::now() < due => return,
        Some(_) => {
            let outer = CHECKING.replace(true);
            let stop = should_stop();
            CHECKING.set(outer);
            if stop {
                unwind();
            }
        }
        None => {}
    }
    WATCH.set(Some(Watch { should_stop, due: Some(Instant::now() + INTERVAL) }));
}

/// Unwinds a thread that works for a call which has been stopped. Unlike a panic, this prints nothing.
pub(crate) fn unwind() -> ! {
    resume_unwind(Box::new(Interrupted))
}
