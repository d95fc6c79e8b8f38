//! Reads `NAME=VALUE` arguments.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gk::call::Value;
use gk::{DType, Tensor};
use gk_ir::{Class, Elem, Op, Param, ParamKind, Type};

use crate::data::{self, Pattern, Random};

/// What a command line gives for one parameter.
pub enum Argument {
    File(Tensor),
    Random(Random),
    Other(Value),
}

impl Argument {
    pub fn value(&self) -> Value {
        match self {
            Self::File(tensor) => tensor.into(),
            Self::Random(random) => Value::Tensor(random.layout()),
            Self::Other(value) => value.clone(),
        }
    }
}

/// An argument whose type may still be open.
enum Given {
    Settled(Argument),
    Pattern(Pattern, Elem),
}

/// One argument for each of the op's parameters.
pub fn parse(op: &Op, words: &[String]) -> Result<Vec<Argument>> {
    let mut texts = vec![None; op.params.len()];
    let names = || op.params.iter().map(|param| &*param.name).collect::<Vec<_>>().join(", ");
    for word in words {
        let (name, text) = word.split_once('=').ok_or_else(|| {
            anyhow!("`{word}` must have the form NAME=VALUE; the parameters of {} are {}", op.name, names())
        })?;
        let position = op.params.iter().position(|param| param.name == name);
        let position = position.ok_or_else(|| anyhow!("{} has no parameter `{name}`; it has {}", op.name, names()))?;
        ensure!(texts[position].replace(text).is_none(), "`{name}` is given twice");
    }

    let mut types = vec![None; op.types.len()];
    let mut given = Vec::new();
    for (param, text) in op.params.iter().zip(texts) {
        given.push(match text {
            Some(text) => read(op, param, text, &mut types).with_context(|| format!("{}={text}", param.name))?,
            None => Given::Settled(Argument::Other(Value::Omitted)),
        });
    }

    let usual = |class| if class == Class::Integer { DType::I64 } else { DType::F32 };
    let types: Vec<_> = op.types.iter().zip(types).map(|(param, seen)| seen.unwrap_or(usual(param.class))).collect();
    let settle = |(param, given): (&Param, Given)| match given {
        Given::Settled(argument) => Ok(argument),
        Given::Pattern(pattern, elem) => {
            pattern.settle(elem.resolve(&types)).map(Argument::Random).with_context(|| format!("`{}`", param.name))
        }
    };
    op.params.iter().zip(given).map(settle).collect()
}

/// Notes in `types` what a tensor says of a type parameter.
fn read(op: &Op, param: &Param, text: &str, types: &mut [Option<DType>]) -> Result<Given> {
    let ParamKind::Tensor(id) = param.kind else {
        return Ok(Given::Settled(Argument::Other(scalar(op, &param.kind, text)?)));
    };
    let elem = &op.tensors[id.0].elem;
    let (dtype, given) = match data::read(text, &param.name)? {
        Some(tensor) => (Some(tensor.dtype()), Given::Settled(Argument::File(tensor))),
        None => Pattern::parse(text).map(|pattern| (pattern.dtype, Given::Pattern(pattern, elem.clone())))?,
    };
    if let Elem::Param(ty) = elem {
        types[ty.0] = types[ty.0].or(dtype);
    }
    Ok(given)
}

fn scalar(op: &Op, kind: &ParamKind, text: &str) -> Result<Value> {
    let (value, expected) = match kind {
        ParamKind::Scalar(var) if op.vars[var.0].ty == Type::BOOL => {
            (text.parse().ok().map(Value::Bool), "true or false")
        }
        ParamKind::Scalar(var) if op.vars[var.0].ty == Type::FLOAT => (text.parse().ok().map(Value::Float), "a number"),
        ParamKind::Scalar(_) => (text.parse().ok().map(Value::Int), "a 64-bit integer"),
        _ => {
            let items: Option<Vec<i64>> = text.split_terminator(',').map(|item| item.trim().parse().ok()).collect();
            let value = items.map(|items| if let [only] = items[..] { Value::Int(only) } else { Value::Ints(items) });
            (value, "integers with commas between them")
        }
    };
    let Some(value) = value else { bail!("the value must be {expected}") };
    Ok(value)
}
