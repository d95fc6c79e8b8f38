//! Runs a call on the CPU device, and keeps track of its stores.

use anyhow::{Context, Result};
use gk::call::Prepared;
use gk::grid::Layout;
use gk::{Device, Tensor, cpu};

use super::analyse;
use crate::data::{Array, reserve};

/// What became of an output.
pub struct Output {
    pub values: Array,
    /// For each element, in row-major order, whether any grid stored to it. It is empty for a `mut` parameter.
    pub written: Vec<bool>,
}

/// Fails if two points of a grid store to one element. `inputs` has a CPU tensor for each tensor parameter.
pub fn run(prepared: &Prepared, inputs: &[Option<Tensor>]) -> Result<Vec<Output>> {
    let (op, device) = (prepared.op(), Device::cpu());
    let mut tensors = vec![None; op.tensors.len()];
    let mut written = vec![Vec::new(); op.tensors.len()];
    for (id, input) in op.inputs().zip(inputs) {
        assert_eq!(input.as_ref().map(AsRef::as_ref), prepared.layout(id), "the call was prepared for these inputs");
        tensors[id.0] = match input {
            Some(input) if op.updated.contains(&id) => Some(duplicate(input)?),
            other => other.clone(),
        };
    }
    for fresh in prepared.fresh() {
        let (layout, count) = (&fresh.layout, fresh.layout.byte_count() / fresh.layout.dtype.size());
        let mut bytes = reserve(layout.byte_count())?;
        (0..count).for_each(|_| bytes.extend(&fresh.fill));
        tensors[fresh.tensor.0] = Some(Tensor::from_bytes(&bytes, layout.dtype, &[count], &device)?);
        written[fresh.tensor.0] = vec![false; count];
    }

    for launch in prepared.launches() {
        let (bound, analysis) = analyse(op, launch)?;
        let addresses: Vec<_> =
            launch.tensors.iter().map(|id| tensors[id.0].as_ref().map_or(0, Tensor::address)).collect();
        // SAFETY: the inputs have the prepared layouts. Those of the other tensors are dense, so each fits the memory
        // just made for it, which is initialised and which nothing else uses.
        let stores = unsafe { cpu::Executable::new(&bound, &analysis).check(&addresses, &launch.floats) };
        for store in stores.with_context(|| op.name.clone())? {
            written[store.tensor.0].iter_mut().zip(store.elements).for_each(|(ever, now)| *ever |= now);
        }
    }

    let outputs = op.results().filter_map(|id| Some((id, prepared.layout(id)?))).map(|(id, layout)| {
        let address = tensors[id.0].as_ref().map_or(0, Tensor::address);
        let shape: Vec<_> = layout.shape.iter().map(|&size| size as usize).collect();
        // SAFETY: this is the output's memory and layout, and `tensors` outlives the view.
        let view = unsafe { Tensor::from_raw(address, layout.dtype, &shape, &layout.strides, &device)? };
        Ok(Output { values: Array::download(&view)?, written: std::mem::take(&mut written[id.0]) })
    });
    outputs.collect()
}

/// A dense tensor in new memory, with the same strides.
fn duplicate(tensor: &Tensor) -> Result<Tensor> {
    let order = AsRef::<Layout>::as_ref(tensor).order();
    let inverse: Vec<_> = (0..order.len()).filter_map(|dim| order.iter().position(|&other| other == dim)).collect();
    let memory = tensor.permute(&order)?;
    Ok(Tensor::from_bytes(&memory.to_bytes()?, tensor.dtype(), memory.shape(), tensor.device())?.permute(&inverse)?)
}
