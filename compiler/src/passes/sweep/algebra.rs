//! Takes the results of earlier reductions out of a term, so that it can be added up before those are known.
//!
//! | A term | Is summed as | And the sum is then |
//! |---|---|---|
//! | `a * c` | `a` | multiplied by `c` |
//! | `a * exp(rate * key + c)` | `a * exp(rate * (key - peak))` | multiplied by `exp(rate * peak + c)` |
//! | `(a - c) * (a - c)` | `(a - mean) * (a - mean)` | raised by `count * (mean - c) * (mean - c)` |
//!
//! `c` is the same at every point and may use earlier results, while `a` and `rate` use none. `key` is the term of an
//! earlier maximum or minimum. `peak` and `mean` are those of the terms so far.

use gk_ir::{Binary, Combine, DType, Elem, Expr, ExprKind, Step, Term, Type, Unary};

use super::group::Group;
use crate::passes::draft::Rewriter;
use crate::passes::factors::conjuncts;
use crate::passes::materialize::holder;

/// A reduction, in terms that use no earlier result.
#[derive(Clone)]
pub struct Class {
    pub how: Combine,
    /// The conditions without which a term changes nothing.
    pub guards: Vec<Expr>,
    /// The term, or the first factor of a `dot`.
    pub value: Expr,
    /// The second factor of a `dot`, and the type that the first is rounded to.
    pub second: Option<Expr>,
    pub rounded: Option<Type>,
    /// What the total is multiplied or divided by in the end.
    pub outside: Vec<(Binary, Expr)>,
    pub weight: Option<Weight>,
    /// What the terms of [`Combine::Squares`] are distances from.
    pub centre: Option<Expr>,
}

/// An exponential of an extreme's term.
#[derive(Clone)]
pub struct Weight {
    /// The position of that extreme among the members.
    pub leader: usize,
    pub rate: Option<Expr>,
    /// The exponential where the key is at its extreme.
    pub at_peak: Expr,
}

impl Class {
    /// The term that changes nothing.
    pub fn neutral(&self) -> Expr {
        neutral(self.how, &self.value.ty)
    }
}

pub fn neutral(how: Combine, ty: &Type) -> Expr {
    match how {
        Combine::Max | Combine::Peak => Expr::float(f64::NEG_INFINITY, ty.clone()),
        Combine::Min => Expr::float(f64::INFINITY, ty.clone()),
        _ => Expr::int(0, ty.clone()),
    }
}

