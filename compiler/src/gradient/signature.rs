//! The parameters, results and host steps of a derived op. It keeps the forward op's numbers for tensors and variables.

use std::collections::BTreeMap;

use gk_ir::{
    Binary, Class, Dim, Expr, ExprKind, Grid, Op, Param, ParamKind, Role, Step, Stmt, Tensor, TensorId, Type, TypeId,
};

use super::Request;

pub struct Signature {
    /// It has no grids yet.
    pub op: Op,
    /// The forward op's grids in order, as if the host had no `if`s.
    pub grids: Vec<Grid>,
    /// By the forward op's output, the parameter that has its gradient.
    pub upstream: BTreeMap<TensorId, TensorId>,
    /// By the forward op's output, the parameter that has its value.
    pub saved: BTreeMap<TensorId, TensorId>,
}

/// An op's signature, in which some type parameters take only floats.
pub fn with_floats(forward: &Op, floats: &[TypeId]) -> Op {
    let (steps, grids, forms) = Default::default();
    let mut op = Op { steps, grids, forms, grad: None, ..forward.clone() };
    floats.iter().for_each(|id| op.types[id.0].class = Class::Float);
    op
}

/// A name for the gradient of a tensor that nothing in the op has.
pub fn gradient_name(op: &Op, tensor: TensorId) -> String {
    unused_name(op, format!("d{}", op.tensors[tensor.0].name))
}

/// `name`, with underscores added while the op has it.
pub fn unused_name(op: &Op, mut name: String) -> String {
    while op.tensors.iter().any(|other| other.name == name) || op.params.iter().any(|param| param.name == name) {
        name.push('_');
    }
    name
}

impl Signature {
    pub fn new(forward: &Op, request: &Request) -> Self {
        let names: Vec<_> = request.inputs.iter().map(|id| format!("`{}`", forward.tensors[id.0].name)).collect();
        let op = Op {
            name: format!("{}_backward", forward.name),
            doc: format!("The gradient of `{}` with respect to {}.", forward.name, names.join(", ")),
            private: true,
            batch: None,
            outputs: Vec::new(),
            ..with_floats(forward, &request.floats)
        };
        let (grids, upstream, saved) = Default::default();
        let mut signature = Self { op, grids, upstream, saved };
        signature.op.params.iter_mut().for_each(|param| (param.default, param.doc) = (None, String::new()));
        for tensor in signature.op.tensors.iter_mut().filter(|tensor| matches!(tensor.role, Role::Upstream(_))) {
            (tensor.name, tensor.role) = (String::new(), Role::Fresh { like: None, fill: None });
        }
        signature.straighten(forward, &forward.steps, None);
        for (position, &output) in request.outputs.iter().enumerate() {
            let parameter = signature.take(output, gradient_name(&signature.op, output), position);
            signature.upstream.insert(output, parameter);
        }
        for &output in &request.saved {
            let name = unused_name(&signature.op, format!("saved_{}", forward.tensors[output.0].name));
            let parameter = signature.take(output, name, signature.op.params.len());
            signature.saved.insert(output, parameter);
        }
        for &input in &request.inputs {
            let like = Some(input).filter(|_| !forward.tensors[input.0].is_optional());
            let result = signature.copy(input, gradient_name(&signature.op, input), Role::Fresh { like, fill: None });
            signature.op.outputs.push(result);
            signature.op.steps.push(Step::Allocate(result));
        }
        signature
    }

    fn copy(&mut self, tensor: TensorId, name: String, role: Role) -> TensorId {
        let op = &mut self.op;
        op.tensors.push(Tensor { name, role, ..op.tensors[tensor.0].clone() });
        TensorId(op.tensors.len() - 1)
    }

    /// Adds a parameter with the shape of an output. An input's sizes are variables that it binds, so the `let`s that gave
    /// the output its sizes become checks.
    fn take(&mut self, output: TensorId, name: String, position: usize) -> TensorId {
        let id = self.copy(output, name, Role::Input { optional: false });
        let op = &mut self.op;
        let mut dims = op.tensors[id.0].dims.clone();
        for dim in &mut dims {
            match dim {
                Dim::Size(Expr { kind: ExprKind::Var(size), .. }) => {
                    for step in &mut op.steps {
                        if let Step::Let(at, var, value) = step
                            && var == size
                        {
                            *step = Step::Check(*at, *var, value.clone());
                        }
                    }
                }
                Dim::Size(size) if !size.is_literal() => {
                    let var = op.declare("size", Type::Index, false);
                    op.steps.push(Step::Check(op.at, var, std::mem::replace(size, Expr::var(var, Type::Index))));
                }
                _ => {}
            }
        }
        op.tensors[id.0].dims = dims;
        let (name, kind) = (op.tensors[id.0].name.clone(), ParamKind::Tensor(id));
        op.params.insert(position, Param { name, doc: String::new(), kind, default: None });
        id
    }

    /// Where `condition` does not hold, each value and size of these steps is zero and their grids have no points.
    fn straighten(&mut self, forward: &Op, steps: &[Step], condition: Option<&Expr>) {
        let or_zero = |value: &Expr| match condition {
            Some(condition) => {
                Expr::select(condition.clone(), value.clone(), Expr::int(0, value.ty.clone()), value.ty.clone())
            }
            None => value.clone(),
        };
        for step in steps {
            match (step, condition) {
                (Step::Let(at, id, value), _) => self.op.steps.push(Step::Let(*at, *id, or_zero(value))),
                (Step::Check(at, ..) | Step::Require(at, ..), Some(condition)) => {
                    self.op.steps.push(Step::If(*at, condition.clone(), vec![step.clone()], Vec::new()));
                }
                (Step::Check(..) | Step::Require(..), None) => self.op.steps.push(step.clone()),
                (Step::Allocate(id), _) => {
                    for dim in &mut self.op.tensors[id.0].dims {
                        if let Dim::Size(size) = dim {
                            *size = or_zero(size);
                        }
                    }
                }
                (Step::Launch(id), _) => {
                    let grid = self.grids.push_mut(forward.grids[id.0].clone());
                    let extents =
                        grid.axes.iter_mut().flat_map(|axis| &mut axis.coords).flat_map(|coord| &mut coord.extent);
                    extents.for_each(|extent| *extent = or_zero(extent));
                    if let Some(condition) = condition {
                        grid.body =
                            vec![Stmt::If(grid.at, condition.clone(), std::mem::take(&mut grid.body), Vec::new())];
                    }
                }
                (Step::Prove(_), _) => {}
                (Step::If(at, test, then, otherwise), _) => {
                    for (test, side) in [(test.clone(), then), (!test.clone(), otherwise)] {
                        if side.is_empty() {
                            continue;
                        }
                        let taken = self.op.declare("taken", Type::BOOL, false);
                        let value =
                            condition.map_or(test.clone(), |outer| Expr::binary(Binary::And, outer.clone(), test));
                        self.op.steps.push(Step::Let(*at, taken, value));
                        self.straighten(forward, side, Some(&Expr::var(taken, Type::BOOL)));
                    }
                }
            }
        }
    }
}
