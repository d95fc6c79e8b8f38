//! Bounds on integers that masks and narrow loads give. The card converts a narrow integer to a float far faster.

use std::collections::HashMap;

use gk_ir::{Binary, DType, Elem, Expr, ExprKind, Type, VarId};

/// The least and the greatest value.
type Range = (i64, i64);

const NARROW: [(DType, Range); 4] =
    [(DType::U8, (0, 255)), (DType::I8, (-128, 127)), (DType::I16, (-32768, 32767)), (DType::Bool, (0, 1))];

/// The bounds of the `let`s so far.
#[derive(Default)]
pub struct Bounds(HashMap<VarId, Range>);

impl Bounds {
    pub fn declare(&mut self, id: VarId, value: &Expr) {
        self.0.extend(self.of(value).map(|range| (id, range)));
    }

    /// A type of one or two bytes that holds an integer whose own type is wider.
    pub fn narrow_type(&self, expr: &Expr) -> Option<DType> {
        let (low, high) = self.of(expr).filter(|_| own_range(&expr.ty).is_none())?;
        NARROW.into_iter().find(|(_, (least, most))| *least <= low && high <= *most).map(|(dtype, _)| dtype)
    }

    /// `None` unless the value has at most 16 bits, so that no arithmetic on it overflows.
    fn of(&self, expr: &Expr) -> Option<Range> {
        if ![Type::Index, Type::I64, Type::Value(Elem::Fixed(DType::I32))].contains(&expr.ty) {
            return own_range(&expr.ty);
        }
        let (low, high) = match &expr.kind {
            ExprKind::Int(value) => (*value, *value),
            ExprKind::Var(id) => *self.0.get(id)?,
            ExprKind::Cast(a) => self.of(a)?,
            ExprKind::Binary(operator, a, b) => match (operator, self.of(a), self.of(b)) {
                (Binary::Rem, _, Some((1.., most))) => (0, most - 1),
                (Binary::BitAnd, _, Some((0.., most))) => (0, most),
                (Binary::Shr, Some((low, high)), _) | (Binary::Div, Some((low, high)), Some((1.., _))) => {
                    (low.min(0), high.max(0))
                }
                (Binary::Add, Some(a), Some(b)) => (a.0 + b.0, a.1 + b.1),
                (Binary::Sub, Some(a), Some(b)) => (a.0 - b.1, a.1 - b.0),
                _ => return None,
            },
            _ => return None,
        };
        (-32768 <= low && high <= 32767).then_some((low, high))
    }
}

fn own_range(ty: &Type) -> Option<Range> {
    NARROW.into_iter().find(|(dtype, _)| *ty == Type::Value(Elem::Fixed(*dtype))).map(|(_, range)| range)
}
