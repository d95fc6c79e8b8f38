//! What the Python side needs to know of an op.

use std::collections::BTreeSet;

use gk_ir::{Expr, ExprKind, Grid, Op, Reduction, Stmt, TensorId, Term, VarId};
use serde_json::json;

/// The op's IR and some facts about its grids, as JSON.
pub fn describe(op: &Op) -> String {
    let read: Vec<_> = (0..op.tensors.len()).filter(|&tensor| op.reads(TensorId(tensor))).collect();
    let described = json!({
        "op": Op { grids: Vec::new(), ..op.clone() },
        // As text, which Python hashes and need not parse.
        "grids": json!(op.grids).to_string(),
        "read": read,
        "has_dot": has_dot(op),
        "is_convolution": is_convolution(op),
    });
    described.to_string()
}

pub fn has_dot(op: &Op) -> bool {
    op.grids.iter().any(|grid| dots(grid).next().is_some())
}

/// Whether the op slides a window: some subscript moves with both a block's coordinate and a `dot`'s.
pub fn is_convolution(op: &Op) -> bool {
    op.grids.iter().any(|grid| {
        let blocked = || grid.axes.iter().filter(|axis| axis.blocked).flat_map(|axis| &axis.coords);
        grid.accesses.iter().flat_map(|access| &access.subscripts).any(|subscript| {
            let used = variables_behind(grid, subscript);
            blocked().any(|coord| used.contains(&coord.var))
                && dots(grid).flat_map(|dot| &dot.coords).any(|coord| used.contains(&coord.var))
        })
    })
}

fn dots(grid: &Grid) -> impl Iterator<Item = &Reduction> {
    grid.statements().into_iter().filter_map(|stmt| match stmt {
        Stmt::Reduce(_, _, reduction @ Reduction { term: Term::Dot(..), .. }) => Some(reduction),
        _ => None,
    })
}

/// The variables that an expression uses, directly or through `let`s.
fn variables_behind(grid: &Grid, expr: &Expr) -> BTreeSet<VarId> {
    fn add(used: &mut BTreeSet<VarId>, expr: &Expr) {
        expr.walk(&mut |inner| used.extend(if let ExprKind::Var(var) = inner.kind { Some(var) } else { None }));
    }
    let mut used = BTreeSet::new();
    add(&mut used, expr);
    for stmt in grid.statements().into_iter().rev() {
        match stmt {
            Stmt::Let(_, var, value) if used.contains(var) => add(&mut used, value),
            _ => {}
        }
    }
    used
}
