//! The ways to lay a product out: which operand gives the rows, which are repacked, and how coordinates are tiled.

use super::loader::Loader;
use super::product::Product;
use super::transform::Transform;
use crate::linear::Slot;
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::strided::Strided;
use crate::tiling::{Axis, Run, Tiling};
use crate::{Schedule, cdiv, power_of_two};

/// The spare slots that stand in where a product has no rows, columns or sum.
const STAND_INS: [usize; 3] = [0, 1, 2];

#[derive(Clone)]
pub struct Arrangement<'p> {
    pub problem: &'p Problem<'p>,
    pub product: &'p Product,
    pub schedule: Schedule,
    /// The operand that gives the rows, and the one that gives the columns.
    pub operands: [Arranged; 2],
    pub steps: Tiling,
}

#[derive(Clone)]
pub struct Arranged {
    /// Whether it is the first that the spec writes.
    pub first: bool,
    pub repack: Option<Repack>,
    /// The original or the copy.
    pub memory: Option<Strided>,
    /// The same two for each operand that is stacked on this one.
    stacked: Vec<(Option<Repack>, Strided)>,
    pub transform: Option<Transform>,
    pub loads: Vec<usize>,
    /// The bytes of them all that are read.
    pub bytes: f64,
    /// Its rows or columns, in memory order.
    axes: Vec<Axis>,
    cut: Cut,
    /// The [`Loader::rank`] that the cut was chosen for.
    pub wanted_rank: u8,
    /// Whether to gather it even though the TMA could load it.
    pub gathered: bool,
    /// Whether its lines in shared memory run along its rows or columns, rather than along the sum.
    pub transposed: bool,
}

/// How rows or columns are cut into chunks.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// This many coordinates count as one, and a chunk has one value of each of the others.
    Flat(usize),
    /// A chunk is this wide in the first coordinate, and as long as need be in the second.
    Patches(i64),
}

impl<'p> Arrangement<'p> {
    pub fn all(problem: &'p Problem<'p>, product: &'p Product, schedule: Schedule) -> Vec<Self> {
        let can_transpose = schedule != Schedule::Fma && product.dtype.size() == 2;
        let [firsts, seconds] = [0, 1].map(|side| layouts(problem, product, side, can_transpose));
        let (mut all, swept) = (Vec::new(), problem.swept());
        for (first, second) in firsts.iter().flat_map(|first| seconds.iter().map(move |second| (first, second))) {
            let (mut first, mut second, mut end) = (first.clone(), second.clone(), 0);
            [&mut first, &mut second].into_iter().for_each(|operand| operand.place_copies(&mut end));
            let first = &first;
            if end > problem.room_for_copies() {
                continue;
            }
            for steps in step_tilings(problem, product, [first, &second]) {
                let [firsts, seconds] =
                    [first, &second].map(|operand| operand.cuts(problem, product, schedule, &steps));
                for (a, b) in firsts.iter().flat_map(|a| seconds.iter().map(move |b| (a, b))) {
                    // Only columns can be stacked, or be the turns of a sweep.
                    let suits = |rows: &Arranged| rows.stacked.is_empty() && !swept.contains(&rows.axes[0].slot);
                    for operands in [[a, b], [b, a]].into_iter().filter(|[rows, _]| suits(rows)) {
                        let operands = operands.map(Arranged::clone);
                        all.push(Self { problem, product, schedule, operands, steps: steps.clone() });
                    }
                }
            }
        }
        all
    }

    /// How many 32-byte slices of a step can be other than zero.
    pub fn slices(&self) -> i64 {
        cdiv(self.steps.tiled().next().map_or(1, Run::points), self.product.depth() / 4).min(4)
    }

    /// How many steps there are for each step of the sum's tiled run.
    pub fn taps(&self) -> i64 {
        self.steps.count() / self.steps.tiled().next().map_or(1, Run::count)
    }

    /// How many elements of each step a gather must fetch or clear.
    pub fn used_depth(&self) -> i64 {
        power_of_two(self.slices()) * self.product.depth() / 4
    }

    /// Why the faster loaders cannot read an operand as it is given, in chunks like these.
    pub fn ruled_out(&self, side: usize, chunks: &Tiling) -> Vec<(String, Obstacle)> {
        let operand = &self.operands[side];
        let written = usize::from(!operand.first);
        let given = Arranged { memory: self.product.operands[written].memory.clone(), ..operand.clone() };
        let which = ["first", "second"][written];
        let refusals = Loader::refusals(self.problem, &given, chunks, &self.steps);
        refusals.into_iter().map(|(loader, why)| (format!("{loader} for the {which} operand"), why)).collect()
    }
}

/// An operand as it is, and repacked along its longest summed or outer coordinate.
fn layouts(problem: &Problem<'_>, product: &Product, side: usize, can_transpose: bool) -> Vec<Arranged> {
    let operand = &product.operands[side];
    let mut layouts = vec![Arranged::new(problem, product, side, operand.copy.clone(), can_transpose)];
    let (Some(memory), None, None) = (&operand.memory, &operand.copy, &operand.transform) else { return layouts };
    for slots in [&product.summed, &operand.outer].into_iter().take(1 + usize::from(can_transpose)) {
        let repacks = slots.iter().filter_map(|&slot| Some((slot, Repack::new(problem, memory, slot)?)));
        let mut repacks: Vec<_> = repacks.collect();
        repacks.sort_by_key(|(slot, _)| -problem.extent(*slot));
        // Where the other operand has a window, only a coordinate outside it can be innermost in both.
        let suits_other = |slot: Slot| {
            let other = product.operands[1 - side].memory.as_ref();
            other.is_none_or(|other| !other.address().has(slot) || Repack::new(problem, other, slot).is_some())
        };
        let Some((slot, repack)) = repacks.into_iter().find(|(slot, _)| suits_other(*slot)) else { continue };
        if memory.packet_width(&Run::single(problem.axis(slot), 64)) < memory.widest() {
            let copy = |memory| Repack::new(problem, memory, slot).map(|copy| (Some(copy.clone()), copy.to));
            let Some(stacked) = operand.stacked.iter().map(copy).collect::<Option<Vec<_>>>() else { continue };
            if stacked.iter().all(|(_, memory)| memory.steps_like(&repack.to)) {
                layouts
                    .push(Arranged { stacked, ..Arranged::new(problem, product, side, Some(repack), can_transpose) });
            }
        }
    }
    layouts
}

