//! Inlines calls of `fn`s. A `fn` has no types of its own, so each call checks its body.

use gk_ir::Dim;

use super::builtin::wrong_arity;
use super::scope::{Fence, Role};
use super::value::Value;
use super::{Checked, Checker, all};
use crate::diagnostic::Error;
use crate::source::Span;
use crate::syntax::{self, ExprKind, Function, Name, TensorType};

impl<'a> Checker<'a> {
    pub fn inline(&mut self, function: &'a Function, arguments: &[syntax::Expr], span: Span) -> Checked<Value> {
        let Function { name, params, .. } = function;
        let values = all(arguments.iter().map(|argument| self.expr(argument)));
        if self.calls.iter().any(|(active, _)| active.name.span == name.span) {
            let hint = "a `fn` is inlined, so it cannot be recursive; use `for`";
            return self.fail(span, format!("`{}` calls itself", name.text), hint);
        }
        if arguments.len() != params.len() {
            let error = Error::new(span, wrong_arity(name, params.len(), arguments.len()));
            return Err(self.report(error.hint("give one for each parameter").note(name.span, "defined here")));
        }
        let values = values?;
        self.context.broken.borrow().get(&name.span).map_or(Ok(()), |reported| Err(*reported))?;

        let caller = std::mem::take(&mut self.scopes);
        let result = self.scoped(Some(Fence::Expression), |checker| {
            let arguments = params.iter().zip(values).zip(arguments);
            all(arguments.map(|((param, value), argument)| checker.pass(param, value, argument.span)))?;
            checker.inline_body(function, span)
        });
        self.scopes = caller;
        result
    }

    fn inline_body(&mut self, function: &'a Function, call: Span) -> Checked<Value> {
        self.calls.push((function, call));
        let results = self.results(&function.body, "end a `fn` with its value, or a tuple of them, and no `;`");
        let result = results.and_then(|[result]| self.expr(result));
        self.calls.pop();
        if let (Err(reported), None) = (&result, self.exhausted) {
            self.context.broken.borrow_mut().insert(function.name.span, *reported);
        }
        result
    }

    fn pass(
        &mut self,
        (pattern, shape): &(syntax::Pattern, Option<TensorType>),
        value: Value,
        span: Span,
    ) -> Checked<()> {
        if let Some(shape) = shape {
            self.match_tensor(shape, &value, span)?;
        }
        for (binder, part) in pattern.binders.iter().zip(self.destructure(pattern, Ok(value), span)) {
            let held = self.hold(&binder.name.text, part?, span);
            self.declare(&binder.name, Ok(held), Role::Plain);
        }
        Ok(())
    }

    /// Names the type and the sizes of a tensor argument, as `weight: T[K, C]` asks.
    fn match_tensor(&mut self, shape: &TensorType, value: &Value, span: Span) -> Checked<()> {
        let mismatch = |message: String| Error::new(span, message).note(shape.span, "the parameter asks for this");
        let Value::Tensor(view) = value else {
            return Err(self.report(mismatch(format!("expected a tensor, found {}", self.describe(value)))));
        };
        self.spend(shape.dims.len())?;
        let tensor = self.op.tensors[view.id.0].clone();
        let mut names = Vec::new();
        let mut fits = shape.dims.len() == tensor.dims.len();
        for (item, dim) in shape.dims.iter().zip(tensor.dims) {
            match (&item.kind, dim) {
                (ExprKind::Name(name), Dim::Size(size)) => names.push((name, size.into())),
                (ExprKind::Spread(name), Dim::Pack(id)) => names.push((name, Value::Pack(id))),
                (ExprKind::Name(_) | ExprKind::Spread(_), _) => fits = false,
                _ => {
                    return self.fail(item.span, "a `fn` parameter's shape holds only names", "use `_` to skip a size");
                }
            }
        }
        if shape.elem.arguments.is_empty() && !super::types::is_fixed(&shape.elem.name.text) {
            names.push((&shape.elem.name, Value::Type(tensor.elem)));
        } else {
            fits &= self.elem(&shape.elem)? == tensor.elem;
        }
        if !fits || !names.into_iter().all(|(name, value)| self.name_part(name, value)) {
            let error =
                mismatch(format!("`{}` is `{}`, which does not fit", tensor.name, self.tensor_type_name(view.id)));
            return Err(self.report(error.hint("the ranks must match, and a repeated name must be the same size")));
        }
        Ok(())
    }

    /// Declares a name from a parameter's shape, or tells whether it already has this value.
    fn name_part(&mut self, name: &Name, value: Value) -> bool {
        match (self.scopes.get(&name.text).map(|entry| &entry.value), &value) {
            (Some(Ok(Value::Scalar(old))), Value::Scalar(new)) => old.expr == new.expr,
            (Some(Ok(Value::Pack(old))), Value::Pack(new)) => old == new,
            (Some(Ok(Value::Type(old))), Value::Type(new)) => old == new,
            _ => {
                self.declare(name, Ok(value), Role::Plain);
                true
            }
        }
    }
}
