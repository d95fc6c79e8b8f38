//! A call's arguments, read from Python.

use gk::DType;
use gk::call::{Prepared, Value};
use gk::grid::Layout;
use gk_ir::{Op, Param, ParamKind, TensorId};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyList, PyTuple};

use crate::error::Error;
use crate::intern::intern;
use crate::torch::{Card, Element, Torch, address_of};

#[derive(Default)]
pub struct Arguments {
    /// One for each parameter.
    pub values: Vec<Value>,
    /// One for each tensor parameter, and zero for an absent one.
    pub addresses: Vec<usize>,
    /// The tensors that were given.
    pub inputs: Vec<Input>,
    /// Where they are.
    pub card: Card,
}

pub struct Input {
    pub tensor: TensorId,
    pub element: &'static Element,
    pub address: usize,
    /// Whether it is a view whose negation or conjugation is still to be done.
    pub lazy: bool,
}

impl Arguments {
    pub fn read(torch: &'static Torch, op: &Op, args: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let mut read = Self { values: Vec::with_capacity(op.params.len()), ..Self::default() };
        for (param, arg) in op.params.iter().zip(args) {
            let value = match param.kind {
                ParamKind::Tensor(tensor) => read.tensor(torch, op, tensor, &arg)?,
                _ => scalar(param, &arg)?,
            };
            read.values.push(value);
        }
        Ok(read)
    }

    fn tensor(&mut self, torch: &'static Torch, op: &Op, tensor: TensorId, arg: &Bound<'_, PyAny>) -> PyResult<Value> {
        if arg.is_none() {
            self.addresses.push(0);
            return Ok(Value::Omitted);
        }
        let py = arg.py();
        let refuse = |why: String| Error::new_err(format!("{}: `{}` {why}", op.name, op.tensors[tensor.0].name));

        let card = match arg.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            true => Some(arg.call_method0(intern!(py, "get_device"))?.extract()?),
            false if arg.getattr(intern!(py, "is_cpu"))?.is_truthy()? => None,
            false => return Err(refuse(format!("is on {}, where gk does not run", arg.getattr("device")?))),
        };
        if let Some(first) = self.inputs.first().filter(|_| card != self.card) {
            let first = &op.tensors[first.tensor.0].name;
            return Err(refuse(format!("is on {}, but `{first}` is on {}", name_of(card), name_of(self.card))));
        }
        self.card = card;

        let dtype = arg.getattr(intern!(py, "dtype"))?;
        let element =
            torch.element(&dtype).ok_or_else(|| refuse(format!("has type {dtype}, which gk does not take")))?;
        let shape = integers(&arg.getattr(intern!(py, "shape"))?)?;
        let strides = integers(&arg.call_method0(intern!(py, "stride"))?)?;
        let address = address_of(arg)?;
        if address == 0 && !shape.contains(&0) {
            return Err(refuse("has no memory".into()));
        }
        let maybe_complex = element.opaque || matches!(element.dtype, DType::C64 | DType::C128);
        let lazy = arg.call_method0(intern!(py, "is_neg"))?.is_truthy()?
            || maybe_complex && arg.call_method0(intern!(py, "is_conj"))?.is_truthy()?;

        self.addresses.push(address);
        self.inputs.push(Input { tensor, element, address, lazy });
        Ok(Value::Tensor(Layout { dtype: element.dtype, shape, strides, misalignment: (address % 16) as u8 }))
    }

    /// The address of each of a caller's outputs, if a call with these arguments can store straight to them.
    pub fn outputs(
        &self,
        torch: &'static Torch,
        op: &Op,
        call: &Prepared,
        given: &Bound<'_, PyTuple>,
    ) -> Option<Vec<usize>> {
        let inputs = self.inputs.iter().filter_map(|input| Some((call.layout(input.tensor)?, input.address)));
        let (mut taken, mut read) = (inputs.collect::<Vec<_>>(), Self::default());
        for ((&id, expected), output) in op.outputs.iter().zip(call.outputs()).zip(given) {
            let fits = read.tensor(torch, op, id, &output).ok()? == Value::Tensor(expected.clone());
            let found = read.inputs.last()?;
            let overlaps = taken.iter().any(|&(other, address)| expected.overlaps(found.address, other, address));
            if !fits || overlaps || found.lazy || found.element.opaque || read.card != self.card {
                return None;
            }
            taken.push((expected, found.address));
        }
        let is_moved = self.inputs.iter().any(|input| input.element.opaque);
        (!is_moved && given.len() == op.outputs.len()).then_some(read.addresses)
    }

    /// Equal for calls of one op that can share what was prepared, on any device.
    pub fn key(&self) -> Vec<i64> {
        let mut key = Vec::with_capacity(64);
        for value in &self.values {
            match value {
                Value::Omitted => key.push(0),
                Value::Bool(value) => key.extend([1, i64::from(*value)]),
                Value::Int(value) => key.extend([2, *value]),
                Value::Float(value) => key.extend([3, value.to_bits() as i64]),
                Value::Ints(values) => key.extend([4, values.len() as i64].iter().chain(values)),
                Value::Tensor(Layout { shape, strides, misalignment, .. }) => {
                    key.extend([5, (*misalignment).into(), shape.len() as i64].iter().chain(shape).chain(strides));
                }
            }
        }
        key.extend(self.inputs.iter().map(|input| input.element.object.as_ptr() as i64));
        key
    }
}

fn scalar(param: &Param, arg: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if arg.is_none() {
        Value::Omitted
    } else if let Ok(flag) = arg.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if let Ok(number) = arg.cast::<PyFloat>() {
        Value::Float(number.value())
    } else if arg.is_instance_of::<PyTuple>() || arg.is_instance_of::<PyList>() {
        match integers(arg)? {
            items if items.len() == 1 && !matches!(param.kind, ParamKind::Axes(..)) => Value::Int(items[0]),
            items => Value::Ints(items),
        }
    } else {
        Value::Int(arg.extract()?)
    })
}

fn integers(sequence: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    match sequence.cast::<PyTuple>() {
        Ok(tuple) => tuple.iter_borrowed().map(|item| item.extract()).collect(),
        Err(_) => sequence.extract(),
    }
}

fn name_of(card: Card) -> String {
    card.map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}"))
}
