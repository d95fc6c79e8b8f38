//! Chooses how an operand reaches shared memory, from its access map.

use super::arranged::{Arranged, Cut};
use super::convert::Conversion;
use super::patch::{Patch, RegisterTranspose, TmaTranspose};
use super::tma::{Copy, Edge};
use super::transform::Transform;
use crate::Schedule;
use crate::code::Code;
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::strided::Strided;
use crate::tiling::Tiling;

#[derive(Clone)]
pub enum Loader {
    /// One TMA copy of a patch for all the taps.
    Halo(Patch, Copy),
    /// The same, after which threads do a factor's arithmetic on it. The footprints are those of that factor's loads.
    Transformed(Patch, Copy, Vec<Code>),
    /// One TMA copy of a patch for each step, where the taps are rows or columns.
    SummedHalo(Patch, Copy),
    /// One TMA box for each chunk and step.
    Box(Copy),
    /// One im2col copy for each chunk and step.
    Window(Copy),
    /// A patch that the TMA copies along its row, and threads transpose in shared memory.
    TmaTransposed(Patch, TmaTranspose),
    /// A patch that threads read along its rows, and transpose in their registers.
    RegisterTransposed(Patch, RegisterTranspose),
    /// Asynchronous copies of packets of this many elements.
    Gather(i64),
    /// The spec's own expression, from packets of its loads.
    Converted(Conversion),
    /// The same, element by element.
    Computed,
}

impl Loader {
    /// The fastest that applies.
    pub fn new(problem: &Problem<'_>, schedule: Schedule, operand: &Arranged, chunks: &Tiling, steps: &Tiling) -> Self {
        if let Some(transform) = &operand.transform {
            return Self::transformed(problem, operand, transform, chunks, steps).unwrap_or(Self::Computed);
        }
        if let Some(memory) = operand.memory.as_ref().filter(|_| operand.cut == Cut::Taps) {
            let patch = Patch::of_step(problem, memory, chunks, steps);
            return patch.map_or(Self::Computed, |(patch, copy)| Self::SummedHalo(patch, copy));
        }
        if schedule == Schedule::Wgmma
            && !operand.gathered
            && let Some(loader) = Self::boxed(problem, operand, chunks, steps).find_map(|(_, loader)| loader.ok())
        {
            return loader;
        }
        let run = if operand.transposed { chunks.tiled().next() } else { steps.tiled().next() };
        let widest = if operand.repack.is_some() { Strided::ragged_width } else { Strided::packet_width };
        let width = operand.memory.as_ref().zip(run).map(|(memory, run)| (widest(memory, run), memory));
        let width = width.filter(|(width, memory)| width * memory.element_bytes() >= 4);
        // A conversion is to a type of one or two bytes, which a step has 64 or more of.
        let converted = || Conversion::new(problem, &operand.loads, run.filter(|run| run.tile >= 64)?);
        width
            .map(|(width, _)| Self::Gather(width))
            .or_else(|| converted().map(Self::Converted))
            .unwrap_or(Self::Computed)
    }

    fn transformed(
        problem: &Problem<'_>,
        operand: &Arranged,
        transform: &Transform,
        chunks: &Tiling,
        steps: &Tiling,
    ) -> Option<Self> {
        let (memory, runs) =
            (operand.memory.as_ref().filter(|_| !operand.transposed)?, &chunks.0[..operand.chunk_runs()]);
        let (patch, copy) = Patch::copied(problem, memory, runs, steps, true).ok()?;
        Some(Self::Transformed(patch, copy, transform.footprints(problem, steps.tiled().next()?)?))
    }

    /// Why the loaders of boxes before the first that applies do not.
    pub fn refusals(
        problem: &Problem<'_>,
        operand: &Arranged,
        chunks: &Tiling,
        steps: &Tiling,
    ) -> Vec<(&'static str, Obstacle)> {
        Self::boxed(problem, operand, chunks, steps).map_while(|(name, loader)| Some((name, loader.err()?))).collect()
    }

