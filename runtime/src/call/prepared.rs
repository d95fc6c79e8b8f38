//! A call with everything worked out but its device and its addresses.

use std::sync::{Arc, Mutex, PoisonError};

use gk_ir::{Argument, GradLine, Op, TensorId};
use smallvec::{SmallVec, smallvec};

use super::executable::{Executable, Key, Place};
use super::program::Loaded;
use super::scope::Scope;
use super::{Arguments, Value};
use crate::fork::PerProcess;
use crate::gpu::Scratch;
use crate::grid::{Binding, Layout};
use crate::tensor::{Storage, expect_count, fill};
use crate::{Device, Refusal, Result, Tensor};

/// What [`Program::prepare`](super::Program::prepare) gives. It serves every call with equal [`Value`]s.
#[derive(Debug)]
pub struct Prepared {
    pub(super) program: Arc<Loaded>,
    pub(super) scope: Scope,
    pub(super) fresh: Vec<Fresh>,
    pub(super) launches: Vec<PreparedLaunch>,
}

/// An output or scratch tensor.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fresh {
    /// Which of the op's tensors it is.
    pub tensor: TensorId,
    /// Its layout, which has no gaps and starts at a multiple of 16 bytes.
    pub layout: Layout,
    /// The element that it is filled with, unless its first launch is proved to cover it.
    pub fill: Vec<u8>,
    /// The first launch that uses it, as a position in [`Prepared::launches`].
    pub first_launch: Option<usize>,
}

/// One run of a grid.
#[derive(Debug)]
pub struct PreparedLaunch {
    /// The grid and its sizes.
    pub binding: Binding,
    /// The tensor behind each of its views.
    pub tensors: Vec<TensorId>,
    /// Its float captures.
    pub floats: Vec<f64>,
    latest: PerProcess<Mutex<Option<Arc<Executable>>>>,
}

/// An argument of the op that a `grad` line calls.
#[derive(Clone, Debug, PartialEq)]
pub enum GradArgument {
    /// One of the forward op's inputs, outputs or upstream gradients.
    Tensor(TensorId),
    /// Anything else.
    Value(Value),
}

impl PreparedLaunch {
    pub(super) fn new(binding: Binding, tensors: Vec<TensorId>, floats: Vec<f64>) -> Self {
        Self { binding, tensors, floats, latest: PerProcess::new() }
    }

    fn executable(&self, program: &Loaded, place: &Place<'_>) -> Result<Arc<Executable>> {
        let latest = || self.latest.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(executable) = latest().as_ref().filter(|executable| executable.kind == place.kind) {
            return Ok(Arc::clone(executable));
        }
        let Binding { grid, types, packs, integers, layouts } = &self.binding;
        let (packs, layouts) = (packs.iter().map(Vec::as_slice), layouts.iter().map(Option::as_ref));
        let key = Key::new(place.kind, *grid, types, packs, integers, layouts);
        let executable = program.executable(&key, place, || self.binding.clone())?;
        Ok(Arc::clone(latest().insert(executable)))
    }
}

impl Prepared {
    /// The op.
    pub fn op(&self) -> &Op {
        &self.program.op
    }

    /// The layout of an input, output or scratch tensor; `None` if this call does not have it.
    pub fn layout(&self, tensor: TensorId) -> Option<&Layout> {
        self.scope.tensors.get(tensor.0)?.as_ref()
    }

    /// The layout of each output, in order.
    pub fn outputs(&self) -> impl Iterator<Item = &Layout> {
        self.op().outputs.iter().filter_map(|&output| self.layout(output))
    }

    /// The outputs and the scratch tensors.
    pub fn fresh(&self) -> &[Fresh] {
        &self.fresh
    }

    /// The grids to run, in order.
    pub fn launches(&self) -> &[PreparedLaunch] {
        &self.launches
    }

    /// The arguments of one of the op's `grad` lines, one for each parameter of `callee`, the op that it names.
    pub fn grad_arguments(&self, line: &GradLine, callee: &Op) -> Result<Vec<GradArgument>> {
        let argument = |(argument, param): (&Argument, &gk_ir::Param)| match argument {
            Argument::Tensor(tensor) => Ok(GradArgument::Tensor(*tensor)),
            Argument::Scalars(exprs) => self.scope.argument(&param.kind, exprs).map(GradArgument::Value),
            Argument::Omitted => Ok(GradArgument::Value(Value::Omitted)),
        };
        let arguments = line.arguments.iter().zip(&callee.params).map(argument);
        arguments.collect::<Result<_, _>>().map_err(|reason| reason.by(&self.op().name))
    }

    /// Refuses a call in which a tensor that the op changes shares memory with itself or with another input.
    fn check_updated(&self, addresses: &[usize]) -> Result<(), Refusal> {
        let name = |id: TensorId| self.op().tensors[id.0].name.clone();
        for &id in &self.op().updated {
            if let Some(Layout { shape, strides, .. }) = self.layout(id).filter(|layout| layout.may_overlap_itself()) {
                return Err(Refusal::SelfOverlap { tensor: name(id), shape: shape.clone(), strides: strides.clone() });
            }
            let overlaps = |other: TensorId| {
                let layouts = self.layout(id).zip(self.layout(other));
                layouts.is_some_and(|(own, theirs)| own.overlaps(addresses[id.0], theirs, addresses[other.0]))
            };
            if let Some(other) = self.op().inputs().find(|&other| other != id && overlaps(other)) {
                return Err(Refusal::Overlap { tensor: name(id), other: name(other) });
            }
        }
        Ok(())
    }

