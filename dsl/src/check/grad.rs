//! `grad` blocks.

use std::collections::BTreeMap;

use gk_ir::{Argument, Class, Dim, Elem, Expr, Grad, GradLine, Op, Param, ParamKind, Role, Tensor, TensorId, Type};

use super::builtin::wrong_arity;
use super::module::grad_of;
use super::tensor::pack_of;
use super::types::Kind;
use super::value::{TensorView, Value};
use super::{Checked, Checker, Formula, Place, all, scope};
use crate::diagnostic::{Error, counted};
use crate::source::Span;
use crate::syntax::{self, GradKind, Name};

/// The ops whose signatures are whole, by the span of their names.
type Callees = BTreeMap<Span, Op>;

/// A call in a `grad` line.
struct Call<'a> {
    syntax: &'a syntax::Op,
    op: &'a Op,
    /// The inputs whose gradients it gives.
    inputs: &'a [TensorId],
    /// The callee's type parameters so far, in terms of the caller's.
    types: Vec<Option<Elem>>,
}

impl<'a> Checker<'a> {
    pub fn grad(&mut self, grad: &syntax::Grad, callees: &Callees) -> Checked<Grad> {
        if let Some(id) = self.op.updated.first() {
            let message = format!("`{}` changes `{}`, so it has no gradient", self.op.name, self.op.tensors[id.0].name);
            return self.fail(grad.op.span, message, "give the result as an output");
        }
        match &grad.kind {
            GradKind::Derived => Ok(Grad::Derived(self.op.name.clone())),
            GradKind::Via(other) => self.via(other, callees),
            GradKind::Lines { upstream, lines } => self.scoped(None, |checker| {
                checker.declare_upstream(upstream)?;
                let mut done = BTreeMap::new();
                let lines = lines.iter().map(|line| {
                    let inputs = all(line.inputs.iter().map(|name| {
                        let input = checker.differentiable(name)?;
                        let Some(first) = done.insert(input, name.span) else { return Ok(input) };
                        let error = Error::new(name.span, format!("`{}` has two gradients", name.text));
                        Err(checker.report(error.hint("remove one").note(first, "the first is here")))
                    }))?;
                    checker
                        .at(Place::Formula(Formula::GradArgument), |checker| checker.grad_line(line, inputs, callees))
                });
                all(lines).map(Grad::Lines)
            }),
        }
    }

