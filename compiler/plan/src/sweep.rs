//! A grid's sweep, as the schedules see it. See `totals.cuh`.

use gk_ir::{Combine, Stmt, Sweep};

use crate::grid::Condition;
use crate::linear::Slot;
use crate::problem::Problem;
use crate::work;

impl<'a> Problem<'a> {
    /// The sweep's description.
    pub fn totals(&self) -> Option<&'a Sweep> {
        self.bound.grid.sweep.as_ref()
    }

    /// The values in a `gk::Totals`, and its bytes.
    pub fn totals_size(&self) -> (i64, i64) {
        let Some(Sweep { totals, .. }) = self.totals() else { return (0, 0) };
        let count = totals.len() as i64 + i64::from(totals[0].how == Combine::Peak);
        (count, count * self.bound.dtype(&self.bound.op.vars[totals[0].var.0].ty).size() as i64)
    }

    /// The statements of the sweep's body that a card runs.
    pub fn sweep_body(&self) -> &'a [Stmt] {
        match (self.totals(), self.sweep.and_then(|scope| self.scopes[scope].stmt)) {
            (Some(sweep), Some(Stmt::For(_, _, body))) => sweep.terms(body),
            _ => &[],
        }
    }

    /// The instructions that add one turn's terms to the totals.
    pub fn totals_work(&self) -> f64 {
        let of = |total: &gk_ir::Total| match total.how {
            Combine::Peak => 4.0,
            Combine::Count => 3.0,
            _ => 1.0,
        };
        self.totals().iter().flat_map(|sweep| &sweep.totals).map(of).sum()
    }

    /// The instructions of one turn, but for those of its `dot`s.
    pub fn turn_work(&self) -> f64 {
        work::of_block(self.sweep_body()) + self.totals_work()
    }

    /// The sweep's coordinates that are not always zero, if this problem is flattened.
    pub fn swept(&self) -> Vec<Slot> {
        self.whole.and_then(|whole| Some(whole.moving(whole.sweep?))).unwrap_or_default()
    }

    /// The grid whose points are the turns of the sweep, and whose body is one turn. Its `dot`s are those in the sweep.
    pub fn flattened(&'a self) -> Option<Self> {
        let (sweep, mut flat) = (self.sweep?, self.clone());
        flat.whole = Some(self);
        let slots = std::mem::take(&mut flat.scopes[sweep].slots);
        flat.scopes[0].slots.extend(slots);
        for scope in &mut flat.scopes[1..] {
            scope.at_top = scope.around == [0, sweep] && scope.slots.iter().all(|&slot| self.is_fixed(slot));
            scope.around.retain(|&outer| outer != sweep);
        }
        for site in &mut flat.sites {
            if site.scopes.first() == Some(&sweep) {
                site.scopes.remove(0);
            } else if site.is_store {
                site.condition = Condition::Never;
            }
        }
        Some(flat)
    }
}
