//! Runs a launch as the spec has it, which is as two grids where the compiler has joined those for a card's sake.

use super::Executable;
use crate::grid::{Analysis, Bound, GridError};
use crate::plan::{Address, Buffer, Wiring, grids_apart};

/// The grids of one launch, made ready for one binding.
#[derive(Debug)]
pub struct Sequence {
    grids: Vec<(Executable, Wiring)>,
    /// The memory that passes from one to the next.
    pub scratch_bytes: usize,
}

impl Sequence {
    /// `analysis` is that of `bound`.
    pub fn new(bound: &Bound<'_>, analysis: &Analysis) -> Result<Self, GridError> {
        let Some((bytes, launches)) = grids_apart(bound) else {
            let floats = bound.grid.captures.len() - bound.binding.integers.len();
            let only = (Executable::new(bound, analysis), Wiring::direct(bound.views.len(), floats));
            return Ok(Self { grids: vec![only], scratch_bytes: 0 });
        };
        let grids = launches.into_iter().map(|(binding, wiring)| {
            let bound = Bound::new(bound.op, &binding)?;
            Ok((Executable::new(&bound, &Analysis::new(&bound)?), wiring))
        });
        Ok(Self { grids: grids.collect::<Result<_, _>>()?, scratch_bytes: bytes as usize })
    }

    /// # Safety
    /// As for [`Executable::run`], with an address for each view and a value for each float. `scratch` must be the exposed
    /// address of [`Self::scratch_bytes`] that nothing else uses, aligned for any element.
    pub unsafe fn run(
        &self,
        addresses: &[usize],
        floats: &[f64],
        scratch: usize,
        checking: bool,
    ) -> Result<(), GridError> {
        if let [(only, _)] = &self.grids[..] {
            // SAFETY: the caller's promise is the same.
            return unsafe { only.run(addresses, floats, checking) };
        }
        self.grids.iter().try_for_each(|(grid, wiring)| {
            let address = |&Address { buffer, offset }: &Address| match buffer {
                Buffer::View(view) => addresses[view.0],
                Buffer::Scratch => scratch + offset as usize,
            };
            let floats: Vec<_> = wiring.floats.iter().map(|&position| floats[position]).collect();
            // SAFETY: each view is one of the caller's tensors, or the scratch tensor, which the first grid fills.
            unsafe { grid.run(&wiring.views.iter().map(address).collect::<Vec<_>>(), &floats, checking) }
        })
    }
}
