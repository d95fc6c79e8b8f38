//! Index arithmetic. `None` means overflow or division by zero.

/// `a / b`, rounded towards minus infinity.
pub fn div(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

/// The remainder of [`div`], which has the sign of `b`.
pub fn rem(a: i64, b: i64) -> Option<i64> {
    let remainder = if b == -1 { 0 } else { a.checked_rem(b)? };
    Some(if remainder != 0 && (remainder < 0) != (b < 0) { remainder + b } else { remainder })
}

/// `a / b`, rounded towards plus infinity.
pub fn cdiv(a: i64, b: i64) -> Option<i64> {
    Some(div(a, b)? + i64::from(a % b != 0))
}

/// The greatest common divisor, which is never negative.
pub fn gcd(a: i64, b: i64) -> Option<i64> {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    i64::try_from(a).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_rounds_down_whatever_the_signs() {
        for (a, b, expected) in [(7, 2, (3, 1, 4)), (-7, 2, (-4, 1, -3)), (7, -2, (-4, -1, -3)), (-6, -2, (3, 0, 3))] {
            assert_eq!((div(a, b), rem(a, b), cdiv(a, b)), (Some(expected.0), Some(expected.1), Some(expected.2)));
        }
    }

    #[test]
    fn overflow_and_zero_divisors_have_no_value() {
        assert_eq!([div(1, 0), rem(1, 0), cdiv(1, 0), div(i64::MIN, -1), gcd(i64::MIN, 0)], [None; 5]);
        assert_eq!((rem(i64::MIN, -1), gcd(-12, 18)), (Some(0), Some(6)));
    }
}
