//! Times short runs of launches on the card, from a cold L2 cache.

use std::sync::{Arc, MutexGuard};

use crate::gpu::module::{Module, Source};
use crate::gpu::runnable::{Operands, Runnable, Step};
use crate::gpu::stream::Event;
use crate::gpu::sys::CUevent_flags;
use crate::gpu::{GpuError, Memory, Stream, lock};
use crate::plan::{Fragment, Kernel, Target};

/// The evictions that start a round. They put the host far enough ahead that the card never waits for it.
const HEAD_START: usize = 4;

/// The launches in a run. The second shows what a stream of calls would pay: it starts while the first is ending, and
/// finds the cache full of results that are still to be written. More would mostly read their inputs from the cache.
pub(super) const RUN: usize = 2;

/// The kernel that empties the cache, and its source.
pub(super) fn evictor(target: &Target) -> (Kernel, Source) {
    let kernel = Kernel {
        name: "gk_evict".into(),
        source: vec![Fragment::Text(include_str!("evict.cu").into())],
        blocks: 4 * target.multiprocessors,
        threads: 512,
        cluster: 1,
        shared_bytes: 0,
        maps: Vec::new(),
        wiring: None,
    };
    let source = Source::new(&kernel, |_| false);
    (kernel, source)
}

/// The sole right, in this process, to time launches on a card, with the memory that this takes.
pub(super) struct Stopwatch<'a> {
    stream: &'a Stream,
    operands: Operands<'a>,
    evict: Step,
    filler: Memory,
    _scratch: Memory,
    _turn: MutexGuard<'static, ()>,
}

impl<'a> Stopwatch<'a> {
    /// `evict` is the module of [`evictor`]. The stream must not be capturing.
    pub fn new(
        stream: &'a Stream,
        operands: Operands<'a>,
        scratch_bytes: usize,
        evict: Arc<Module>,
    ) -> Result<Self, GpuError> {
        let card = stream.card;
        // An error in the caller's earlier work must not be blamed on a plan.
        stream.synchronize()?;
        let _turn = lock(&card.timing);
        let evict = Step::new(
            card,
            &evictor(&card.target).0,
            evict,
            &[],
            false,
            Operands { addresses: &[0; 2], offsets: &[0; 2], floats: &[], scratch: 0 },
        )?;
        let filler = stream.allocate_briefly((3 * card.l2_bytes).max(32 << 20).next_multiple_of(16))?;
        let _scratch = stream.allocate_briefly(scratch_bytes)?;
        Ok(Self {
            stream,
            operands: Operands { scratch: _scratch.address(), ..operands },
            evict,
            filler,
            _scratch,
            _turn,
        })
    }

    /// Runs a plan once and waits for it.
    ///
    /// # Safety
    /// The stopwatch's operands and scratch memory must suit the plan.
    pub unsafe fn warm_up(&self, plan: &Runnable) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for this.
        unsafe { plan.launch(self.stream, self.operands)? };
        self.stream.synchronize()
    }

    /// Gives the microseconds that a [`RUN`] of each plan takes.
    ///
    /// # Safety
    /// As [`Self::warm_up`].
    pub unsafe fn time<'p>(&self, plans: impl Iterator<Item = &'p Runnable>) -> Result<Vec<f64>, GpuError> {
        let _current = self.stream.card.enter_relaxed()?;
        let addresses = [self.filler.address(), self.filler.address() + self.filler.bytes()];
        let filler = Operands { addresses: &addresses, offsets: &[0; 2], floats: &[], scratch: 0 };
        // SAFETY: the kernel only reads between the two addresses.
        let evict = || unsafe { self.evict.launch(self.stream, filler) };
        let mark = || Event::record(self.stream, CUevent_flags::CU_EVENT_DEFAULT);
        (0..HEAD_START).try_for_each(|_| evict())?;
        let mut spans = Vec::new();
        for plan in plans {
            evict()?;
            let start = mark()?;
            // SAFETY: the caller vouches for this.
            (0..RUN).try_for_each(|_| unsafe { plan.launch(self.stream, self.operands) })?;
            spans.push((start, mark()?));
        }
        self.stream.synchronize()?;
        spans.iter().map(|(start, end)| end.since(start)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::Compiler;

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_the_evictor_for_every_named_card() {
        for (_, target) in Target::NAMED {
            let (_, source) = evictor(target);
            let cubin = Compiler::get(target).unwrap().compile(&source.name, &source.text, target).unwrap();
            assert!(cubin.stack_bytes == 0 && !cubin.log.contains("warning"), "{}", cubin.log);
        }
    }
}
