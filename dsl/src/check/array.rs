//! Arrays of `var`s. Each element is a variable of its own and loops over them are unrolled, so the IR has no arrays.

use gk_ir::{Binary, Environment, Expr, PackId, TensorId, Type, VarId};

use super::operator::Domain;
use super::scope::{Fence, Role};
use super::value::{Scalar, Value};
use super::{Checked, Checker};
use crate::limits;
use crate::source::Span;
use crate::syntax::{self, Block, ExprKind, Index, Name, Range, Reducer};

/// Knows nothing, so that only arithmetic on literals has a value.
struct Constants;

impl Environment for Constants {
    fn variable(&self, _: VarId) -> Option<gk_ir::Scalar> {
        None
    }

    fn is_present(&self, _: TensorId) -> Option<bool> {
        None
    }

    fn pack(&self, _: PackId) -> Option<&[i64]> {
        None
    }
}

impl Checker<'_> {
    /// The length in `var h: f32[16]`.
    pub fn array_length(&mut self, sizes: &[syntax::Expr], mutable: bool, span: Span) -> Checked<usize> {
        let ([size], true) = (sizes, mutable) else {
            return self.fail(span, "an array is a `var` with one size", "as in `var h: f32[16] = 0`");
        };
        let length = Constants.evaluate(&self.expect(size, &Type::Index)?).map(|length| length.integer() as usize);
        let hint = "its elements are registers; put a longer or a varying size in the grid";
        let message = format!("an array's size must be a literal from 1 to {}", limits::ARRAY_LENGTH);
        let length = length.ok().filter(|length| (1..=limits::ARRAY_LENGTH).contains(length));
        length.map_or_else(|| self.fail(size.span, message, hint), Ok)
    }

    /// Declares the elements, which all start from one value.
    pub fn new_array(&mut self, name: &Name, length: usize, first: Value, span: Span) -> Checked<Value> {
        self.spend(length)?;
        let first = self.hold(&name.text, first, span);
        let element =
            |i| self.new_mutable(&Name { text: format!("{}_{i}", name.text), span: name.span }, first.clone(), span);
        (0..length).map(element).collect::<Checked<_>>().map(Value::Array)
    }

    /// The name and the elements of the array that an expression is, if it is one.
    pub fn array<'e>(&self, expr: &'e syntax::Expr) -> Option<(&'e Name, Vec<VarId>)> {
        let ExprKind::Name(name) = &expr.bare().kind else { return None };
        let Ok(Value::Array(elements)) = &self.scopes.get(&name.text)?.value else { return None };
        Some((name, elements.clone()))
    }

    /// `array[subscript] else outside`
    pub fn array_value(&mut self, elements: &[VarId], index: &Index) -> Checked<Scalar> {
        let ty = self.op.vars[elements[0].0].ty.clone();
        Ok(Scalar::typed(match (self.array_subscript(index)?, &index.outside) {
            (place, Some(outside)) if place >= elements.len() => self.expect(outside, &ty)?,
            (place, _) => Expr::var(self.array_element(elements, place, index)?, ty),
        }))
    }

    /// The variable that `array[subscript] = ..` assigns.
    pub fn array_target(&mut self, elements: &[VarId], index: &Index) -> Checked<VarId> {
        if let Some(outside) = &index.outside {
            return self.fail(outside.span, "an assignment has no `else`", "remove it");
        }
        let place = self.array_subscript(index)?;
        self.array_element(elements, place, index)
    }

    fn array_element(&self, elements: &[VarId], place: usize, index: &Index) -> Checked<VarId> {
        let message = format!("this is element {} of an array of {}", place.cast_signed(), elements.len());
        let outside = || self.fail(index.span, message, "where it is read, `else` gives a value outside the array");
        elements.get(place).copied().map_or_else(outside, Ok)
    }

    /// A negative subscript wraps to one past any array's end.
    fn array_subscript(&mut self, index: &Index) -> Checked<usize> {
        let [subscript] = &index.subscripts[..] else {
            return self.fail(index.span, "an array has one subscript", "as in `h[n]`");
        };
        let Ok(place) = Constants.evaluate(&self.expect(subscript, &Type::Index)?) else {
            let hint =
                format!("use literals, and the `n` of a loop such as `for n in {}`", self.text(index.tensor.span));
            return self.fail(subscript.span, "an array's subscript must be known when the spec is compiled", hint);
        };
        Ok(place.integer() as usize)
    }

    /// The coordinate and the array's length, if the ranges are just `n in array`.
    pub fn over_array<'r>(&self, ranges: &'r [Range]) -> Option<(&'r Name, usize)> {
        let [Range { pattern, extent }] = ranges else { return None };
        let [syntax::Binder { name, spread: false }] = &pattern.binders[..] else { return None };
        Some((name, self.array(extent)?.1.len()))
    }

    /// Checks `inside` for each value of a coordinate, up to the first that has a mistake.
    pub fn unroll(
        &mut self,
        (coordinate, length): (&Name, usize),
        fence: Option<Fence>,
        mut inside: impl FnMut(&mut Self) -> Checked<()>,
    ) -> Checked<()> {
        let mistakes = self.mistakes.get();
        for value in 0..length as i64 {
            self.spend(1)?;
            self.scoped(fence, |checker| {
                checker.declare(coordinate, Ok(Expr::from(value).into()), Role::Plain);
                inside(checker)
            })?;
            if self.mistakes.get() > mistakes {
                break;
            }
        }
        Ok(())
    }

    /// A reduction over an array, as a chain of `let`s.
    pub fn unrolled_reduction(&mut self, reducer: Reducer, range: (&Name, usize), body: &Block) -> Checked<Scalar> {
        let (mut total, span) = (Scalar::whole(0), body.span);
        let mut is_first = true;
        self.unroll(range, Some(Fence::Expression), |checker| {
            let (term, ty, adaptive) = checker.term(reducer, body)?;
            checker.require_domain(&ty, Domain::Divisible, span)?;
            let (operator, expr) = match term {
                gk_ir::Term::Sum(term) => (Binary::Add, term),
                gk_ir::Term::Dot(left, right) => (Binary::Add, Expr::binary(Binary::Mul, left, right)),
                gk_ir::Term::Max(term) => (Binary::Max, term),
                gk_ir::Term::Min(term) => (Binary::Min, term),
            };
            checker.limit_height(&expr, span)?;
            let mut next = checker.hold_scalar("term", Scalar { expr, adaptive }, span);
            if !std::mem::take(&mut is_first) {
                next = checker.combine(operator, (total.clone(), span), (next, span), span)?;
            }
            total = checker.hold_scalar("total", next, span);
            Ok(())
        })?;
        Ok(total)
    }
}
