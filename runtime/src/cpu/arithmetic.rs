//! The IR's operations and conversions, as steps.

use std::cmp::Ordering;

use bytemuck::Pod;
use gk_ir::{Binary, DType, Unary, integer};
use half::{bf16, f16};

use super::builder::Builder;
use super::machine::Register;

/// `f32` or `f64`. Operations go through `f64`, which is so much wider that `f32` results are still rounded rightly.
pub(super) trait Real: Pod + Send + Sync + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

/// The lesser of two values, or NaN if either is.
pub(super) fn least<T: PartialOrd>(a: T, b: T) -> T {
    if a < b || a.partial_cmp(&a).is_none() { a } else { b }
}

/// The greater of two values, or NaN if either is.
pub(super) fn greatest<T: PartialOrd>(a: T, b: T) -> T {
    if a > b || a.partial_cmp(&a).is_none() { a } else { b }
}

/// The bytes of a lane that holds values of this type.
pub(super) fn width(dtype: DType) -> usize {
    if matches!(dtype, DType::F32 | DType::C128) { dtype.size() } else { size_of::<i64>() }
}

impl Builder {
    pub fn whole_number(&mut self, value: i64, dtype: DType) -> Register {
        if dtype == DType::C128 {
            return self.constant([value as f64, 0.0]);
        }
        let value = self.constant(value);
        self.cast(value, DType::I64, dtype)
    }

    pub fn unary(&mut self, op: Unary, dtype: DType, a: Register) -> Register {
        match (dtype, op) {
            (DType::F32, _) => self.real_unary::<f32>(op, a),
            (DType::F64, _) => self.real_unary::<f64>(op, a),
            (_, Unary::Not) => self.map(a, |a: i64| i64::from(a == 0)),
            (_, Unary::IsNan) => self.constant(0_i64),
            (_, Unary::Neg | Unary::Abs) => {
                let exact = self.map(a, if op == Unary::Neg { i64::wrapping_neg } else { i64::wrapping_abs });
                self.wrap(exact, dtype)
            }
            _ => a,
        }
    }

    fn real_unary<T: Real>(&mut self, op: Unary, a: Register) -> Register {
        let apply: fn(f64) -> f64 = match op {
            Unary::IsNan => return self.map(a, |a: T| i64::from(a.into().is_nan())),
            Unary::Not => return self.map(a, |a: T| i64::from(a.into() == 0.0)),
            Unary::Position => unreachable!("binding a grid replaces its packs"),
            Unary::Neg => |a| -a,
            Unary::Abs => f64::abs,
            Unary::Exp => f64::exp,
            Unary::Log => f64::ln,
            Unary::Log1p => f64::ln_1p,
            Unary::Expm1 => f64::exp_m1,
            Unary::Sqrt => f64::sqrt,
            Unary::Rsqrt => |a| a.sqrt().recip(),
            Unary::Sin => f64::sin,
            Unary::Cos => f64::cos,
            Unary::Tanh => f64::tanh,
            Unary::Erf => libm::erf,
            Unary::Floor => f64::floor,
            Unary::Ceil => f64::ceil,
            Unary::Round => f64::round_ties_even,
        };
        self.map(a, move |a: T| T::nearest(apply(a.into())))
    }

    /// `dtype` is that of the operands.
    pub fn binary(&mut self, op: Binary, dtype: DType, a: Register, b: Register) -> Register {
        match dtype {
            DType::F32 => self.real_binary::<f32>(op, a, b),
            DType::F64 => self.real_binary::<f64>(op, a, b),
            _ => self.integer_binary(op, dtype, a, b),
        }
    }

    fn real_binary<T: Real + PartialOrd>(&mut self, op: Binary, a: Register, b: Register) -> Register {
        match op {
            Binary::Add => self.zip(a, b, |a: T, b| T::nearest(a.into() + b.into())),
            Binary::Sub => self.zip(a, b, |a: T, b| T::nearest(a.into() - b.into())),
            Binary::Mul => self.zip(a, b, |a: T, b| T::nearest(a.into() * b.into())),
            Binary::Div => self.zip(a, b, |a: T, b| T::nearest(a.into() / b.into())),
            Binary::Pow => self.zip(a, b, |a: T, b| T::nearest(a.into().powf(b.into()))),
            _ => self.by_order::<T>(op, a, b),
        }
    }

