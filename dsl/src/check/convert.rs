//! Conversions: the implicit ones, and `as`.

use gk_ir::{Binary, DType, Elem, Expr, ExprKind, Type, Unary};

use super::types::{Kind, ScalarType};
use super::value::{Scalar, Value};
use super::{Checked, Checker};
use crate::diagnostic::{Error, Reported};
use crate::source::Span;
use crate::syntax;

/// Two scalars, brought to one type.
pub struct Unified {
    pub left: Expr,
    pub right: Expr,
    pub ty: Type,
    pub adaptive: bool,
}

impl Checker<'_> {
    /// Checks an expression, and converts it.
    pub fn expect(&mut self, expr: &syntax::Expr, ty: &Type) -> Checked<Expr> {
        let scalar = self.scalar(expr)?;
        self.convert(scalar, ty, expr.span)
    }

    pub fn convert(&self, scalar: Scalar, ty: &Type, span: Span) -> Checked<Expr> {
        if self.converts(&scalar, ty) {
            return Ok(self.converted(scalar, ty));
        }
        let hint = match (self.kind(&scalar.expr.ty), self.kind(ty)) {
            (Kind::Any, _) | (_, Kind::Any) => "values of class `any` can only be moved".to_owned(),
            (_, Kind::Bool) if scalar.adaptive => "write `true` or `false`".to_owned(),
            (_, Kind::Bool) => "compare it with something, as in `!= 0`".to_owned(),
            (Kind::Index, Kind::Float) => "convert it with `as float`".to_owned(),
            _ => format!("convert it with `as {}`", self.type_name(ty)),
        };
        self.fail(span, format!("expected `{}`, found {}", self.type_name(ty), self.describe(&scalar.into())), hint)
    }

    /// Whether a scalar takes a type without `as`.
    pub fn converts(&self, scalar: &Scalar, ty: &Type) -> bool {
        let from = self.type_of(&scalar.expr);
        match (self.kind(&from), self.kind(ty)) {
            _ if from == *ty => true,
            (Kind::Index, Kind::Integer) | (Kind::Integer, Kind::Index) => true,
            (Kind::Index, Kind::Float | Kind::Number) | (Kind::Float, Kind::Float) => scalar.adaptive,
            // Zero is all zero bits in every type.
            (Kind::Index, Kind::Any) => scalar.adaptive && scalar.expr.kind == ExprKind::Int(0),
            _ => false,
        }
    }

    fn converted(&self, scalar: Scalar, ty: &Type) -> Expr {
        if scalar.adaptive { self.adapt(scalar.expr, ty) } else { self.widen(scalar.expr, ty) }
    }

    /// Gives adaptive arithmetic a type. A float is computed in f64 and rounded once, but for the steps at its top that
    /// would be slow in f64 and lose nothing without it.
    fn adapt(&self, expr: Expr, ty: &Type) -> Expr {
        let adapt = |inner: Box<Expr>| Box::new(self.adapt(*inner, ty));
        let is_narrow_float = self.kind(ty) == Kind::Float && *ty != Type::FLOAT;
        let kind = match expr.kind {
            _ if expr.ty == *ty => return expr,
            ExprKind::Int(_) | ExprKind::Float(_) => expr.kind,
            ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Select(..)
                if is_narrow_float && (magnifies_error(&expr) || self.is_uniform(&expr)) =>
            {
                return self.widen(self.adapt(expr, &Type::FLOAT), ty);
            }
            ExprKind::Unary(operator, a) => ExprKind::Unary(operator, adapt(a)),
            ExprKind::Binary(operator, a, b) => ExprKind::Binary(operator, adapt(a), adapt(b)),
            ExprKind::Select(condition, a, b) => ExprKind::Select(condition, adapt(a), adapt(b)),
            ExprKind::Cast(inner) => return self.widen(*inner, ty),
            _ => return self.widen(expr, ty),
        };
        Expr { kind, ty: ty.clone() }
    }

    /// Casts to the type that values are held in, with no rounding to 16 bits.
    pub fn widen(&self, expr: Expr, ty: &Type) -> Expr {
        match ty {
            _ if self.type_of(&expr) == *ty => expr,
            Type::Value(elem) => expr.cast(Type::Value(self.acc(elem))),
            _ => expr.cast(ty.clone()),
        }
    }

    /// Rounds to exactly an element type.
    pub fn round_to(&self, expr: Expr, elem: &Elem) -> Expr {
        if self.acc(elem) == *elem {
            return self.widen(expr, &self.value_type(elem));
        }
        expr.cast(Type::Value(elem.clone()))
    }

    pub fn unify(&self, (left, left_span): (Scalar, Span), (right, right_span): (Scalar, Span)) -> Checked<Unified> {
        let types = [self.type_of(&left.expr), self.type_of(&right.expr)];
        let i64 = Type::Value(Elem::Fixed(DType::I64));
        let ty = match (left.adaptive, right.adaptive) {
            _ if types[0] == types[1] => types[0].clone(),
            (true, true) => Type::FLOAT,
            (true, false) => types[1].clone(),
            (false, true) => types[0].clone(),
            // An index and a tensor's integer meet in 64 bits, where neither wraps.
            _ if types.contains(&Type::Index) => {
                if types.contains(&i64) {
                    i64
                } else {
                    Type::Index
                }
            }
            _ => types[0].clone(),
        };
        if !self.converts(&left, &ty) || !self.converts(&right, &ty) {
            return Err(self.report_mismatch((left, left_span), (right, right_span)));
        }
        let adaptive = left.adaptive && right.adaptive;
        Ok(Unified { left: self.converted(left, &ty), right: self.converted(right, &ty), ty, adaptive })
    }

    fn report_mismatch(&self, left: (Scalar, Span), right: (Scalar, Span)) -> Reported {
        let kind = |(scalar, _): &(Scalar, Span)| self.kind(&scalar.expr.ty);
        let [first, second] = [&left, &right].map(|(scalar, _)| self.describe(&Value::Scalar(scalar.clone())));
        let message = format!("cannot combine {first} with {second}");
        // The side to convert is the one that is not yet a float.
        let is_right = kind(&left) == Kind::Float || kind(&right) == Kind::Index || kind(&right) == Kind::Bool;
        let (wrong, other, described) = if is_right { (right, left, first) } else { (left, right, second) };
        let hint = match (kind(&wrong), kind(&other), self.type_of(&other.0.expr)) {
            (Kind::Any, ..) | (_, Kind::Any, _) => "values of class `any` can only be moved".to_owned(),
            (_, Kind::Float, _) if other.0.adaptive || kind(&wrong) == Kind::Index => {
                "convert this with `as float`".to_owned()
            }
            (_, _, Type::Value(elem)) => format!("convert this with `as {}`", self.elem_name(&self.acc(&elem))),
            _ => "convert this with `as int`".to_owned(),
        };
        self.report(Error::new(wrong.1, message).hint(hint).note(other.1, format!("this is {described}")))
    }

    /// `value as ty`
    pub fn cast(&mut self, value: &syntax::Expr, ty: &syntax::Elem, span: Span) -> Checked<Scalar> {
        let (scalar, target) = (self.scalar(value), self.scalar_type(ty));
        let (Scalar { expr, .. }, target) = (scalar?, target?);
        if self.kind(&expr.ty) == Kind::Any || self.kind(&self.held_type(&target)) == Kind::Any {
            return self.fail(
                span,
                "values of class `any` can only be moved",
                "use the class `number` to convert them",
            );
        }
        Ok(match target {
            ScalarType::Int => Scalar::typed(self.widen(expr, &Type::Index)),
            ScalarType::Float => Scalar { expr: expr.cast(Type::FLOAT), adaptive: true },
            ScalarType::Elem(elem) => Scalar::typed(self.wrapped(self.round_to(expr, &elem))),
        })
    }

    /// Marks the place where an integer wraps to its type, though it has that type already.
    pub fn wrapped(&self, expr: Expr) -> Expr {
        match &expr.ty {
            Type::Value(elem) if self.can_wrap(&expr.ty) && !matches!(expr.kind, ExprKind::Cast(_)) => {
                let ty = Type::Value(self.acc(elem));
                expr.cast(ty)
            }
            _ => expr,
        }
    }
}

/// Whether an operation can turn its operands' rounding errors into a much larger one, as `1 - b` does.
fn magnifies_error(expr: &Expr) -> bool {
    use {Binary::*, Unary::*};
    !matches!(
        expr.kind,
        ExprKind::Unary(Neg | Abs | Sqrt | Rsqrt, _)
            | ExprKind::Binary(Mul | Div | Min | Max, ..)
            | ExprKind::Select(..)
    )
}
