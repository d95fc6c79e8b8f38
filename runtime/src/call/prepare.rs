//! The evaluator: does from an op's IR what its launcher does, up to the point where a device is needed.

use std::sync::Arc;

use gk_ir::{
    DType, Dim, Environment, Expr, ExprKind, GridId, Op, Param, ParamKind, Piece, Role, Step, TensorId, Type, VarId,
};

use super::executable::prove;
use super::prepared::{Fresh, PreparedLaunch};
use super::scope::{Scope, element, fill_value, refusal};
use super::{Check, Prepared, Program, Scalar, axes_of};
use crate::grid::{Binding, Layout};
use crate::tensor::layout;
use crate::{Refusal, Result};

/// An argument, with no device and no address.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The parameter's default, or no tensor.
    Omitted,
    /// A tensor.
    Tensor(Layout),
    /// An `int`. It also serves for a `float`, for every item of a tuple, and for one axis.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `bool`.
    Bool(bool),
    /// A tuple, or `axes`.
    Ints(Vec<i64>),
}

impl Value {
    fn describe(&self) -> String {
        match self {
            Self::Omitted => "missing".into(),
            Self::Tensor(_) => "a tensor".into(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Bool(value) => value.to_string(),
            Self::Ints(values) => format!("{values:?}"),
        }
    }
}

impl Scope {
    /// The argument that gives a scalar parameter's variables the values of `exprs`.
    pub(super) fn argument(&self, kind: &ParamKind, exprs: &[Expr]) -> Result<Value, Refusal> {
        let values = exprs.iter().map(|expr| self.evaluate(expr).map_err(refusal)).collect::<Result<Vec<_>, _>>()?;
        Ok(match (kind, &values[..]) {
            (ParamKind::Axes(..), [mask]) => Value::Ints(axes_of(mask.integer())),
            (_, &[Scalar::Int(value)]) => Value::Int(value),
            (_, &[Scalar::Float(value)]) => Value::Float(value),
            (_, &[Scalar::Bool(value)]) => Value::Bool(value),
            _ => Value::Ints(values.iter().map(|value| value.integer()).collect()),
        })
    }
}

impl Program {
    /// Checks a call, sizes its outputs and lists its launches. There is one argument for each parameter, in order;
    /// those left off the end are omitted.
    pub fn prepare(&self, arguments: &[Value]) -> Result<Prepared> {
        self.prepare_with_orders(arguments, &[])
    }

    /// As [`prepare`](Self::prepare), with the order of each output's dimensions in memory, outermost first. Outputs
    /// left off the end have the order that the spec gives them.
    pub fn prepare_with_orders(&self, arguments: &[Value], orders: &[Vec<usize>]) -> Result<Prepared> {
        let loaded = self.loaded()?;
        let op = &loaded.op;
        if orders.len() > op.outputs.len() {
            return Err(Refusal::Count { what: "orders", found: orders.len(), expected: op.outputs.len() }.by(&op.name));
        }
        let mut evaluator = Evaluator::new(op, orders);
        evaluator.bind(arguments)?;
        evaluator.run(&op.steps)?;
        let Evaluator { scope, fresh, launches, .. } = evaluator;
        Ok(Prepared { program: Arc::clone(loaded), scope, fresh, launches })
    }
}

struct Evaluator<'a> {
    op: &'a Op,
    orders: &'a [Vec<usize>],
    check: Check<'a>,
    scope: Scope,
    types: Vec<DType>,
    fresh: Vec<Fresh>,
    launches: Vec<PreparedLaunch>,
}

impl<'a> Evaluator<'a> {
    fn new(op: &'a Op, orders: &'a [Vec<usize>]) -> Self {
        let scope = Scope {
            vars: vec![Scalar::Int(0); op.vars.len()],
            packs: vec![Vec::new(); op.packs.len()],
            tensors: vec![None; op.tensors.len()],
        };
        let types = vec![DType::Bool; op.types.len()];
        Self { op, orders, check: Check::new(&op.name), scope, types, fresh: Vec::new(), launches: Vec::new() }
    }

    fn evaluate(&self, expr: &Expr) -> Result<Scalar> {
        self.scope.evaluate(expr).map_err(|fault| self.check.refuse(refusal(fault)))
    }

    fn bind(&mut self, arguments: &[Value]) -> Result<()> {
        let (found, expected) = (arguments.len(), self.op.params.len());
        if found > expected {
            return Err(self.check.refuse(Refusal::Count { what: "arguments", found, expected }));
        }
        let pairs = self.op.params.iter().zip(arguments.iter().chain(std::iter::repeat(&Value::Omitted)));
        let (axes, others): (Vec<_>, Vec<_>) = pairs.partition(|(param, _)| matches!(param.kind, ParamKind::Axes(..)));
        others.into_iter().try_for_each(|(param, argument)| self.bind_parameter(param, argument))?;
        self.bind_inputs()?;
        // Axes wait for the tensors, which say how many dimensions there are.
        axes.into_iter().try_for_each(|(param, argument)| self.bind_parameter(param, argument))
    }

