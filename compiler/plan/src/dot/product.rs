//! Reads a grid's `dot` as a matrix product.

use gk_ir::{DType, Expr, ExprKind, Reduction, Stmt, Term, Type};

use super::bundle::Bundle;
use crate::grid::Condition;
use crate::linear::Slot;
use crate::problem::{Problem, Site};
use crate::repack::Repack;
use crate::strided::Strided;

#[derive(Clone)]
pub struct Product {
    pub scope: usize,
    /// The type in which the operands are multiplied.
    pub dtype: DType,
    /// The coordinates that are neither rows nor columns.
    pub batch: Vec<Slot>,
    pub summed: Vec<Slot>,
    /// In the order written.
    pub operands: [Operand; 2],
    /// The site and the elements of the grid's store, if it has just one, which each point inside the tensor makes.
    pub store: Option<(usize, Strided)>,
    pub bundle: Option<Bundle>,
    /// The bytes that the grid moves besides its operands.
    pub other_bytes: f64,
}

#[derive(Clone)]
pub struct Operand {
    /// The blocked coordinates that only this operand uses.
    pub outer: Vec<Slot>,
    /// Its elements, if it is a plain affine load that gives zero outside its tensor.
    pub memory: Option<Strided>,
    /// The copy that `memory` is, if only a copy has those elements.
    pub copy: Option<Repack>,
}

impl Product {
    /// The product, or why the grid is not one.
    pub fn new(problem: &Problem<'_>) -> Result<Self, &'static str> {
        let mut tops = problem.scopes.iter().enumerate().filter_map(|(scope, info)| match info.stmt {
            Some(Stmt::Reduce(_, _, Reduction { term: Term::Dot(left, right), .. })) if info.at_top => {
                Some((scope, [left, right]))
            }
            _ => None,
        });
        let (scope, exprs) = tops.next().ok_or("the grid has no `dot` that every point runs")?;
        if tops.next().is_some() {
            return Err("the grid has more than one `dot`");
        }
        let total = problem.dtype(&exprs[0].ty).filter(|dtype| dtype.is_float()).ok_or("the `dot` is of integers")?;
        if problem.points(scope) == 0 {
            return Err("the sum is empty");
        }
        let types = exprs.map(|expr| exact_type(problem, expr).unwrap_or(total));
        let dtype = if types[0] == types[1] { types[0] } else { total };

        let uses = exprs.map(|expr| problem.dependencies(expr));
        let blocked = problem.bound.grid.axes.iter().filter(|axis| axis.blocked).flat_map(|axis| &axis.coords);
        let blocked = problem.slots_of(&blocked.map(|coord| coord.var).collect::<Vec<_>>());
        let only = |side: usize, slot: &Slot| {
            blocked.contains(slot)
                && !problem.steers(*slot)
                && uses[side].contains(slot)
                && !uses[1 - side].contains(slot)
        };
        let operands = [0, 1].map(|side| Operand {
            outer: problem.moving(0).into_iter().filter(|slot| only(side, slot)).collect(),
            memory: plain_load(problem, exprs[side]).and_then(|site| site.strided.clone()).filter(|m| m.dtype == dtype),
            copy: None,
        });
        let others = problem.live_sites().filter(|(_, site)| site.scopes.first() != Some(&scope));
        let mut stores = problem.live_sites().filter(|(_, site)| site.is_store);
        let regular = |(_, site): &(usize, &Site)| site.scopes.is_empty() && site.condition != Condition::Sometimes;
        let store = stores.next().filter(|_| stores.next().is_none()).filter(regular);
        Ok(Self {
            scope,
            dtype,
            batch: problem.moving(0).into_iter().filter(|slot| !only(0, slot) && !only(1, slot)).collect(),
            summed: problem.moving(scope),
            operands,
            store: store.and_then(|(id, site)| Some((id, site.strided.clone()?))),
            bundle: None,
            other_bytes: others.map(|(_, site)| problem.bytes(site)).sum(),
        })
    }

    /// The spec's coordinate that a slot of the rows or columns runs through.
    pub fn coordinate(&self, slot: Slot) -> Slot {
        self.bundle.as_ref().map_or(slot, |bundle| bundle.narrow(slot))
    }

    /// The summed elements in one step.
    pub fn depth(&self) -> i64 {
        128 / self.dtype.size() as i64
    }
}

/// A type narrower than an operand's own that holds its values exactly.
fn exact_type(problem: &Problem<'_>, expr: &Expr) -> Option<DType> {
    let expr = problem.resolve(expr);
    match (&expr.kind, &expr.ty) {
        (ExprKind::Load(id, fallback), _) if fallback.as_ref().is_none_or(|value| value.is_zero()) => {
            Some(problem.bound.views[problem.sites[id.0].view.0].as_ref()?.layout.dtype)
        }
        (ExprKind::Cast(_), Type::Value(elem)) => Some(elem.resolve(&problem.bound.types)),
        _ => None,
    }
}

fn plain_load<'p>(problem: &'p Problem<'_>, expr: &Expr) -> Option<&'p Site> {
    let ExprKind::Load(id, fallback) = &problem.resolve(expr).kind else { return None };
    let site = &problem.sites[id.0];
    (site.condition == Condition::Always && fallback.as_ref().is_none_or(|value| value.is_zero())).then_some(site)
}
