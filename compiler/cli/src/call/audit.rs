//! Runs a call on the CPU device, and keeps track of its stores.

use anyhow::{Context, Result};
use gk::call::Prepared;
use gk::{Device, Tensor, cpu};
use gk_ir::ParamKind;

use super::analyse;
use crate::data::{Array, reserve};

/// What became of an output.
pub struct Output {
    pub values: Array,
    /// For each element, in row-major order, whether any grid stored to it.
    pub written: Vec<bool>,
}

/// Fails if two points of a grid store to one element. `inputs` has a CPU tensor for each tensor parameter.
pub fn run(prepared: &Prepared, inputs: &[Option<Tensor>]) -> Result<Vec<Output>> {
    let (op, device) = (prepared.op(), Device::cpu());
    let mut tensors = vec![None; op.tensors.len()];
    let ids = op.params.iter().filter_map(|param| if let ParamKind::Tensor(id) = param.kind { Some(id) } else { None });
    for (id, input) in ids.zip(inputs) {
        assert_eq!(input.as_ref().map(AsRef::as_ref), prepared.layout(id), "the call was prepared for these inputs");
        tensors[id.0] = input.clone();
    }
    let mut written = vec![Vec::new(); op.tensors.len()];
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

    let outputs = op.outputs.iter().zip(prepared.outputs()).map(|(id, layout)| {
        let address = tensors[id.0].as_ref().map_or(0, Tensor::address);
        let shape: Vec<_> = layout.shape.iter().map(|&size| size as usize).collect();
        // SAFETY: this is the output's memory and layout, and `tensors` outlives the view.
        let view = unsafe { Tensor::from_raw(address, layout.dtype, &shape, &layout.strides, &device)? };
        Ok(Output { values: Array::download(&view)?, written: std::mem::take(&mut written[id.0]) })
    });
    outputs.collect()
}