    fn integer_binary(&mut self, op: Binary, dtype: DType, a: Register, b: Register) -> Register {
        // A quotient has no value only for a zero divisor, and for `i64::MIN / -1`, which wraps.
        let no_quotient = |a: i64, b: i64| if b == 0 { 0 } else { a };
        let exact = match op {
            Binary::Add => self.zip(a, b, i64::wrapping_add),
            Binary::Sub => self.zip(a, b, i64::wrapping_sub),
            Binary::Mul => self.zip(a, b, i64::wrapping_mul),
            Binary::Div => self.zip(a, b, move |a, b| integer::div(a, b).unwrap_or(no_quotient(a, b))),
            Binary::CeilDiv => self.zip(a, b, move |a, b| integer::cdiv(a, b).unwrap_or(no_quotient(a, b))),
            Binary::Rem => self.zip(a, b, |a, b| integer::rem(a, b).unwrap_or(0)),
            Binary::Gcd => self.zip(a, b, |a, b| integer::gcd(a, b).unwrap_or(i64::MIN)),
            Binary::In => return self.zip(a, b, |a: i64, b| i64::from((0 <= a) & (a < b))),
            Binary::And | Binary::BitAnd => return self.zip(a, b, |a: i64, b| a & b),
            Binary::Or | Binary::BitOr => return self.zip(a, b, |a: i64, b| a | b),
            Binary::BitXor => return self.zip(a, b, |a: i64, b| a ^ b),
            Binary::Shl => self.zip(a, b, integer::shift_left),
            Binary::Shr => self.zip(a, b, integer::shift_right),
            Binary::RandomBits => self.zip(a, b, integer::random_bits),
            _ => return self.by_order::<i64>(op, a, b),
        };
        self.wrap(exact, dtype)
    }

    /// The operations that only compare.
    fn by_order<T: Pod + PartialOrd>(&mut self, op: Binary, a: Register, b: Register) -> Register {
        match op {
            Binary::Min => self.zip(a, b, least::<T>),
            Binary::Max => self.zip(a, b, greatest::<T>),
            Binary::Eq => self.zip(a, b, |a: T, b| i64::from(a == b)),
            Binary::Ne => self.zip(a, b, |a: T, b| i64::from(a != b)),
            Binary::Lt => self.zip(a, b, |a: T, b| i64::from(a < b)),
            Binary::Le => self.zip(a, b, |a: T, b| i64::from(a <= b)),
            Binary::Gt => self.by_order::<T>(Binary::Lt, b, a),
            Binary::Ge => self.by_order::<T>(Binary::Le, b, a),
            _ => unreachable!("the checker allows {op:?} only on other types"),
        }
    }

    /// Brings an `i64` into the range of an integer type or `bool`.
    pub fn wrap(&mut self, value: Register, dtype: DType) -> Register {
        match dtype {
            DType::Bool => self.map(value, |a: i64| i64::from(a != 0)),
            DType::U8 => self.map(value, |a: i64| i64::from(a as u8)),
            DType::I8 => self.map(value, |a: i64| i64::from(a as i8)),
            DType::I16 => self.map(value, |a: i64| i64::from(a as i16)),
            DType::I32 => self.map(value, |a: i64| i64::from(a as i32)),
            _ => value,
        }
    }

    /// Rounds a value held as `from` once, to `to`, and holds it in the `acc` of that.
    pub fn cast(&mut self, value: Register, from: DType, to: DType) -> Register {
        match (from, to) {
            _ if from == to => value,
            (DType::F32, _) => self.cast_real::<f32>(value, to),
            (DType::F64, _) => self.cast_real::<f64>(value, to),
            (_, DType::F64) => self.map(value, |a: i64| a as f64),
            (_, DType::F32) => self.map(value, |a: i64| a as f32),
            (_, DType::F16 | DType::BF16) => {
                let odd = self.map(value, |a: i64| to_odd(a as f32, Some(i128::from(a).cmp(&(a as f32 as i128)))));
                self.cast_real::<f32>(odd, to)
            }
            _ => self.wrap(value, to),
        }
    }

    fn cast_real<T: Real>(&mut self, value: Register, to: DType) -> Register {
        let odd = |a: T| {
            let exact: f64 = a.into();
            to_odd(exact as f32, exact.partial_cmp(&f64::from(exact as f32)))
        };
        match to {
            DType::F64 => self.map(value, |a: T| -> f64 { a.into() }),
            DType::F32 => self.map(value, |a: T| f32::nearest(a.into())),
            DType::F16 => self.map(value, move |a| f16::from_f32(odd(a)).to_f32()),
            DType::BF16 => self.map(value, move |a| bf16::from_f32(odd(a)).to_f32()),
            DType::Bool => self.map(value, |a: T| i64::from(a.into() != 0.0)),
            _ => {
                let whole = self.map(value, |a: T| a.into() as i64);
                self.wrap(whole, to)
            }
        }
    }
}

/// Rounds to odd, given the nearest `f32` and how the exact value compares with it. Rounding that result to a 16-bit
/// float gives what rounding the exact value would, which rounding the nearest does not.
fn to_odd(nearest: f32, exact: Option<Ordering>) -> f32 {
    match exact {
        Some(Ordering::Less) if nearest.to_bits().is_multiple_of(2) => nearest.next_down(),
        Some(Ordering::Greater) if nearest.to_bits().is_multiple_of(2) => nearest.next_up(),
        _ => nearest,
    }
}
