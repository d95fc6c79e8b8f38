//! Calls, and the built-in functions.

use gk_ir::{Binary, Expr, ExprKind, Type, Unary};

use super::value::Value;
use super::{Checked, Checker, Formula, Place};
use crate::diagnostic::counted;
use crate::source::Span;
use crate::syntax::{self, Function, Name};

#[derive(Clone, Copy)]
pub enum Builtin {
    Unary(Unary),
    Binary(Binary),
    /// Takes two or more arguments.
    Extreme(Binary),
    Count,
    Flip,
    Position,
    Random,
    RandomBits,
}

pub const BUILTINS: &[(&str, Builtin)] = &[
    ("abs", Builtin::Unary(Unary::Abs)),
    ("cdiv", Builtin::Binary(Binary::CeilDiv)),
    ("ceil", Builtin::Unary(Unary::Ceil)),
    ("cos", Builtin::Unary(Unary::Cos)),
    ("count", Builtin::Count),
    ("erf", Builtin::Unary(Unary::Erf)),
    ("exp", Builtin::Unary(Unary::Exp)),
    ("expm1", Builtin::Unary(Unary::Expm1)),
    ("flip", Builtin::Flip),
    ("floor", Builtin::Unary(Unary::Floor)),
    ("gcd", Builtin::Binary(Binary::Gcd)),
    ("is_nan", Builtin::Unary(Unary::IsNan)),
    ("log", Builtin::Unary(Unary::Log)),
    ("log1p", Builtin::Unary(Unary::Log1p)),
    ("max", Builtin::Extreme(Binary::Max)),
    ("min", Builtin::Extreme(Binary::Min)),
    ("position", Builtin::Position),
    ("pow", Builtin::Binary(Binary::Pow)),
    ("random", Builtin::Random),
    ("random_bits", Builtin::RandomBits),
    ("round", Builtin::Unary(Unary::Round)),
    ("rsqrt", Builtin::Unary(Unary::Rsqrt)),
    ("sin", Builtin::Unary(Unary::Sin)),
    ("sqrt", Builtin::Unary(Unary::Sqrt)),
    ("tanh", Builtin::Unary(Unary::Tanh)),
];

impl Checker<'_> {
    pub fn call(&mut self, name: &Name, arguments: &[syntax::Expr], span: Span) -> Checked<Value> {
        let program = self.context.program;
        if let Some(function) = program.find::<Function>(name).map_err(|error| self.report(error))? {
            return self.inline(function, arguments, span);
        }
        let Some(&(_, builtin)) = BUILTINS.iter().find(|(known, _)| *known == name.text) else {
            let error = program.unknown::<Function>(name, BUILTINS.iter().map(|(known, _)| *known));
            return Err(self.report(match self.scopes.get(&name.text).map(|entry| &entry.value) {
                Some(Ok(Value::Tensor(_))) => error.hint("subscripts go in square brackets"),
                _ if matches!(program.find::<syntax::Op>(name), Ok(Some(_))) => {
                    error.hint("only a `grad` line can call an op; share code with a `fn`")
                }
                _ => error,
            }));
        };
        match (builtin, arguments) {
            (Builtin::Unary(operator), [a]) => self.unary(operator, a, span).map(Value::Scalar),
            (Builtin::Binary(operator), [a, b]) => self.binary(operator, a, b, span).map(Value::Scalar),
            (Builtin::Extreme(operator), [first, rest @ ..]) if !rest.is_empty() => {
                self.limit_items(arguments.len(), span, "arguments")?;
                self.extreme(operator, first, rest)
            }
            (Builtin::Count, [pack]) => self.count(pack),
            (Builtin::Flip, [tensor, axes]) => self.flip(tensor, axes).map(Value::Tensor),
            (Builtin::Position, [coords]) => self.position(coords),
            (Builtin::Random, [seed, place]) => self.random(seed, place, span).map(Value::from),
            (Builtin::RandomBits, [seed, place]) => self.random_bits(seed, place, span).map(Value::from),
            _ => {
                let (count, usage) = match builtin {
                    Builtin::Unary(_) => (1, "x"),
                    Builtin::Binary(_) | Builtin::Extreme(_) => (2, "a, b"),
                    Builtin::Count => (1, "D"),
                    Builtin::Flip => (2, "tensor, axes"),
                    Builtin::Position => (1, "..i"),
                    Builtin::Random | Builtin::RandomBits => (2, "seed, place"),
                };
                self.fail(span, wrong_arity(name, count, arguments.len()), format!("write `{}({usage})`", name.text))
            }
        }
    }

    /// `position(..i)`
    fn position(&mut self, coords: &syntax::Expr) -> Checked<Value> {
        match self.expr(coords)? {
            Value::PackCoord(id, pack) => Ok(Expr::unary(Unary::Position, Expr::var(id, Type::Pack(pack))).into()),
            other => {
                let message = format!("expected the coordinates of a pack, found {}", self.describe(&other));
                self.fail(coords.span, message, "they are the `..i` of `..i in D`")
            }
        }
    }

    /// `count(D)`. Only the host knows packs, so it computes this for grids.
    fn count(&mut self, pack: &syntax::Expr) -> Checked<Value> {
        let id = match self.expr(pack)? {
            Value::Pack(id) => id,
            other => {
                let message = format!("expected a pack, found {}", self.describe(&other));
                return self.fail(pack.span, message, "a pack is the `D` of `T[..D]`");
            }
        };
        let volume = Expr { kind: ExprKind::Volume(id), ty: Type::Index };
        if matches!(self.place, Place::Formula(formula) if formula != Formula::TuneCondition) {
            return Ok(volume.into());
        }
        let name = format!("count_{}", self.op.packs[id.0]);
        Ok(self.at(Place::Host, |checker| checker.hold_expr(&name, volume, pack.span)).into())
    }
}

pub fn wrong_arity(name: &Name, wanted: usize, given: usize) -> String {
    format!(
        "`{}` takes {}, but {} given",
        name.text,
        counted(wanted, "argument", "arguments"),
        counted(given, "is", "are")
    )
}
