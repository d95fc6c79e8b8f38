//! Operators, and the built-in functions that are typed like them.

use gk_ir::{Binary, Expr, ExprKind, Type, Unary};

use super::convert::Unified;
use super::types::Kind;
use super::value::{Scalar, Value};
use super::{Checked, Checker};
use crate::source::Span;
use crate::syntax;

/// The scalars that an operation takes.
#[derive(Clone, Copy)]
pub enum Domain {
    Numbers,
    /// Not `bool`.
    Signed,
    /// Not anything that might be `bool`.
    Divisible,
    Integers,
    Floats,
}

impl Checker<'_> {
    pub fn require_domain(&self, ty: &Type, domain: Domain, span: Span) -> Checked<()> {
        let (wanted, hint) = match (domain, self.kind(ty)) {
            (_, Kind::Any) => {
                let message = format!("`{}` is of class `any`, whose values can only be moved", self.type_name(ty));
                return self.fail(span, message, "use the class `number` or `float` to compute with them");
            }
            (Domain::Numbers, _)
            | (Domain::Signed, Kind::Number)
            | (Domain::Signed | Domain::Divisible | Domain::Integers, Kind::Index | Kind::Integer)
            | (Domain::Signed | Domain::Divisible | Domain::Floats, Kind::Float) => return Ok(()),
            (Domain::Signed | Domain::Divisible, _) => ("integers or floats", "convert with `as` first"),
            (Domain::Integers, _) => ("integers", "convert with `as int` first"),
            (Domain::Floats, _) => ("floats", "convert with `as float` first"),
        };
        self.fail(span, format!("this operation takes {wanted}, not `{}`", self.type_name(ty)), hint)
    }

    pub fn unary(&mut self, operator: Unary, operand: &syntax::Expr, span: Span) -> Checked<Scalar> {
        let mut scalar = self.scalar(operand)?;
        match (operator, &scalar.expr.kind) {
            (Unary::Not, _) => scalar = Scalar::typed(self.convert(scalar, &Type::BOOL, operand.span)?),
            (Unary::Neg, ExprKind::Int(value)) if scalar.adaptive && scalar.expr.ty == Type::Index => {
                return Ok(Scalar::whole(value.wrapping_neg()));
            }
            (Unary::Neg, ExprKind::Float(bits)) if scalar.adaptive => return Ok(Scalar::float(-f64::from_bits(*bits))),
            (Unary::Neg | Unary::Abs, _) => self.require_domain(&scalar.expr.ty, Domain::Signed, span)?,
            _ => {
                scalar = self.floated(scalar, operand.span)?;
                let takes_numbers = operator == Unary::IsNan && self.kind(&scalar.expr.ty) == Kind::Number;
                self.require_domain(
                    &scalar.expr.ty,
                    if takes_numbers { Domain::Numbers } else { Domain::Floats },
                    span,
                )?;
            }
        }
        let (ty, adaptive) = match operator {
            Unary::IsNan => (Type::BOOL, false),
            _ => (self.type_of(&scalar.expr), scalar.adaptive),
        };
        Ok(Scalar { expr: Expr { kind: ExprKind::Unary(operator, scalar.expr.into()), ty }, adaptive })
    }

    /// Makes a float of a whole literal, for a function of floats.
    fn floated(&self, scalar: Scalar, span: Span) -> Checked<Scalar> {
        if !scalar.adaptive {
            return Ok(scalar);
        }
        Ok(Scalar { expr: self.convert(scalar, &Type::FLOAT, span)?, adaptive: true })
    }

    pub fn binary(&mut self, operator: Binary, a: &syntax::Expr, b: &syntax::Expr, span: Span) -> Checked<Scalar> {
        let (left, right) = (self.scalar(a), self.scalar(b));
        self.combine(operator, (left?, a.span), (right?, b.span), span)
    }

    /// Any binary operation but `&&` and `||`.
    pub fn combine(
        &self,
        operator: Binary,
        mut a: (Scalar, Span),
        mut b: (Scalar, Span),
        span: Span,
    ) -> Checked<Scalar> {
        use Binary::*;
        if operator.is_bitwise() {
            return self.bitwise(operator, a, b, span);
        }
        let compares = operator.compares();
        if matches!(operator, In | CeilDiv | Gcd) {
            for (scalar, span) in [&mut a, &mut b] {
                *scalar = Scalar::typed(self.convert(scalar.clone(), &Type::Index, *span)?);
            }
        } else if operator == Pow {
            a.0 = self.floated(a.0, a.1)?;
        } else if compares && [&a, &b].iter().any(|(scalar, _)| self.kind(&scalar.expr.ty) == Kind::Integer) {
            // A literal that might wrap in the tensor's type is compared in 64 bits.
            for (scalar, _) in [&mut a, &mut b] {
                scalar.adaptive &= scalar.expr.ty != Type::Index || matches!(scalar.expr.kind, ExprKind::Int(0..=127));
            }
        }
        let Unified { left, right, ty, adaptive } = self.unify(a, b)?;
        let domain = match operator {
            Div => Domain::Divisible,
            Rem => Domain::Integers,
            Pow => Domain::Floats,
            _ => Domain::Numbers,
        };
        self.require_domain(&ty, domain, span)?;
        // `1 / 2` is the integer 0, and must not pass for 0.5 beside a float.
        let adaptive = adaptive && !compares && !(ty == Type::Index && matches!(operator, Div | Rem));
        let expr = Expr::binary(operator, left, right);
        Ok(Scalar { expr: if compares { expr } else { Expr { ty, ..expr } }, adaptive })
    }

    /// `min` or `max` of two or more values.
    pub fn extreme(&mut self, operator: Binary, first: &syntax::Expr, rest: &[syntax::Expr]) -> Checked<Value> {
        let (mut result, mut span) = (self.scalar(first), first.span);
        for next in rest {
            let (so_far, value) = (span, self.scalar(next));
            span = span.to(next.span);
            result = result.and_then(|result| self.combine(operator, (result, so_far), (value?, next.span), span));
        }
        result.map(Value::Scalar)
    }
}
