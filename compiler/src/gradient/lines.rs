//! `grad f;`, which stands for `grad` lines that call derived ops.

use std::collections::HashSet;

use gk_ir::{Argument, Elem, Expr, ExprKind, Grad, GradLine, Op, ParamKind, Role, Tensor, TensorId, Type, TypeId};

use super::signature::{gradient_name, with_floats};
use super::{Request, derive};
use crate::lower::Unsupported;

/// Gives the op a line for all of its gradients together, which share their work, and one for each alone. Returns the
/// ops that the lines call, whose names it adds to those `taken`. They are derived from the body of `definition`.
pub fn derive_lines(op: &mut Op, definition: &Op, taken: &mut HashSet<String>) -> Result<Vec<Op>, Unsupported> {
    let (is_derived, definition) = (definition.name == op.name, Op { name: op.name.clone(), ..definition.clone() });
    let all = Request::all(&definition);
    if all.inputs.is_empty() || all.outputs.is_empty() {
        return Err(Unsupported::new(op.at, "it does not take floats and give floats", "remove the `grad` line"));
    }
    let alone = all.inputs.iter().map(|&input| vec![input]).filter(|_| all.inputs.len() > 1);
    let mut derived = Vec::new();
    for inputs in [all.inputs.clone()].into_iter().chain(alone) {
        let floats = fewest_floats(&definition, &all.floats, &inputs);
        let mut callee = derive(&definition, &Request { inputs: inputs.clone(), floats, ..all.clone() })?;
        if inputs != all.inputs {
            callee.name += &format!("_{}", op.tensors[inputs[0].0].name);
        }
        while !taken.insert(callee.name.clone()) {
            callee.name.push('_');
        }
        derived.push((inputs, callee));
    }

    let mut arguments = Vec::new();
    for output in Request::all(op).outputs {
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
        is_derived,
    };
    op.grad = Some(Grad::Lines(derived.iter().map(line).collect()));
    Ok(derived.into_iter().map(|(_, callee)| callee).collect())
}

/// The type parameters of some inputs, if their gradients pass through no value of another. Otherwise `all`.
fn fewest_floats(op: &Op, all: &[TypeId], inputs: &[TensorId]) -> Vec<TypeId> {
    let is_own = |id: &TypeId| inputs.iter().any(|input| op.tensors[input.0].elem == Elem::Param(*id));
    let own: Vec<_> = all.iter().copied().filter(is_own).collect();
    let (wide, narrow) = (with_floats(op, all), with_floats(op, &own));
    let differs = |elem: &Elem| wide.holds_floats(elem) != narrow.holds_floats(elem);
    let fresh = op.tensors.iter().filter(|tensor| matches!(tensor.role, Role::Fresh { .. }));
    let mut tensors = fresh.chain(inputs.iter().map(|input| &op.tensors[input.0]));
    let is_cast = |expr: &Expr| matches!((&expr.kind, &expr.ty), (ExprKind::Cast(_), Type::Value(to)) if differs(to));
    let has_cast = op.grids.iter().flat_map(|grid| grid.exprs()).any(|expr| expr.contains(is_cast));
    if has_cast || tensors.any(|tensor| differs(&tensor.elem)) { all.into() } else { own }
}
