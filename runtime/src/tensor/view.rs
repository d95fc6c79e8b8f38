//! Views: other layouts of the same memory.

use std::sync::Arc;

use super::layout::signed;
use super::{Tensor, expect_count, row_major};
use crate::call::Check;
use crate::grid::Layout;
use crate::grid::Order;
use crate::{Refusal, Result};

impl Tensor {
    /// `layout` must reach only elements of this tensor, starting `offset` elements from its first.
    fn view(&self, offset: i64, layout: Layout) -> Self {
        let bytes = if layout.element_count() == 0 { 0 } else { offset * self.dtype().size() as i64 };
        let address = self.address().wrapping_add(bytes as usize);
        Self::new(Arc::clone(self.storage()), self.device().clone(), address, layout)
    }

    fn size_of(&self, method: &str, dim: usize) -> Result<usize> {
        let (axis, rank) = (i64::try_from(dim).unwrap_or(i64::MAX), self.rank());
        self.shape()
            .get(dim)
            .copied()
            .ok_or_else(|| Refusal::AxisRange { argument: "dim".into(), axis, rank }.by(method))
    }

    /// A view whose dimension `i` is this tensor's dimension `dims[i]`.
    pub fn permute(&self, dims: &[usize]) -> Result<Self> {
        expect_count("permute", "dimensions", dims.len(), self.rank())?;
        let axes: Vec<_> = dims.iter().map(|&dim| i64::try_from(dim).unwrap_or(i64::MAX)).collect();
        Check::new("permute").axes("dims", &axes, self.rank())?;
        let old = &self.0.layout;
        let pick = |values: &[i64]| dims.iter().map(|&dim| values[dim]).collect();
        Ok(self.view(0, Layout { shape: pick(&old.shape), strides: pick(&old.strides), ..*old }))
    }

    /// A view with two dimensions swapped.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.size_of("transpose", a.max(b))?;
        let mut dims: Order = (0..self.rank()).collect();
        dims.swap(a, b);
        self.permute(&dims)
    }

    /// A view of `length` positions along a dimension, from `start`.
    pub fn narrow(&self, dim: usize, start: usize, length: usize) -> Result<Self> {
        let size = self.size_of("narrow", dim)?;
        if start > size || length > size - start {
            return Err(Refusal::Range { start, length, size }.by("narrow"));
        }
        let mut layout = self.0.layout.clone();
        layout.shape[dim] = length as i64;
        Ok(self.view(if length == 0 { 0 } else { start as i64 * layout.strides[dim] }, layout))
    }

    /// A view of every `step`th position along a dimension: from the first, or backwards from the last if `step` is
    /// negative.
    pub fn step(&self, dim: usize, step: isize) -> Result<Self> {
        let size = self.size_of("step", dim)?;
        if step == 0 {
            let (argument, expected, found) = ("step".into(), "positive or negative".into(), "0".into());
            return Err(Refusal::Argument { argument, expected, found }.by("step"));
        }
        let mut layout = self.0.layout.clone();
        let offset = if step < 0 && size > 0 { (size as i64 - 1) * layout.strides[dim] } else { 0 };
        layout.shape[dim] = size.div_ceil(step.unsigned_abs()) as i64;
        if layout.shape[dim] > 1 {
            layout.strides[dim] *= step as i64;
        }
        Ok(self.view(offset, layout))
    }

    /// A view that repeats the tensor along its dimensions of size 1, and along new leading ones.
    pub fn expand(&self, shape: &[usize]) -> Result<Self> {
        let incompatible = || Refusal::Incompatible { from: self.shape().into(), to: shape.into() }.by("expand");
        let added = shape.len().checked_sub(self.rank()).ok_or_else(incompatible)?;
        let mut strides = vec![0; shape.len()];
        for (dim, (&size, &stride)) in self.shape().iter().zip(self.strides()).enumerate() {
            if size == shape[added + dim] {
                strides[added + dim] = stride;
            } else if size != 1 {
                return Err(incompatible());
            }
        }
        let shape = signed("tensor", shape).map_err(|reason| reason.by("expand"))?;
        let layout = Layout { shape, strides, ..self.0.layout };
        super::layout::validate(&layout, "tensor").map_err(|reason| reason.by("expand"))?;
        Ok(self.view(0, layout))
    }

    /// The same elements, in row-major order, in another shape. It is a view if the tensor is contiguous, and a copy
    /// otherwise.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let layout = row_major("reshape", self.dtype(), shape)?;
        if layout.element_count() != self.len() {
            return Err(Refusal::Incompatible { from: self.shape().into(), to: shape.into() }.by("reshape"));
        }
        Ok(self.contiguous()?.view(0, layout))
    }

    /// Whether the elements are in row-major order, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.0.layout.is_dense_in(&self.row_major_order())
    }

    /// The tensor in row-major order with no gaps: itself if it is so already, and otherwise a copy.
    pub fn contiguous(&self) -> Result<Self> {
        self.dense_in(&self.row_major_order())
    }

    /// Whether dimension 1 is innermost and the others are in order, with no gaps: NHWC for a shape `[N, C, H, W]`.
    pub fn is_channels_last(&self) -> bool {
        self.0.layout.is_dense_in(&self.channels_last_order())
    }

    /// The tensor with the same shape and dimension 1 innermost: itself if it is so already, and otherwise a copy.
    pub fn channels_last(&self) -> Result<Self> {
        self.dense_in(&self.channels_last_order())
    }

    fn row_major_order(&self) -> Order {
        (0..self.rank()).collect()
    }

    fn channels_last_order(&self) -> Order {
        let mut order = self.row_major_order();
        order.sort_by_key(|&dim| dim == 1);
        order
    }
}
