//! Rough counts of the instructions that parts of a body take.

use gk_ir::{Binary, Elem, Expr, ExprKind, Stmt, Type, Unary};

use crate::problem::Problem;

/// The instructions of one turn of a loop that is left as written, beside its arithmetic: its test, and a load or two.
const TURN: f64 = 8.0;

/// Roughly the instructions of an expression. Index arithmetic mostly folds into constants.
pub fn of(expr: &Expr) -> f64 {
    let own = match &expr.kind {
        // This stands for the arithmetic that follows too, which cannot fold.
        ExprKind::Cast(a) if expr.ty == Type::Index && is_integer(&a.ty) => 2.5,
        // It has to saturate.
        ExprKind::Cast(a) if expr.ty == Type::Index && a.ty != Type::Index => 8.0,
        _ if expr.ty == Type::Index => 0.0,
        ExprKind::Binary(_, a, _) if a.ty == Type::Index => 0.25,
        ExprKind::Binary(Binary::And | Binary::Or, ..) => 0.25,
        ExprKind::Binary(Binary::Div | Binary::Pow, ..) => 8.0,
        ExprKind::Binary(Binary::RandomBits, ..) => 20.0,
        ExprKind::Unary(Unary::Neg | Unary::Not | Unary::Abs | Unary::IsNan, _) => 0.5,
        ExprKind::Unary(..) => 8.0,
        ExprKind::Binary(..) | ExprKind::Select(..) | ExprKind::Cast(_) => 1.0,
        _ => 0.0,
    };
    own + expr.children().into_iter().map(of).sum::<f64>()
}

/// What some statements take less where an exponential is two instructions.
pub fn saved_by_approximate_exp(block: &[Stmt]) -> f64 {
    let mut saved = 0.0;
    for expr in block.iter().filter(|stmt| !stmt.is_scope()).flat_map(Stmt::exprs) {
        expr.walk(&mut |inner| saved += if matches!(inner.kind, ExprKind::Unary(Unary::Exp, _)) { 6.0 } else { 0.0 });
    }
    saved
}

fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Value(Elem::Fixed(dtype)) if dtype.is_integer())
}

/// The instructions of one point of a scope, in the loops and reductions inside it that `counts`.
pub fn of_loops(problem: &Problem<'_>, outer: usize, counts: impl Fn(usize) -> bool) -> f64 {
    let inside = problem.scopes.iter().enumerate().filter_map(|(scope, info)| {
        let depth = info.around.iter().position(|&other| other == outer)?;
        let nest = || info.around[depth + 1..].iter().copied().chain([scope]);
        let turns: f64 = nest().map(|scope| problem.turns(scope)).product();
        nest().all(&counts).then(|| turns * (TURN + of_scope(problem, scope)))
    });
    inside.sum()
}

/// The instructions of one point of the grid, a loop or a reduction, in the statements directly in it.
pub fn of_scope(problem: &Problem<'_>, scope: usize) -> f64 {
    let Some(stmt) = problem.scopes[scope].stmt else { return of_block(&problem.bound.grid.body) };
    stmt.exprs().into_iter().map(of).sum::<f64>() + stmt.blocks().into_iter().map(|block| of_block(block)).sum::<f64>()
}

/// The instructions of some statements, but for the loops and reductions among them.
pub fn of_block(block: &[Stmt]) -> f64 {
    block.iter().filter(|stmt| !stmt.is_scope()).flat_map(Stmt::exprs).map(of).sum()
}
