//! What the checker tells an editor: its findings, the type of each declared name, and the names that are built in.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use gk_ir::{DType, Type};

use super::builtin::BUILTINS;
pub use super::scope::CONSTANTS;
use super::signature::CLASSES;
use super::value::Value;
use super::{Checked, Checker, Context};
use crate::diagnostic::Errors;
use crate::program::Program;
use crate::source::Span;
use crate::syntax::Name;

/// By the span of a declared name, its types. One in a `fn` can have another at each call.
pub type Types = BTreeMap<Span, BTreeSet<String>>;

/// The errors and the warnings that compiling a program would give.
pub fn findings(program: &Program) -> (Errors, Errors) {
    let context = check(program, None);
    (context.errors.into_inner(), context.warnings.into_inner())
}

/// The types of the names whose declarations are reached and have no mistake.
pub fn types(program: &Program) -> Types {
    check(program, Some(RefCell::default())).types.unwrap_or_default().into_inner()
}

fn check(program: &Program, types: Option<RefCell<Types>>) -> Context<'_> {
    let (errors, warnings, nodes, broken) = Default::default();
    let context = Context { program, errors, warnings, nodes, broken, types };
    super::module::check_ops(&context, None);
    context
}

pub fn built_in_functions<'a>() -> impl Iterator<Item = &'a str> {
    BUILTINS.iter().map(|(name, _)| *name)
}

pub fn built_in_types() -> impl Iterator<Item = &'static str> {
    let fixed = DType::ALL.iter().map(|dtype| dtype.name()).filter(|name| super::types::is_fixed(name));
    fixed.chain(["int", "float", "acc", "promote"])
}

pub fn classes() -> impl Iterator<Item = &'static str> {
    CLASSES.iter().map(|(name, _)| *name)
}

impl Checker<'_> {
    pub(super) fn record_type(&self, name: &Name, value: &Checked<Value>) {
        if let (Some(types), Ok(value)) = (&self.context.types, value) {
            types.borrow_mut().entry(name.span).or_default().insert(self.written_type(value));
        }
    }

    /// A value's type, as near as can be to how a spec would write it.
    fn written_type(&self, value: &Value) -> String {
        match value {
            Value::Scalar(scalar) if scalar.adaptive && scalar.expr.ty == Type::FLOAT => "float".to_owned(),
            Value::Scalar(scalar) => self.type_name(&self.type_of(&scalar.expr)),
            Value::Tuple(parts) => {
                format!("({})", parts.iter().map(|part| self.written_type(part)).collect::<Vec<_>>().join(", "))
            }
            Value::Tensor(view) => self.tensor_type_name(view.id),
            Value::Array(all) => format!("{}[{}]", self.type_name(&self.op.vars[all[0].0].ty), all.len()),
            Value::Pack(_) => "pack of sizes".to_owned(),
            Value::PackCoord(_, pack) => format!("coordinates of {}", self.op.packs[pack.0]),
            Value::Axes(_, pack) => format!("axes of {}", self.op.packs[pack.0]),
            Value::Type(elem) => format!("type {}", self.elem_name(elem)),
        }
    }
}
