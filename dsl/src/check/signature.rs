//! An op's type parameters and parameters.

use gk_ir::{
    Class, Dim, Elem, Expr, Op, Param, ParamKind, Role as TensorRole, TensorId, Type, TypeId, TypeParam, VarId,
};

use super::scope::Role;
use super::value::{Scalar, Value, uses_only};
use super::{Checked, Checker, Formula, Place, all};
use crate::diagnostic::Error;
use crate::limits;
use crate::source::Span;
use crate::syntax::{self, Name};

pub const CLASSES: [(&str, Class); 4] =
    [("float", Class::Float), ("integer", Class::Integer), ("number", Class::Number), ("any", Class::Any)];

impl Checker<'_> {
    pub fn signature(&mut self) {
        let syntax::Op { name, types, params, outputs, .. } = self.syntax;
        let names = params.iter().map(|param| &param.name).chain(outputs.iter().map(|output| &output.name));
        for name in names.chain([name]).filter(|name| name.text.bytes().all(|byte| byte == b'_')) {
            self.report(Error::new(name.span, "callers need a name for this").hint("give it one"));
        }
        for (name, class) in types {
            let value = self.type_param(name, class);
            self.declare(name, value, Role::Plain);
        }
        self.declare_sizes();
        for param in params {
            let param = self.param(param);
            self.op.params.extend(param);
        }
        self.check_order();
        if outputs.is_empty() && !params.iter().any(|param| param.updated) {
            let hint = "give it an output, as in `-> y: T[N]`, or a parameter to change, as in `mut x: T[N]`";
            self.report(Error::new(name.span, format!("`{}` has no result", name.text)).hint(hint));
        }
        if self.mistakes.get() == 0 {
            self.check_types_are_bound();
        }
    }

    /// Whether every parameter and output made it into the IR.
    pub fn has_whole_signature(&self) -> bool {
        let (op, syntax) = (&self.op, self.syntax);
        (op.types.len(), op.params.len(), op.outputs.len())
            == (syntax.types.len(), syntax.params.len(), syntax.outputs.len())
    }

    /// Finds the size that is written `N?`, once the outputs are declared.
    pub fn batch(&mut self) {
        for (position, param) in self.syntax.params.iter().enumerate() {
            if let syntax::ParamKind::Tensor { ty, optional, batch: true } = &param.kind
                && self.has_whole_signature()
            {
                self.op.batch = self.batch_size(position == 0 && !optional, ty.dims[0].span).ok();
            }
        }
    }

    fn batch_size(&self, is_first_input: bool, span: Span) -> Checked<VarId> {
        let Op { tensors, packs, outputs, .. } = &self.op;
        let refuse = |why: String| {
            let hint = "a `?` here marks a batch that callers may leave out";
            Error::new(span, format!("this size cannot be left out, since {why}")).hint(hint)
        };
        let size = match tensors[0].dims.first().and_then(Dim::var) {
            Some(size) if is_first_input && packs.is_empty() => size,
            Some(_) if is_first_input => return Err(self.report(refuse("a pack leaves the rank open".into()))),
            _ => return Err(self.report(refuse("it is not a name that starts the first required input".into()))),
        };
        for (id, tensor) in tensors.iter().enumerate() {
            let places: Vec<_> = (0..tensor.dims.len()).filter(|&dim| tensor.dims[dim].var() == Some(size)).collect();
            let fits = match tensor.role {
                TensorRole::Input { .. } => places.is_empty() || places == [0],
                _ => places == [0] || !outputs.contains(&TensorId(id)),
            };
            if !fits {
                let error = refuse(format!("`{}` does not have it as its first size alone", tensor.name));
                return Err(self.report(error.note(self.declarations[id], "declared here")));
            }
        }
        Ok(size)
    }

    fn type_param(&mut self, name: &Name, class: &Name) -> Checked<Value> {
        let Some(&(_, class)) = CLASSES.iter().find(|(known, _)| *known == class.text) else {
            let error = Error::new(class.span, format!("unknown class `{}`", class.text))
                .hint("the classes are `float`, `integer`, `number` and `any`");
            return Err(self.report(error.suggest(&class.text, CLASSES.map(|(known, _)| known))));
        };
        if self.op.types.len() == limits::TYPE_PARAMS {
            let message = format!("an op can have at most {} type parameters", limits::TYPE_PARAMS);
            return self.fail(name.span, message, "let tensors share one");
        }
        self.op.types.push(TypeParam { name: name.text.clone(), class });
        Ok(Value::Type(Elem::Param(TypeId(self.op.types.len() - 1))))
    }

    fn check_types_are_bound(&self) {
        for (position, (name, _)) in self.syntax.types.iter().enumerate() {
            let first = self.op.tensors.iter().find(|tensor| tensor.elem == Elem::Param(TypeId(position)));
            if first.is_none_or(|tensor| tensor.role != TensorRole::Input { optional: false }) {
                let error = Error::new(name.span, format!("no required input has the type `{}`", name.text));
                self.report(error.hint("a call takes each type parameter from such an input"));
            }
        }
    }

    fn check_order(&self) {
        let can_omit = |param: &&syntax::Param| {
            param.default.is_some() || matches!(param.kind, syntax::ParamKind::Tensor { optional: true, .. })
        };
        let mut rest = self.syntax.params.iter().skip_while(|param| !can_omit(param));
        if let (Some(optional), Some(required)) = (rest.next(), rest.find(|param| !can_omit(param))) {
            let message = format!("`{}` is required, but follows an optional parameter", required.name.text);
            let error = Error::new(required.name.span, message).hint("move it up, or give it a default");
            self.report(error.note(optional.name.span, "this one can be left out"));
        }
    }

    fn param(&mut self, param: &syntax::Param) -> Checked<Param> {
        let declared = self.spend(1).and_then(|()| self.param_kind(param));
        // The default comes before the parameter's own names, which it must not use.
        let default = match (&param.default, &declared) {
            (Some(default), Ok((kind, _))) => self.default(default, kind).map(Some),
            _ => Ok(None),
        };
        let value = declared.clone().map(|(_, value)| value);
        if let syntax::ParamKind::Tuple(names) = &param.kind {
            for (position, name) in names.iter().enumerate() {
                let part = value.as_ref().map_err(|reported| *reported).map(|value| match value {
                    Value::Tuple(parts) => parts[position].clone(),
                    other => other.clone(),
                });
                self.declare(name, part, Role::Plain);
            }
        }
        self.declare(&param.name, value, Role::Plain);
        Ok(Param { name: param.name.text.clone(), doc: param.doc.clone(), kind: declared?.0, default: default? })
    }

    fn param_kind(&mut self, param: &syntax::Param) -> Checked<(ParamKind, Value)> {
        let name = &param.name;
        if param.updated && !matches!(param.kind, syntax::ParamKind::Tensor { optional: false, .. }) {
            return self.fail(name.span, "only a required tensor can be `mut`", "remove the `mut`");
        }
        Ok(match &param.kind {
            syntax::ParamKind::Tensor { ty, optional, .. } => {
                let id = self.input(name, ty, *optional)?;
                self.op.updated.extend(param.updated.then_some(id));
                (ParamKind::Tensor(id), Value::tensor(id))
            }
            syntax::ParamKind::Scalar(ty) => {
                let ty = self.scalar_type(ty).map(|ty| self.held_type(&ty))?;
                let id = self.new_var(&name.text, ty.clone(), false);
                (ParamKind::Scalar(id), Scalar::held_in(id, ty, true).into())
            }
            syntax::ParamKind::Tuple(names) if names.len() == 1 => {
                return self.fail(
                    names[0].span,
                    "a tuple has two or more parts",
                    format!("write `{}: int`", name.text),
                );
            }
            syntax::ParamKind::Tuple(names) => {
                self.limit_items(names.len(), name.span, "parts")?;
                let ids: Vec<_> = names.iter().map(|part| self.new_var(&part.text, Type::Index, false)).collect();
                let parts = ids.iter().map(|&id| Expr::var(id, Type::Index).into()).collect();
                (ParamKind::Tuple(ids), Value::Tuple(parts))
            }
            syntax::ParamKind::Axes(pack) => {
                let (pack, id) = (self.pack(pack)?, self.new_var(&name.text, Type::Index, false));
                (ParamKind::Axes(id, pack), Value::Axes(id, pack))
            }
        })
    }

    fn default(&mut self, default: &syntax::Expr, kind: &ParamKind) -> Checked<Vec<Expr>> {
        let types: Vec<Type> = match kind {
            ParamKind::Tensor(_) => {
                return self.fail(
                    default.span,
                    "a tensor has no default",
                    "put `?` after its shape to make it optional",
                );
            }
            ParamKind::Axes(..) => return self.fail(default.span, "axes have no default", "remove it"),
            _ => kind.variables().iter().map(|id| self.op.vars[id.0].ty.clone()).collect(),
        };
        let values = self.at(Place::Formula(Formula::Default), |checker| checker.scalars(default, &types))?;
        let is_earlier = |id| self.op.params.iter().any(|param| param.kind.variables().contains(&id));
        let is_whole = self.mistakes.get() == 0;
        if is_whole && !values.iter().all(|value| uses_only(value, is_earlier)) {
            let hint = "it can use literals and earlier scalar parameters";
            return self.fail(default.span, "a default cannot use the size of a tensor", hint);
        }
        Ok(values)
    }

    /// The values for a parameter that binds scalars of these types. One value serves for a whole tuple.
    pub fn scalars(&mut self, expr: &syntax::Expr, types: &[Type]) -> Checked<Vec<Expr>> {
        let parts = match self.expr(expr)? {
            Value::Tuple(parts) if parts.len() == types.len() => parts,
            tuple @ Value::Tuple(_) if types.len() > 1 => {
                let message = format!("expected a tuple of {}, found {}", types.len(), self.describe(&tuple));
                return self.fail(expr.span, message, "give a value for each part, or one for all");
            }
            one => vec![one; types.len()],
        };
        all(parts
            .into_iter()
            .zip(types)
            .map(|(part, ty)| self.convert(self.as_scalar(part, expr.span)?, ty, expr.span)))
    }
}
