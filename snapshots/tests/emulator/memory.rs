//! Tensors on the host, as the bytes that their elements span.

use std::ops::Range;

use gk::grid::Layout;
use gk::{DType, bf16, f16};

/// Fills what no element lies in or no kernel has written: a NaN of every float type.
const POISON: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Normal,
    /// Few distinct ones.
    Ties,
    /// Some NaNs and infinities too.
    Special,
    /// Whole numbers from 0 up to 700.
    Lengths,
    /// Any bits at all.
    Bits,
}

pub struct Memory {
    pub layout: Layout,
    /// How far into [`Memory::bytes`] element `[0, 0, ..]` is.
    pub origin: usize,
    /// It has room for `span` to start at the layout's misalignment.
    storage: Vec<u8>,
    span: Range<usize>,
}

impl Memory {
    pub fn poisoned(layout: Layout) -> Self {
        let size = layout.dtype.size();
        let reaches = layout.shape.iter().zip(&layout.strides).map(|(extent, stride)| (extent - 1) * stride);
        let (low, high) = reaches.fold((0, 1), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        let (origin, length) =
            if layout.shape.contains(&0) { (0, 0) } else { (-low as usize * size, (high - low) as usize * size) };
        let storage = vec![POISON; length + 16];
        let start = usize::from(layout.misalignment).wrapping_sub(storage.as_ptr() as usize + origin) % 16;
        Self { layout, origin, storage, span: start..start + length }
    }

    pub fn random(layout: Layout, values: Values, seed: u64) -> Self {
        let (dtype, mut memory, mut random) = (layout.dtype, Self::poisoned(layout), fastrand::Rng::with_seed(seed));
        for offset in memory.offsets() {
            let normal = (0..3).map(|_| 2.0 * random.f64() - 1.0).sum::<f64>();
            let value = match (values, random.usize(..100)) {
                (Values::Special, share @ 0..4) => [f64::NAN, f64::INFINITY, -f64::INFINITY, -f64::INFINITY][share],
                (Values::Lengths, share) => 7.0 * share as f64,
                (Values::Ties, _) => normal.round() + 0.0,
                _ if dtype == DType::Bool => f64::from(normal > 0.0),
                _ if dtype.is_integer() => normal * 30.0,
                _ => normal,
            };
            match values {
                Values::Bits => random.fill(memory.element_mut(offset)),
                _ => memory.set(offset, value),
            }
        }
        memory
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.span.clone()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.span.clone()]
    }

    /// The address of element `[0, 0, ..]`.
    pub fn address(&mut self) -> usize {
        self.bytes_mut().as_mut_ptr() as usize + self.origin
    }

    /// Where in [`Memory::bytes`] each element is, in row-major order.
    pub fn offsets(&self) -> Vec<usize> {
        let size = self.layout.dtype.size() as i64;
        let spread = |outer: Vec<usize>, (&extent, &stride): (&i64, &i64)| {
            outer.iter().flat_map(|&at| (0..extent).map(move |i| (at as i64 + i * stride * size) as usize)).collect()
        };
        self.layout.shape.iter().zip(&self.layout.strides).fold(vec![self.origin], spread)
    }

    pub fn element(&self, offset: usize) -> &[u8] {
        &self.bytes()[offset..][..self.layout.dtype.size()]
    }

    fn element_mut(&mut self, offset: usize) -> &mut [u8] {
        let size = self.layout.dtype.size();
        &mut self.bytes_mut()[offset..][..size]
    }

    /// The value of an element of a float type.
    pub fn float(&self, offset: usize) -> f64 {
        let bytes = self.element(offset);
        match self.layout.dtype {
            DType::F16 => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
            DType::BF16 => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
            DType::F32 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
            _ => f64::from_le_bytes(bytes.try_into().unwrap()),
        }
    }

    fn set(&mut self, offset: usize, value: f64) {
        let bits: u128 = match self.layout.dtype {
            DType::F16 => f16::from_f64(value).to_bits().into(),
            DType::BF16 => bf16::from_f64(value).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits().into(),
            _ => value as i128 as u128,
        };
        let element = self.element_mut(offset);
        element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
    }

    pub fn fill(&mut self, element: &[u8]) {
        self.offsets().into_iter().for_each(|offset| self.element_mut(offset).copy_from_slice(element));
    }

    /// A float tensor with the same strides, and `change` of each value, in another type.
    pub fn converted(&self, dtype: DType, change: fn(f64) -> f64) -> Self {
        let mut other = Self::poisoned(Layout { dtype, misalignment: 0, ..self.layout.clone() });
        for (from, to) in self.offsets().into_iter().zip(other.offsets()) {
            other.set(to, change(self.float(from)));
        }
        other
    }
}

impl Clone for Memory {
    fn clone(&self) -> Self {
        let mut copy = Self::poisoned(self.layout.clone());
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}
