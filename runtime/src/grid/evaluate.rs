//! Evaluates the host expressions that a grid leaves to the planner: block sizes and `tune` conditions.

use gk_ir::{Binary, Expr, ExprKind, TensorId, Type, Unary, VarId, integer};

use super::Bound;

impl Bound<'_> {
    /// The value of an integer or `bool` host expression, given the values of `tune` variables and of `target.sm`.
    /// `None` if it overflows, divides by zero, or needs a float or a variable that has no value.
    pub fn evaluate(&self, expr: &Expr, choices: &[(VarId, i64)], sm: u32) -> Option<i64> {
        if expr.ty != Type::Index && expr.ty != Type::BOOL {
            return None;
        }
        let value = |inner: &Expr| self.evaluate(inner, choices, sm);
        match &expr.kind {
            ExprKind::Int(literal) => Some(*literal),
            ExprKind::Var(var) => {
                choices.iter().find(|(tuned, _)| tuned == var).map(|(_, choice)| *choice).or(self.integers[var.0])
            }
            ExprKind::Unary(Unary::Not, a) => Some(i64::from(value(a)? == 0)),
            ExprKind::Unary(Unary::Neg, a) if expr.ty == Type::Index => value(a)?.checked_neg(),
            ExprKind::Unary(Unary::Abs, a) => value(a)?.checked_abs(),
            ExprKind::Binary(op, a, b) => match (op, value(a)?) {
                (Binary::And, 0) => Some(0),
                (Binary::Or, 1) => Some(1),
                (_, a) => apply(*op, a, value(b)?).map(|result| convert(result, &expr.ty)),
            },
            ExprKind::Select(condition, a, b) => value(if value(condition)? != 0 { a } else { b }),
            ExprKind::Cast(a) => Some(convert(value(a)?, &expr.ty)),
            ExprKind::Present(tensor) => Some(i64::from(self.is_present(*tensor))),
            ExprKind::Volume(pack) => {
                self.binding.packs[pack.0].iter().try_fold(1_i64, |volume, &size| volume.checked_mul(size))
            }
            ExprKind::TargetSm => Some(i64::from(sm)),
            ExprKind::Unary(..) | ExprKind::Float(_) | ExprKind::Load(..) => None,
        }
    }

    /// Whether a tensor that the grid uses was given.
    pub fn is_present(&self, tensor: TensorId) -> bool {
        self.grid.views.iter().zip(&self.views).any(|(view, bound)| view.tensor == tensor && bound.is_some())
    }
}

fn convert(value: i64, ty: &Type) -> i64 {
    if *ty == Type::BOOL { i64::from(value != 0) } else { value }
}

fn apply(op: Binary, a: i64, b: i64) -> Option<i64> {
    match op {
        Binary::Add => a.checked_add(b),
        Binary::Sub => a.checked_sub(b),
        Binary::Mul => a.checked_mul(b),
        Binary::Div => integer::div(a, b),
        Binary::Rem => integer::rem(a, b),
        Binary::CeilDiv => integer::cdiv(a, b),
        Binary::Gcd => integer::gcd(a, b),
        Binary::Min | Binary::And => Some(a.min(b)),
        Binary::Max | Binary::Or => Some(a.max(b)),
        Binary::Eq => Some(i64::from(a == b)),
        Binary::Ne => Some(i64::from(a != b)),
        Binary::Lt => Some(i64::from(a < b)),
        Binary::Le => Some(i64::from(a <= b)),
        Binary::Gt => Some(i64::from(a > b)),
        Binary::Ge => Some(i64::from(a >= b)),
        Binary::In => Some(i64::from((0..b).contains(&a))),
        Binary::Pow => None,
    }
}
