//! Proves that stores reach every element of a tensor, so that it need not be filled first.

use super::accesses::{Site, runs_wherever_inside};
use super::atoms::{Atoms, Coords, Node};
use super::form::Form;
use super::interval::Interval;
use super::place::Place;
use crate::grid::Layout;

/// The values `first`, `first + step`, .. `last`.
#[derive(Clone, Copy)]
struct Run {
    first: i128,
    last: i128,
    /// `None` for a single value.
    step: Option<i128>,
}

/// Whether `stores` cover a tensor: each is whole in all dimensions but one, which they fill between them.
pub(super) fn is_covered<'s>(atoms: &Atoms, stores: impl Iterator<Item = &'s Site>, layout: &Layout) -> bool {
    let shape = &layout.shape;
    let reaches: Vec<_> = stores.filter_map(|store| reach(atoms, store, shape)).collect();
    let is_whole = |reach: &[Vec<Run>], dim: usize| fills(&reach[dim], shape[dim]);
    let is_shared_along = |shared: usize| {
        let slabs = reaches.iter().filter(|reach| (0..shape.len()).all(|dim| dim == shared || is_whole(reach, dim)));
        fills(&slabs.flat_map(|reach| &reach[shared]).copied().collect::<Vec<_>>(), shape[shared])
    };
    layout.is_empty() || !reaches.is_empty() && (shape.is_empty() || (0..shape.len()).any(is_shared_along))
}

/// Some values for each subscript, such that the store is sure to reach every element that they combine to.
fn reach(atoms: &Atoms, store: &Site, shape: &[i64]) -> Option<Vec<Vec<Run>>> {
    let place = &store.place;
    let has_points = place.coords.iter().all(|coord| coord.extents.least > 0);
    if !has_points || !runs_wherever_inside(atoms, place, &store.subscripts, shape) {
        return None;
    }
    let mut taken = Coords::new();
    let along = |subscript: &Form| {
        let pivots = place.pivots(atoms, subscript);
        // The subscripts combine freely only if no coordinate has a say in two of them.
        let mut used = atoms.dependencies([subscript]).into_iter().chain(pivots.iter().copied()).collect();
        if !taken.is_disjoint(&used) {
            return None;
        }
        taken.append(&mut used);
        runs(atoms, place, subscript, &pivots)
            .or_else(|| runs(atoms, place, subscript, &all_but_longest(atoms, place, subscript)))
    };
    store.subscripts.iter().map(along).collect()
}

/// The values of a subscript, as one run for each combination of values of `pinned`.
fn runs(atoms: &Atoms, place: &Place, subscript: &Form, pinned: &Coords) -> Option<Vec<Run>> {
    place.case_count(pinned)?;
    let mut runs = Vec::new();
    place.for_each_case(atoms, pinned, |ranges| runs.push(run(atoms, subscript, ranges)));
    runs.into_iter().collect()
}

/// The coordinates to pin for a subscript whose terms do not join up into a single run.
fn all_but_longest(atoms: &Atoms, place: &Place, subscript: &Form) -> Coords {
    let mut pinned = atoms.dependencies([subscript]);
    let used = place.coords.iter().filter(|coord| pinned.contains(&coord.var));
    if let Some(longest) = used.max_by_key(|coord| coord.extents.most) {
        pinned.remove(&longest.var);
    }
    pinned.extend(place.pivots(atoms, subscript));
    pinned
}

/// The values of a subscript, if every atom in it is one value or a coordinate of one extent, and they form a run.
fn run(atoms: &Atoms, subscript: &Form, ranges: &[Interval]) -> Option<Run> {
    subscript.range(ranges).ends()?;
    let (mut first, mut moving) = (subscript.constant, Vec::new());
    for &(atom, coefficient) in &subscript.terms {
        match (ranges[atom.0].value(), atoms.node(atom)) {
            (Some(value), _) => first += coefficient * value,
            (None, Node::Coord(_, extent)) => {
                let travel = coefficient * (extent.range(ranges).value()? - 1);
                first += travel.min(0);
                moving.push((coefficient.abs(), travel.abs()));
            }
            (None, _) => return None,
        }
    }
    moving.sort_unstable();
    let step = moving.first().map(|&(step, _)| step);
    let mut last = first;
    for (stride, travel) in moving {
        if stride % step? != 0 || first + stride > last + step? {
            return None;
        }
        last += travel;
    }
    Some(Run { first, last, step })
}

/// Whether `runs` hold every value from 0 to `size - 1`.
fn fills(runs: &[Run], size: i64) -> bool {
    let size = i128::from(size);
    let step = runs.iter().filter_map(|run| run.step).max().unwrap_or(1);
    let mut runs: Vec<_> = runs.iter().filter(|run| run.step.is_none_or(|own| own == step)).collect();
    let phases = step.min(size);
    if phases > runs.len() as i128 {
        return false;
    }
    runs.sort_unstable_by_key(|run| run.first);
    let mut first_missing: Vec<_> = (0..phases).collect();
    for run in runs {
        let phase = usize::try_from(run.first.rem_euclid(step)).ok();
        if let Some(missing) = phase.and_then(|phase| first_missing.get_mut(phase))
            && run.first <= *missing
        {
            *missing = (*missing).max(run.last + step);
        }
    }
    first_missing.iter().all(|&missing| missing >= size)
}
