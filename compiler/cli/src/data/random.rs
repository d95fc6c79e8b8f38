//! Random tensors: `[TYPE:]SHAPE[:ORDER][:A..B]`.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use gk::grid::Layout;
use gk::{DType, Device, Tensor, bf16, f16};

use super::{byte_count, part, reserve};

/// A random tensor as a command line states it.
pub struct Pattern {
    pub dtype: Option<DType>,
    shape: Vec<usize>,
    /// The dimensions, outermost in memory first.
    order: Vec<usize>,
    range: Option<(String, String)>,
}

/// A random tensor that has yet to be made.
pub struct Random {
    dtype: DType,
    shape: Vec<usize>,
    order: Vec<usize>,
    values: Values,
}

/// Where values are drawn from, evenly.
enum Values {
    Floats(Range<f64>),
    Integers(Range<i64>),
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let mut words = text.split(':').peekable();
        let dtype = DType::ALL.iter().copied().find(|dtype| words.next_if_eq(&dtype.name()).is_some());
        let shape: Vec<usize> = match words.next().unwrap_or_default() {
            "scalar" => Vec::new(),
            word => word.split('x').map(str::parse).collect::<Result<_, _>>().ok().with_context(|| {
                let types = DType::ALL.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
                format!("`{word}` is not a .npy or .safetensors file, a shape such as 4x8, or a type ({types})")
            })?,
        };
        let (mut order, mut range): (Vec<_>, _) = ((0..shape.len()).collect(), None);
        for word in words {
            match (word, word.split_once("..")) {
                ("channels-last", _) => order.sort_by_key(|&dim| (dim == 1, dim)),
                ("column-major", _) => order.sort_by(|a, b| b.cmp(a)),
                (_, Some((low, high))) => range = Some((low.into(), high.into())),
                _ => bail!("`{word}` is not channels-last, column-major or a range such as 0..10"),
            }
        }
        Ok(Self { dtype, shape, order, range })
    }

    /// Gives it a type, if it has none of its own.
    pub fn settle(self, otherwise: DType) -> Result<Random> {
        let dtype = self.dtype.unwrap_or(otherwise);
        byte_count(dtype, &self.shape)?;
        let values = match self.range {
            Some((low, high)) => values(dtype, &low, &high).with_context(|| format!("the range {low}..{high}"))?,
            None if dtype == DType::Bool => Values::Integers(0..2),
            None if dtype.is_integer() => Values::Integers(0..10),
            None => Values::Floats(-1.0..1.0),
        };
        Ok(Random { dtype, shape: self.shape, order: self.order, values })
    }
}

fn values(dtype: DType, low: &str, high: &str) -> Result<Values> {
    if part(dtype).is_float() {
        let range: Range<f64> = low.parse()?..high.parse()?;
        ensure!(!range.is_empty() && (range.end - range.start).is_finite(), "it is empty or infinite");
        return Ok(Values::Floats(range));
    }
    let range: Range<i64> = low.parse()?..high.parse()?;
    ensure!(!range.is_empty(), "it is empty");
    let half = 1_i128 << (8 * dtype.size() - 1);
    let all = match dtype {
        DType::Bool => 0..2,
        DType::U8 => 0..2 * half,
        _ => -half..half,
    };
    ensure!(all.start <= range.start.into() && all.end >= range.end.into(), "it does not fit {dtype}");
    Ok(Values::Integers(range))
}

impl Random {
    pub fn layout(&self) -> Layout {
        let (shape, mut step): (Vec<_>, _) = (self.shape.iter().map(|&size| size as i64).collect(), 1);
        let mut strides = vec![0; shape.len()];
        for &dim in self.order.iter().rev() {
            strides[dim] = step;
            step *= shape[dim].max(1);
        }
        Layout { dtype: self.dtype, shape, strides, misalignment: 0 }
    }

    /// Makes it on the CPU.
    pub fn generate(&self, rng: &mut Rng) -> Result<Tensor> {
        let (count, part) = (byte_count(self.dtype, &self.shape)?, part(self.dtype));
        let mut bytes = reserve(count)?;
        while bytes.len() < count {
            let bits = match &self.values {
                Values::Integers(range) => rng.i64(range.clone()) as u64,
                Values::Floats(range) => float_bits(part, range.start + (range.end - range.start) * rng.f64()),
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..part.size()]);
        }
        let sizes: Vec<_> = self.order.iter().map(|&dim| self.shape[dim]).collect();
        let mut dims: Vec<_> = (0..sizes.len()).collect();
        dims.sort_by_key(|&place| self.order[place]);
        Ok(Tensor::from_bytes(&bytes, self.dtype, &sizes, &Device::cpu())?.permute(&dims)?)
    }
}

fn float_bits(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}
