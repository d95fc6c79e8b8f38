//! Reads a sum that runs past the end of one factor's tensor as a plain product, in which that factor is padded with zeros.

use gk_ir::{AccessId, Binary, Expr, ExprKind};

use super::product::{narrowed, plain_load};
use crate::problem::Problem;

/// The factors of `if c { x } else { 0 }` and `w` as two plain loads, if `c` only says that `w` is inside its tensor.
/// It also tells whether `c` can fail.
pub fn unguarded<'p>(problem: &'p Problem<'_>, exprs: [&'p Expr; 2]) -> Option<([&'p Expr; 2], bool)> {
    (0..2).find_map(|side| {
        let ExprKind::Select(condition, value, zero) = &problem.resolve(exprs[side]).kind else { return None };
        let ExprKind::Load(id, _) = narrowed(problem, exprs[1 - side]).kind else { return None };
        let mut loads = exprs;
        loads[side] = value;
        let is_plain = |expr: &&Expr| plain_load(problem, expr).is_some_and(|site| site.strided.is_some());
        if !zero.is_zero() || !loads.iter().all(is_plain) {
            return None;
        }
        Some((loads, can_leave(problem, id, condition)?))
    })
}

/// Whether a condition can fail, if all that it says is that some subscripts of an access are inside their tensor.
fn can_leave(problem: &Problem<'_>, id: AccessId, condition: &Expr) -> Option<bool> {
    match &condition.kind {
        ExprKind::Binary(Binary::And, a, b) => Some(can_leave(problem, id, a)? | can_leave(problem, id, b)?),
        ExprKind::Binary(Binary::In, subscript, size) => {
            let (access, size) =
                (&problem.bound.grid.accesses[id.0], problem.bound.evaluate(size, &[], problem.target.sm)?);
            let shape = &problem.bound.views[access.view.0].as_ref()?.layout.shape;
            let dim = (0..shape.len()).find(|&dim| access.subscripts[dim] == **subscript && shape[dim] == size)?;
            let (least, most) = problem.analysis.accesses[id.0].indices[dim].range?;
            Some(least < 0 || most >= size)
        }
        _ => None,
    }
}
