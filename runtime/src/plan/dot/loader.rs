//! Chooses how an operand reaches shared memory, from its access map.

use super::arrangement::Arranged;
use super::product::Product;
use super::tma::{Copy, Edge, Patch, Refusal};
use crate::plan::Schedule;
use crate::plan::problem::Problem;
use crate::plan::tiling::Tiling;

#[derive(Clone)]
pub enum Loader {
    /// One TMA copy of a patch for all the taps.
    Halo(Patch),
    /// One TMA box for each chunk and step.
    Box(Copy),
    /// One im2col copy for each chunk and step.
    Window(Copy),
    /// Asynchronous copies of packets of this many elements.
    Gather(i64),
    /// The spec's own expression, element by element.
    Computed,
}

impl Loader {
    /// The fastest that applies.
    pub fn new(
        problem: &Problem<'_>,
        product: &Product,
        schedule: Schedule,
        operand: &Arranged,
        chunks: &Tiling,
        steps: &Tiling,
    ) -> Self {
        if schedule == Schedule::Wgmma
            && let Some(loader) = Self::tma(problem, operand, chunks, steps).find_map(|(_, loader)| loader.ok())
        {
            return loader;
        }
        let run = if operand.transposed { chunks.tiled().next() } else { steps.tiled().next() };
        let width = operand.memory.as_ref().zip(run).map_or(0, |(memory, run)| memory.packet_width(run));
        if width * product.dtype.size() as i64 >= 4 { Self::Gather(width) } else { Self::Computed }
    }

    /// Why the TMA loaders before the first that applies do not.
    pub fn refusals(
        problem: &Problem<'_>,
        operand: &Arranged,
        chunks: &Tiling,
        steps: &Tiling,
    ) -> Vec<(&'static str, Refusal)> {
        Self::tma(problem, operand, chunks, steps).map_while(|(name, loader)| Some((name, loader.err()?))).collect()
    }

    /// Tries each TMA loader in turn, fastest first.
    fn tma<'t>(
        problem: &'t Problem<'_>,
        operand: &'t Arranged,
        chunks: &'t Tiling,
        steps: &'t Tiling,
    ) -> impl Iterator<Item = (&'static str, Result<Self, Refusal>)> {
        let mut edges: Vec<_> = steps.tiled().map(|run| Edge { run, clipped: true }).collect();
        edges.extend(chunks.tiled().map(|run| Edge { run, clipped: false }));
        if operand.transposed {
            edges.reverse();
        }
        let attempt = move |name: &str| {
            let memory = operand.memory.as_ref().ok_or("the operand is not a plain load with affine subscripts")?;
            match (name, &edges[..]) {
                ("halo", _) if operand.transposed => Err("the operand is not contiguous along the sum"),
                ("halo", _) => {
                    let taps: Vec<_> = steps.0.iter().filter(|run| run.tile == 1).map(|run| run.first()).collect();
                    Patch::new(problem, memory, &edges, &taps).map(Self::Halo)
                }
                ("box", _) => Copy::boxed(problem, memory, &edges).map(Self::Box),
                (_, &[channels, pixels]) => Copy::window(problem, memory, channels, pixels).map(Self::Window),
                _ => Err("the rows do not form one run"),
            }
        };
        ["halo", "box", "window"].into_iter().map(move |name| (name, attempt(name)))
    }

    /// Orders loaders from slowest to fastest.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Computed | Self::Gather(_) => 0,
            Self::Box(_) | Self::Window(_) => 1,
            Self::Halo(_) => 2,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Halo(_) => "halo",
            Self::Box(_) => "box",
            Self::Window(_) => "window",
            Self::Gather(_) => "gather",
            Self::Computed => "computed",
        }
    }

    pub fn copy(&self) -> Option<&Copy> {
        match self {
            Self::Halo(Patch { copy, .. }) | Self::Box(copy) | Self::Window(copy) => Some(copy),
            Self::Gather(_) | Self::Computed => None,
        }
    }
}
