//! CUDA's per-thread default stream, whose one handle means a different stream on each thread.
//!
//! A tensor can pass between threads, so gk links its own work on those streams into one sequence: each piece waits
//! for an event that was recorded after the piece before it.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::stream::Event;
use super::sys::CUevent_flags;
use super::{GpuError, Stream, lock};

/// The thread that last gave work to its stream of a card, and the end of that work.
#[derive(Default)]
pub(super) struct Sequence(Mutex<Option<(ThreadId, Arc<Event>)>>);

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
        let mut last = lock(&self.0);
        // Another thread may have appended a piece meanwhile, and the new event must stand for that too.
        foreign(&last).map_or(Ok(()), |end| end.hold(stream))?;
        *last = Some((this, Arc::new(Event::record(stream, CUevent_flags::CU_EVENT_DISABLE_TIMING)?)));
        result
    }
}