impl Rewriter<'_> {
    pub(super) fn classify(&mut self, group: &Group, term: Term) -> Option<Class> {
        let is_early = |rewriter: &Self, expr: &Expr| rewriter.variables(expr).is_disjoint(&group.late);
        let (how, first, second) = match term {
            Term::Max(term) => (Combine::Max, term, None),
            Term::Min(term) => (Combine::Min, term, None),
            Term::Sum(term) => (Combine::Sum, term, None),
            // The factor that is computed from other reductions goes first.
            Term::Dot(left, right) => {
                let is_computed = |factor: &Expr| {
                    let used = self.variables(factor);
                    !is_early(self, factor)
                        || group.inner.iter().any(|s| s.declared().is_some_and(|id| used.contains(&id)))
                };
                if is_computed(&left) { (Combine::Sum, left, Some(right)) } else { (Combine::Sum, right, Some(left)) }
            }
        };
        let (mut guards, mut rounded) = (Vec::new(), None);
        let value =
            peel(first.clone(), &neutral(how, &first.ty), &mut guards, second.is_some().then_some(&mut rounded));
        let mut class = Class { how, guards, value, second, rounded, outside: Vec::new(), weight: None, centre: None };
        if !class.guards.iter().chain(&class.second).all(|expr| is_early(self, expr)) {
            return None;
        }
        if !is_early(self, &class.value) {
            (how == Combine::Sum).then_some(())?;
            self.separate(group, &mut class)?;
        }
        Some(class)
    }

    fn separate(&mut self, group: &Group, class: &mut Class) -> Option<()> {
        let (mut all, mut inside, mut mixed) = (Vec::new(), Vec::new(), Vec::new());
        factors(&class.value, Binary::Mul, &mut all);
        for (operator, factor) in all {
            match self.dependence(group, &factor) {
                (_, false) => inside.push((operator, factor)),
                (false, true) => class.outside.push((operator, factor)),
                (true, true) if operator == Binary::Mul => mixed.push(factor),
                _ => return None,
            }
        }
        match &mixed[..] {
            // Rounding a factor without its scale could overflow.
            [] if class.rounded.is_none() => {}
            [exponential @ Expr { kind: ExprKind::Unary(Unary::Exp, _), .. }] => {
                class.weight = Some(self.weight(group, exponential, &class.guards)?);
                class.how = Combine::Weighted;
            }
            [a, b] if a == b && class.second.is_none() => {
                let ExprKind::Binary(Binary::Sub, left, right) = &a.kind else { return None };
                let (term, centre) = if self.dependence(group, left).0 { (left, right) } else { (right, left) };
                let is_constant = |(_, factor): &(_, Expr)| !self.dependence(group, factor).0;
                if self.dependence(group, term).1 || self.dependence(group, centre).0 || !inside.iter().all(is_constant)
                {
                    return None;
                }
                class.outside.append(&mut inside);
                inside.push((Binary::Mul, (**term).clone()));
                (class.how, class.centre) = (Combine::Squares, Some((**centre).clone()));
            }
            _ => return None,
        }
        class.value = product(Expr::int(1, class.value.ty.clone()), inside);
        Some(())
    }

    /// Whether a value differs from point to point, and whether it uses a member's result.
    fn dependence(&self, group: &Group, expr: &Expr) -> (bool, bool) {
        let used = self.variables(expr);
        let is_inner = group.inner.iter().any(|stmt| stmt.declared().is_some_and(|id| used.contains(&id)));
        (is_inner || !used.is_disjoint(&group.moving), !used.is_disjoint(&group.late))
    }

    fn weight(&mut self, group: &Group, exponential: &Expr, guards: &[Expr]) -> Option<Weight> {
        let earlier = group.members.iter().find_map(|member| member.class.weight.as_ref());
        let extremes = group.members.iter().enumerate().filter(|(position, member)| {
            matches!(member.class.how, Combine::Max | Combine::Min) && earlier.is_none_or(|w| w.leader == *position)
        });
        extremes.into_iter().find_map(|(leader, member)| {
            // The key is the extreme's term, wherever this term counts.
            let is_key = |expr: &Expr| {
                let mut own = Vec::new();
                peel(expr.clone(), &member.class.neutral(), &mut own, None) == member.class.value
                    && own.iter().all(|guard| member.class.guards.contains(guard))
                    && member.class.guards.iter().all(|guard| own.contains(guard) || guards.contains(guard))
            };
            let (rate, at_peak) = self.linear(group, exponential.children()[0], &is_key, &self.var(member.result))?;
            let rate = if member.class.how == Combine::Min { negated(rate, &exponential.ty) } else { rate };
            // Only a positive rate gives a masked key no weight.
            let is_safe = member.class.guards.is_empty() || rate.as_ref().is_none_or(|rate| self.is_positive(rate));
            let at_peak = Expr::unary(Unary::Exp, at_peak);
            (is_safe && earlier.is_none_or(|weight| weight.rate == rate)).then_some(Weight { leader, rate, at_peak })
        })
    }

    /// For `rate * key + c`: the rate, unless it is 1, and the whole with `peak` in the place of the key.
    fn linear(
        &self,
        group: &Group,
        expr: &Expr,
        is_key: &dyn Fn(&Expr) -> bool,
        peak: &Expr,
    ) -> Option<(Option<Expr>, Expr)> {
        if is_key(expr) {
            return Some((None, peak.clone()));
        }
        let (operator, a, b) = match &expr.kind {
            ExprKind::Unary(Unary::Neg, a) => {
                let (rate, at_peak) = self.linear(group, a, is_key, peak)?;
                return Some((negated(rate, &expr.ty), -at_peak));
            }
            ExprKind::Binary(operator, a, b) => (*operator, &**a, &**b),
            _ => return None,
        };
        let is_left = self.dependence(group, a).0;
        let (moving, constant) = if is_left { (a, b) } else { (b, a) };
        let ((false, is_late), (rate, at_peak)) =
            (self.dependence(group, constant), self.linear(group, moving, is_key, peak)?)
        else {
            return None;
        };
        let rate = match operator {
            Binary::Sub if !is_left => negated(rate, &expr.ty),
            Binary::Add | Binary::Sub => rate,
            Binary::Mul | Binary::Div if !is_late && (is_left || operator == Binary::Mul) => {
                Some(product(rate.unwrap_or(Expr::int(1, expr.ty.clone())), [(operator, constant.clone())]))
            }
            _ => return None,
        };
        let (a, b) = if is_left { (at_peak, constant.clone()) } else { (constant.clone(), at_peak) };
        Some((rate, Expr::binary(operator, a, b)))
    }

    /// Whether a float is above zero, unless it has underflowed or is NaN.
    fn is_positive(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Unary(Unary::Rsqrt | Unary::Exp, _) => true,
            ExprKind::Cast(a) => self.is_positive(a),
            ExprKind::Binary(Binary::Div, a, b) if matches!(b.kind, ExprKind::Unary(Unary::Sqrt, _)) => {
                self.is_positive(a)
            }
            ExprKind::Binary(Binary::Mul | Binary::Div, a, b) => self.is_positive(a) && self.is_positive(b),
            ExprKind::Var(id) => self
                .op
                .steps
                .iter()
                .any(|step| matches!(step, Step::Let(_, own, value) if own == id && self.is_positive(value))),
            _ => literal(expr).is_some_and(|value| value > 0.0),
        }
    }
}

