//! Names, and what they stand for.

use std::collections::HashMap;

use gk_ir::{Expr, ExprKind, Step, Stmt, Type};

use super::value::{Scalar, Value};
use super::{Checked, Checker, Formula, Place};
use crate::diagnostic::{Error, counted};
use crate::source::Span;
use crate::syntax::{Name, Pattern};

pub const CONSTANTS: [&str; 5] = ["true", "false", "inf", "nan", "pi"];

/// The blocks around the code being checked, outermost first. A `fn` starts with none of its caller's.
pub struct Scopes {
    blocks: Vec<Scope>,
    /// Why some names cannot be used yet.
    pub too_early: Vec<(String, &'static str)>,
}

#[derive(Default)]
struct Scope {
    names: HashMap<String, Entry>,
    fence: Option<Fence>,
}

/// A block that cannot assign the `var`s outside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    /// Its points run in any order.
    Grid,
    /// It is part of an expression, so it has no other effect either.
    Expression,
}

pub struct Entry {
    /// An error if the declaration had one.
    pub value: Checked<Value>,
    pub span: Span,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// A size that an input binds.
    Size,
    Var,
    Tune,
}

impl Default for Scopes {
    fn default() -> Self {
        Self { blocks: vec![Scope::default()], too_early: Vec::new() }
    }
}

impl Scopes {
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.blocks.iter().rev().find_map(|scope| scope.names.get(name))
    }

    /// The innermost fence between here and the declaration of a name.
    pub fn fence_before(&self, name: &str) -> Option<Fence> {
        self.blocks.iter().rev().take_while(|scope| !scope.names.contains_key(name)).find_map(|scope| scope.fence)
    }

    pub fn in_expression(&self) -> bool {
        self.blocks.iter().any(|scope| scope.fence == Some(Fence::Expression))
    }

    pub fn is_outermost(&self) -> bool {
        self.blocks.len() == 1
    }

    pub fn names(&self, keep: impl Fn(&Value) -> bool) -> impl Iterator<Item = &str> {
        let entries = self.blocks.iter().flat_map(|scope| &scope.names);
        entries.filter(move |(_, entry)| entry.value.as_ref().is_ok_and(&keep)).map(|(name, _)| name.as_str())
    }
}

impl Checker<'_> {
    pub fn scoped<T>(&mut self, fence: Option<Fence>, check: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.blocks.push(Scope { names: HashMap::new(), fence });
        let result = check(self);
        self.scopes.blocks.pop();
        result
    }

    pub fn declare(&mut self, name: &Name, value: Checked<Value>, role: Role) {
        self.record_type(name, &value);
        let Some(scope) = self.scopes.blocks.last_mut().filter(|_| name.text != "_") else { return };
        let Some(first) = scope.names.insert(name.text.clone(), Entry { value, span: name.span, role }) else { return };
        let error = Error::new(name.span, format!("`{}` is already defined", name.text)).hint("choose another name");
        self.report(error.note(first.span, "first defined here"));
    }

    pub fn lookup(&mut self, name: &Name) -> Checked<Value> {
        let Some(entry) = self.scopes.get(&name.text) else {
            return constant(&name.text).ok_or_else(|| self.report(self.unknown_name(name)));
        };
        if entry.role == Role::Tune
            && !matches!(self.place, Place::Formula(Formula::BlockSize | Formula::TuneCondition))
        {
            let message = format!("`{}` is a `tune` choice, which must not change the result", name.text);
            return self.fail(name.span, message, "use it only after `by` or `where`");
        }
        let value = entry.value.clone()?;
        self.spend(value.nodes() - 1)?;
        Ok(value)
    }

    pub fn unknown_name(&self, name: &Name) -> Error {
        if let Some((_, why)) = self.scopes.too_early.iter().rfind(|(early, _)| *early == name.text) {
            return Error::new(name.span, format!("`{}` cannot be used here", name.text)).hint(*why);
        }
        let hint = if self.calls.is_empty() { "define it with `let`" } else { "a `fn` sees only its parameters" };
        let known = self.scopes.names(|_| true).chain(CONSTANTS);
        Error::new(name.span, format!("unknown name `{}`", name.text)).hint(hint).suggest(&name.text, known)
    }

    /// One value for each name of a pattern.
    pub fn destructure(&self, pattern: &Pattern, value: Checked<Value>, span: Span) -> Vec<Checked<Value>> {
        let count = pattern.binders.len();
        match value {
            value if count == 1 => vec![value],
            Ok(Value::Tuple(parts)) if parts.len() == count => parts.into_iter().map(Ok).collect(),
            Ok(other) => {
                let error = Error::new(span, format!("expected a tuple of {count}, found {}", self.describe(&other)))
                    .hint("give one value for each name")
                    .note(pattern.span, counted(count, "name", "names"));
                vec![Err(self.report(error)); count]
            }
            failed => vec![failed; count],
        }
    }

    /// Makes a value safe to use any number of times, by computing it once into variables.
    pub fn hold(&mut self, name: &str, value: Value, span: Span) -> Value {
        match value {
            Value::Scalar(scalar) => self.hold_scalar(name, scalar, span).into(),
            Value::Tuple(parts) => {
                let parts = parts.into_iter().enumerate();
                Value::Tuple(parts.map(|(i, part)| self.hold(&format!("{name}_{i}"), part, span)).collect())
            }
            other => other,
        }
    }

    pub fn hold_scalar(&mut self, name: &str, scalar: Scalar, span: Span) -> Scalar {
        let is_constant = matches!(scalar.expr.kind, ExprKind::Var(id) if !self.op.vars[id.0].mutable);
        if is_constant || scalar.expr.is_literal() || matches!(self.place, Place::Formula(_)) {
            return scalar;
        }
        let ty = self.type_of(&scalar.expr);
        let (at, id) = (self.location(span), self.new_var(name, ty.clone(), false));
        match self.place {
            Place::Grid => self.stmts.push(Stmt::Let(at, id, scalar.expr)),
            _ => self.steps.push(Step::Let(at, id, scalar.expr)),
        }
        Scalar::held_in(id, ty, scalar.adaptive)
    }

    pub fn hold_expr(&mut self, name: &str, expr: Expr, span: Span) -> Expr {
        self.hold_scalar(name, Scalar::typed(expr), span).expr
    }
}

fn constant(name: &str) -> Option<Value> {
    Some(match name {
        "true" => Expr::int(1, Type::BOOL).into(),
        "false" => Expr::int(0, Type::BOOL).into(),
        "inf" => Scalar::float(f64::INFINITY).into(),
        "nan" => Scalar::float(f64::NAN).into(),
        "pi" => Scalar::float(std::f64::consts::PI).into(),
        _ => return None,
    })
}
