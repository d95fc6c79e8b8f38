//! Tensors on the host: from files, to files and at random.

mod array;
pub mod compare;
mod files;
mod npy;
mod random;
mod safetensors;

use std::fmt::Debug;

use anyhow::{Result, anyhow};
use gk::DType;

pub use self::array::Array;
pub use self::files::{Destination, read};
pub use self::random::{Pattern, Random};

/// A type and a shape as a spec would write them.
pub fn describe(dtype: DType, shape: &[impl Debug]) -> String {
    format!("{dtype}{shape:?}")
}

/// An empty buffer with room for `bytes`, or an error in place of an abort.
pub fn reserve(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).map_err(|_| anyhow!("there is no memory for {bytes} bytes"))?;
    Ok(buffer)
}

/// The bytes in a tensor, if it fits the address space. An empty tensor's other sizes must fit too.
fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
    let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.map(|bytes| if shape.contains(&0) { 0 } else { bytes }).ok_or_else(|| anyhow!("shape {shape:?} is too large"))
}

/// The type of a complex number's two parts, or the type itself.
fn part(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}