    /// Tries each loader that needs a chunk to be a box of memory, fastest first.
    fn boxed<'t>(
        problem: &'t Problem<'_>,
        operand: &'t Arranged,
        chunks: &'t Tiling,
        steps: &'t Tiling,
    ) -> impl Iterator<Item = (&'static str, Result<Self, Obstacle>)> {
        let mut edges: Vec<_> = steps.tiled().map(Edge::clipped).chain(chunks.tiled().map(Edge::open)).collect();
        if operand.transposed {
            edges.rotate_right(chunks.tiled().count());
        }
        let attempt = move |name: &str| {
            let memory = operand.memory.as_ref().ok_or(Obstacle::NotPlain)?;
            let runs = &chunks.0[..operand.chunk_runs()];
            let is_sound = |(patch, _): &(Patch, Copy)| operand.may_overrun || !patch.overruns;
            match (name, &edges[..]) {
                ("halo" | "tma_transpose" | "reg_transpose", _) if operand.transposed => Err(Obstacle::AcrossTheSum),
                ("halo", _) => {
                    let overlapping = || Patch::overlapping(problem, memory, runs, steps).filter(is_sound);
                    let patch = Patch::copied(problem, memory, runs, steps, false);
                    patch.or_else(|why| overlapping().ok_or(why)).map(|(patch, copy)| Self::Halo(patch, copy))
                }
                ("tma_transpose", _) => Patch::by_tma_transpose(problem, memory, runs, steps)
                    .map(|(patch, transpose)| Self::TmaTransposed(patch, transpose)),
                ("reg_transpose", _) => Patch::by_register_transpose(problem, memory, runs, steps)
                    .map(|(patch, transpose)| Self::RegisterTransposed(patch, transpose)),
                ("box", _) => Copy::boxed(problem, memory, &edges).map(Self::Box),
                (_, &[channels, pixels]) => {
                    let window = |memory| Copy::window(problem, memory, channels, pixels);
                    let split = memory.split(problem, true);
                    window(memory).or_else(|why| window(&split).map_err(|_| why)).map(Self::Window)
                }
                _ => Err(Obstacle::RowsNotOneRun),
            }
        };
        ["halo", "box", "window", "tma_transpose", "reg_transpose"].into_iter().map(move |name| (name, attempt(name)))
    }

    /// Orders loaders from slowest to fastest.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Computed | Self::Converted(_) | Self::Gather(_) => 0,
            Self::Box(_) | Self::Window(_) => 1,
            Self::Halo(..)
            | Self::SummedHalo(..)
            | Self::Transformed(..)
            | Self::TmaTransposed(..)
            | Self::RegisterTransposed(..) => 2,
        }
    }

    /// Whether it fills a stage from memory, as each of some stacked operands must.
    pub fn can_stack(&self) -> bool {
        matches!(self, Self::Box(_) | Self::Window(_) | Self::Gather(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Halo(..) | Self::SummedHalo(..) => "halo",
            Self::Transformed(..) => "transform",
            Self::Box(_) => "box",
            Self::Window(_) => "window",
            Self::TmaTransposed(..) => "tma_transpose",
            Self::RegisterTransposed(..) => "reg_transpose",
            Self::Gather(_) => "gather",
            Self::Converted(_) => "convert",
            Self::Computed => "computed",
        }
    }

    pub fn copy(&self) -> Option<&Copy> {
        match self {
            Self::Halo(_, copy)
            | Self::SummedHalo(_, copy)
            | Self::Transformed(_, copy, _)
            | Self::TmaTransposed(_, TmaTranspose { copy, .. })
            | Self::Box(copy)
            | Self::Window(copy) => Some(copy),
            Self::RegisterTransposed(..) | Self::Gather(_) | Self::Converted(_) | Self::Computed => None,
        }
    }

    /// The patch that lasts for several steps, if it has one.
    pub fn patch(&self) -> Option<&Patch> {
        match self {
            Self::Halo(patch, _)
            | Self::Transformed(patch, ..)
            | Self::TmaTransposed(patch, _)
            | Self::RegisterTransposed(patch, _) => Some(patch),
            _ => None,
        }
    }
}
