//! A grid's sweep or regrouped scan, as the schedules see it. See `totals.cuh` and `scan.cuh`.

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

    /// Whether a scope is a scan whose turns a team can share.
    pub fn is_scan(&self, scope: usize) -> bool {
        self.scopes[scope].stmt.is_some_and(|stmt| self.bound.grid.regrouped_at(stmt).is_some())
    }

    /// The values in a `gk::Totals` or a `gk::Carried`, and its bytes.
    pub fn totals_size(&self) -> (i64, i64) {
        let (count, first) = match (self.totals(), &self.bound.grid.regrouped) {
            (Some(Sweep { totals, .. }), _) => {
                (totals.len() + usize::from(totals[0].how == Combine::Peak), totals[0].var)
            }
            (_, Some(scan)) => (scan.carried.len(), scan.carried[0].0),
            _ => return (0, 0),
        };
        (count as i64, (count * self.bound.dtype(&self.bound.op.vars[first.0].ty).size()) as i64)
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
