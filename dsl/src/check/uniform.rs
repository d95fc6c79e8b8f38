//! Moves `float` arithmetic that is the same at every point of a grid to the host, where f64 costs nothing.

use gk_ir::{Binary, Expr, ExprKind, Grid, Location, Step, Type, VarId};

use super::Checker;

/// Each takes room in a kernel's parameters. Any more stay in the grid.
const MOST_HOISTED: usize = 64;

impl Checker<'_> {
    /// Whether the host can compute an expression of the grid being checked, and cannot fail where the grid would not.
    pub fn is_uniform(&self, expr: &Expr) -> bool {
        let is_allowed = match &expr.kind {
            ExprKind::Var(id) => *id < self.first_local,
            ExprKind::Load(..) => false,
            ExprKind::Binary(Binary::Div | Binary::Rem | Binary::CeilDiv, ..) => expr.ty == Type::FLOAT,
            _ => true,
        };
        is_allowed
            && [Type::Index, Type::BOOL, Type::FLOAT].contains(&expr.ty)
            && expr.children().into_iter().all(|child| self.is_uniform(child))
    }

    pub fn hoist_floats(&mut self, grid: &mut Grid) {
        let mut hoisted = Vec::new();
        for stmt in &mut grid.body {
            stmt.walk_mut(&mut |stmt| {
                let at = stmt.location();
                stmt.exprs_mut().into_iter().for_each(|expr| self.hoist(expr, at, &mut hoisted));
            });
        }
    }

    fn hoist(&mut self, expr: &mut Expr, at: Location, hoisted: &mut Vec<(Expr, VarId)>) {
        let is_arithmetic = matches!(expr.kind, ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Select(..));
        if !(expr.ty == Type::FLOAT && is_arithmetic && self.is_uniform(expr)) {
            return expr.children_mut().into_iter().for_each(|child| self.hoist(child, at, hoisted));
        }
        if let Some((_, id)) = hoisted.iter().find(|(known, _)| known == expr) {
            *expr = Expr::var(*id, Type::FLOAT);
        } else if hoisted.len() < MOST_HOISTED {
            let id = self.new_var("uniform", Type::FLOAT, false);
            let value = std::mem::replace(expr, Expr::var(id, Type::FLOAT));
            self.steps.push(Step::Let(at, id, value.clone()));
            hoisted.push((value, id));
        }
    }
}
