//! Follows loops and reductions: their extents, and the values that they carry from step to step.

use foldhash::HashMap;
use gk_ir::{Coord, Reduction, Stmt, Term, VarId};

use super::Pass;
use super::atoms::{Coords, Node};
use super::form::Form;
use super::interval::Interval;
use super::place::Running;
use super::prover::Prover;
use crate::grid::Extent;

/// How often an assumed range may grow before it is given up.
const MOST_GROWTHS: u32 = 4;

/// A loop, by its first coordinate, and a `var` that it changes.
type Carried = (Option<VarId>, VarId);

/// What is assumed of each `var` at the top of each loop. Assumptions only ever widen, so they settle.
#[derive(Default)]
pub(super) struct Assumptions {
    by_var: HashMap<Carried, Assumption>,
    has_widened: bool,
}

#[derive(Clone)]
struct Assumption {
    range: Interval,
    depends_on: Coords,
    growths: u32,
}

impl Assumptions {
    /// Ends a pass, and says whether all that it assumed held.
    pub fn settle(&mut self) -> bool {
        !std::mem::take(&mut self.has_widened)
    }

    /// Makes an assumption allow for `range` and `depends_on`. `limits` is the range of the variable's type.
    fn widen(&mut self, key: Carried, range: Interval, depends_on: &Coords, limits: Interval) -> &Assumption {
        let range = range.clamp(limits);
        let assumed =
            self.by_var.entry(key).or_insert(Assumption { range, depends_on: depends_on.clone(), growths: 0 });
        if !assumed.range.contains(range) {
            assumed.growths += 1;
            assumed.range = if assumed.growths > MOST_GROWTHS { limits } else { assumed.range.hull(range) };
            self.has_widened = true;
        }
        if !assumed.depends_on.is_superset(depends_on) {
            assumed.depends_on.extend(depends_on);
            self.has_widened = true;
        }
        assumed
    }
}

/// How many points some coordinates have.
pub(super) fn trips(coords: &[Running]) -> Interval {
    if coords.iter().any(|coord| coord.extents == Interval::ZERO) {
        return Interval::ZERO;
    }
    coords.iter().fold(Interval::point(1), |trips, coord| trips.mul(coord.extents))
}

