//! `gk run`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use gk::{Device, Tensor};
use gk_ir::Role;

use crate::call::{self, Call, CallOptions, DeviceOptions, audit};
use crate::data::{Array, Destination, compare};

const EXAMPLES: &str = "\
Examples:
  gk run mv.gk input=4x8 vec=8 -o y.npy
  gk run flip.gk input=y.npy dims=0
  gk run max_pool2d.gk --op max_pool2d_with_indices input=f16:2x3x8x8 kernel_size=3,2 -o pool.safetensors
  gk run conv2d.gk input=f16:2x16x9x9:channels-last weight=32x16x3x3 padding=1 --check";

/// Runs an op on files or on random tensors
#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{EXAMPLES}", call::VALUES))]
pub struct Run {
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    device: DeviceOptions,
    /// Save every output to a .safetensors file, or one to a .npy file. May be repeated
    #[arg(short, long, value_name = "[NAME=]FILE")]
    output: Vec<String>,
    /// Look for elements that are written twice or never, and compare the GPU's results with the CPU device's
    #[arg(long)]
    check: bool,
    /// The greatest relative error that --check allows [default: by the output's type]
    #[arg(long, requires = "check", value_name = "ERROR")]
    tolerance: Option<f64>,
}

impl Run {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let call = Call::new(&self.call)?;
        let destinations = self.output.iter().map(|text| Destination::new(text, &call.outputs()));
        let destinations = destinations.collect::<Result<Vec<_>>>()?;
        for (position, later) in destinations.iter().enumerate() {
            destinations[..position].iter().try_for_each(|earlier| later.check_after(earlier))?;
        }
        let device = self.device.open(&self.call)?;
        let inputs = call.inputs(self.device.seed)?;

        let audited = self.check.then(|| audit::run(&call.prepared, &inputs)).transpose()?;
        let results = match &audited {
            Some(audited) if !device.is_cuda() => audited.iter().map(|output| output.values.clone()).collect(),
            _ => run_on(&device, &call, &inputs)?,
        };
        let results: Vec<_> = call.outputs().into_iter().map(|(name, _)| name).zip(results).collect();
        destinations.iter().try_for_each(|destination| destination.write(&results))?;

        writeln!(out, "{} on {}", call.op().name, call::describe(&device))?;
        results.iter().try_for_each(|(name, array)| writeln!(out, "{name}: {array}"))?;
        let Some(audited) = audited else { return Ok(()) };
        report_stores(&call, &audited, out)?;
        if !device.is_cuda() {
            return Ok(writeln!(out, "check: no GPU was used, so no results were compared")?);
        }
        for ((name, found), expected) in results.iter().zip(&audited) {
            let tolerance = self.tolerance.unwrap_or(compare::tolerance(found.dtype, self.call.tf32()));
            let error = compare::agree(found, &expected.values, tolerance)
                .with_context(|| format!("`{name}` differs between the GPU and the CPU device"))?;
            writeln!(out, "check: `{name}` agrees with the CPU device (error {error:.1e}, allowed {tolerance:.1e})")?;
        }
        Ok(())
    }
}

fn run_on(device: &Device, call: &Call, inputs: &[Option<Tensor>]) -> Result<Vec<Array>> {
    let (inputs, outputs) = call.run(device, inputs)?;
    let updated = call.op().inputs().zip(&inputs).filter(|(id, _)| call.op().updated.contains(id));
    outputs.iter().chain(updated.flat_map(|(_, input)| input)).map(Array::download).collect()
}

/// Elements that are never written are a fault, unless the spec says what they hold.
fn report_stores(call: &Call, audited: &[audit::Output], out: &mut impl Write) -> Result<()> {
    for (id, output) in call.op().outputs.iter().zip(audited) {
        let (declared, count) = (&call.op().tensors[id.0], output.written.len());
        let name = &declared.name;
        let Some(first) = output.written.iter().position(|written| !written) else {
            writeln!(out, "check: each element of `{name}` is written by one point")?;
            continue;
        };
        let missed = output.written.iter().filter(|written| !**written).count();
        ensure!(
            matches!(declared.role, Role::Fresh { fill: Some(_), .. }),
            "{missed} of the {count} elements of `{name}` are never written, the first of them {:?}; \
             if that is meant, declare the output with `= 0`",
            output.values.index(first)
        );
        writeln!(out, "check: no element of `{name}` is written twice, and {missed} of {count} keep their fill")?;
    }
    Ok(())
}
