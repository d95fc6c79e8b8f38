//! A place in a grid's body, and the ranges of values there, found case by case.

use gk_ir::VarId;

use super::atoms::{Atoms, Coords};
use super::form::Form;
use super::interval::Interval;

/// The most combinations of coordinates that are tried one by one.
const MOST_CASES: i128 = 1 << 16;

/// The coordinates and conditions around a statement or expression, outermost first.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub coords: Vec<Running>,
    pub guards: Vec<Guard>,
}

/// A coordinate that is in scope.
#[derive(Clone, PartialEq)]
pub(super) struct Running {
    pub var: VarId,
    /// Its atom, or zero if its extent is at most 1.
    pub value: Form,
    pub extent: Form,
    /// The values that `extent` can take, with negative ones counted as zero.
    pub extents: Interval,
    /// Whether its values are different points of a grid, rather than steps of one point.
    pub is_parallel: bool,
}

/// A condition that holds.
#[derive(Clone, PartialEq)]
pub(super) struct Guard {
    pub condition: Form,
    /// Forms that are all at least zero exactly where it holds.
    pub facts: Vec<Form>,
    /// Whether this is the true branch of a statement.
    pub is_mask: bool,
}

impl Place {
    /// All that the guards say.
    pub fn facts(&self) -> impl Iterator<Item = &Form> {
        self.guards.iter().flat_map(|guard| &guard.facts)
    }

    /// The values of `form` over the points of the coordinates, whatever the guards. It is exact for a form that is
    /// affine once the unblocked coordinates are fixed.
    pub fn range(&self, atoms: &Atoms, form: &Form) -> Interval {
        let pivots = self.pivots(atoms, form);
        let mut hull: Option<Interval> = None;
        if !pivots.is_empty() {
            self.for_each_case(atoms, &pivots, |ranges| {
                let range = form.range(ranges);
                hull = Some(hull.map_or(range, |hull| hull.hull(range)));
            });
        }
        hull.unwrap_or_else(|| atoms.estimate(form))
    }

    /// The coordinates that [`Self::range`] tries one by one.
    pub fn pivots(&self, atoms: &Atoms, form: &Form) -> Coords {
        if atoms.unblocked.is_empty() {
            return Coords::new();
        }
        let mut pivots = atoms.gather([form], |atom| &atom.pivots);
        // Values at which a loop is empty do not count, even for a form that does not use the loop's coordinate.
        for coord in self.coords.iter().filter(|coord| coord.extents.least == 0) {
            let deciding = atoms.pivots_of_function(&[&coord.extent]);
            if !deciding.is_disjoint(&atoms.pivots_of_function(&[form])) {
                pivots.extend(deciding);
            }
        }
        pivots
    }

    /// How many combinations of values `pinned` has, if they are few enough to try.
    pub fn case_count(&self, pinned: &Coords) -> Option<i128> {
        let mut extents = self.coords.iter().filter(|coord| pinned.contains(&coord.var)).map(|coord| coord.extents);
        extents.try_fold(1, |count, extent| Some(count * extent.value()?).filter(|&count| count <= MOST_CASES))
    }

    /// Gives `visit` the ranges of all atoms, for each combination of values of `pinned` that can have points.
    /// Visits nothing if there are too many.
    pub fn for_each_case(&self, atoms: &Atoms, pinned: &Coords, mut visit: impl FnMut(&[Interval])) {
        let Some(count) = self.case_count(pinned) else { return };
        let coords = self.coords.iter().filter(|coord| pinned.contains(&coord.var));
        let digits: Vec<_> =
            coords.filter_map(|coord| Some((coord.value.as_atom()?, coord.extents.most as u32))).collect();
        let affected: Vec<_> = (0..atoms.list.len()).filter(|&id| !atoms.list[id].pivots.is_disjoint(pinned)).collect();
        let mut ranges = atoms.ranges.clone();
        for case in 0..count as u32 {
            let mut rest = case;
            for &(atom, extent) in &digits {
                ranges[atom.0] = Interval::point((rest % extent).into());
                rest /= extent;
            }
            for &id in &affected {
                ranges[id] = atoms.list[id].node.range(&ranges);
            }
            if self.coords.iter().all(|coord| coord.extents.least > 0 || coord.extent.range(&ranges).most > 0) {
                visit(&ranges);
            }
        }
    }
}
