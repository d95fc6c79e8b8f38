//! The chain rule within one value.
//!
//! A gradient carries the conditions under which it counts, and is never multiplied by a zero in their place. So the NaN
//! or the infinity on the side of an `if` that was not taken reaches no gradient.

use std::collections::HashMap;
use std::f64::consts::FRAC_2_SQRT_PI;

use gk_ir::{Binary, Expr, ExprKind, Location, Type, Unary, VarId};

use super::forward::Forward;
use crate::lower::graph::{Graph, held};
use crate::passes::draft::{Place, as_var};
use crate::passes::materialize::holder;

/// A gradient that is zero unless its guards all hold.
#[derive(Clone)]
pub struct Guarded {
    pub guards: Vec<Expr>,
    pub value: Expr,
}

/// The gradient of one load.
pub struct Flow {
    pub at: Location,
    pub place: Place,
    pub gradient: Guarded,
}

/// An operand, the condition under which a gradient reaches it, and that gradient.
type Partial = (Expr, Option<Expr>, Expr);

impl Graph<'_> {
    /// The gradients of the loads from `active` tensors, given those of some values.
    pub fn flows(&mut self, seeds: Vec<(Expr, Guarded)>, Forward { active, results, .. }: &Forward) -> Vec<Flow> {
        let result = seeds.first().and_then(|(value, _)| results.get(value));
        let mut at_result = Vec::from_iter(seeds.first().and_then(|(value, _)| as_var(value)));
        let nodes = self.reach(seeds.iter().map(|(value, _)| value));
        let mut pending = HashMap::<VarId, Vec<Guarded>>::new();
        for (id, operation) in nodes.iter().filter(|(_, operation)| self.op.is_float(&operation.ty)) {
            let is_source = self.source(operation).is_some_and(|place| active.contains(&place.view.tensor));
            if is_source || operation.children().into_iter().flat_map(as_var).any(|child| pending.contains_key(&child))
            {
                pending.insert(*id, Vec::new());
            }
        }
        for (value, seed) in seeds {
            as_var(&value).and_then(|id| pending.get_mut(&id)).into_iter().for_each(|parts| parts.push(seed.clone()));
        }

        let mut flows = Vec::new();
        for (id, operation) in nodes.into_iter().rev() {
            let parts = pending.remove(&id).unwrap_or_default();
            // The side of an `if` is the saved result wherever it has a gradient, unless something else uses it too.
            let result = result.filter(|_| parts.len() == 1 && at_result.contains(&id));
            if let (Some(_), ExprKind::Select(_, a, b)) = (result, &operation.kind) {
                at_result.extend([a, b].into_iter().flat_map(|side| as_var(side)));
            }
            let Some(gradient) = self.merged(parts) else { continue };
            let (own, g) = (Expr::var(id, held(&operation.ty)), gradient.value.clone());
            let partials = match &operation.kind {
                ExprKind::Load(access, outside) => {
                    let (at, place) = (self.location(*access), self.place(*access).clone());
                    let inside = if outside.is_some() { self.inside(&place) } else { Vec::new() };
                    if active.contains(&place.view.tensor) {
                        flows.push(Flow { at, place, gradient: gradient.under(&inside) });
                    }
                    let missed = outside.as_ref().zip(Expr::all(inside));
                    Vec::from_iter(
                        missed.map(|(outside, inside)| ((**outside).clone(), Some(!inside), gradient.value.clone())),
                    )
                }
                // In `1 / (1 + exp(-x))`, the exponential's overflow has made its own gradient vanish.
                ExprKind::Unary(Unary::Exp | Unary::Expm1, _)
                    if self.reach([&g]).iter().any(|(used, _)| *used == id) =>
                {
                    let partials = partials(&operation, own, g.clone()).into_iter();
                    partials.map(|(operand, guard, value)| (operand, guard, unless_zero(&g, value))).collect()
                }
                _ => partials(&operation, result.cloned().unwrap_or_else(|| cheaper(&operation, own)), g),
            };
            for (operand, guard, value) in partials {
                let Some(parts) = as_var(&operand).and_then(|id| pending.get_mut(&id)) else { continue };
                let guards = guard.map(|guard| self.value(guard)).map_or(Vec::new(), |guard| self.conjuncts(&guard));
                parts.push(Guarded { value: self.value(value), ..gradient.under(&guards) });
            }
        }
        flows
    }

    /// The sum of some gradients, which counts where any of them does.
    pub fn merged(&mut self, parts: Vec<Guarded>) -> Option<Guarded> {
        let mut guards = shared(parts.iter().map(|part| &part.guards[..]));
        let (mut total, mut either) = (None, Expr::int(0, Type::BOOL));
        for Guarded { guards: mut own, value } in parts {
            own.retain(|guard| !guards.contains(guard));
            let holds = Expr::all(own.clone()).unwrap_or(Expr::int(1, Type::BOOL));
            either = self.value(Expr::binary(Binary::Or, either, holds));
            let value = self.guarded(own, value);
            total = Some(total.map_or(value.clone(), |total| self.factored_sum(total, value)));
        }
        guards.extend(self.conjuncts(&either));
        Some(Guarded { guards, value: total? })
    }

    /// `a + b`, with the last factors that they share taken out. The chain rule puts its factors last.
    fn factored_sum(&mut self, mut a: Expr, mut b: Expr) -> Expr {
        let mut shared = Vec::new();
        while let [ExprKind::Binary(Binary::Mul, x, c), ExprKind::Binary(Binary::Mul, y, d)] =
            [&a, &b].map(|value| self.operation(value).kind.clone())
            && c == d
        {
            (a, b) = (*x, *y);
            shared.push(*c);
        }
        let sum = self.value(a + b);
        shared.into_iter().rfold(sum, |product, factor| self.value(product * factor))
    }
}

