//! Where elements lie: dimension orders, extents and overlap.

use std::cmp::Reverse;
use std::ops::Range;

use gk_ir::DType;
use smallvec::SmallVec;

/// Dimensions, outermost in memory first.
pub type Order = SmallVec<[usize; 8]>;

/// Where a tensor's elements lie, relative to its element `[0, 0, ..]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each dimension.
    pub shape: Vec<i64>,
    /// The step of each dimension, in elements. It can be zero or negative.
    pub strides: Vec<i64>,
    /// The address of element `[0, 0, ..]`, modulo 16.
    pub misalignment: u8,
}

impl AsRef<Layout> for Layout {
    fn as_ref(&self) -> &Layout {
        self
    }
}

impl Layout {
    /// A layout with no gaps, at an aligned address. `None` if a size is negative or no memory could hold it.
    pub fn dense(dtype: DType, shape: &[i64], order: &[usize]) -> Option<Self> {
        let (mut strides, mut step) = (vec![0; shape.len()], 1_i64);
        // An empty tensor's other sizes count too, since its strides are made of them.
        for &dim in order.iter().rev() {
            strides[dim] = step;
            step = step.checked_mul(shape[dim].max(1)).filter(|_| shape[dim] >= 0)?;
        }
        isize::try_from(step.checked_mul(dtype.size() as i64)?).ok()?;
        Some(Self { dtype, shape: shape.into(), strides, misalignment: 0 })
    }

    /// The order of a new tensor's dimensions: that of `like`, or else row-major.
    pub fn order_like(like: Option<&Self>, rank: usize) -> Order {
        like.map_or_else(|| (0..rank).collect(), Self::order)
    }

    /// The size and stride of each dimension that has a second element.
    pub fn steps(&self) -> impl Iterator<Item = (i64, i64)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size > 1)
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// The bytes in all the elements.
    pub fn byte_count(&self) -> usize {
        self.element_count() * self.dtype.size()
    }

    /// The bytes that the elements lie within, relative to element `[0, 0, ..]`.
    pub fn byte_range(&self) -> Range<i64> {
        if self.element_count() == 0 {
            return 0..0;
        }
        let reaches = self.steps().map(|(size, stride)| (size - 1) * stride);
        let (low, high) = reaches.fold((0, 1), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        low * self.dtype.size() as i64..high * self.dtype.size() as i64
    }

    /// Whether its bytes, from one address, reach into those of another tensor.
    pub fn overlaps(&self, address: usize, other: &Self, other_address: usize) -> bool {
        let [own, theirs] = [(self, address), (other, other_address)].map(|(layout, address)| {
            let bytes = layout.byte_range();
            address.wrapping_add_signed(bytes.start as isize)..address.wrapping_add_signed(bytes.end as isize)
        });
        own.start.max(theirs.start) < own.end.min(theirs.end)
    }

    /// The order of the dimensions in memory. One whose stride says nothing goes where row-major order has it.
    pub fn order(&self) -> Order {
        let (mut order, unclear): (Order, Order) =
            (0..self.shape.len()).partition(|&dim| self.shape[dim] > 1 && self.strides[dim] != 0);
        order.sort_by_key(|&dim| Reverse(self.strides[dim].unsigned_abs()));
        for dim in unclear {
            order.insert(order.iter().position(|&other| other > dim).unwrap_or(order.len()), dim);
        }
        order
    }

    /// Whether the elements follow one another with no gaps when the dimensions are taken in this order.
    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        let mut dims = order.iter().rev().filter(|&&dim| self.shape[dim] != 1);
        self.element_count() == 0
            || dims.try_fold(1, |step, &dim| (self.strides[dim] == step).then(|| step * self.shape[dim])).is_some()
    }

    /// False only if every position has an element of its own.
    pub fn may_overlap_itself(&self) -> bool {
        let mut steps: SmallVec<[_; 8]> = self.steps().map(|(size, stride)| (stride.abs(), size)).collect();
        steps.sort_unstable();
        let nested = |reach: i64, &(stride, size): &(i64, i64)| (stride > reach).then(|| reach + (size - 1) * stride);
        self.element_count() != 0 && steps.iter().try_fold(0, nested).is_none()
    }

    /// Whether the tensor has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// How many elements apart the lowest and highest lie. `None` for a layout that no memory could hold.
    pub fn span(&self) -> Option<i64> {
        if self.shape.iter().any(|&size| size < 0) {
            return None;
        }
        if self.is_empty() {
            return Some(0);
        }
        self.shape.iter().try_fold(1_i64, |count, &size| count.checked_mul(size))?;
        let mut reaches = self.shape.iter().zip(&self.strides).map(|(size, stride)| stride.checked_mul(size - 1));
        let span = reaches.try_fold(0_i64, |span, reach| span.checked_add(reach?.checked_abs()?))?;
        span.checked_mul(self.dtype.size() as i64).map(|_| span)
    }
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
}
