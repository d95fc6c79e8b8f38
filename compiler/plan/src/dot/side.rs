//! An arrangement's rows and columns at each extent, with their loaders.

use std::collections::BTreeSet;

use super::arrangement::Arrangement;
use super::config::LINE_BYTES;
use super::loader::Loader;
use super::output::{MOST_PHASES, Output};
use super::traffic::Traffic;
use crate::problem::Problem;
use crate::strided::Strided;
use crate::tiling::{Run, Tiling};
use crate::{cdiv, product};

/// The most instructions in which a thread converts its part of a step, unless the side is as short as is of use.
const MOST_CONVERSION_WORK: f64 = 1200.0;

/// The rows or the columns of a tile, and how their operand is loaded.
pub struct Side {
    pub extent: i64,
    pub chunks: Tiling,
    pub loader: Loader,
    /// The loader of each operand that is stacked on this side's.
    pub stacked: Vec<Loader>,
    /// The tiles along this side.
    pub tiles: i64,
    /// That of a gather.
    pub traffic: Traffic,
}

/// An arrangement's sides, at each extent.
pub struct Sides<'a> {
    pub arrangement: &'a Arrangement<'a>,
    pub rows: Vec<Side>,
    pub columns: Vec<Side>,
    pub output: Option<Output<'a>>,
    pub batches: i64,
    /// The average steps of a tile, and the most.
    pub steps: (f64, i64),
    pub block_sizes: [Vec<i64>; 2],
}

impl Side {
    pub fn new(arrangement: &Arrangement<'_>, side: usize, extent: i64) -> Option<Self> {
        let Arrangement { problem, product, schedule, steps, .. } = arrangement;
        let operand = &arrangement.operands[side];
        let with = |size: i64| {
            let chunks = operand.chunks(size)?;
            let loader = Loader::new(problem, *schedule, operand, &chunks, steps);
            let (usable, traffic) = match &loader {
                // One wgmma descriptor covers 64 rows, and one all the columns.
                Loader::Halo(patch, _)
                | Loader::Transformed(patch, ..)
                | Loader::TmaTransposed(patch, _)
                | Loader::RegisterTransposed(patch, _) => {
                    let usable =
                        if side == 0 { patch.is_even_over(64) } else { size == extent && patch.is_even_over(size) };
                    (usable, Traffic::default())
                }
                Loader::Computed => {
                    let is_as_written = product.bundle.is_none() && !product.has_zeros && operand.transform.is_none();
                    (!operand.transposed && is_as_written, Traffic::default())
                }
                Loader::Converted(_) => {
                    let work = (extent * product.depth() / 128) as f64 * product.term_work;
                    (extent <= 64 || work <= MOST_CONVERSION_WORK, Traffic::default())
                }
                Loader::Gather(width) => (true, Traffic::of_gather(arrangement, side, &chunks, *width)),
                Loader::Box(_) | Loader::Window(_) | Loader::SummedHalo(..) => (true, Traffic::default()),
            };
            let stacked = operand.stacked().map(|other| Loader::new(problem, *schedule, &other, &chunks, steps));
            let stacked: Vec<_> = stacked.collect();
            let stacks = |other: &Loader| other.name() == loader.name() && loader.can_stack();
            let (usable, tiles) = (usable && stacked.iter().all(stacks), cdiv(chunks.count(), extent / size));
            usable.then_some(Self { extent, tiles, chunks, loader, stacked, traffic })
        };
        // A cut other than the plain one is there for a faster loader's sake.
        let sizes = operand.chunk_sizes(extent);
        sizes.into_iter().filter_map(with).find(|side| side.loader.rank() >= operand.wanted_rank)
    }

    pub fn first_run(&self) -> &Run {
        &self.chunks.0[0]
    }

    /// The rows or columns that are multiplied, those of stacked operands included.
    pub fn width(&self) -> i64 {
        self.extent * (1 + self.stacked.len() as i64)
    }

    pub fn stage_bytes(&self) -> i64 {
        match &self.loader {
            Loader::SummedHalo(patch, _) => patch.bytes(),
            loader if loader.patch().is_some() => 0,
            _ => self.width() * LINE_BYTES,
        }
    }

    /// The lines in the patches of all its chunks.
    pub fn patch_lines(&self) -> i64 {
        self.loader.patch().map_or(0, |patch| self.extent / self.chunks.size() * patch.lines)
    }

    pub fn patch_bytes(&self) -> i64 {
        self.loader.patch().map_or(0, |patch| self.extent / self.chunks.size() * patch.bytes())
    }