impl Guarded {
    pub fn under(&self, more: &[Expr]) -> Self {
        let mut guards = self.guards.clone();
        for guard in more {
            if !guards.contains(guard) {
                guards.push(guard.clone());
            }
        }
        Self { guards, value: self.value.clone() }
    }
}

/// The items that are in every list.
pub fn shared<'t, T: Clone + PartialEq + 't>(mut lists: impl Iterator<Item = &'t [T]>) -> Vec<T> {
    let mut found = lists.next().unwrap_or_default().to_vec();
    lists.for_each(|list| found.retain(|item| list.contains(item)));
    found
}

/// `product`, or zero where it is NaN for no better reason than that its factor `gradient` is zero.
pub fn unless_zero(gradient: &Expr, product: Expr) -> Expr {
    let zero = Expr::int(0, product.ty.clone());
    let is_zero = Expr::binary(Binary::Eq, gradient.clone(), Expr::int(0, gradient.ty.clone()));
    let is_void = Expr::binary(Binary::And, is_zero, Expr::unary(Unary::IsNan, product.clone()));
    Expr::select(is_void, zero.clone(), product, zero.ty)
}

/// A quotient's gradients take one division in all, and none for each point if the divisor is the same at many.
fn cheaper(operation: &Expr, result: Expr) -> Expr {
    if let ExprKind::Binary(Binary::Div, a, b) = &operation.kind { (**a).clone() * reciprocal(b) } else { result }
}

fn reciprocal(value: &Expr) -> Expr {
    Expr::int(1, value.ty.clone()) / value.clone()
}

/// What the gradient `g` of an operation's result `y` gives to each operand. Ties and zeros follow PyTorch.
fn partials(operation: &Expr, y: Expr, g: Expr) -> Vec<Partial> {
    let ty = y.ty.clone();
    let number = |value: f64| Expr::float(value, ty.clone());
    let choose = |condition, a, b| Expr::select(condition, a, b, ty.clone());
    let test = |operator, a: &Expr, b: &Expr| Expr::binary(operator, a.clone(), b.clone());
    let zero = number(0.0);
    match operation.kind.clone() {
        ExprKind::Cast(a) if a.ty == ty => vec![(*a, None, g)],
        ExprKind::Cast(a) => vec![((*a).clone(), None, g.cast(Type::Value(holder(&a.ty))))],
        ExprKind::Select(condition, a, b) => {
            vec![(*a, Some((*condition).clone()), g.clone()), (*b, Some(!*condition), g)]
        }
        ExprKind::Unary(operator, operand) => {
            let a = (*operand).clone();
            let partial = match operator {
                Unary::Neg => -g,
                Unary::Abs => {
                    choose(test(Binary::Gt, &a, &zero), g.clone(), choose(test(Binary::Lt, &a, &zero), -g, zero))
                }
                Unary::Exp => g * y,
                Unary::Expm1 => g * (y + number(1.0)),
                Unary::Log => g / a,
                Unary::Log1p => g / (a + number(1.0)),
                Unary::Sqrt => g / (number(2.0) * y),
                Unary::Rsqrt => number(-0.5) * g * y.clone() * y.clone() * y,
                Unary::Sin => g * Expr::unary(Unary::Cos, a),
                Unary::Cos => -(g * Expr::unary(Unary::Sin, a)),
                Unary::Tanh => g * (number(1.0) - y.clone() * y),
                Unary::Erf => g * number(FRAC_2_SQRT_PI) * Expr::unary(Unary::Exp, -(a.clone() * a)),
                Unary::Floor | Unary::Ceil | Unary::Round | Unary::Not | Unary::IsNan | Unary::Position => {
                    return Vec::new();
                }
            };
            vec![(*operand, None, partial)]
        }
        ExprKind::Binary(operator, a, b) => {
            let (a, b) = (*a, *b);
            let [(left_guard, left), (right_guard, right)] = match operator {
                Binary::Add => [(None, g.clone()), (None, g)],
                Binary::Sub => [(None, g.clone()), (None, -g)],
                Binary::Mul => [(None, g.clone() * b.clone()), (None, g * a.clone())],
                Binary::Div => [(None, g.clone() * reciprocal(&b)), (None, -(g * reciprocal(&b) * y))],
                Binary::Max | Binary::Min => {
                    let loses = if operator == Binary::Max { Binary::Lt } else { Binary::Gt };
                    let share = choose(test(Binary::Eq, &a, &b), number(0.5) * g.clone(), g);
                    [(Some(!test(loses, &a, &b)), share.clone()), (Some(!test(loses, &b, &a)), share)]
                }
                Binary::Pow => {
                    let is_flat = Expr::binary(Binary::And, test(Binary::Eq, &a, &zero), test(Binary::Ge, &b, &zero));
                    let lower = Expr::binary(Binary::Pow, a.clone(), b.clone() - number(1.0));
                    [
                        (Some(test(Binary::Ne, &b, &zero)), g.clone() * b.clone() * lower),
                        (Some(!is_flat), g * y * Expr::unary(Unary::Log, a.clone())),
                    ]
                }
                _ => return Vec::new(),
            };
            vec![(a, left_guard, left), (b, right_guard, right)]
        }
        _ => Vec::new(),
    }
}
