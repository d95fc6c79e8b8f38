//! An op that Python can call.

use std::ops::Deref;
use std::sync::Arc;

use gk::call::{Cache, Prepared, Program, Value};
use gk::{DType, Device, GpuError};
use gk_compiler::CompiledOp;
use gk_compiler::gradient::Request;
use gk_ir::{Class, Elem, ParamKind, TensorId, TypeId};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::Arguments;
use crate::describe::{describe, has_dot, is_convolution};
use crate::error::{Error, SpecError, catching, exception};
use crate::torch::{Element, Torch};

/// How many kinds of call an op remembers.
const CALLS: usize = 1024;

/// A shipped program, or one that is owned.
type AnyProgram = Box<dyn Deref<Target = Program> + Send + Sync>;

/// Each method that runs it takes a tuple with an argument for each parameter, and `None` for a default.
#[pyclass(frozen, module = "gk._native")]
pub struct Op {
    program: AnyProgram,
    /// What its gradients are derived from, if that is not the program's own IR.
    written: Option<gk_ir::Op>,
    has_dot: bool,
    is_convolution: bool,
    calls: Cache<Call>,
}

/// What calls with one key share.
pub struct Call {
    pub prepared: Prepared,
    /// For each output, the arguments that allocate it.
    outputs: Vec<Py<PyTuple>>,
    /// Whether the result may depend on PyTorch's TF32 flags.
    asks_tf32: bool,
    is_convolution: bool,
}

/// The shape and strides of a tensor.
pub type Geometry = (Vec<i64>, Vec<i64>);

#[pymethods]
impl Op {
    fn describe(&self) -> PyResult<String> {
        catching(|| Ok(describe(self.ir()?)))
    }

    /// As `direct`, but also gives `None` if autocast or autograd may have a part in the call.
    fn shortcut(&self, args: &Bound<'_, PyTuple>) -> PyResult<Option<Py<PyAny>>> {
        let py = args.py();
        let torch = Torch::get(py)?;
        self.run_if_plain(torch, args, || Ok(!self.ir()?.updated.is_empty() || self.is_followed(py, torch, args)?))
    }

    /// As `shortcut`, with the caller's outputs. It also declines unless each is laid out as a new one would be, and
    /// shares no memory with another tensor. Tells whether it ran.
    fn shortcut_into(&self, args: &Bound<'_, PyTuple>, outputs: &Bound<'_, PyTuple>) -> PyResult<bool> {
        let (py, op) = (args.py(), self.ir()?);
        let torch = Torch::get(py)?;
        catching(|| {
            let busy =
                || Ok(!outputs.iter().all(|output| torch.is_plain(&output)) || self.is_followed(py, torch, args)?);
            let Some((arguments, call)) = self.plain_call(torch, args, busy)? else { return Ok(false) };
            let Some(addresses) = arguments.outputs(torch, op, &call.prepared, outputs) else { return Ok(false) };
            // SAFETY: the arguments and the outputs have the layouts that `call` was prepared for, and do not overlap.
            torch.on(py, arguments.card, |device| unsafe {
                call.run(py, torch, device, &arguments.addresses, &addresses)
            })?;
            Ok(true)
        })
    }

    /// The op that gives the gradients of a request.
    fn derive(&self, py: Python<'_>, request: [Vec<usize>; 4]) -> PyResult<Self> {
        catching(|| {
            let op = self.written.as_ref().map_or(self.ir(), Ok)?;
            let derived = py.detach(|| gk_compiler::compile_gradient(op, &request_of(request)));
            Self::compiled(derived.map_err(|mistakes| SpecError::new_err(mistakes.to_string()))?)
        })
    }

    /// This op with more outputs to save for the gradients of a request, if any are worth it.
    fn saving(&self, py: Python<'_>, request: [Vec<usize>; 4]) -> PyResult<Option<Self>> {
        catching(|| {
            let op = self.written.as_ref().map_or(self.ir(), Ok)?;
            py.detach(|| gk_compiler::compile_saving(op, &request_of(request))).map(Self::compiled).transpose()
        })
    }