    fn bind_parameter(&mut self, param: &Param, argument: &Value) -> Result<()> {
        let (op, check, scope) = (self.op, self.check, &mut self.scope);
        let mut set = |var: &VarId, value| scope.vars[var.0] = value;
        let is = |var: &VarId, ty: Type| op.vars[var.0].ty == ty;
        match (&param.kind, argument) {
            (ParamKind::Tensor(id), Value::Tensor(layout)) => {
                layout::validate(layout, &param.name).map_err(|reason| check.refuse(reason))?;
                scope.tensors[id.0] = Some(layout.clone());
            }
            (ParamKind::Tensor(id), Value::Omitted) if op.tensors[id.0].is_optional() => {}
            (ParamKind::Scalar(var), &Value::Int(value)) if is(var, Type::Index) => set(var, Scalar::Int(value)),
            (ParamKind::Scalar(var), &Value::Int(value)) if is(var, Type::FLOAT) => {
                set(var, Scalar::Float(value as f64));
            }
            (ParamKind::Scalar(var), &Value::Float(value)) if is(var, Type::FLOAT) => set(var, Scalar::Float(value)),
            (ParamKind::Scalar(var), &Value::Bool(value)) if is(var, Type::BOOL) => set(var, Scalar::Bool(value)),
            (ParamKind::Tuple(vars), &Value::Int(value)) => vars.iter().for_each(|var| set(var, Scalar::Int(value))),
            (ParamKind::Tuple(vars), Value::Ints(values)) if values.len() == vars.len() => {
                vars.iter().zip(values).for_each(|(var, &value)| set(var, Scalar::Int(value)));
            }
            (ParamKind::Axes(..), &Value::Int(axis)) => self.bind_parameter(param, &Value::Ints(vec![axis]))?,
            (ParamKind::Axes(var, pack), Value::Ints(axes)) => {
                scope.vars[var.0] = Scalar::Int(check.axes(&param.name, axes, scope.packs[pack.0].len())?);
            }
            (kind, Value::Omitted) => {
                let default = check.given(&param.name, param.default.as_ref())?;
                let default = scope.argument(kind, default).map_err(|reason| check.refuse(reason))?;
                self.bind_parameter(param, &default)?;
            }
            (kind, _) => {
                let expected = match kind {
                    ParamKind::Tensor(_) => "a tensor".into(),
                    ParamKind::Scalar(var) if is(var, Type::Index) => "an integer".into(),
                    ParamKind::Scalar(var) if is(var, Type::BOOL) => "a bool".into(),
                    ParamKind::Scalar(_) => "a number".into(),
                    ParamKind::Tuple(vars) => format!("{} integers", vars.len()),
                    ParamKind::Axes(..) => "a list of dimensions".into(),
                };
                let (argument, found) = (param.name.clone(), argument.describe());
                return Err(check.refuse(Refusal::Argument { argument, expected, found }));
            }
        }
        Ok(())
    }

    /// Takes types and sizes from the inputs that bind them, and holds the other inputs to them.
    fn bind_inputs(&mut self) -> Result<()> {
        let (op, check) = (self.op, self.check);
        let signature = op.signature();
        for input in &signature {
            if let (Some(ty), Some(layout)) = (input.binds_type, &self.scope.tensors[input.tensor.0]) {
                self.types[ty.0] = check.class(&op.tensors[input.tensor.0].name, layout, op.types[ty.0].class)?;
            }
        }
        for input in &signature {
            let (tensor, Some(layout)) = (&op.tensors[input.tensor.0], self.scope.tensors[input.tensor.0].clone())
            else {
                continue;
            };
            let has_pack = tensor.dims.iter().any(|dim| matches!(dim, Dim::Pack(_)));
            let named = tensor.dims.len() - usize::from(has_pack);
            check.rank(&tensor.name, &layout.shape, named, has_pack)?;
            check.dtype(&tensor.name, &layout, tensor.elem.resolve(&self.types))?;
            let mut rest = &layout.shape[..];
            for (dim, &binds) in tensor.dims.iter().zip(&input.binds_dims) {
                let length = if matches!(dim, Dim::Pack(_)) { layout.shape.len() - named } else { 1 };
                let sizes;
                (sizes, rest) = rest.split_at(length);
                self.bind_dim(&tensor.name, dim, sizes, binds)?;
            }
        }
        Ok(())
    }