fn literal(expr: &Expr) -> Option<f64> {
    match &expr.kind {
        ExprKind::Int(value) => Some(*value as f64),
        ExprKind::Float(bits) => Some(f64::from_bits(*bits)),
        ExprKind::Unary(Unary::Neg, a) => literal(a).map(|value| -value),
        ExprKind::Cast(a) => literal(a).filter(|value| *value == 0.0 || value.is_infinite()),
        _ => None,
    }
}

/// The value inside the conditions that make a term neutral, which go to `guards`. With `rounded`, it passes one cast too.
fn peel(term: Expr, neutral: &Expr, guards: &mut Vec<Expr>, rounded: Option<&mut Option<Type>>) -> Expr {
    let (value, ty) = (literal(neutral), term.ty.clone());
    let is_float = |a: &Expr| holder(&a.ty) == holder(&ty) || a.ty == Type::Value(Elem::Fixed(DType::F32));
    let is_neutral = |side: &Expr| literal(side) == value;
    match (term.kind, rounded) {
        (ExprKind::Select(condition, a, b), rounded) if is_neutral(&a) || is_neutral(&b) => {
            let holds = is_neutral(&b);
            conjuncts(*condition, holds, guards);
            peel(if holds { *a } else { *b }, neutral, guards, rounded)
        }
        (ExprKind::Cast(a), Some(rounded)) if is_float(&a) => {
            *rounded = Some(ty);
            peel(*a, neutral, guards, None)
        }
        (ExprKind::Unary(Unary::Exp, a), _) if value == Some(0.0) => {
            Expr::unary(Unary::Exp, peel(*a, &Expr::float(f64::NEG_INFINITY, ty), guards, None))
        }
        // An infinity that is added masks the whole sum.
        (ExprKind::Binary(Binary::Add, a, b), _) if value != Some(0.0) => {
            match [*a, *b].map(|side| peel(side, neutral, guards, None)) {
                [a, zero] | [zero, a] if zero.is_zero() => a,
                [a, b] => a + b,
            }
        }
        (kind, _) => Expr { kind, ty },
    }
}

/// Adds the factors of a product or a quotient, each with whether it multiplies or divides.
fn factors(expr: &Expr, operator: Binary, found: &mut Vec<(Binary, Expr)>) {
    match &expr.kind {
        ExprKind::Binary(inner @ (Binary::Mul | Binary::Div), a, b) if operator == Binary::Mul => {
            factors(a, operator, found);
            factors(b, *inner, found);
        }
        ExprKind::Binary(Binary::Pow, a, b) if literal(b) == Some(2.0) => {
            found.extend([(operator, (**a).clone()), (operator, (**a).clone())]);
        }
        _ => found.push((operator, expr.clone())),
    }
}

/// Multiplies and divides a value, and leaves out a first factor of 1.
pub fn product(first: Expr, factors: impl IntoIterator<Item = (Binary, Expr)>) -> Expr {
    factors.into_iter().fold(first, |all, (operator, factor)| match (&all.kind, operator) {
        (ExprKind::Int(1), Binary::Mul) => factor,
        _ => Expr::binary(operator, all, factor),
    })
}

/// A float in another type, unless it is held in that already.
pub fn converted(value: Expr, ty: &Type) -> Expr {
    match value.kind {
        _ if holder(&value.ty) == holder(ty) => value,
        ExprKind::Int(whole) => Expr::int(whole, ty.clone()),
        _ => value.cast(Type::Value(holder(ty))),
    }
}

fn negated(rate: Option<Expr>, ty: &Type) -> Option<Expr> {
    match rate {
        Some(Expr { kind: ExprKind::Unary(Unary::Neg, a), .. }) => Some(*a).filter(|a| a.kind != ExprKind::Int(1)),
        rate => Some(-rate.unwrap_or(Expr::int(1, ty.clone()))),
    }
}