    /// Runs a call that needs nothing of the dispatcher. Gives `None` for any other, even one that is a mistake.
    fn direct(&self, args: &Bound<'_, PyTuple>) -> PyResult<Option<Py<PyAny>>> {
        self.run_if_plain(Torch::get(args.py())?, args, || Ok(false))
    }

    /// Checks a call, and gives the shape, strides and type of each output.
    fn outputs(&self, args: &Bound<'_, PyTuple>) -> PyResult<Vec<Py<PyTuple>>> {
        catching(|| {
            let torch = Torch::get(args.py())?;
            let call = self.call(args.py(), torch, &Arguments::read(torch, self.ir()?, args)?)?;
            Ok(call.outputs.iter().map(|layout| layout.clone_ref(args.py())).collect())
        })
    }

    /// The dispatcher's kernel.
    fn run(&self, args: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        catching(|| {
            let torch = Torch::get(args.py())?;
            let arguments = Arguments::read(torch, self.ir()?, args)?;
            self.launch(args.py(), torch, &*self.call(args.py(), torch, &arguments)?, &arguments)
        })
    }
}

impl Op {
    pub fn new(program: AnyProgram) -> PyResult<Self> {
        let op = program.op().map_err(exception)?;
        let (has_dot, is_convolution) = (has_dot(op), is_convolution(op));
        Ok(Self { has_dot, is_convolution, program, written: None, calls: Cache::new(CALLS) })
    }

    pub fn compiled(CompiledOp { op, cuda, written, .. }: CompiledOp) -> PyResult<Self> {
        Ok(Self { written: Some(written), ..Self::new(Box::new(Box::new(Program::new(op, cuda))))? })
    }

    pub fn ir(&self) -> PyResult<&gk_ir::Op> {
        self.program.op().map_err(exception)
    }

    /// Whether autocast or autograd may have a part in a call.
    fn is_followed(&self, py: Python<'_>, torch: &Torch, args: &Bound<'_, PyTuple>) -> PyResult<bool> {
        Ok(torch.is_autocast_enabled(py)? || torch.may_differentiate(py, tensors(self.ir()?, args))?)
    }

    fn run_if_plain(
        &self,
        torch: &'static Torch,
        args: &Bound<'_, PyTuple>,
        busy: impl FnOnce() -> PyResult<bool>,
    ) -> PyResult<Option<Py<PyAny>>> {
        catching(|| {
            let call = self.plain_call(torch, args, busy)?;
            call.map(|(arguments, call)| self.launch(args.py(), torch, &call, &arguments)).transpose()
        })
    }

    fn plain_call(
        &self,
        torch: &'static Torch,
        args: &Bound<'_, PyTuple>,
        busy: impl FnOnce() -> PyResult<bool>,
    ) -> PyResult<Option<(Arguments, Arc<Call>)>> {
        let (py, op) = (args.py(), self.ir()?);
        if !tensors(op, args).all(|tensor| torch.is_plain(&tensor)) || torch.is_intercepting(py)? || busy()? {
            return Ok(None);
        }
        let Ok(arguments) = Arguments::read(torch, op, args) else { return Ok(None) };
        // PyTorch's wrappers, such as a functional tensor, look plain but have no address.
        if arguments.inputs.iter().any(|input| input.lazy || input.address == 0) {
            return Ok(None);
        }
        Ok(self.call(py, torch, &arguments).ok().map(|call| (arguments, call)))
    }

    fn call(&self, py: Python<'_>, torch: &'static Torch, arguments: &Arguments) -> PyResult<Arc<Call>> {
        let key = arguments.key();
        match self.calls.get(&key) {
            Some(call) => Ok(call),
            None => Ok(self.calls.insert(&key, self.prepare(py, torch, arguments, &[])?)),
        }
    }

