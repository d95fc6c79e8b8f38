//! Operators on bits, and random numbers.

use gk_ir::{Binary, DType, Elem, Expr, ExprKind, Type};

use super::convert::Unified;
use super::operator::Domain;
use super::types::Kind;
use super::value::Scalar;
use super::{Checked, Checker};
use crate::source::Span;
use crate::syntax;

/// The bits of a random float, which are as many as an f32 holds.
const FRACTION_BITS: i64 = 24;

impl Checker<'_> {
    /// `&`, `|`, `^`, `<<` or `>>`
    pub fn bitwise(&self, operator: Binary, a: (Scalar, Span), b: (Scalar, Span), span: Span) -> Checked<Scalar> {
        let Unified { left, right, ty, adaptive } = self.unify(a, b)?;
        let (operator, right) = match (self.kind(&ty), operator) {
            (Kind::Bool, Binary::BitAnd) => (Binary::Mul, right),
            (Kind::Bool, Binary::BitOr) => (Binary::Add, right),
            (Kind::Bool, Binary::BitXor) => (Binary::Ne, right),
            (Kind::Float, Binary::BitXor) => {
                return self.fail(span, "`^` is the exclusive or of integers", "a power is written `pow(x, y)`");
            }
            (Kind::Index, _) if adaptive => return self.fold_bits(operator, left, right, span),
            (Kind::Index, _) => as_arithmetic(operator, &right).unwrap_or((operator, right)),
            _ => self.require_domain(&ty, Domain::Integers, span).map(|()| (operator, right))?,
        };
        Ok(Scalar::typed(Expr { ty, ..Expr::binary(operator, left, right) }))
    }

    /// Bits of literals alone, as in `(1 << 4) - 1`, are a literal too.
    fn fold_bits(&self, operator: Binary, left: Expr, right: Expr, span: Span) -> Checked<Scalar> {
        let expr = Expr::binary(operator, left, right);
        match gk_ir::Environment::evaluate(&gk_ir::Literals, &expr) {
            Ok(value) => Ok(Scalar::whole(value.integer())),
            Err(gk_ir::Fault::Overflow) => self.fail(span, "this does not fit in 64 bits", "write it in hexadecimal"),
            Err(_) => Ok(Scalar::typed(expr)),
        }
    }

    /// `~operand`, which keeps to the bits of its type.
    pub fn complement(&mut self, operand: &syntax::Expr, span: Span) -> Checked<Scalar> {
        let scalar = self.scalar(operand)?;
        if scalar.expr.ty == Type::BOOL {
            return Ok(Scalar::typed(!scalar.expr));
        }
        self.require_domain(&scalar.expr.ty, Domain::Integers, span)?;
        let Scalar { expr, adaptive } =
            self.bitwise(Binary::BitXor, (scalar, span), (Scalar::whole(-1), span), span)?;
        Ok(Scalar { expr: self.wrapped(expr), adaptive })
    }

    /// `random_bits(seed, place)`
    pub fn random_bits(&mut self, seed: &syntax::Expr, place: &syntax::Expr, span: Span) -> Checked<Expr> {
        self.require_grid(span, "a random number")?;
        let [seed, place] = [seed, place].map(|operand| {
            let scalar = self.scalar(operand)?;
            match self.kind(&scalar.expr.ty) {
                Kind::Integer => Ok(self.widen(scalar.expr, &Type::I64)),
                _ => self.convert(scalar, &Type::I64, operand.span),
            }
        });
        Ok(Expr::binary(Binary::RandomBits, seed?, place?))
    }

    /// `random(seed, place)`
    pub fn random(&mut self, seed: &syntax::Expr, place: &syntax::Expr, span: Span) -> Checked<Expr> {
        let [i32, f32] = [DType::I32, DType::F32].map(|dtype| Type::Value(Elem::Fixed(dtype)));
        let bits = self.random_bits(seed, place, span)?;
        let fraction = Expr::binary(Binary::Shr, bits, Expr::int(32 - FRACTION_BITS, Type::I64));
        Ok(fraction.cast(i32).cast(f32.clone()) * Expr::float(1.0 / f64::from(1 << FRACTION_BITS), f32))
    }
}

/// `k << 1`, `k >> 1` and `k & 1` as the product, quotient and remainder that they are, which the passes understand.
fn as_arithmetic(operator: Binary, right: &Expr) -> Option<(Binary, Expr)> {
    let ExprKind::Int(literal) = right.kind else { return None };
    match (operator, literal) {
        (Binary::Shl, 0..=30) => Some((Binary::Mul, (1 << literal).into())),
        (Binary::Shr, 0..=30) => Some((Binary::Div, (1 << literal).into())),
        (Binary::BitAnd, 0..0x4000_0000) if literal & (literal + 1) == 0 => Some((Binary::Rem, (literal + 1).into())),
        _ => None,
    }
}