    /// The registers in which each of `threads` threads keeps its part of a gather's addresses, or of a conversion's loads.
    pub fn registers(&self, arrangement: &Arrangement<'_>, side: usize, threads: i64) -> i64 {
        let operand = &arrangement.operands[side];
        if let Loader::Converted(conversion) = &self.loader {
            let units = cdiv(self.extent * arrangement.product.depth() / conversion.lanes, threads);
            return 8 + units * 2 * (conversion.registers + 2);
        }
        let (Loader::Gather(width), Some(memory)) = (&self.loader, &operand.memory) else { return 0 };
        let parts = match operand.transposed {
            true => self.extent / arrangement.product.depth(),
            false => cdiv(self.extent * arrangement.used_depth() / width, threads),
        };
        let moves =
            |run: &Run| memory.guards().filter(|(_, dim)| run.axes.iter().any(|a| dim.index.has(a.slot))).count();
        self.width() / self.extent * parts * (2 + self.chunks.0.iter().map(moves).sum::<usize>() as i64)
    }
}

impl<'a> Sides<'a> {
    /// If `snug`, it leaves out the extents beyond the first at which one tile holds a whole side.
    pub fn new(arrangement: &'a Arrangement<'a>, snug: bool) -> Self {
        let columns = [16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256];
        Self::with(arrangement, &[64, 128, 192, 256, 384], &columns, snug)
    }

    /// With just enough extents to judge the arrangement by.
    pub fn sample(arrangement: &'a Arrangement<'a>) -> Self {
        Self::with(arrangement, &[64, 128], &[64, 160, 192], true)
    }

    /// With no extents, for a caller that has chosen its own.
    pub fn bare(arrangement: &'a Arrangement<'a>, output: Option<Output<'a>>) -> Self {
        Self { output, ..Self::with(arrangement, &[], &[], true) }
    }

    /// The least multiple of 16 that the phases divide, if the innermost columns are phases that can be interleaved; or 16.
    fn period(arrangement: &Arrangement<'_>) -> i64 {
        let first = arrangement.operands[1].axes[0];
        let is_adjacent = |(_, memory): &(_, Strided)| memory.address().coefficient(first.slot) == 1;
        let phases = Some(first.extent).filter(|&extent| extent <= MOST_PHASES);
        let phases = phases.filter(|_| arrangement.product.stores.first().is_some_and(is_adjacent)).unwrap_or(1);
        16 * (phases >> phases.trailing_zeros())
    }

    fn with(arrangement: &'a Arrangement<'a>, rows: &[i64], columns: &[i64], snug: bool) -> Self {
        let problem: &Problem<'_> = arrangement.problem;
        let list = |side: usize, extents: &[i64]| {
            // An interleaved tile's columns must be a multiple of its phases, so those extents are listed too.
            let period = if side == 1 { Self::period(arrangement) } else { 1 };
            let whole = extents.iter().map(|&extent| (extent / period).max(1) * period);
            let (mut sides, extents) = (Vec::<Side>::new(), BTreeSet::from_iter(whole.chain(extents.iter().copied())));
            for extent in extents {
                let alike = sides.iter().rfind(|side| extent % period != 0 || side.extent % period == 0);
                if !snug || alike.is_none_or(|side| side.tiles > 1) {
                    sides
                        .extend(Side::new(arrangement, side, extent).filter(|found| side == 0 || found.width() <= 256));
                }
            }
            sides
        };
        let (rows, columns) = (list(0, rows), list(1, columns));
        let output = rows.last().zip(columns.last()).and_then(|(r, c)| Output::new(arrangement, [r, c]));
        let varying = arrangement.steps.0.iter().flat_map(|run| &run.axes).filter(|axis| axis.given.is_some());
        let share: f64 = varying.map(|axis| 1.0 - 0.5 / axis.extent as f64).product();
        let wanted = problem.block_sizes();
        let block_sizes = [&rows, &columns].map(|sides| {
            let slot = sides.first().map(|side| side.first_run().first());
            let block = wanted.iter().find(|(slots, _)| slot.is_some_and(|slot| slots.contains(&slot)));
            block.map_or(Vec::new(), |block| block.1.clone())
        });
        let batches = product(arrangement.product.batch.iter().map(|&slot| problem.extent(slot)));
        let steps = (arrangement.steps.count() as f64 * share, arrangement.steps.count());
        Self { arrangement, rows, columns, output, batches, steps, block_sizes }
    }
}
