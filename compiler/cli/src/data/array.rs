//! A tensor's values, and how they are shown.

use std::fmt;

use anyhow::Result;
use gk::{DType, Tensor, bf16, f16};

use super::{describe, part};

/// The most elements that are shown one by one.
const LISTED: usize = 64;

/// Elements in row-major order.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Little-endian, as on every machine that gk supports.
    pub bytes: Vec<u8>,
}

impl Array {
    pub fn download(tensor: &Tensor) -> Result<Self> {
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().into(), bytes: tensor.to_bytes()? })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn element(&self, position: usize) -> &[u8] {
        &self.bytes[position * self.dtype.size()..][..self.dtype.size()]
    }

    /// An element's value; for a complex one, its real part.
    pub fn number(&self, position: usize) -> f64 {
        number(part(self.dtype), self.element(position))
    }

    /// The subscripts of the element at a position.
    pub fn index(&self, position: usize) -> Vec<usize> {
        let subscript = |dim: usize| position / self.shape[dim + 1..].iter().product::<usize>() % self.shape[dim];
        (0..self.shape.len()).map(subscript).collect()
    }

    pub fn show(&self, position: usize) -> String {
        let (bytes, part) = (self.element(position), part(self.dtype));
        match self.dtype {
            DType::Bool => (bytes[0] != 0).to_string(),
            DType::C64 | DType::C128 => format!("({}, {})", show(part, bytes), show(part, &bytes[part.size()..])),
            real => show(real, bytes),
        }
    }

    /// The elements from `start` on that fill `shape`, in nested brackets.
    fn list(&self, start: usize, shape: &[usize]) -> String {
        let Some((&size, inner)) = shape.split_first() else { return self.show(start) };
        let step: usize = inner.iter().product();
        format!("[{}]", (0..size).map(|i| self.list(start + i * step, inner)).collect::<Vec<_>>().join(", "))
    }
}

/// The type and the shape, and then the values or, if they are many, their range.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(self.dtype, &self.shape))?;
        if (1..=LISTED).contains(&self.len()) {
            return write!(f, " = {}", self.list(0, &self.shape));
        }
        if part(self.dtype) != self.dtype {
            return Ok(());
        }
        let numbers = || (0..self.len()).map(|i| (self.number(i), i)).filter(|(number, _)| !number.is_nan());
        let order = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0);
        let count = numbers().count();
        if let Some(((_, least), (_, most))) = numbers().min_by(order).zip(numbers().max_by(order)) {
            let mean = numbers().map(|(number, _)| number).sum::<f64>() / count as f64;
            write!(f, ", from {} to {}, mean {:?}", self.show(least), self.show(most), mean as f32)?;
        }
        if count < self.len() { write!(f, ", {} NaN", self.len() - count) } else { Ok(()) }
    }
}

/// The first `size` bytes, with their sign extended.
fn signed(size: usize, bytes: &[u8]) -> i64 {
    let mut word = [0; 8];
    word[8 - size..].copy_from_slice(&bytes[..size]);
    i64::from_le_bytes(word) >> (64 - 8 * size)
}

fn number(dtype: DType, bytes: &[u8]) -> f64 {
    let bits = signed(dtype.size(), bytes);
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F64 => f64::from_bits(bits as u64),
        DType::Bool | DType::U8 => bytes[0].into(),
        _ => bits as f64,
    }
}

fn show(dtype: DType, bytes: &[u8]) -> String {
    match dtype {
        DType::I64 => signed(8, bytes).to_string(),
        DType::F64 => format!("{:?}", number(dtype, bytes)),
        _ if dtype.is_float() => format!("{:?}", number(dtype, bytes) as f32),
        _ => number(dtype, bytes).to_string(),
    }
}
