//! Finds divisions by `1 + exp(b)`. That divisor is never small, so the card can divide by it far faster.

use std::collections::HashMap;

use gk_ir::{Binary, Expr, ExprKind, Op, Unary, VarId};

/// The `let`s so far whose values can be written again wherever their names can.
#[derive(Default)]
pub struct Lets(HashMap<VarId, Expr>);

impl Lets {
    pub fn declare(&mut self, op: &Op, id: VarId, value: &Expr) {
        let mut is_pure = true;
        value.walk(&mut |inner| match inner.kind {
            ExprKind::Var(var) => is_pure &= !op.vars[var.0].mutable,
            ExprKind::Load(..) => is_pure = false,
            _ => {}
        });
        self.0.extend(is_pure.then(|| (id, value.clone())));
    }

    /// `b`, if this is `1 + exp(b)` or `exp(b) + 1`.
    pub fn exponent<'e>(&'e self, divisor: &'e Expr) -> Option<&'e Expr> {
        let ExprKind::Binary(Binary::Add, first, second) = self.resolve(divisor) else { return None };
        let is_one = |kind: &ExprKind| [ExprKind::Int(1), ExprKind::Float(1f64.to_bits())].contains(kind);
        match [self.resolve(first), self.resolve(second)] {
            [one, ExprKind::Unary(Unary::Exp, b)] | [ExprKind::Unary(Unary::Exp, b), one] if is_one(one) => Some(b),
            _ => None,
        }
    }

    fn resolve<'e>(&'e self, mut expr: &'e Expr) -> &'e ExprKind {
        while let ExprKind::Var(id) = expr.kind
            && let Some(value) = self.0.get(&id)
        {
            expr = value;
        }
        &expr.kind
    }
}