    /// `wanted` may give each output's dimension order, and a geometry to allocate it with. That must be the same
    /// memory, but can differ in dimensions of size one.
    pub fn prepare(
        &self,
        py: Python<'_>,
        torch: &'static Torch,
        arguments: &Arguments,
        wanted: &[(Vec<usize>, Geometry)],
    ) -> PyResult<Call> {
        let op = self.ir()?;
        let moved = moved_types(py, op, arguments)?;
        let orders: Vec<_> = wanted.iter().map(|(order, _)| order.clone()).collect();
        let mut call = self.without_outputs(&arguments.values, &orders)?;
        for (position, (&tensor, layout)) in op.outputs.iter().zip(call.prepared.outputs()).enumerate() {
            let element = any_type(op, tensor).and_then(|ty| moved[ty]).unwrap_or(torch.element_of(layout.dtype));
            let (shape, strides) = wanted.get(position).map_or((&layout.shape, &layout.strides), |(_, (a, b))| (a, b));
            if !squeezed(shape, strides).eq(squeezed(&layout.shape, &layout.strides)) {
                return Err(Error::new_err(format!(
                    "{}: no output has shape {shape:?} and strides {strides:?}",
                    op.name
                )));
            }
            let (shape, strides) = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?);
            call.outputs.push((shape, strides, &element.object).into_pyobject(py)?.unbind());
        }
        Ok(call)
    }

    /// A call that cannot allocate its outputs yet.
    pub fn without_outputs(&self, values: &[Value], orders: &[Vec<usize>]) -> PyResult<Call> {
        let prepared = self.program.prepare_with_orders(values, orders).map_err(exception)?;
        let layouts = prepared.launches().iter().flat_map(|launch| launch.binding.layouts.iter().flatten());
        let asks_tf32 = self.has_dot && layouts.into_iter().any(|layout| layout.dtype == DType::F32);
        Ok(Call { prepared, outputs: Vec::new(), asks_tf32, is_convolution: self.is_convolution })
    }

    fn launch(&self, py: Python<'_>, torch: &'static Torch, call: &Call, arguments: &Arguments) -> PyResult<Py<PyAny>> {
        // SAFETY: the arguments have the layouts that `call` was prepared for.
        let launch = |device| unsafe { call.launch(py, torch, device, &arguments.addresses) };
        Ok(one_or_tuple(py, &torch.on(py, arguments.card, launch)?)?.unbind())
    }
}

impl Call {
    /// Allocates the outputs and runs the call. Within [`Torch::on`], which gives the device.
    ///
    /// # Safety
    /// `inputs` must be the addresses of tensors on `device` that have the layouts that the call was prepared for.
    pub unsafe fn launch<'py>(
        &self,
        py: Python<'py>,
        torch: &Torch,
        device: Device,
        inputs: &[usize],
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let outputs = self.outputs.iter().map(|layout| torch.empty(device.ordinal(), layout.bind(py)));
        let (outputs, addresses): (Vec<_>, Vec<_>) = outputs.collect::<PyResult<_>>()?;
        // SAFETY: the caller vouches for the inputs, and the outputs were made to match.
        unsafe { self.run(py, torch, device, inputs, &addresses)? };
        Ok(outputs)
    }

    /// # Safety
    /// As [`Prepared::run`].
    unsafe fn run(
        &self,
        py: Python<'_>,
        torch: &Torch,
        device: Device,
        inputs: &[usize],
        outputs: &[usize],
    ) -> PyResult<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { run(py, torch, &self.settle(py, torch, device)?, &self.prepared, inputs, outputs) }
    }

    /// The device with TF32 as PyTorch's flags have it for this call.
    pub fn settle(&self, py: Python<'_>, torch: &Torch, device: Device) -> PyResult<Device> {
        let tf32 = self.asks_tf32 && device.is_cuda() && torch.allows_tf32(py, self.is_convolution)?;
        Ok(device.with_tf32(tf32))
    }
}

fn request_of([inputs, outputs, floats, saved]: [Vec<usize>; 4]) -> Request {
    let [inputs, outputs, saved] = [inputs, outputs, saved].map(|ids| ids.into_iter().map(TensorId).collect());
    Request { inputs, outputs, floats: floats.into_iter().map(TypeId).collect(), saved }
}

