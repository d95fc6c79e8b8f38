//! Runs an op on candle's memory, with no record for autograd.

use candle_core::op::BackpropOp;
use candle_core::{DType, Device, Error, Result, Storage, Tensor, bail};
use gk::call::{Prepared, Program, Value};
use gk::grid::Layout;
use gk_ir::{Elem, Op, ParamKind};

use crate::argument::Given;
use crate::memory::{Place, lend};

/// candle has no `bool`, and keeps masks in `u8`.
const TYPES: [(DType, gk::DType); 9] = [
    (DType::U8, gk::DType::U8),
    (DType::U8, gk::DType::Bool),
    (DType::I16, gk::DType::I16),
    (DType::I32, gk::DType::I32),
    (DType::I64, gk::DType::I64),
    (DType::F16, gk::DType::F16),
    (DType::BF16, gk::DType::BF16),
    (DType::F32, gk::DType::F32),
    (DType::F64, gk::DType::F64),
];

/// The memory of an output, which is not yet a tensor.
pub struct Output {
    pub storage: Storage,
    pub shape: Vec<usize>,
}

impl From<Output> for Tensor {
    fn from(Output { storage, shape }: Output) -> Self {
        Self::from_storage(storage, shape, BackpropOp::none(), false)
    }
}

/// The shape and type of a tensor of this layout.
pub fn described(layout: &Layout) -> Result<(Vec<usize>, DType)> {
    let Some(&(dtype, _)) = TYPES.iter().find(|pair| pair.1 == layout.dtype) else {
        bail!("candle has no tensors of type {}", layout.dtype)
    };
    Ok((layout.shape.iter().map(|&size| size as usize).collect(), dtype))
}

/// `arguments` has one for each parameter.
pub fn run(program: &Program, arguments: &[Given]) -> Result<(Prepared, Vec<Output>)> {
    let op = program.op().map_err(Error::wrap)?;
    let device = device_of(op, arguments)?;
    let place = Place::new(&device)?;
    let inputs = op.params.iter().zip(arguments).filter_map(|(param, argument)| match param.kind {
        ParamKind::Tensor(id) => Some((argument.tensor(), op.updated.contains(&id))),
        _ => None,
    });
    lend(&op.name, &inputs.collect::<Vec<_>>(), &place, |addresses| {
        let values = values_of(op, arguments, addresses)?;
        let prepared = program.prepare(&values).map_err(Error::wrap)?;
        let is_row_major = |layout: &Layout| layout.is_dense_in(&Vec::from_iter(0..layout.shape.len()));
        let prepared = if prepared.outputs().all(is_row_major) {
            prepared
        } else {
            let orders: Vec<_> = prepared.outputs().map(|layout| Vec::from_iter(0..layout.shape.len())).collect();
            program.prepare_with_orders(&values, &orders).map_err(Error::wrap)?
        };

        let allocate = |layout: &Layout| {
            let (shape, dtype) = described(layout)?;
            Ok(Output { storage: place.allocate(dtype, layout.element_count())?, shape })
        };
        let mut outputs = prepared.outputs().map(allocate).collect::<Result<Vec<_>>>()?;
        let loans = outputs.iter_mut().map(|output| place.write(&mut output.storage)).collect::<Result<Vec<_>>>()?;
        let output_addresses: Vec<_> = loans.iter().map(|loan| loan.address).collect();
        // SAFETY: the inputs have the layouts that were prepared, and `lend` holds candle's locks on them. The outputs
        // are new and dense. On a card, later work on any of them is ordered after this on candle's stream.
        unsafe { prepared.run(&place.device, addresses, &output_addresses, None) }.map_err(Error::wrap)?;
        drop(loans);
        Ok((prepared, outputs))
    })
}

fn device_of(op: &Op, arguments: &[Given]) -> Result<Device> {
    let mut tensors = op.params.iter().zip(arguments).filter_map(|(param, given)| Some((&param.name, given.tensor()?)));
    let Some((first, device)) = tensors.next().map(|(name, tensor)| (name, tensor.device())) else {
        return Ok(Device::Cpu);
    };
    if let Some((name, tensor)) = tensors.find(|(_, tensor)| !tensor.device().same_device(device)) {
        bail!("{}: `{name}` is on {:?}, but `{first}` is on {device:?}", op.name, tensor.device());
    }
    Ok(device.clone())
}

/// `addresses` has one for each tensor parameter.
fn values_of(op: &Op, arguments: &[Given], addresses: &[usize]) -> Result<Vec<Value>> {
    let mut addresses = addresses.iter();
    let value = |(param, argument): (&gk_ir::Param, &Given)| {
        let declared = if let ParamKind::Tensor(id) = param.kind { addresses.next().zip(Some(id)) } else { None };
        let (tensor, (address, id)) = match (argument, declared) {
            (Given::Other(value), _) => return Ok(value.clone()),
            (Given::Tensor(tensor), Some(declared)) => (tensor, declared),
            (Given::Tensor(_), None) => bail!("{}: `{}` must not be a tensor", op.name, param.name),
        };
        let is_mask = tensor.dtype() == DType::U8 && op.tensors[id.0].elem == Elem::Fixed(gk::DType::Bool);
        let Some(&(_, dtype)) = TYPES.iter().find(|pair| pair.0 == tensor.dtype()) else {
            bail!("{}: `{}` has type {:?}, which gk lacks; use `to_dtype`", op.name, param.name, tensor.dtype())
        };
        let [shape, strides] = [tensor.dims(), tensor.stride()].map(|all| all.iter().map(|&one| one as i64).collect());
        let dtype = if is_mask { gk::DType::Bool } else { dtype };
        Ok(Value::Tensor(Layout { dtype, shape, strides, misalignment: (address % 16) as u8 }))
    };
    op.params.iter().zip(arguments).map(value).collect()
}