    /// The op of this name. Its IR is missing if its signature has a mistake, which is already in the report.
    fn callee<'c>(&self, name: &Name, callees: &'c Callees) -> Checked<(&'a syntax::Op, &'c Op)> {
        let program = self.context.program;
        self.context.errors.borrow().room()?;
        let found = program
            .find::<syntax::Op>(name)
            .and_then(|op| op.ok_or_else(|| program.unknown::<syntax::Op>(name, [].into_iter())));
        let syntax = found.map_err(|error| self.report(error))?;
        let op = callees.get(&syntax.name.span).ok_or_else(|| self.context.errors.borrow().earlier())?;
        Ok((syntax, op))
    }

    fn via(&self, name: &Name, callees: &Callees) -> Checked<Grad> {
        let (syntax, other) = self.callee(name, callees)?;
        let op = &self.op;
        // Equal signatures number their variables and tensors alike.
        let same_param = |(a, b): (&Param, &Param)| {
            (&a.name, &a.kind, &a.default) == (&b.name, &b.kind, &b.default)
                && a.kind.variables().iter().all(|id| op.vars[id.0].ty == other.vars[id.0].ty)
                && !matches!(a.kind, ParamKind::Tensor(id) if op.tensors[id.0] != other.tensors[id.0])
        };
        let same_output = |(a, b): (&TensorId, &TensorId)| {
            let (a, b) = (&op.tensors[a.0], &other.tensors[b.0]);
            (&a.elem, a.dims.len(), pack_of(&a.dims)) == (&b.elem, b.dims.len(), pack_of(&b.dims))
        };
        let same_types = op.types.iter().map(|ty| ty.class).eq(other.types.iter().map(|ty| ty.class));
        let kind = grad_of(self.context.program, syntax).map(|grad| &grad.kind);
        let hint = if !same_types
            || op.params.len() != other.params.len()
            || !op.params.iter().zip(&other.params).all(same_param)
        {
            "it must have the same parameters and defaults"
        } else if op.outputs.len() > other.outputs.len() || !op.outputs.iter().zip(&other.outputs).all(same_output) {
            "its first outputs must be this op's"
        } else {
            match kind {
                Some(GradKind::Lines { .. }) => return Ok(Grad::Via(name.text.clone())),
                Some(GradKind::Via(_)) => "its own gradient must not be a third op's",
                _ if op.outputs.len() < other.outputs.len() => {
                    "with more outputs, it must have a `grad` block of its own"
                }
                _ => return Ok(Grad::Derived(name.text.clone())),
            }
        };
        let error = Error::new(name.span, format!("`{}` cannot stand in for `{}`", name.text, op.name));
        Err(self.report(error.hint(hint).note(syntax.name.span, "defined here")))
    }

    fn declare_upstream(&mut self, names: &[Name]) -> Checked<()> {
        if let Some(extra) = names.get(self.op.outputs.len()) {
            let message =
                format!("`{}` has only {}", self.op.name, counted(self.op.outputs.len(), "output", "outputs"));
            return self.fail(extra.span, message, "name one incoming gradient for each");
        }
        for (name, output) in names.iter().zip(self.op.outputs.clone()) {
            if name.text == "_" {
                continue;
            }
            self.require_float(output, name.span)?;
            let tensor =
                Tensor { name: name.text.clone(), role: Role::Upstream(output), ..self.op.tensors[output.0].clone() };
            self.op.tensors.push(tensor);
            self.declarations.push(name.span);
            self.declare(name, Ok(Value::tensor(TensorId(self.op.tensors.len() - 1))), scope::Role::Plain);
        }
        Ok(())
    }

    fn differentiable(&mut self, name: &Name) -> Checked<TensorId> {
        match self.lookup(name)? {
            Value::Tensor(view) if matches!(self.op.tensors[view.id.0].role, Role::Input { .. }) => {
                self.require_float(view.id, name.span).map(|()| view.id)
            }
            _ => self.fail(name.span, format!("`{}` is not an input tensor", name.text), "only those have gradients"),
        }
    }

    fn require_float(&self, id: TensorId, span: Span) -> Checked<()> {
        let Tensor { name, elem, .. } = &self.op.tensors[id.0];
        if matches!(self.elem_kind(elem), Kind::Integer | Kind::Bool) {
            return self.fail(span, format!("`{name}` holds `{}`", self.elem_name(elem)), "only floats have gradients");
        }
        Ok(())
    }

    fn grad_line(&mut self, line: &syntax::GradLine, inputs: Vec<TensorId>, callees: &Callees) -> Checked<GradLine> {
        let (syntax, op) = self.callee(&line.op, callees)?;
        self.spend(op.params.len())?;
        let refusal = |message: String, hint: &str| {
            Error::new(line.op.span, message).hint(hint).note(syntax.name.span, "defined here")
        };
        let required = op.params.iter().take_while(|param| !can_omit(op, param)).count();
        let given = line.arguments.len();
        if !(required..=op.params.len()).contains(&given) {
            let message = wrong_arity(&line.op, given.clamp(required, op.params.len()), given);
            let hint = op.params.get(given).map_or("remove the last".to_owned(), |next| format!("add `{}`", next.name));
            return Err(self.report(refusal(message, &hint)));
        }
        if op.outputs.len() != inputs.len() {
            let message = format!("`{}` has {}", op.name, counted(op.outputs.len(), "output", "outputs"));
            return Err(self.report(refusal(message, "name an input for each, as in `d(x, weight) = ..`")));
        }
        if !op.updated.is_empty() {
            return Err(self.report(refusal(format!("`{}` changes an argument", op.name), "call an op with no `mut`")));
        }

        let mut call = Call { syntax, op, inputs: &inputs, types: vec![None; op.types.len()] };
        let mut arguments =
            all(line.arguments.iter().enumerate().map(|(i, argument)| self.argument(&mut call, i, argument)))?;
        arguments.resize(op.params.len(), Argument::Omitted);
        for (position, (output, &input)) in op.outputs.iter().zip(&inputs).enumerate() {
            if !self.fits(&mut call, &op.tensors[output.0], input) {
                let (name, ty) = (&line.inputs[position].text, self.tensor_type_name(input));
                let message = format!("the output of `{}` does not fit `{name}`, which is `{ty}`", op.name);
                let error = Error::new(line.op.span, message).hint("a gradient has the type and shape of its input");
                return Err(self.report(error.note(syntax.outputs[position].ty.span, "this is the output")));
            }
        }
        let at = self.location(line.inputs[0].span);
        Ok(GradLine { at, inputs, op: op.name.clone(), arguments, is_derived: false })
    }

    fn argument(&mut self, call: &mut Call, position: usize, argument: &syntax::Expr) -> Checked<Argument> {
        let (op, span) = (call.op, argument.span);
        let kind = &op.params[position].kind;
        let (message, hint) = match kind {
            ParamKind::Scalar(_) | ParamKind::Tuple(_) => {
                let types: Vec<Type> = kind.variables().iter().map(|id| op.vars[id.0].ty.clone()).collect();
                return self.scalars(argument, &types).map(Argument::Scalars);
            }
            ParamKind::Axes(..) => match self.expr(argument)? {
                Value::Axes(id, _) => return Ok(Argument::Scalars(vec![Expr::var(id, Type::Index)])),
                other => (format!("expected axes, found {}", self.describe(&other)), "pass an `axes of D` argument"),
            },
            ParamKind::Tensor(wanted) => {
                let (TensorView { id, mirror, reversed }, wanted) =
                    (self.tensor_view(argument)?, &op.tensors[wanted.0]);
                let Tensor { name, role, .. } = &self.op.tensors[id.0];
                let optional = Role::Input { optional: true };
                if mirror.is_some() || reversed != 0 {
                    ("a `grad` line cannot pass a flipped tensor".to_owned(), "flip it in the op that is called")
                } else if matches!(role, Role::Fresh { .. }) && !self.op.outputs.contains(&id) {
                    (format!("the scratch tensor `{name}` is gone by the backward pass"), "make it an output")
                } else if *role == optional && wanted.role != optional && call.inputs != [id] {
                    (format!("`{name}` may be absent"), "make the parameter optional too")
                } else if !self.fits(call, wanted, id) {
                    let message = format!("`{name}` is `{}`, which does not fit", self.tensor_type_name(id));
                    (message, "check the order of the arguments")
                } else {
                    return Ok(Argument::Tensor(id));
                }
            }
        };
        let error = Error::new(span, message).hint(hint);
        Err(self.report(error.note(call.syntax.params[position].name.span, "for this parameter")))
    }

    /// Whether one of the caller's tensors can be one of the callee's. Sizes are left to the launch.
    fn fits(&self, call: &mut Call, wanted: &Tensor, given: TensorId) -> bool {
        let given = &self.op.tensors[given.0];
        let sizes = |dims: &[Dim]| dims.len() - usize::from(pack_of(dims).is_some());
        let can_reach = |a: &[Dim], b: &[Dim]| sizes(a) >= sizes(b) || pack_of(a).is_some();
        let same_type = match &wanted.elem {
            Elem::Param(id) if call.types[id.0].is_none() => {
                call.types[id.0] = Some(given.elem.clone());
                !matches!(
                    (call.op.types[id.0].class, self.elem_kind(&given.elem)),
                    (Class::Float, Kind::Integer | Kind::Bool) | (Class::Integer, Kind::Float | Kind::Bool)
                )
            }
            elem => substitute(elem, &call.types).is_none_or(|elem| self.normalize(&elem) == given.elem),
        };
        same_type && can_reach(&wanted.dims, &given.dims) && can_reach(&given.dims, &wanted.dims)
    }
}

fn can_omit(op: &Op, param: &Param) -> bool {
    param.default.is_some()
        || matches!(param.kind, ParamKind::Tensor(id) if op.tensors[id.0].role == Role::Input { optional: true })
}

/// A callee's type in terms of the caller's, if its parameters are known by now.
fn substitute(elem: &Elem, types: &[Option<Elem>]) -> Option<Elem> {
    Some(match elem {
        Elem::Fixed(_) => elem.clone(),
        Elem::Param(id) => types[id.0].clone()?,
        Elem::Acc(inner) => Elem::Acc(substitute(inner, types)?.into()),
        Elem::Promote(a, b) => Elem::Promote(substitute(a, types)?.into(), substitute(b, types)?.into()),
    })
}
