//! How near a result must be to the CPU device's.

use gk::DType;

use crate::memory::Memory;

#[derive(Clone, Copy, PartialEq)]
pub enum Accuracy {
    /// Equal to the CPU device's in the same types.
    Exact,
    /// As good as adding in `acc(T)` and rounding once. The op of its inputs' magnitudes is the size of the terms.
    Sum,
    /// Likewise, but the op is not a sum of products, so its greatest result stands for that size.
    Smooth,
    /// Likewise, but the op also rounds to `T` on the way, which the CPU device's run in f64 does not.
    Rounds,
}

pub struct Expected {
    pub values: Memory,
    /// The size of each element's terms, or `None` to ask for equality.
    pub magnitudes: Option<Vec<f64>>,
}

/// The gap between 1 and the next number, and the least normal number.
fn precision(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (gk::f16::EPSILON.into(), gk::f16::MIN_POSITIVE.into()),
        DType::BF16 => (gk::bf16::EPSILON.into(), gk::bf16::MIN_POSITIVE.into()),
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    }
}

impl Expected {
    /// Says how `found` is wrong. With `moved`, even NaNs must keep their bits.
    pub fn check(&self, found: &Memory, accuracy: Accuracy, tf32: bool, moved: bool) -> Result<(), String> {
        let dtype = found.layout.dtype;
        let (is_number, (epsilon, tiny)) = (dtype.is_float() && !moved, precision(dtype));
        let slack = match dtype {
            DType::F64 => 2f64.powi(-46),
            DType::F32 if tf32 => 2f64.powi(-9),
            _ if accuracy == Accuracy::Rounds => 2f64.powi(-10),
            _ => 2f64.powi(-18),
        };
        let pairs: Vec<_> = found.offsets().into_iter().zip(self.values.offsets()).collect();
        let is_right = |i: usize| {
            if !is_number {
                return found.element(pairs[i].0) == self.values.element(pairs[i].1);
            }
            let (got, want) = (found.float(pairs[i].0), self.values.float(pairs[i].1));
            match &self.magnitudes {
                Some(magnitudes) if want.is_finite() => {
                    (got - want).abs() <= epsilon * (want.abs() / 2.0 + tiny) + magnitudes[i] * slack
                }
                _ => got == want || (got.is_nan() && want.is_nan()),
            }
        };
        let wrong: Vec<_> = (0..pairs.len()).filter(|&i| !is_right(i)).collect();
        let (Some(&first), Some(&last)) = (wrong.first(), wrong.last()) else { return Ok(()) };

        let show = |memory: &Memory, offset| match is_number {
            true => memory.float(offset).to_string(),
            false => format!("bytes {:02x?}", memory.element(offset)),
        };
        let describe = |i: usize| {
            let (index, (got, want)) = (unflatten(i, &found.layout.shape), pairs[i]);
            format!("{index:?} is {}, not {}", show(found, got), show(&self.values, want))
        };
        Err(format!("has {} of {} wrong: {} .. {}", wrong.len(), pairs.len(), describe(first), describe(last)))
    }
}

fn unflatten(flat: usize, shape: &[i64]) -> Vec<i64> {
    (0..shape.len()).map(|dim| flat as i64 / shape[dim + 1..].iter().product::<i64>() % shape[dim]).collect()
}
