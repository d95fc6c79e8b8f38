//! `grad f;`, which stands for `grad` lines that call derived ops.

use std::collections::HashSet;

use gk_ir::{Argument, Expr, Grad, GradLine, Op, ParamKind, Role, Tensor, TensorId};

use super::signature::gradient_name;
use super::{Request, derive};
use crate::lower::Unsupported;

/// Gives the op a line for all of its gradients together, which share their work, and one for each alone. Returns the
/// ops that the lines call, whose names it adds to those `taken`.
pub fn derive_lines(op: &mut Op, taken: &mut HashSet<String>) -> Result<Vec<Op>, Unsupported> {
    let all = Request::all(op);
    if all.inputs.is_empty() || all.outputs.is_empty() {
        return Err(Unsupported::new(op.at, "it does not take floats and give floats", "remove the `grad` line"));
    }
    let alone = all.inputs.iter().map(|&input| vec![input]).filter(|_| all.inputs.len() > 1);
    let mut derived = Vec::new();
    for inputs in [all.inputs.clone()].into_iter().chain(alone) {
        let mut callee = derive(op, &Request { inputs: inputs.clone(), ..all.clone() })?;
        if inputs != all.inputs {
            callee.name += &format!("_{}", op.tensors[inputs[0].0].name);
        }
        while !taken.insert(callee.name.clone()) {
            callee.name.push('_');
        }
        derived.push((inputs, callee));
    }

    let mut arguments = Vec::new();
    for &output in &all.outputs {
        let (name, role) = (gradient_name(op, output), Role::Upstream(output));
        arguments.push(Argument::Tensor(TensorId(op.tensors.len())));
        op.tensors.push(Tensor { name, role, ..op.tensors[output.0].clone() });
    }
    arguments.extend(op.params.iter().map(|param| match &param.kind {
        ParamKind::Tensor(id) => Argument::Tensor(*id),
        kind => Argument::Scalars(kind.variables().iter().map(|&id| Expr::var(id, op.vars[id.0].ty.clone())).collect()),
    }));
    let line = |(inputs, callee): &(Vec<_>, Op)| GradLine {
        at: op.at,
        inputs: inputs.clone(),
        op: callee.name.clone(),
        arguments: arguments.clone(),
    };
    op.grad = Some(Grad::Lines(derived.iter().map(line).collect()));
    Ok(derived.into_iter().map(|(_, callee)| callee).collect())
}
