//! One operand of an arrangement: where it is read from, and how its rows or columns are cut into chunks.

use super::loader::Loader;
use super::product::Product;
use super::transform::Transform;
use crate::linear::Slot;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::strided::Strided;
use crate::tiling::{Axis, Run, Tiling};
use crate::{Schedule, cdiv, power_of_two, round_up};

/// The spare slots that stand in where a product has no rows, columns or sum.
pub const STAND_INS: [usize; 3] = [0, 1, 2];

#[derive(Clone)]
pub struct Arranged {
    /// Whether it is the first that the spec writes.
    pub first: bool,
    pub repack: Option<Repack>,
    /// The original or the copy.
    pub memory: Option<Strided>,
    /// The same two for each operand that is stacked on this one.
    pub stacked: Vec<(Option<Repack>, Strided)>,
    pub transform: Option<Transform>,
    pub loads: Vec<usize>,
    /// The bytes of them all that are read.
    pub bytes: f64,
    /// Its rows or columns, in memory order.
    pub axes: Vec<Axis>,
    pub cut: Cut,
    /// The [`Loader::rank`] that the cut was chosen for.
    pub wanted_rank: u8,
    /// Whether to gather it even though the TMA could load it.
    pub gathered: bool,
    /// Whether its lines in shared memory run along its rows or columns, rather than along the sum.
    pub transposed: bool,
    /// Whether its lines may have other elements than zeros after the end of the sum.
    pub may_overrun: bool,
}

/// How rows or columns are cut into chunks.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// This many coordinates count as one, and a chunk has one value of each of the others.
    Flat(usize),
    /// A chunk is this wide in the first coordinate, and as long as need be in the second.
    Patches(i64),
    /// A chunk has a line's worth of the first coordinate, for each value of the second.
    Taps,
}

impl Arranged {
    pub fn new(
        problem: &Problem<'_>,
        product: &Product,
        side: usize,
        repack: Option<Repack>,
        can_transpose: bool,
    ) -> Self {
        let operand = &product.operands[side];
        let memory = repack.as_ref().map(|repack| repack.to.clone()).or_else(|| operand.memory.clone());
        // Where the operand takes equal steps, the output decides.
        let mut outer = operand.outer.clone();
        if let Some((_, output)) = product.stores.first() {
            outer.sort_by_cached_key(|&slot| output.address().coefficient(slot).unsigned_abs());
        }
        let axes = in_memory_order(problem, &outer, memory.as_ref(), STAND_INS[side]);
        let loaded = || operand.loads.iter().map(|&site| problem.bytes(&problem.sites[site])).sum();
        let bytes = memory.as_ref().map_or_else(loaded, |m| m.bytes(problem)) * (1 + operand.stacked.len()) as f64;
        let cut = Cut::Flat(axes.len());
        let mut arranged = Self {
            first: side == 0,
            repack,
            memory,
            transform: operand.transform.clone(),
            loads: operand.loads.clone(),
            stacked: operand.stacked.iter().map(|memory| (None, memory.clone())).collect(),
            bytes,
            axes,
            cut,
            wanted_rank: 0,
            gathered: false,
            transposed: false,
            may_overrun: product.scopes.len() == 1 && problem.sweep.is_none() && product.dtype.is_float(),
        };
        let (across, along) =
            (arranged.is_contiguous_along(&operand.outer), arranged.is_contiguous_along(&product.summed));
        arranged.axes[0] = arranged.pad(arranged.axes[0]);
        let packs = |memory: &Strided| memory.packet_width(&flat_run(&arranged.axes, 64)) > 1;
        arranged.transposed = can_transpose && across && !along && arranged.memory.as_ref().is_some_and(packs);
        arranged
    }

    /// The operands that are stacked on this one, each arranged as this one is.
    pub fn stacked(&self) -> impl Iterator<Item = Self> {
        let alike =
            |(repack, memory): (_, _)| Self { repack, memory: Some(memory), stacked: Vec::new(), ..self.clone() };
        self.stacked.iter().cloned().map(alike)
    }

