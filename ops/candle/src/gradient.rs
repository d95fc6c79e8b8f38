//! Autograd, by an op's `grad` lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use candle_core::{Context, Error, Result, Tensor, bail};
use gk::call::{GradArgument, Prepared, Program};
use gk_ir::{Grad, GradLine, Op, ParamKind, Role, TensorId};

use crate::argument::Given;
use crate::attach::attach;
use crate::call::Library;
use crate::run::{described, run};

/// Runs an op, and has candle track its float outputs if it tracks one of the float inputs.
pub fn tracked(library: Library, name: &str, arguments: Vec<Given>) -> Result<Vec<Tensor>> {
    let (program, op) = library.get(name)?;
    let is_tracked = |(_, tensor): &(_, Tensor)| tensor.track_op() && tensor.dtype().is_float();
    let (wanted, sources): (Vec<_>, Vec<_>) = inputs(op, &arguments).filter(is_tracked).unzip();
    if !wanted.is_empty() && !op.updated.is_empty() {
        bail!("{name} changes an argument, so it has no gradient; `detach` its tensors");
    }
    if let Some(Grad::Via(other)) = op.grad.as_ref().filter(|_| !wanted.is_empty()) {
        return Ok(tracked(library, other, arguments)?.into_iter().take(op.outputs.len()).collect());
    }

    let (prepared, outputs) = run(program, &arguments)?;
    let (mut results, mut floats) = (BTreeMap::new(), Vec::new());
    for (&id, output) in op.outputs.iter().zip(outputs) {
        if !wanted.is_empty() && output.storage.dtype().is_float() {
            floats.push((id, output));
        } else {
            results.insert(id, Tensor::from(output));
        }
    }
    let forward = Arc::new(Forward { library, program, prepared, arguments, untracked: results.clone(), wanted });
    for (id, output) in floats {
        let forward = Arc::clone(&forward);
        results.insert(id, attach(output, &sources, Box::new(move |y, dy| forward.backward(id, y, dy)))?);
    }
    Ok(op.outputs.iter().filter_map(|id| results.remove(id)).collect())
}

fn inputs<'a>(op: &'a Op, arguments: &'a [Given]) -> impl Iterator<Item = (TensorId, Tensor)> + 'a {
    op.params.iter().zip(arguments).filter_map(|(param, argument)| match param.kind {
        ParamKind::Tensor(id) => Some((id, argument.tensor()?.clone())),
        _ => None,
    })
}

/// What is kept of a call. Its tracked outputs hold this, so it cannot hold them.
struct Forward {
    library: Library,
    program: &'static Program,
    prepared: Prepared,
    arguments: Vec<Given>,
    untracked: BTreeMap<TensorId, Tensor>,
    wanted: Vec<TensorId>,
}

impl Forward {
    /// What the gradient of one output adds to that of each tracked input. candle asks for one output at a time.
    fn backward(&self, output: TensorId, value: &Tensor, gradient: &Tensor) -> Result<Vec<Tensor>> {
        let op = self.prepared.op();
        let Some(Grad::Lines(lines)) = &op.grad else {
            bail!("{0} has no gradient; add `grad {0};` to its spec", op.name)
        };
        let mut tensors: BTreeMap<_, _> = inputs(op, &self.arguments).chain(self.untracked.clone()).collect();
        tensors.insert(output, value.clone());
        let mut gradients = BTreeMap::new();
        for (position, line) in lines.iter().enumerate() {
            let is_needed = |id: &TensorId| self.wanted.contains(id) && !gradients.contains_key(id);
            let is_given_later = |id: &TensorId| lines[position + 1..].iter().any(|later| later.inputs.contains(id));
            // A line that gives more than is wanted is passed over if later ones give all that it does.
            if line.inputs.iter().all(is_needed)
                || line.inputs.iter().any(is_needed) && !line.inputs.iter().all(is_given_later)
            {
                let results = self.call(line, &mut tensors, (output, gradient))?;
                gradients.extend(line.inputs.iter().copied().zip(results));
            }
        }
        let take = |id: &TensorId| {
            let missing = || format!("the `grad` block of {} has no line for `{}`", op.name, op.tensors[id.0].name);
            gradients.remove(id).with_context(missing)
        };
        self.wanted.iter().map(take).collect()
    }

    fn call(
        &self,
        line: &GradLine,
        tensors: &mut BTreeMap<TensorId, Tensor>,
        (output, gradient): (TensorId, &Tensor),
    ) -> Result<Vec<Tensor>> {
        let (op, (program, callee)) = (self.prepared.op(), self.library.get(&line.op)?);
        let mut given = |argument| {
            let id = match argument {
                GradArgument::Value(value) => return Ok(Given::Other(value)),
                GradArgument::Tensor(id) => id,
            };
            if let Role::Upstream(of) = op.tensors[id.0].role {
                let (shape, dtype) = described(self.prepared.layout(of).context("an output has no layout")?)?;
                let zeros = || Tensor::zeros(shape, dtype, gradient.device());
                return Ok(Given::Tensor(if of == output { gradient.clone() } else { zeros()? }));
            }
            if op.outputs.contains(&id) && !tensors.contains_key(&id) {
                let again = run(self.program, &self.arguments)?.1.into_iter().map(Tensor::from);
                tensors.extend(op.outputs.iter().copied().zip(again));
            }
            Ok(tensors.get(&id).cloned().map_or(Given::OMITTED, Given::Tensor))
        };
        let arguments = self.prepared.grad_arguments(line, callee).map_err(Error::wrap)?;
        let arguments = arguments.into_iter().map(&mut given).collect::<Result<Vec<_>>>()?;
        Ok(run(program, &arguments)?.1.into_iter().map(Tensor::from).collect())
    }
}
