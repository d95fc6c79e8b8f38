//! Where elements lie: dimension orders, extents and overlap.

use std::cmp::Reverse;
use std::ops::Range;

use gk_ir::DType;
use smallvec::SmallVec;

use crate::Refusal;
use crate::grid::Layout;

/// The most dimensions that a tensor can have. A set of them then fits a positive `i64`.
pub(crate) const MAX_RANK: usize = 63;

/// Dimensions, outermost in memory first.
pub(crate) type Order = SmallVec<[usize; 8]>;

impl AsRef<Layout> for Layout {
    fn as_ref(&self) -> &Layout {
        self
    }
}

impl Layout {
    /// A layout with no gaps, at an aligned address, in the dimension order of `like` or else row-major.
    pub(crate) fn fresh(name: &str, dtype: DType, shape: &[i64], like: Option<&Layout>) -> Result<Self, Refusal> {
        Self::dense(name, dtype, shape, &like.map_or_else(|| (0..shape.len()).collect(), Layout::order))
    }

    /// A layout with no gaps, at an aligned address.
    pub(crate) fn dense(name: &str, dtype: DType, shape: &[i64], order: &[usize]) -> Result<Self, Refusal> {
        check_shape(name, dtype, shape)?;
        let mut strides = vec![0; shape.len()];
        let mut step = 1;
        for &dim in order.iter().rev() {
            strides[dim] = step;
            step *= shape[dim].max(1);
        }
        Ok(Self { dtype, shape: shape.into(), strides, misalignment: 0 })
    }

    /// Checks a layout that comes from outside, so that no arithmetic on it can overflow.
    pub(crate) fn validate(&self, name: &str) -> Result<(), Refusal> {
        if self.strides.len() != self.shape.len() {
            return Err(Refusal::Count { what: "strides", found: self.strides.len(), expected: self.shape.len() });
        }
        check_shape(name, self.dtype, &self.shape)?;
        // The sizes add up to little more than their product, which fits 63 bits, so the sum fits 127.
        let reach: i128 = self.steps().map(|(size, stride)| i128::from(size - 1) * i128::from(stride).abs()).sum();
        if reach >= (isize::MAX as usize / self.dtype.size()) as i128 {
            return Err(too_large(name, &self.shape));
        }
        if !usize::from(self.misalignment).is_multiple_of(self.dtype.size()) {
            return Err(Refusal::Address { address: self.misalignment.into(), dtype: self.dtype });
        }
        Ok(())
    }

    /// The size and stride of each dimension that has a second element.
    fn steps(&self) -> impl Iterator<Item = (i64, i64)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size > 1)
    }

    /// The number of elements.
    pub(crate) fn element_count(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// The bytes in all the elements.
    pub fn byte_count(&self) -> usize {
        self.element_count() * self.dtype.size()
    }

    /// The bytes that the elements lie within, relative to element `[0, 0, ..]`.
    pub(crate) fn byte_range(&self) -> Range<i64> {
        if self.element_count() == 0 {
            return 0..0;
        }
        let reaches = self.steps().map(|(size, stride)| (size - 1) * stride);
        let (low, high) = reaches.fold((0, 1), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        low * self.dtype.size() as i64..high * self.dtype.size() as i64
    }

    /// The order of the dimensions in memory. One whose stride says nothing goes where row-major order has it.
    pub(crate) fn order(&self) -> Order {
        let (mut order, unclear): (Order, Order) =
            (0..self.shape.len()).partition(|&dim| self.shape[dim] > 1 && self.strides[dim] != 0);
        order.sort_by_key(|&dim| Reverse(self.strides[dim].unsigned_abs()));
        for dim in unclear {
            order.insert(order.iter().position(|&other| other > dim).unwrap_or(order.len()), dim);
        }
        order
    }

    /// Whether the elements follow one another with no gaps when the dimensions are taken in this order.
    pub(crate) fn is_dense_in(&self, order: &[usize]) -> bool {
        let mut dims = order.iter().rev().filter(|&&dim| self.shape[dim] != 1);
        self.element_count() == 0
            || dims.try_fold(1, |step, &dim| (self.strides[dim] == step).then(|| step * self.shape[dim])).is_some()
    }

    /// False only if every position has an element of its own.
    pub(crate) fn may_overlap_itself(&self) -> bool {
        let mut steps: SmallVec<[_; 8]> = self.steps().map(|(size, stride)| (stride.abs(), size)).collect();
        steps.sort_unstable();
        let nested = |reach: i64, &(stride, size): &(i64, i64)| (stride > reach).then(|| reach + (size - 1) * stride);
        self.element_count() != 0 && steps.iter().try_fold(0, nested).is_none()
    }
}

fn check_shape(name: &str, dtype: DType, shape: &[i64]) -> Result<(), Refusal> {
    if shape.len() > MAX_RANK {
        return Err(Refusal::TooManyDimensions { tensor: name.into(), rank: shape.len() });
    }
    if shape.iter().any(|&size| size < 0) {
        return Err(Refusal::NegativeSize { tensor: name.into(), shape: shape.into() });
    }
    // An empty tensor's other sizes count too, since its strides are made of them.
    let bytes = shape.iter().try_fold(dtype.size() as i64, |bytes, &size| bytes.checked_mul(size.max(1)));
    bytes.filter(|&bytes| isize::try_from(bytes).is_ok()).map(drop).ok_or_else(|| too_large(name, shape))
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

    fn layout(shape: &[i64], strides: &[i64]) -> Layout {
        Layout { dtype: DType::F32, shape: shape.into(), strides: strides.into(), misalignment: 0 }
    }

    #[test]
    fn order_follows_strides_and_is_row_major_where_they_say_nothing() {
        for (shape, strides, order) in [
            ([2, 3, 4, 5], [60, 1, 15, 3], [0, 2, 3, 1]),
            ([1, 3, 4, 5], [1, 1, 15, 3], [0, 2, 3, 1]),
            ([2, 3, 4, 5], [0, 1, 15, 3], [0, 2, 3, 1]),
            ([2, 3, 1, 5], [15, 1, 15, 3], [0, 2, 3, 1]),
            ([2, 1, 4, 5], [20, 1, 5, 1], [0, 1, 2, 3]),
            ([2, 3, 1, 1], [3, 1, 3, 3], [0, 1, 2, 3]),
            ([2, 3, 4, 5], [20, 0, 5, 1], [0, 1, 2, 3]),
            ([2, 3, 4, 5], [1, -2, 6, 24], [3, 2, 1, 0]),
        ] {
            assert_eq!(layout(&shape, &strides).order()[..], order, "{shape:?} {strides:?}");
        }
    }

    #[test]
    fn span_and_overlap_allow_for_negative_and_zero_strides() {
        assert_eq!(layout(&[2, 3], &[-3, 1]).byte_range(), -12..12);
        assert_eq!(layout(&[0, 3], &[3, 1]).byte_range(), 0..0);
        let overlaps = |shape, strides| layout(shape, strides).may_overlap_itself();
        assert!(overlaps(&[2, 3], &[0, 1]) && overlaps(&[2, 3], &[2, 1]));
        assert!(!overlaps(&[2, 3], &[-7, 2]) && !overlaps(&[1, 3], &[0, 1]) && !overlaps(&[0, 3], &[0, 0]));
    }

    #[test]
    fn layouts_beyond_the_address_space_are_refused() {
        for (shape, strides) in [([1 << 31, 1 << 31], [0, 0]), ([2, 2], [i64::MIN, 1])] {
            assert!(matches!(layout(&shape, &strides).validate("x"), Err(Refusal::TooLarge { .. })));
        }
    }
}
