//! Whether two devices' results agree.

use anyhow::{Result, bail};
use gk::{DType, f16};

use super::Array;

/// The error that another order of summation, and then rounding to the type, can explain.
pub fn tolerance(dtype: DType, tf32: bool) -> f64 {
    let own = match dtype {
        DType::F64 => 1e-11,
        DType::F32 => 1e-4,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => return 0.0,
    };
    if tf32 { f64::max(own, 1e-2) } else { own }
}

/// Gives the greatest error, if none is over `tolerance`. Elements that are not floats must be equal.
///
/// An error is relative to the expected value plus the root mean square of all of them, since a sum can cancel.
pub fn agree(found: &Array, expected: &Array, tolerance: f64) -> Result<f64> {
    let finite = || (0..expected.len()).map(|position| expected.number(position)).filter(|value| value.is_finite());
    let typical = finite().fold(0.0, f64::hypot) / (finite().count().max(1) as f64).sqrt();
    let tiny = if found.dtype == DType::F16 { f16::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let error = |position: usize| {
        let (got, want) = (found.number(position), expected.number(position));
        match found.dtype.is_float() {
            true if got.is_finite() && want.is_finite() => (got - want).abs() / (want.abs() + typical + tiny),
            true if got.is_nan() && want.is_nan() => 0.0,
            _ if found.element(position) == expected.element(position) => 0.0,
            _ => f64::INFINITY,
        }
    };
    let errors = || (0..found.len()).map(|position| (error(position), position));
    let Some((worst, position)) = errors().max_by(|a, b| a.0.total_cmp(&b.0)) else { return Ok(0.0) };
    if worst <= tolerance {
        return Ok(worst);
    }
    bail!(
        "{} of {} elements are off by more than {tolerance:.1e}; {:?} is {}, not {}",
        errors().filter(|(error, _)| *error > tolerance).count(),
        found.len(),
        found.index(position),
        found.show(position),
        expected.show(position)
    )
}

#[cfg(test)]
mod tests {
    use gk::{Device, Element, Tensor};

    use super::*;

    fn compare<T: Element>(found: [T; 4], expected: [T; 4]) -> Result<f64, String> {
        let array = |values: [T; 4]| Array::download(&Tensor::from_slice(&values, &[2, 2], &Device::cpu())?);
        agree(&array(found).unwrap(), &array(expected).unwrap(), tolerance(T::DTYPE, false)).map_err(|e| e.to_string())
    }

    #[test]
    fn rounding_and_cancellation_are_allowed_for() {
        let error = compare([8.00001, 1e-5, f32::NAN, f32::INFINITY], [8.0, -1e-5, -f32::NAN, f32::INFINITY]).unwrap();
        assert!(error > 0.0 && error < 1e-5, "{error}");
    }

    #[test]
    fn the_worst_element_is_named() {
        let message = compare([1.0_f32, 2.01, 3.5, 4.0], [1.0, 2.0, 3.0, 4.0]).unwrap_err();
        assert_eq!(message, "2 of 4 elements are off by more than 1.0e-4; [1, 0] is 3.5, not 3.0");
        assert!(compare([f32::NAN, 0.0, 0.0, 0.0], [0.0; 4]).is_err());
        assert!(compare([f32::INFINITY; 4], [f32::NEG_INFINITY; 4]).is_err());
        assert!(compare([i64::MAX; 4], [i64::MAX - 1; 4]).is_err());
    }
}
