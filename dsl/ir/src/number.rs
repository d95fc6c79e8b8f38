//! Host arithmetic that generated launchers call, and that the evaluator is made of.

use std::ops;

pub use libm::erf;

use crate::{Fault, integer};

/// An index integer that remembers a failed operation, so that a formula needs one check, at its end.
#[derive(Clone, Copy, Debug)]
pub struct Int(Result<i64, Fault>);

/// Starts a checked formula.
pub fn int(value: i64) -> Int {
    Int(Ok(value))
}

impl From<i64> for Int {
    fn from(value: i64) -> Self {
        int(value)
    }
}

impl Int {
    /// The value, or the first fault on the way to it.
    pub fn get(self) -> Result<i64, Fault> {
        self.0
    }

    fn combine(self, other: impl Into<Int>, operation: fn(i64, i64) -> Option<i64>) -> Self {
        let other = other.into();
        Self(self.0.and_then(|a| {
            let b = other.0?;
            // Only a division can fail with a right side of zero, gcd(i64::MIN, 0) aside.
            operation(a, b).ok_or(if b == 0 && a != i64::MIN { Fault::ZeroDivisor } else { Fault::Overflow })
        }))
    }

    /// Division that rounds up.
    pub fn cdiv(self, other: impl Into<Int>) -> Self {
        self.combine(other, integer::cdiv)
    }

    /// The greatest common divisor.
    pub fn gcd(self, other: impl Into<Int>) -> Self {
        self.combine(other, integer::gcd)
    }

    /// The lesser of two.
    pub fn min(self, other: impl Into<Int>) -> Self {
        self.combine(other, |a, b| Some(a.min(b)))
    }

    /// The greater of two.
    pub fn max(self, other: impl Into<Int>) -> Self {
        self.combine(other, |a, b| Some(a.max(b)))
    }

    /// The absolute value.
    pub fn abs(self) -> Self {
        self.max(-self)
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident = $operation:expr),*) => {$(
        impl<T: Into<Int>> ops::$name<T> for Int {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(other, $operation)
            }
        }
    )*};
}

operators! {
    Add::add = i64::checked_add,
    Sub::sub = i64::checked_sub,
    Mul::mul = i64::checked_mul,
    Div::div = integer::div,
    Rem::rem = integer::rem,
    BitAnd::bitand = |a, b| Some(a & b),
    BitOr::bitor = |a, b| Some(a | b),
    BitXor::bitxor = |a, b| Some(a ^ b),
    Shl::shl = |a, count| Some(integer::shift_left(a, count)).filter(|&all| count < 0 || integer::shift_right(all, count) == a),
    Shr::shr = |a, count| Some(integer::shift_right(a, count))
}

impl ops::Neg for Int {
    type Output = Self;

    fn neg(self) -> Self {
        int(0) - self
    }
}

/// The product of a pack's sizes.
pub fn volume(pack: &[i64]) -> Int {
    if pack.contains(&0) { int(0) } else { pack.iter().fold(int(1), |product, &size| product * size) }
}

/// The lesser of two floats, or NaN if either is.
pub fn minimum(a: f64, b: f64) -> f64 {
    if a < b || a.is_nan() { a } else { b }
}

/// The greater of two floats, or NaN if either is.
pub fn maximum(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}
