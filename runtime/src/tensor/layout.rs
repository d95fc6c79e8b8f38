//! Makes layouts, and refuses those that no memory could hold.

use gk_ir::DType;

use crate::Refusal;
use crate::grid::Layout;

/// The most dimensions that a tensor can have. A set of them then fits a positive `i64`.
pub(crate) const MAX_RANK: usize = 63;

/// A layout with no gaps, at an aligned address, in the dimension order of `like` or else row-major.
pub(crate) fn fresh(name: &str, dtype: DType, shape: &[i64], like: Option<&Layout>) -> Result<Layout, Refusal> {
    dense(name, dtype, shape, &Layout::order_like(like, shape.len()))
}

/// A layout with no gaps, at an aligned address.
pub(crate) fn dense(name: &str, dtype: DType, shape: &[i64], order: &[usize]) -> Result<Layout, Refusal> {
    if shape.len() > MAX_RANK {
        return Err(Refusal::TooManyDimensions { tensor: name.into(), rank: shape.len() });
    }
    if shape.iter().any(|&size| size < 0) {
        return Err(Refusal::NegativeSize { tensor: name.into(), shape: shape.into() });
    }
    Layout::dense(dtype, shape, order).ok_or_else(|| too_large(name, shape))
}

/// Checks a layout that comes from outside, so that no arithmetic on it can overflow.
pub(crate) fn validate(layout: &Layout, name: &str) -> Result<(), Refusal> {
    if layout.strides.len() != layout.shape.len() {
        return Err(Refusal::Count { what: "strides", found: layout.strides.len(), expected: layout.shape.len() });
    }
    fresh(name, layout.dtype, &layout.shape, None)?;
    // The sizes add up to little more than their product, which fits 63 bits, so the sum fits 127.
    let reach: i128 = layout.steps().map(|(size, stride)| i128::from(size - 1) * i128::from(stride).abs()).sum();
    if reach >= (isize::MAX as usize / layout.dtype.size()) as i128 {
        return Err(too_large(name, &layout.shape));
    }
    if !usize::from(layout.misalignment).is_multiple_of(layout.dtype.size()) {
        return Err(Refusal::Address { address: layout.misalignment.into(), dtype: layout.dtype });
    }
    Ok(())
}

fn too_large(name: &str, shape: &[i64]) -> Refusal {
    Refusal::TooLarge { tensor: name.into(), shape: shape.iter().map(|&size| size.into()).collect() }
}

/// A caller's shape in the integers that grids use.
pub(super) fn signed(name: &str, shape: &[usize]) -> Result<Vec<i64>, Refusal> {
    let too_large = |_| Refusal::TooLarge { tensor: name.into(), shape: shape.iter().map(|&s| s as i128).collect() };
    shape.iter().map(|&size| i64::try_from(size).map_err(too_large)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layouts_beyond_the_address_space_are_refused() {
        for (shape, strides) in [([1 << 31, 1 << 31], [0, 0]), ([2, 2], [i64::MIN, 1])] {
            let layout = Layout { dtype: DType::F32, shape: shape.into(), strides: strides.into(), misalignment: 0 };
            assert!(matches!(validate(&layout, "x"), Err(Refusal::TooLarge { .. })));
        }
    }
}
