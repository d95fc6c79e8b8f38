//! `.safetensors` files.

use anyhow::{Context, Result, anyhow, bail};
use gk::{DType, Device, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::Array;

const TYPES: [(DType, Dtype); 11] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

/// How many of a file's keys an error lists.
const LISTED: usize = 12;

pub fn type_name(dtype: DType) -> Result<Dtype> {
    let known = TYPES.iter().find(|(own, _)| *own == dtype);
    known.map(|(_, name)| *name).ok_or_else(|| anyhow!("a .safetensors file cannot hold {dtype}; use .npy"))
}

/// The tensor with this key or, if `or_only` and the file has just one, that one.
pub fn decode(file: &[u8], key: &str, or_only: bool) -> Result<Tensor> {
    let tensors = SafeTensors::deserialize(file).map_err(|why| match why {
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            anyhow!("the file is truncated: it ends in its header, after {} bytes", file.len())
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            anyhow!("the file is truncated or has extra bytes: its length is not what its header says")
        }
        _ => anyhow!("it is not a .safetensors file: {why}"),
    })?;
    let mut keys = tensors.names();
    keys.sort_unstable();
    let key = if or_only && keys.len() == 1 { keys[0] } else { key };
    let Ok(view) = tensors.tensor(key) else {
        let listed = &keys[..keys.len().min(LISTED)];
        bail!("the file has no tensor `{key}`; add `:KEY` for one of its {}, such as {listed:?}", keys.len())
    };
    let known = TYPES.iter().find(|(_, name)| *name == view.dtype());
    let (dtype, _) = known.with_context(|| format!("`{key}` has type {}, which gk lacks", view.dtype()))?;
    Ok(Tensor::from_bytes(view.data(), *dtype, view.shape(), &Device::cpu())?)
}

pub fn encode(arrays: &[&(&str, Array)]) -> Result<Vec<u8>> {
    let views = arrays
        .iter()
        .map(|(name, array)| Ok((*name, TensorView::new(type_name(array.dtype)?, array.shape.clone(), &array.bytes)?)));
    Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)
}
