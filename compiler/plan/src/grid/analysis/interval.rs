//! Interval arithmetic on integers that are wide enough never to wrap.

use gk_ir::{Binary, DType, integer};

/// The integers from `least` to `most`. Each operation is exact on single values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub least: i128,
    pub most: i128,
}

impl Interval {
    /// Stands for "unbounded": whatever reaches its ends becomes it, and whatever is computed from it stays it.
    pub const ALL: Self = Self { least: -1 << 120, most: 1 << 120 };
    pub const ZERO: Self = Self { least: 0, most: 0 };

    pub fn new(least: i128, most: i128) -> Self {
        if least <= Self::ALL.least || most >= Self::ALL.most { Self::ALL } else { Self { least, most } }
    }

    pub fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    /// The values of a type.
    pub fn of(dtype: DType) -> Self {
        let half = || 1 << (8 * dtype.size() - 1);
        match dtype {
            DType::Bool => Self::new(0, 1),
            DType::U8 => Self::new(0, 255),
            _ if dtype.is_integer() => Self::new(-half(), half() - 1),
            _ => Self::ALL,
        }
    }

    /// The only value, if there is just one.
    pub fn value(self) -> Option<i128> {
        (self.least == self.most).then_some(self.least)
    }

    /// The two ends, if they are index integers.
    pub fn ends(self) -> Option<(i64, i64)> {
        Some((self.least.try_into().ok()?, self.most.try_into().ok()?))
    }

    pub fn contains(self, other: Self) -> bool {
        self.least <= other.least && other.most <= self.most
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.least.min(other.least), self.most.max(other.most))
    }

    /// Moves both ends into `bounds`. If the two overlap, that is their intersection.
    pub fn clamp(self, bounds: Self) -> Self {
        Self::new(self.least.clamp(bounds.least, bounds.most), self.most.clamp(bounds.least, bounds.most))
    }

    pub fn neg(self) -> Self {
        Self { least: -self.most, most: -self.least }
    }

    pub fn abs(self) -> Self {
        self.max(self.neg()).max(Self::ZERO)
    }

    pub fn add(self, other: Self) -> Self {
        self.monotonic(other, |a, b| a + b)
    }

    pub fn min(self, other: Self) -> Self {
        self.monotonic(other, i128::min)
    }

    pub fn max(self, other: Self) -> Self {
        self.monotonic(other, i128::max)
    }

    pub fn mul(self, other: Self) -> Self {
        self.corners(other, i128::saturating_mul)
    }

    /// The product with one value. It is the analysis's inner loop, and 64-bit factors need no overflow check.
    pub fn scale(self, factor: i128) -> Self {
        let (Some((least, most)), Ok(factor)) = (self.ends(), i64::try_from(factor)) else {
            return self.mul(Self::point(factor));
        };
        let [a, b] = [least, most].map(|end| i128::from(end) * i128::from(factor));
        Self::new(a.min(b), a.max(b))
    }

    /// Division that rounds down, and gives zero for a zero divisor.
    pub fn div(self, divisor: Self) -> Self {
        divisor.by_sign(
            |positive| self.corners(positive, i128::div_euclid),
            |negative| self.neg().corners(negative.neg(), i128::div_euclid),
        )
    }

    /// The remainder of [`Self::div`], which is zero for a zero divisor.
    pub fn rem(self, divisor: Self) -> Self {
        divisor
            .by_sign(|positive| self.positive_rem(positive), |negative| self.neg().positive_rem(negative.neg()).neg())
    }

    pub fn gcd(self, other: Self) -> Self {
        let single = |interval: Self| i64::try_from(interval.value()?).ok();
        match single(self).zip(single(other)).and_then(|(a, b)| integer::gcd(a, b)) {
            Some(exact) => Self::point(exact.into()),
            None => self.abs().max(other.abs()).hull(Self::ZERO),
        }
    }

    /// One of the operations on bits. A shift to the left does not wrap.
    pub fn bits(self, operator: Binary, other: Self) -> Self {
        let powers = Self::new(0, 62).contains(other).then(|| Self::new(1 << other.least, 1 << other.most));
        // The values that have no more bits than either of these.
        let widest =
            [self.least, self.most, other.least, other.most].map(|end| end.max(!end)).into_iter().fold(0, i128::max);
        let ones = (1 << (i128::BITS - widest.leading_zeros())) - 1;
        let masks = [self, other].into_iter().filter(|operand| operand.least >= 0).map(|operand| operand.most);
        match (operator, self.value().zip(other.value())) {
            (Binary::RandomBits, _) => Self::new(0, u32::MAX.into()),
            (Binary::Shl, _) => powers.map_or(Self::ALL, |powers| self.mul(powers)),
            (Binary::Shr, _) => powers.map_or(self.hull(Self::ZERO), |powers| self.div(powers)),
            (Binary::BitAnd, Some((a, b))) => Self::point(a & b),
            (Binary::BitOr, Some((a, b))) => Self::point(a | b),
            (_, Some((a, b))) => Self::point(a ^ b),
            (Binary::BitAnd, _) => masks.min().map_or(Self::new(!ones, ones), |most| Self::new(0, most)),
            _ => Self::new(if masks.count() == 2 { 0 } else { !ones }, ones),
        }
    }

    fn positive_rem(self, divisor: Self) -> Self {
        match self.div(divisor).value() {
            Some(quotient) => self.add(divisor.mul(Self::point(-quotient))),
            None => Self::new(0, divisor.most - 1),
        }
    }

    /// The hull of the results for the positive and the negative part of a divisor, and of zero if it can be zero.
    fn by_sign(self, positive: impl Fn(Self) -> Self, negative: impl Fn(Self) -> Self) -> Self {
        let parts = [
            (self.most > 0).then(|| positive(Self::new(self.least.max(1), self.most))),
            (self.least < 0).then(|| negative(Self::new(self.least, self.most.min(-1)))),
            self.contains(Self::ZERO).then_some(Self::ZERO),
        ];
        parts.into_iter().flatten().reduce(Self::hull).unwrap_or(Self::ALL)
    }

    fn monotonic(self, other: Self, apply: impl Fn(i128, i128) -> i128) -> Self {
        if self == Self::ALL || other == Self::ALL {
            return Self::ALL;
        }
        Self::new(apply(self.least, other.least), apply(self.most, other.most))
    }

    fn corners(self, other: Self, apply: impl Fn(i128, i128) -> i128) -> Self {
        if self == Self::ALL || other == Self::ALL {
            return Self::ALL;
        }
        let (a, b) = (apply(self.least, other.least), apply(self.least, other.most));
        let (c, d) = (apply(self.most, other.least), apply(self.most, other.most));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }
}
