//! Finds a bound grid's access maps, and proves its accesses safe.
//!
//! A pass walks the body once, and writes each value as a linear form over atoms. Wherever the body runs, a value
//! equals its form, computed without wrapping. Bounds come from intervals, from trying the unblocked coordinates one
//! by one, and from the conditions around an access. What a loop does to a `var` is assumed at its top and checked
//! at its bottom, and passes repeat until every assumption holds.

mod accesses;
mod algebra;
mod atoms;
mod coverage;
mod expressions;
mod form;
mod interval;
mod loops;
mod outline;
mod place;
mod prover;
mod race;
mod statements;

use gk_ir::{Location, Type, ViewId};

use self::accesses::Site;
use self::atoms::{Atoms, Coords};
use self::form::Form;
use self::interval::Interval;
use self::loops::Assumptions;
use self::place::Place;
use super::{Analysis, Bound, GridError};

/// What counts as fitting an `i32`. The margin is for a schedule that runs a tile past the end of a coordinate.
const NARROW: Interval = Interval { least: (1 << 20) - (1 << 31), most: (1 << 31) - (1 << 20) };

/// One walk over a grid.
struct Pass<'a> {
    bound: &'a Bound<'a>,
    assumptions: &'a mut Assumptions,
    atoms: Atoms,
    /// By variable, its current value.
    values: Vec<Option<Form>>,
    /// By variable, what any of its values so far depends on.
    dependencies: Vec<Coords>,
    /// The current statement.
    at: Location,
    place: Place,
    /// The stores that can run.
    stores: Vec<Site>,
    found: Analysis,
    /// The first fault. It counts only if the pass's assumptions hold.
    error: Option<GridError>,
}

impl Analysis {
    /// Analyses a grid, or says why it cannot run.
    pub fn new(bound: &Bound<'_>) -> Result<Self, GridError> {
        let mut assumptions = Assumptions::default();
        loop {
            let mut pass = Pass::new(bound, &mut assumptions);
            pass.grid();
            if pass.assumptions.settle() {
                return pass.finish();
            }
        }
    }
}

impl<'a> Pass<'a> {
    fn new(bound: &'a Bound<'a>, assumptions: &'a mut Assumptions) -> Self {
        let unblocked = bound.grid.axes.iter().filter(|axis| !axis.blocked).flat_map(|axis| &axis.coords);
        Self {
            bound,
            assumptions,
            atoms: Atoms::new(unblocked.map(|coord| coord.var).collect()),
            values: bound.integers.iter().map(|value| value.map(Form::constant)).collect(),
            dependencies: vec![Coords::new(); bound.var_count],
            at: bound.grid.at,
            place: Place::default(),
            stores: Vec::new(),
            found: outline::nothing_runs(bound),
            error: None,
        }
    }

    fn finish(mut self) -> Result<Analysis, GridError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let bound = self.bound;
        accesses::join_branches(&mut self.stores);
        let adds = |store: &&Site| bound.grid.accumulated.contains(&bound.grid.views[store.view.0].tensor);
        self.stores.iter().filter(|store| !adds(store)).try_for_each(|store| race::check(bound, &self.atoms, store))?;

        let rewritten = bound.grid.rewritten();
        for (view, tensor) in bound.views.iter().enumerate() {
            let Some(layout) = tensor.as_ref().map(|tensor| &tensor.layout) else { continue };
            let stores = self.stores.iter().filter(|store| store.view == ViewId(view));
            let is_read = rewritten.contains(&bound.grid.views[view].tensor);
            self.found.covered[view] = !is_read && coverage::is_covered(&self.atoms, stores, layout);
            let mut numbers = layout.shape.iter().copied().chain(layout.span());
            self.found.narrow &= numbers.all(is_narrow);
        }
        self.found.narrow &= bound.integers.iter().flatten().copied().all(is_narrow);

        for (pack, parts) in &bound.packs {
            self.dependencies[pack.0] = parts.iter().flat_map(|part| &self.dependencies[part.0]).copied().collect();
        }
        self.found.dependencies = self.dependencies.into_iter().map(Vec::from_iter).collect();
        Ok(self.found)
    }

    /// Records a fault at `at`, unless there is an earlier one.
    fn fail(&mut self, at: Location, error: impl FnOnce(String) -> GridError) {
        self.error.get_or_insert_with(|| error(self.bound.op.cite(at)));
    }

    /// Notes that the body computes this value.
    fn measure(&mut self, ty: &Type, value: &Form) {
        if *ty == Type::Index && self.found.narrow {
            self.found.narrow = NARROW.contains(self.atoms.estimate(value));
        }
    }
}

fn is_narrow(number: i64) -> bool {
    NARROW.contains(Interval::point(number.into()))
}
