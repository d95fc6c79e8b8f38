//! NumPy's `.npy` files.

use std::borrow::Cow;
use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use gk::{DType, Device, Tensor};
use npyz::{NpyHeader, Order, WriteOptions, WriterBuilder};

use super::{Array, byte_count, describe, part};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";

/// NumPy's names for types, without their byte order.
const TYPES: [(DType, &str); 11] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

pub fn type_name(dtype: DType) -> Result<&'static str> {
    let known = TYPES.iter().find(|(own, _)| *own == dtype);
    known.map(|(_, name)| *name).ok_or_else(|| anyhow!("a .npy file cannot hold {dtype}; use .safetensors"))
}

/// The tensor in a file. Fortran order becomes its strides.
pub fn decode(file: &[u8]) -> Result<Tensor> {
    let mut data = file;
    let header = NpyHeader::from_reader(&mut data).map_err(|why| {
        if why.kind() == io::ErrorKind::UnexpectedEof || MAGIC.starts_with(file) {
            anyhow!("the file is truncated: it ends in its header, after {} bytes", file.len())
        } else {
            anyhow!("it is not a .npy file: {why}")
        }
    })?;
    let declared = header.dtype().descr();
    let (byte_order, name) = declared.trim_matches('\'').split_at_checked(1).unwrap_or_default();
    let known = TYPES.iter().find(|(_, own)| *own == name);
    let (dtype, _) = *known.with_context(|| format!("its elements have NumPy's type {declared}, which gk lacks"))?;

    let mut shape = header.shape().iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()?;
    let needed = byte_count(dtype, &shape)?;
    ensure!(
        data.len() >= needed,
        "the file is truncated: {} takes {needed} bytes, but {} follow the header",
        describe(dtype, &shape),
        data.len()
    );
    let mut data = Cow::from(&data[..needed]);
    if byte_order == ">" {
        data.to_mut().chunks_exact_mut(part(dtype).size()).for_each(<[u8]>::reverse);
    }
    let mut dims: Vec<_> = (0..shape.len()).collect();
    if header.order() == Order::Fortran {
        shape.reverse();
        dims.reverse();
    }
    Ok(Tensor::from_bytes(&data, dtype, &shape, &Device::cpu())?.permute(&dims)?)
}

pub fn encode(array: &Array) -> Result<Vec<u8>> {
    let byte_order = if array.dtype.size() == 1 { '|' } else { '<' };
    let dtype = npyz::DType::Plain(format!("{byte_order}{}", type_name(array.dtype)?).parse()?);
    let shape: Vec<_> = array.shape.iter().map(|&size| size as u64).collect();
    let mut file = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(Vec::new()).write_header_only()?;
    file.extend(&array.bytes);
    Ok(file)
}