    /// The copies that it and those stacked on it are read from.
    pub fn repacks(&self) -> impl Iterator<Item = &Repack> {
        self.repack.iter().chain(self.stacked.iter().flat_map(|(repack, _)| repack))
    }

    /// Puts those copies in the scratch memory from the byte `end` on, and moves that past them.
    pub fn place_copies(&mut self, end: &mut i64) {
        let own = self.memory.as_mut().map(|memory| (&mut self.repack, memory));
        for (repack, memory) in own.into_iter().chain(self.stacked.iter_mut().map(|(repack, memory)| (repack, memory)))
        {
            let Some(moved) = repack.take().map(|repack| repack.at(*end)) else { continue };
            *end = end.saturating_add(moved.bytes());
            (*memory, *repack) = (moved.to.clone(), Some(moved));
        }
    }

    pub fn is_contiguous_along(&self, slots: &[Slot]) -> bool {
        let address = self.memory.as_ref().map(Strided::address).unwrap_or_default();
        slots.iter().any(|&slot| address.coefficient(slot) == 1)
    }

    /// An axis with the padding that this operand's copy has.
    pub fn pad(&self, axis: Axis) -> Axis {
        let dims = self.memory.iter().flat_map(|memory| &memory.dims);
        let own = dims.filter(|dim| dim.coordinate() == Some(axis.slot) && axis.limit.is_none());
        own.fold(axis, |axis, dim| axis.padded_to(dim.padded))
    }

    /// A run whose second coordinate is padded, if this operand's copy can then be gathered in wider packets.
    pub fn in_whole_packets(&self, run: Run) -> Run {
        let (Some(Repack { to: copy, .. }), [first, second, ..]) = (&self.repack, &run.axes[..]) else { return run };
        let (mut padded, pixels) = (run.clone(), copy.widest() / first.extent);
        if pixels < 2 || second.limit.is_some() {
            return run;
        }
        padded.axes[1] = second.padded_to(round_up(second.extent, pixels));
        if copy.ragged_width(&padded) > copy.packet_width(&run) { padded } else { run }
    }

    /// This operand with the plain cut, and with each other that allows a faster loader.
    pub fn cuts(&self, problem: &Problem<'_>, product: &Product, schedule: Schedule, steps: &Tiling) -> Vec<Self> {
        let mut cuts = vec![self.clone()];
        if schedule != Schedule::Wgmma {
            return cuts;
        }
        let ranked = |cut: Cut| {
            let operand = Self { cut, ..self.clone() };
            let loader = Loader::new(problem, schedule, &operand, &operand.chunks(64)?, steps);
            Some(Self { wanted_rank: loader.rank(), ..operand })
        };
        let mut best = ranked(self.cut).map_or(0, |plain| plain.wanted_rank);
        // The TMA is slow to fill lines that the tensor has only part of.
        if best == 1 && self.chunks(64).is_some_and(|chunks| self.filled(steps, &chunks) < 0.8) {
            cuts.push(Self { gathered: true, ..self.clone() });
        }
        for operand in (1..self.axes.len()).rev().map(Cut::Flat).filter_map(ranked) {
            if operand.wanted_rank > best {
                best = operand.wanted_rank;
                cuts.push(operand);
            }
        }
        // Wide patches are larger, and worth it only where memory runs along them: the operand's, or the output's.
        let runs_along = |memory: &Strided| memory.address().coefficient(self.axes[0].slot) == 1;
        let needs_transpose = self.memory.as_ref().is_some_and(runs_along);
        let stores_along = self.axes[0].extent > 32 && product.stores.first().is_some_and(|s| runs_along(&s.1));
        let wide = (power_of_two(self.axes[0].extent).clamp(16, 64), needs_transpose || stores_along);
        let widths = [(8, !needs_transpose), wide].into_iter().filter(|width| width.1 && !self.transposed);
        let patches = widths.filter_map(|(width, _)| ranked(Cut::Patches(width)));
        cuts.extend(patches.filter(|operand| operand.wanted_rank > best));
        cuts
    }