    fn bind_dim(&mut self, tensor: &str, dim: &Dim, sizes: &[i64], binds: bool) -> Result<()> {
        match dim {
            Dim::Pack(pack) if binds => self.scope.packs[pack.0] = sizes.into(),
            Dim::Pack(pack) => self.check.pack(tensor, sizes, &self.scope.packs[pack.0])?,
            Dim::Size(Expr { kind: ExprKind::Var(var), .. }) if binds => self.scope.vars[var.0] = Scalar::Int(sizes[0]),
            Dim::Size(size) => {
                let declared = dim.var().map(|var| &*self.op.vars[var.0].name);
                self.check.size(tensor, sizes[0], declared, self.evaluate(size)?.integer())?;
            }
        }
        Ok(())
    }

    fn run(&mut self, steps: &[Step]) -> Result<()> {
        for step in steps {
            match step {
                Step::Let(_, var, value) => self.scope.vars[var.0] = self.evaluate(value)?,
                Step::Check(at, var, value) => {
                    let (found, expected) = (self.scope.vars[var.0].integer(), self.evaluate(value)?.integer());
                    self.check.equal(&self.op.cite(*at), &self.op.vars[var.0].name, found, expected)?;
                }
                Step::Require(at, condition, message) => {
                    if !self.evaluate(condition)?.is_true() {
                        return Err(self.check.unmet(&self.op.cite(*at), self.message(message)?));
                    }
                }
                Step::Allocate(tensor) => self.allocate(*tensor)?,
                Step::Launch(grid) => self.launch(*grid),
                Step::Prove(grid) => prove(self.op, &self.binding(*grid).0).map(drop)?,
                Step::If(_, condition, then, otherwise) => {
                    self.run(if self.evaluate(condition)?.is_true() { then } else { otherwise })?;
                }
            }
        }
        Ok(())
    }

    fn message(&self, pieces: &[Piece]) -> Result<String> {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Value(value) => Ok(self.evaluate(value)?.to_string()),
        };
        pieces.iter().map(text).collect()
    }

    fn allocate(&mut self, id: TensorId) -> Result<()> {
        let tensor = &self.op.tensors[id.0];
        let Role::Fresh { like, fill } = &tensor.role else { unreachable!("only fresh tensors are allocated") };
        let mut shape = Vec::new();
        for dim in &tensor.dims {
            match dim {
                Dim::Size(size) => shape.push(self.evaluate(size)?.integer()),
                Dim::Pack(pack) => shape.extend(&self.scope.packs[pack.0]),
            }
        }
        let dtype = tensor.elem.resolve(&self.types);
        let like = like.and_then(|like| self.scope.tensors[like.0].as_ref());
        let layout = match self.op.outputs.iter().zip(self.orders).find(|(output, _)| **output == id) {
            None => layout::fresh(&tensor.name, dtype, &shape, like),
            Some((_, order)) if order.len() == shape.len() && (0..shape.len()).all(|dim| order.contains(&dim)) => {
                layout::dense(&tensor.name, dtype, &shape, order)
            }
            Some((_, order)) => Err(Refusal::Argument {
                argument: tensor.name.clone(),
                expected: format!("given an order of its {} dimensions", shape.len()),
                found: format!("given {order:?}"),
            }),
        };
        let layout = layout.map_err(|reason| self.check.refuse(reason))?;
        let fill = element(fill_value(fill.as_ref()), dtype).to_vec();
        self.scope.tensors[id.0] = Some(layout.clone());
        self.fresh.push(Fresh { tensor: id, layout, fill, first_launch: None });
        Ok(())
    }

    /// A grid's binding, and its floats.
    fn binding(&self, id: GridId) -> (Binding, Vec<f64>) {
        let grid = &self.op.grids[id.0];
        let (mut integers, mut floats) = (Vec::new(), Vec::new());
        for var in &grid.captures {
            match self.scope.vars[var.0] {
                Scalar::Float(value) => floats.push(value),
                other => integers.push(other.integer()),
            }
        }
        let layouts = grid.views.iter().map(|view| self.scope.tensors[view.tensor.0].clone()).collect();
        (Binding { grid: id, types: self.types.clone(), packs: self.scope.packs.clone(), integers, layouts }, floats)
    }

    fn launch(&mut self, id: GridId) {
        let tensors: Vec<_> = self.op.grids[id.0].views.iter().map(|view| view.tensor).collect();
        for fresh in self.fresh.iter_mut().filter(|fresh| tensors.contains(&fresh.tensor)) {
            fresh.first_launch.get_or_insert(self.launches.len());
        }
        let (binding, floats) = self.binding(id);
        self.launches.push(PreparedLaunch::new(binding, tensors, floats));
    }
}