/// The tilings of the sum that start at a coordinate along which an operand is contiguous.
fn step_tilings(problem: &Problem<'_>, product: &Product, operands: [&Arranged; 2]) -> Vec<Tiling> {
    let (fixed, varying): (Vec<Slot>, Vec<Slot>) = product.summed.iter().partition(|&&slot| problem.is_fixed(slot));
    let mut orders: Vec<Vec<Axis>> = Vec::new();
    let upright = operands.iter().any(|operand| operand.is_contiguous_along(&fixed));
    for leader in operands.iter().filter(|operand| !upright || operand.is_contiguous_along(&fixed)) {
        let mut order = in_memory_order(problem, &fixed, leader.memory.as_ref(), STAND_INS[2]);
        order[0] = operands.iter().fold(order[0], |axis, operand| operand.pad(axis));
        if !orders.contains(&order) {
            orders.push(order);
        }
    }
    let mut tilings = Vec::new();
    for order in &orders {
        for length in 1..=order.len() {
            // Taps come first, so that neighbouring steps read overlapping memory.
            let taps = varying.iter().map(|&slot| problem.axis(slot)).chain(order[length..].iter().copied());
            let mut tiling = Tiling::untiled(taps);
            tiling.0.push(flat_run(&order[..length], product.depth()));
            // A longer run is worth its harder addressing only if it wastes less.
            let shorter = tilings.last().filter(|_| length > 1);
            if shorter.is_none_or(|shorter: &Tiling| tiling.count() < shorter.count()) {
                tilings.push(tiling);
            }
        }
    }
    tilings
}

/// Padding matters only where another coordinate follows in the run.
fn flat_run(axes: &[Axis], tile: i64) -> Run {
    match axes {
        [axis] => Run::single(Axis { extent: axis.real_extent(), limit: None, ..*axis }, tile),
        _ => Run { tile, axes: axes.to_vec() },
    }
}

fn in_memory_order(problem: &Problem<'_>, slots: &[Slot], memory: Option<&Strided>, stand_in: usize) -> Vec<Axis> {
    let mut axes: Vec<_> = slots.iter().map(|&slot| problem.axis(slot)).collect();
    if let Some(address) = memory.map(Strided::address) {
        axes.sort_by_key(|axis| (address.coefficient(axis.slot).unsigned_abs()).wrapping_sub(1));
    }
    if axes.is_empty() {
        axes.push(Axis::new(problem.spare_slot(stand_in), 1));
    }
    axes
}

impl Arranged {
    fn new(problem: &Problem<'_>, product: &Product, side: usize, repack: Option<Repack>, can_transpose: bool) -> Self {
        let operand = &product.operands[side];
        let memory = repack.as_ref().map(|repack| repack.to.clone()).or_else(|| operand.memory.clone());
        let axes = in_memory_order(problem, &operand.outer, memory.as_ref(), STAND_INS[side]);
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

    fn is_contiguous_along(&self, slots: &[Slot]) -> bool {
        let address = self.memory.as_ref().map(Strided::address).unwrap_or_default();
        slots.iter().any(|&slot| address.coefficient(slot) == 1)
    }

    /// An axis with the padding that this operand's copy has.
    fn pad(&self, axis: Axis) -> Axis {
        let dims = self.memory.iter().flat_map(|memory| &memory.dims);
        let own = dims.filter(|dim| dim.coordinate() == Some(axis.slot) && axis.limit.is_none());
        own.fold(axis, |axis, dim| axis.padded_to(dim.padded))
    }

    /// This operand with the plain cut, and with each other that allows a faster loader.
    fn cuts(&self, problem: &Problem<'_>, product: &Product, schedule: Schedule, steps: &Tiling) -> Vec<Self> {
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
            Cut::Flat(length) => (vec![flat_run(self.axes.get(..length)?, size)], length),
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

    /// Names the cut, unless it is the plain one.
    pub fn cut_name(&self) -> String {
        match self.cut {
            Cut::Flat(length) if length == self.axes.len() => String::new(),
            Cut::Flat(length) => format!("/{}", self.axes.len() - length),
            Cut::Patches(width) => width.to_string(),
        }
    }

    /// The chunk sizes that can make up a side of `extent`, least wasteful first.
    pub fn chunk_sizes(&self, extent: i64) -> Vec<i64> {
        let mut sizes = if self.transposed { vec![64] } else { vec![extent, 192, 128, 64] };
        sizes.retain(|size| extent % size == 0 && *size <= 256);
        // Each further chunk costs a little too.
        let effort =
            |size: i64| Some(cdiv(self.chunks(size)?.count(), extent / size).saturating_mul(50 + extent / size));
        sizes.sort_by_cached_key(|&size| effort(size));
        sizes
    }
}