impl Pass<'_> {
    /// Finds the extents of some coordinates.
    pub(super) fn declare<'c>(
        &mut self,
        coords: impl IntoIterator<Item = &'c Coord>,
        is_parallel: bool,
    ) -> Vec<Running> {
        let declare = |Coord { var, extent }: &Coord| {
            let extent = extent.as_ref().map_or_else(Form::default, |extent| self.expr(extent));
            let extents = self.place.range(&self.atoms, &extent).clamp(Interval::new(0, i64::MAX.into()));
            let extent = extents.value().map_or(extent, Form::constant);
            let value =
                if extents.most > 1 { self.atoms.define(Node::Coord(*var, extent.clone())) } else { Form::default() };
            self.set(*var, value.clone());
            self.found.extents[var.0] = Some(Extent {
                most: extents.most as i64,
                fixed: extents.value().is_some(),
                depends_on: Vec::from_iter(self.atoms.dependencies([&extent])),
            });
            Running { var: *var, value, extent, extents, is_parallel }
        };
        coords.into_iter().map(declare).collect()
    }

    /// Calls `visit` with `coords` in scope, unless they never have a point.
    pub(super) fn within<T>(&mut self, coords: &[Running], visit: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if trips(coords) == Interval::ZERO {
            return None;
        }
        let outside = self.place.coords.len();
        self.place.coords.extend_from_slice(coords);
        let result = visit(self);
        self.place.coords.truncate(outside);
        Some(result)
    }

    pub(super) fn ordered_loop(&mut self, stmt: &Stmt, coords: &[Coord], body: &[Stmt]) {
        let coords = self.declare(coords, false);
        let entries = self.assigned(stmt);
        let exits = self.within(&coords, |pass| {
            let tops: Vec<_> = entries.iter().map(|(var, entry)| pass.assume(&coords, *var, entry)).collect();
            pass.body(body);
            entries.iter().zip(&tops).map(|((var, entry), top)| pass.confirm(&coords, *var, entry, top)).collect()
        });
        for ((var, _), exit) in entries.iter().zip::<Vec<_>>(exits.unwrap_or_default()) {
            self.measure(&self.bound.op.vars[var.0].ty, &exit);
            self.set(*var, exit);
        }
    }

    /// Gives `var` its assumed value at the top of a loop.
    fn assume(&mut self, coords: &[Running], var: VarId, entry: &Form) -> Form {
        // The loop's own place would leave out the points at which it is empty, where `entry` is also its result.
        let range = self.atoms.estimate(entry);
        let depends_on =
            self.atoms.dependencies(coords.iter().flat_map(|coord| [&coord.value, &coord.extent]).chain([entry]));
        let assumed = self.widen(coords, var, range, &depends_on);
        let top = self.atoms.unknown(assumed.range, assumed.depends_on);
        self.set(var, top.clone());
        top
    }

    /// Checks, at the bottom of a loop, what was assumed of `var`, and gives its value after the loop.
    fn confirm(&mut self, coords: &[Running], var: VarId, entry: &Form, top: &Form) -> Form {
        let bottom = self.values[var.0].clone().unwrap_or_default();
        let depends_on = self.atoms.dependencies([top, &bottom]);
        let is_counter = top.atoms().all(|atom| bottom.coefficient(atom) == 1) && self.limits(var) != Interval::ALL;
        if is_counter {
            let step = self.place.range(&self.atoms, &bottom.minus(top)).hull(Interval::ZERO);
            let earlier_steps = step.mul(trips(coords).add(Interval::point(-1)).max(Interval::ZERO));
            self.widen(coords, var, self.atoms.estimate(entry).add(earlier_steps), &depends_on);
            let total = self.atoms.unknown(earlier_steps.add(step), outside(depends_on, coords));
            return entry.plus(&total);
        }
        // Only conditions inside the loop may narrow the range, as an atom's range holds whatever the masks.
        let range = Prover::new(&self.atoms, &self.place, []).range(&bottom, self.atoms.estimate(top));
        let assumed = self.widen(coords, var, range, &depends_on);
        self.atoms.unknown(assumed.range, outside(depends_on, coords))
    }

    fn widen(&mut self, coords: &[Running], var: VarId, range: Interval, depends_on: &Coords) -> Assumption {
        let limits = self.limits(var);
        self.assumptions.widen((coords.first().map(|coord| coord.var), var), range, depends_on, limits).clone()
    }

    /// The range of a variable's type.
    fn limits(&self, var: VarId) -> Interval {
        Interval::of(self.bound.dtype(&self.bound.op.vars[var.0].ty))
    }

    pub(super) fn reduction(&mut self, var: VarId, reduction: &Reduction) {
        let coords = self.declare(&reduction.coords, false);
        let terms = self.within(&coords, |pass| {
            pass.body(&reduction.body);
            let factors: Vec<_> = reduction.term.exprs().into_iter().map(|factor| pass.expr(factor)).collect();
            let ranges = factors.iter().map(|factor| pass.place.range(&pass.atoms, factor));
            let extents = coords.iter().map(|coord| &coord.extent);
            (ranges.fold(Interval::point(1), Interval::mul), pass.atoms.dependencies(factors.iter().chain(extents)))
        });
        let (limits, trips) = (self.limits(var), trips(&coords));
        let identity = match reduction.term {
            Term::Sum(_) | Term::Dot(..) => Interval::ZERO,
            Term::Max(_) => Interval::point(limits.least),
            Term::Min(_) => Interval::point(limits.most),
        };
        let (term, depends_on) = terms.unwrap_or((identity, Coords::new()));
        let range = match reduction.term {
            // Partial sums are computed too, so the range starts from the empty one.
            Term::Sum(_) | Term::Dot(..) => term.mul(trips).hull(identity),
            _ if trips.least > 0 => term,
            _ => term.hull(identity),
        };
        let is_bounded = limits != Interval::ALL && limits.contains(range);
        let result = self.atoms.unknown(if is_bounded { range } else { limits }, outside(depends_on, &coords));
        self.measure(&self.bound.op.vars[var.0].ty, &result);
        self.set(var, result);
    }
}

fn outside(mut depends_on: Coords, coords: &[Running]) -> Coords {
    depends_on.retain(|var| coords.iter().all(|coord| coord.var != *var));
    depends_on
}