/// An op's results as PyTorch returns them.
pub fn one_or_tuple<'py>(py: Python<'py>, results: &[Bound<'py, PyAny>]) -> PyResult<Bound<'py, PyAny>> {
    Ok(match results {
        [only] => only.clone(),
        all => PyTuple::new(py, all)?.into_any(),
    })
}

/// The size and stride of each dimension whose size is not one.
fn squeezed<'a>(shape: &'a [i64], strides: &'a [i64]) -> impl Iterator<Item = (&'a i64, &'a i64)> {
    shape.iter().zip(strides).filter(|(size, _)| **size != 1)
}

/// Runs a call without the GIL, and with scratch memory from PyTorch's allocator. Signal handlers run during a long one,
/// and one that raises stops it.
///
/// # Safety
/// As [`Prepared::run`].
unsafe fn run(
    py: Python<'_>,
    torch: &Torch,
    device: &Device,
    prepared: &Prepared,
    inputs: &[usize],
    outputs: &[usize],
) -> PyResult<()> {
    // These may go as soon as the work is queued: the allocator gives them only to later work on the same stream.
    let (mut held, mut refusal) = (Vec::new(), None);
    let mut scratch = |bytes: usize| {
        let allocated = Python::attach(|py| {
            let layout = ((bytes.max(1),), (1,), &torch.element_of(DType::U8).object).into_pyobject(py)?;
            let (tensor, address) = torch.empty(device.ordinal(), &layout)?;
            held.push(tensor.unbind());
            Ok(address)
        });
        allocated.map_err(|error: PyErr| {
            refusal = Some(error);
            GpuError::OutOfMemory { ordinal: device.ordinal().unwrap_or(0), bytes }
        })
    };
    // The handler's exception waits in the thread's error indicator while the call unwinds.
    let handler_raised = || Python::attach(|py| py.check_signals().map_err(|error| error.restore(py)).is_err());
    // SAFETY: the caller's promise is the same.
    let work = || unsafe { prepared.run(device, inputs, outputs, Some(&mut scratch)) };
    let result = py.detach(|| gk::call::interruptible(handler_raised, work)).ok_or_else(|| PyErr::fetch(py))?;
    result.map_err(|error| refusal.unwrap_or_else(|| exception(error)))
}

/// The arguments that are given for tensor parameters.
fn tensors<'py>(op: &gk_ir::Op, args: &Bound<'py, PyTuple>) -> impl Iterator<Item = Bound<'py, PyAny>> {
    let pairs = op.params.iter().zip(args.iter());
    pairs.filter(|(param, arg)| matches!(param.kind, ParamKind::Tensor(_)) && !arg.is_none()).map(|(_, arg)| arg)
}

/// The position of a tensor's type parameter, if that takes `any` type.
fn any_type(op: &gk_ir::Op, tensor: TensorId) -> Option<usize> {
    match op.tensors[tensor.0].elem {
        Elem::Param(ty) if op.types[ty.0].class == Class::Any => Some(ty.0),
        _ => None,
    }
}

/// PyTorch's type for each type parameter that takes `any`. The runtime sees only the size of an opaque one.
fn moved_types(py: Python<'_>, op: &gk_ir::Op, arguments: &Arguments) -> PyResult<Vec<Option<&'static Element>>> {
    let mut types = vec![None; op.types.len()];
    for input in &arguments.inputs {
        let (name, found) = (&op.tensors[input.tensor.0].name, input.element.object.bind(py));
        let refuse = |why: String| Err(Error::new_err(format!("{}: `{name}` has type {found}, {why}", op.name)));
        match any_type(op, input.tensor).map(|ty| *types[ty].get_or_insert(input.element)) {
            None if input.element.opaque => return refuse("which gk can move but not compute with".into()),
            Some(first) if !first.object.is(found) => return refuse(format!("but must have type {}", first.object)),
            _ => {}
        }
    }
    Ok(types)
}
