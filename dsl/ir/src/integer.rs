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

/// `a << count`, which wraps. A count outside 0..64 shifts every bit out.
pub fn shift_left(a: i64, count: i64) -> i64 {
    if (0..64).contains(&count) { a << count } else { 0 }
}

/// `a >> count`, which keeps the sign. A count outside 0..64 shifts every bit out.
pub fn shift_right(a: i64, count: i64) -> i64 {
    a >> if (0..64).contains(&count) { count } else { 63 }
}

/// 32 random bits: word `place % 4` of the Philox block whose key is `seed` and whose counter is `place / 4`.
pub fn random_bits(seed: i64, place: i64) -> i64 {
    let block = place as u64 >> 2;
    philox([block as u32, (block >> 32) as u32, 0, 0], [seed as u32, (seed >> 32) as u32])[place as usize % 4].into()
}

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
fn philox(mut words: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let [a, b] = [0xD251_1F53 * u64::from(words[0]), 0xCD9E_8D57 * u64::from(words[2])];
        words = [(b >> 32) as u32 ^ words[1] ^ key[0], b as u32, (a >> 32) as u32 ^ words[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The known answers that its authors publish with Random123.
    #[test]
    fn philox_gives_the_published_values() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(random_bits(0, 2), 0xbc57_ac4c);
    }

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
