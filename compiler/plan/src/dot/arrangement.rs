//! The ways to lay a product out: which operand gives the rows, which are repacked, and how coordinates are tiled.

use super::arranged::{Arranged, Cut, STAND_INS, flat_run, in_memory_order};
use super::loader::Loader;
use super::product::Product;
use crate::linear::Slot;
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::strided::Dim;
use crate::tiling::{Axis, Run, Tiling};
use crate::{Schedule, cdiv, power_of_two};

#[derive(Clone)]
pub struct Arrangement<'p> {
    pub problem: &'p Problem<'p>,
    pub product: &'p Product,
    pub schedule: Schedule,
    /// The operand that gives the rows, and the one that gives the columns.
    pub operands: [Arranged; 2],
    pub steps: Tiling,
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

    /// The same with a few taps in one tile, where they share a patch, if one operand has a window that slides along the sum.
    /// A step must then have no tail, since its zeros would meet the other taps' points.
    pub fn with_summed_halo(&self) -> Option<Self> {
        let (row, rest) = self.steps.0.split_last().filter(|(row, _)| row.axes.len() == 1)?;
        let slides = |operand: &Arranged| {
            let (Some(memory), [_, tap, ..]) = (&operand.memory, &operand.axes[..]) else { return false };
            let is_window = |dim: &Dim| dim.index.has(tap.slot) && dim.index.has(row.first());
            operand.transposed && (2..=3).contains(&tap.extent) && memory.dims.iter().any(is_window)
        };
        let side = self.operands.iter().position(slides).filter(|_| self.schedule == Schedule::Wgmma)?;
        let is_plain = |operand: &Arranged| !operand.gathered && operand.cut == Cut::Flat(operand.axes.len());
        let mut arrangement = self.operands.iter().all(is_plain).then(|| self.clone())?;
        if !row.is_exact() && self.operands[1 - side].transposed {
            let square = [row, rest.first()?].map(|run| Run { tile: 8, ..run.clone() });
            arrangement.steps = Tiling([&square, &rest[1..]].concat());
        }
        arrangement.operands[side].cut = Cut::Taps;
        arrangement.steps.0.iter().all(Run::is_exact).then_some(arrangement)
    }

    /// Its part of a plan's label, with loaders of these names.
    pub fn name(&self, loaders: [&str; 2]) -> String {
        let [rows, columns] = &self.operands;
        let swapped = if rows.first { "" } else { " swapped" };
        let run = self.steps.tiled().next().map_or(0, |run| run.axes.len());
        let Product { bundle, operands, has_zeros, .. } = self.product;
        let widened = match bundle {
            Some(bundle) => format!(" bundle{}", bundle.size),
            None if operands.iter().any(|operand| operand.copy.is_some()) => " band".into(),
            None => if *has_zeros { " padded" } else { "" }.into(),
        };
        format!("{},{}{swapped}{widened} sum{run}", rows.name(loaders[0]), columns.name(loaders[1]))
    }

    /// Whether one of its plans could have this label.
    pub fn could_have(&self, label: &str) -> bool {
        let Some((rows, columns)) = label.split_once(',') else { return false };
        let loaders = [rows.rsplit(' ').next().unwrap_or(rows), columns].map(|word| {
            let name = word.trim_start_matches("repack+");
            name.split(|c: char| !c.is_alphabetic() && c != '_').next().unwrap_or(name)
        });
        label.contains(&self.name(loaders))
    }

    /// How many 32-byte slices of a step can be other than zero.
    pub fn slices(&self) -> i64 {
        cdiv(crate::product(self.steps.tiled().map(Run::points)), self.product.depth() / 4).min(4)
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
            let run = flat_run(&order[..length], product.depth());
            tiling.0.push(operands.iter().fold(run, |run, operand| operand.in_whole_packets(run)));
            // A longer run is worth its harder addressing only if it wastes less.
            let shorter = tilings.last().filter(|_| length > 1);
            if shorter.is_none_or(|shorter: &Tiling| tiling.count() < shorter.count()) {
                tilings.push(tiling);
            }
        }
    }
    tilings
}
