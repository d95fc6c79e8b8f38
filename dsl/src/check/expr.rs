//! Expressions.

use gk_ir::{Binary, Expr, ExprKind as Ir, Type};

use super::value::{Scalar, Value, height};
use super::{Checked, Checker, Formula, Place, all};
use crate::diagnostic::counted;
use crate::limits;
use crate::source::Span;
use crate::syntax::{self, Block, ExprKind, Name};

impl Checker<'_> {
    pub fn expr(&mut self, expr: &syntax::Expr) -> Checked<Value> {
        let value = self.descend(expr.span, |checker| checker.lower(expr))?;
        if let Value::Scalar(scalar) = &value {
            self.limit_height(&scalar.expr, expr.span)?;
        }
        Ok(value)
    }

    pub fn limit_height(&self, expr: &Expr, span: Span) -> Checked<()> {
        if height(expr) > limits::EXPR_DEPTH {
            let message = format!("this expression is more than {} operations deep", limits::EXPR_DEPTH);
            return self.fail(span, message, "name a part with `let`");
        }
        Ok(())
    }

    fn lower(&mut self, expr: &syntax::Expr) -> Checked<Value> {
        let span = expr.span;
        let scalar = match &expr.kind {
            ExprKind::Name(name) => return self.lookup(name),
            ExprKind::Spread(name) => return self.spread(name),
            ExprKind::Paren(inner) => return self.expr(inner),
            ExprKind::Tuple(parts) => return self.tuple(parts, span),
            ExprKind::Call(name, arguments) => return self.call(name, arguments, span),
            ExprKind::List(_) => {
                self.fail(span, "a list can only be the axes of `flip`", "a tuple is written `(a, b)`")
            }
            ExprKind::Number(digits) => self.number(digits, span),
            ExprKind::Field(owner, field) => self.field(owner, field, span),
            ExprKind::Unary(operator, operand) => self.unary(*operator, operand, span),
            ExprKind::Complement(operand) => self.complement(operand, span),
            ExprKind::Binary(operator @ (Binary::And | Binary::Or), a, b) => self.logic(*operator, a, b, span),
            ExprKind::Binary(operator, a, b) => self.binary(*operator, a, b, span),
            ExprKind::Cast(value, ty) => self.cast(value, ty, span),
            ExprKind::Index(index) if let Some((_, array)) = self.array(&index.tensor) => {
                self.array_value(&array, index)
            }
            ExprKind::Index(index) => self.load(index, None),
            ExprKind::OrAbsent(load, absent) => match &load.bare().kind {
                ExprKind::Index(index) => self.load(index, Some(absent)),
                _ => self.fail(load.span, "`??` must follow a load from an optional tensor", "as in `bias[k] ?? 0`"),
            },
            ExprKind::If(conditional) => self.if_expr(conditional, span),
            ExprKind::Reduce(reducer, ranges, body) => self.reduction(*reducer, ranges, body, span),
        };
        scalar.map(Value::Scalar)
    }

    pub fn scalar(&mut self, expr: &syntax::Expr) -> Checked<Scalar> {
        let value = self.expr(expr)?;
        self.as_scalar(value, expr.span)
    }

    pub fn as_scalar(&self, value: Value, span: Span) -> Checked<Scalar> {
        let hint = match value {
            Value::Scalar(scalar) => return Ok(scalar),
            Value::Tuple(_) => "take it apart with `let (a, b) = ..`",
            Value::Tensor(_) => "load an element with `[..]`",
            Value::Array(_) => {
                "take an element with `[..]`; only a `for` or a reduction with one coordinate runs over it"
            }
            Value::Pack(_) => "`count` gives the product of its sizes",
            Value::PackCoord(..) => "they can be a subscript, at that pack's place, or be numbered by `position`",
            Value::Axes(..) => "they can only be passed to `flip`",
            Value::Type(_) => "a type can follow `as`",
        };
        self.fail(span, format!("expected a number, found {}", self.describe(&value)), hint)
    }

    /// Checks the statements of a block that is part of an expression, and gives its results.
    pub fn results<'b, const N: usize>(&mut self, block: &'b Block, hint: &str) -> Checked<&'b [syntax::Expr; N]> {
        self.statements(&block.statements);
        let Ok(results) = block.results.as_slice().try_into() else {
            let end = Span { start: block.span.end - 1, ..block.span };
            let span = block.results.first().zip(block.results.last()).map_or(end, |(a, b)| a.span.to(b.span));
            let (expected, found) = (counted(N, "value", "values"), block.results.len());
            return self.fail(span, format!("this block must end in {expected}, but has {found}"), hint);
        };
        Ok(results)
    }

    fn number(&self, digits: &str, span: Span) -> Checked<Scalar> {
        let digits = digits.replace('_', "");
        if let Some(hex) = digits.strip_prefix("0x") {
            let too_large = |_| self.fail(span, "this number does not fit in 64 bits", "write at most 16 digits");
            u64::from_str_radix(hex, 16).map(|bits| Scalar::whole(bits.cast_signed())).or_else(too_large)
        } else if digits.contains(['.', 'e', 'E']) {
            match digits.parse::<f64>() {
                Ok(value) if value.is_finite() => Ok(Scalar::float(value)),
                _ => self.fail(span, "this number is too large for a float", "infinity is written `inf`"),
            }
        } else {
            let too_large = |_| self.fail(span, "this number does not fit in 64 bits", "add `.0` to make it a float");
            digits.parse().map(Scalar::whole).or_else(too_large)
        }
    }

    fn spread(&mut self, name: &Name) -> Checked<Value> {
        match self.lookup(name)? {
            value @ (Value::Pack(_) | Value::PackCoord(..)) => Ok(value),
            other => {
                let message = format!("expected a pack after `..`, found {}", self.describe(&other));
                self.fail(name.span, message, "remove the `..`")
            }
        }
    }

    fn tuple(&mut self, parts: &[syntax::Expr], span: Span) -> Checked<Value> {
        self.limit_items(parts.len(), span, "values")?;
        let parts = parts.iter().map(|part| match self.expr(part)? {
            Value::Tuple(_) => self.fail(part.span, "a tuple cannot hold another tuple", "list its values here"),
            value => Ok(value),
        });
        all(parts).map(Value::Tuple)
    }

    fn field(&self, owner: &Name, field: &Name, span: Span) -> Checked<Scalar> {
        if owner.text != "target" || field.text != "sm" {
            let hint =
                "the only field is `target.sm`; sizes and the parts of a tuple are named where they are declared";
            return self.fail(span, format!("unknown field `{}`", self.text(span)), hint);
        }
        if self.place != Place::Formula(Formula::TuneCondition) {
            return self.fail(span, "a result must not depend on the card", "use this only in `tune .. where`");
        }
        Ok(Scalar::typed(Expr { kind: Ir::TargetSm, ty: Type::Index }))
    }
}