    /// The tiling whose tiles are chunks of `size` rows or columns.
    pub fn chunks(&self, size: i64) -> Option<Tiling> {
        let (mut runs, used) = match self.cut {
            Cut::Flat(length) => {
                let run = flat_run(self.axes.get(..length)?, size);
                (vec![if self.transposed { self.in_whole_packets(run) } else { run }], length)
            }
            Cut::Taps if size != 64 * self.axes[1].extent => return None,
            Cut::Taps => (vec![flat_run(&self.axes[..1], 64), flat_run(&self.axes[1..2], size / 64)], 2),
            Cut::Patches(width) if size % width != 0 => return None,
            Cut::Patches(width) => {
                (vec![flat_run(&self.axes[..1], width), flat_run(self.axes.get(1..2)?, size / width)], 2)
            }
        };
        runs.extend(Tiling::untiled(self.axes[used..].iter().copied()).0);
        Some(Tiling(runs))
    }

    /// The share of its lines' length that holds elements of the tensor.
    pub fn filled(&self, steps: &Tiling, chunks: &Tiling) -> f64 {
        let run = if self.transposed { chunks } else { steps }.tiled().next();
        run.map_or(1.0, |run| run.points() as f64 / (run.count() * run.tile) as f64)
    }

    /// How many of those runs a chunk can span.
    pub fn chunk_runs(&self) -> usize {
        if matches!(self.cut, Cut::Patches(_)) { 2 } else { 1 }
    }

    /// Says how a loader of this name reads it.
    pub fn name(&self, loader: &str) -> String {
        let repack = if self.repack.is_some() { "repack+" } else { "" };
        let transposed = if self.transposed { "^T" } else { "" };
        let stacked = if self.stacked.is_empty() { String::new() } else { format!("*{}", 1 + self.stacked.len()) };
        format!("{repack}{loader}{transposed}{}{stacked}", self.cut_name())
    }

    /// Names the cut, unless it is the plain one.
    fn cut_name(&self) -> String {
        match self.cut {
            Cut::Flat(length) if length == self.axes.len() => String::new(),
            Cut::Flat(length) => format!("/{}", self.axes.len() - length),
            Cut::Patches(width) => width.to_string(),
            Cut::Taps => format!("/{}", self.axes.len() - 2),
        }
    }

    /// The chunk sizes that can make up a side of `extent`, least wasteful first.
    pub fn chunk_sizes(&self, extent: i64) -> Vec<i64> {
        let mut sizes = match self.cut {
            Cut::Taps => vec![extent],
            _ if self.transposed => vec![64],
            _ => vec![extent, 192, 128, 64],
        };
        sizes.retain(|size| extent % size == 0 && *size <= 256);
        // Each further chunk costs a little too.
        let effort =
            |size: i64| Some(cdiv(self.chunks(size)?.count(), extent / size).saturating_mul(50 + extent / size));
        sizes.sort_by_cached_key(|&size| effort(size));
        sizes
    }
}

/// Padding matters only where another coordinate follows in the run.
pub fn flat_run(axes: &[Axis], tile: i64) -> Run {
    match axes {
        [axis] => Run::single(Axis { extent: axis.real_extent(), limit: None, ..*axis }, tile),
        _ => Run { tile, axes: axes.to_vec() },
    }
}

pub fn in_memory_order(problem: &Problem<'_>, slots: &[Slot], memory: Option<&Strided>, stand_in: usize) -> Vec<Axis> {
    let mut axes: Vec<_> = slots.iter().map(|&slot| problem.axis(slot)).collect();
    if let Some(address) = memory.map(Strided::address) {
        axes.sort_by_key(|axis| (address.coefficient(axis.slot).unsigned_abs()).wrapping_sub(1));
    }
    if axes.is_empty() {
        axes.push(Axis::new(problem.spare_slot(stand_in), 1));
    }
    axes
}
