//! CUDA's per-thread default stream, whose one handle means a different stream on each thread.
//!
//! A tensor can pass between threads, so gk links its own work on those streams into one sequence: each piece waits
//! for an event that was recorded after the piece before it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::stream::Event;
use super::sys::CUevent_flags;
use super::{GpuError, Stream, lock};

/// The thread that last gave work to its stream of a card, and the end of that work.
#[derive(Default)]
pub(super) struct Sequence(Mutex<Option<(ThreadId, Arc<Event>)>>);

/// The per-thread streams that a thread has given work to, one for each card.
///
/// The driver hangs if a thread ends while allocations are queued on its stream, so the thread waits for them first.
struct Used(RefCell<Vec<Stream>>);

thread_local! {
    static USED: Used = const { Used(RefCell::new(Vec::new())) };
}

impl Used {
    fn note(&self, stream: &Stream) {
        let mut streams = self.0.borrow_mut();
        if !streams.contains(stream) {
            streams.push(stream.clone());
        }
    }
}

impl Drop for Used {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(drain);
    }
}

fn drain(stream: &Stream) {
    let Ok(_current) = stream.card.enter_relaxed() else { return };
    // SAFETY: the handle stands for this thread's stream, which is alive until the thread has ended.
    let _ = unsafe { stream.card.driver.cuStreamSynchronize(stream.raw()) };
}

impl Sequence {
    /// Runs `queue`, which gives work to `stream`, as the next piece.
    #[cold]
    pub fn append<T>(&self, stream: &Stream, queue: impl FnOnce() -> Result<T, GpuError>) -> Result<T, GpuError> {
        let this = thread::current().id();
        let foreign = |last: &Option<(ThreadId, Arc<Event>)>| {
            last.as_ref().filter(|(thread, _)| *thread != this).map(|(_, end)| Arc::clone(end))
        };
        let earlier = foreign(&lock(&self.0));
        if stream.is_capturing()? {
            // A graph cannot wait for an event from outside it, and nothing outside can wait for its events.
            earlier.map_or(Ok(()), |end| end.synchronize())?;
            return queue();
        }
        earlier.map_or(Ok(()), |end| end.hold(stream))?;
        let result = queue();
        // A tensor in another thread-local value may be dropped after this one.
        USED.try_with(|used| used.note(stream)).unwrap_or_else(|_| drain(stream));
        let mut last = lock(&self.0);
        // Another thread may have appended a piece meanwhile, and the new event must stand for that too.
        foreign(&last).map_or(Ok(()), |end| end.hold(stream))?;
        *last = Some((this, Arc::new(Event::record(stream, CUevent_flags::CU_EVENT_DISABLE_TIMING)?)));
        result
    }
}