    /// Runs the call. `inputs` has an address for each tensor parameter, in order, and `outputs` one for each output.
    /// An absent or empty tensor may have zero.
    ///
    /// `scratch` is asked for each scratch tensor and for each plan's own scratch memory, and what it gives must last
    /// until this returns. Without it, that memory is gk's.
    ///
    /// # Safety
    /// Each address must be that of element `[0, 0, ..]` of a tensor on `device` with the layout that was prepared.
    /// Nothing else may use the outputs and the `mut` inputs, or write the other inputs, until the work is done.
    pub unsafe fn run(
        &self,
        device: &Device,
        inputs: &[usize],
        outputs: &[usize],
        mut scratch: Option<Scratch<'_>>,
    ) -> Result<()> {
        let (op, place) = (self.op(), Place::new(device)?);
        expect_count(&op.name, "input addresses", inputs.len(), op.inputs().count())?;
        expect_count(&op.name, "output addresses", outputs.len(), op.outputs.len())?;
        let mut addresses: SmallVec<[usize; 16]> = smallvec![0; op.tensors.len()];
        for (tensor, &address) in op.inputs().zip(inputs).chain(op.outputs.iter().copied().zip(outputs)) {
            let Some(layout) = self.layout(tensor) else { continue };
            if (address == 0 || address % 16 != usize::from(layout.misalignment)) && layout.element_count() != 0 {
                return Err(Refusal::Address { address, dtype: layout.dtype }.by(&op.name));
            }
            addresses[tensor.0] = address;
        }
        self.check_updated(&addresses).map_err(|reason| reason.by(&op.name))?;
        let mut owned = Vec::new();
        for fresh in self.fresh.iter().filter(|fresh| !op.outputs.contains(&fresh.tensor)) {
            addresses[fresh.tensor.0] = match &mut scratch {
                Some(scratch) => scratch(fresh.layout.byte_count())?,
                None => owned.push_mut(Storage::allocate(device, fresh.layout.byte_count())?).1,
            };
        }

        // SAFETY: the caller vouches for the outputs, and the scratch tensors are new.
        let fill = |fresh: &Fresh| unsafe { fill(device, addresses[fresh.tensor.0], &fresh.layout, &fresh.fill) };
        for (position, launch) in self.launches.iter().enumerate() {
            let executable = launch.executable(&self.program, &place)?;
            let first_used = self.fresh.iter().filter(|fresh| fresh.first_launch == Some(position));
            first_used.filter(|fresh| !executable.covers(fresh.tensor)).try_for_each(fill)?;
            let views: SmallVec<[usize; 8]> = launch.tensors.iter().map(|tensor| addresses[tensor.0]).collect();
            let scratch = scratch.as_mut().map(|scratch| &mut **scratch as Scratch<'_>);
            // SAFETY: the executable is for this place and these layouts, and the caller vouches for the addresses.
            unsafe { executable.run(op, &place, &views, &launch.floats, scratch)? };
        }
        self.fresh.iter().filter(|fresh| fresh.first_launch.is_none()).try_for_each(fill)
    }

    /// Proves and plans each launch for a device, and runs none.
    pub fn plan(&self, device: &Device) -> Result<()> {
        let place = Place::new(device)?;
        self.launches.iter().try_for_each(|launch| launch.executable(&self.program, &place).map(drop))
    }

    /// As [`Self::plan`], and also compiles the kernels that the first run will try.
    pub fn compile(&self, device: &Device) -> Result<()> {
        let place = Place::new(device)?;
        self.launches.iter().try_for_each(|launch| launch.executable(&self.program, &place)?.compile())
    }

    /// Runs the call on tensors, one for each tensor parameter, and gives its outputs. It changes those that are `mut`.
    pub fn call(&self, device: &Device, inputs: &[Option<&Tensor>]) -> Result<Vec<Tensor>> {
        let op = self.op();
        expect_count(&op.name, "tensors", inputs.len(), op.inputs().count())?;
        let (mut read, mut updated) = (Vec::new(), Vec::new());
        for (id, &input) in op.inputs().zip(inputs) {
            let (name, found, expected) = (&op.tensors[id.0].name, input.map(AsRef::as_ref), self.layout(id));
            if found != expected {
                let (argument, expected, found) = (name.clone(), format!("{expected:?}"), format!("{found:?}"));
                return Err(Refusal::Argument { argument, expected, found }.by(&op.name));
            }
            if op.updated.contains(&id) { &mut updated } else { &mut read }.push((&**name, input));
        }
        let _claims =
            Arguments { inputs: &read, outputs: &updated }.admit(device).map_err(|reason| reason.by(&op.name))?;
        let outputs =
            self.outputs().map(|layout| Tensor::allocate(layout.clone(), device)).collect::<Result<Vec<_>>>()?;
        let input_addresses: Vec<_> = inputs.iter().map(|input| input.map_or(0, Tensor::address)).collect();
        let output_addresses: Vec<_> = outputs.iter().map(Tensor::address).collect();
        // SAFETY: the inputs were just held to the prepared layouts and the device, and the outputs are new.
        unsafe { self.run(device, &input_addresses, &output_addresses, None)? };
        Ok(outputs)
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.as_ref().clone())
    }
}
