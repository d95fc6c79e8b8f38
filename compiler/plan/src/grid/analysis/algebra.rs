//! Arithmetic on forms, which keeps as much as it can linear.

use super::atoms::{Atoms, Node};
use super::form::Form;

impl Atoms {
    pub fn mul(&mut self, a: &Form, b: &Form) -> Form {
        match (a.as_constant(), b.as_constant()) {
            (Some(factor), _) => b.times(factor),
            (_, Some(factor)) => a.times(factor),
            _ => self.define(Node::Mul(a.min(b).clone(), a.max(b).clone())),
        }
    }

    pub fn div(&mut self, a: &Form, b: &Form) -> Form {
        match b.as_constant() {
            Some(divisor @ 1..) => {
                let (whole, rest) = split(a, divisor);
                whole.plus(&self.define(Node::Div(rest, b.clone())))
            }
            Some(..=-1) => self.div(&a.times(-1), &b.times(-1)),
            _ => self.define(Node::Div(a.clone(), b.clone())),
        }
    }

    pub fn rem(&mut self, a: &Form, b: &Form) -> Form {
        let Some(divisor @ 1..) = b.as_constant() else { return self.define(Node::Rem(a.clone(), b.clone())) };
        let (_, rest) = split(a, divisor);
        match self.estimate(&rest).div(self.estimate(b)).value() {
            Some(quotient) => rest.offset(-quotient * divisor),
            None => self.define(Node::Rem(rest, b.clone())),
        }
    }

    pub fn cdiv(&mut self, a: &Form, b: &Form) -> Form {
        self.div(&a.times(-1), b).times(-1)
    }

    pub fn min(&mut self, a: &Form, b: &Form) -> Form {
        match self.estimate(&a.minus(b)) {
            excess if excess.most <= 0 => a.clone(),
            excess if excess.least >= 0 => b.clone(),
            _ => self.define(Node::Min(a.min(b).clone(), a.max(b).clone())),
        }
    }

    pub fn max(&mut self, a: &Form, b: &Form) -> Form {
        self.min(&a.times(-1), &b.times(-1)).times(-1)
    }

    pub fn abs(&mut self, a: &Form) -> Form {
        match self.estimate(a) {
            range if range.least >= 0 => a.clone(),
            range if range.most <= 0 => a.times(-1),
            _ => self.define(Node::Abs(a.clone())),
        }
    }

    pub fn and(&mut self, a: &Form, b: &Form) -> Form {
        self.min(a, b)
    }

    pub fn or(&mut self, a: &Form, b: &Form) -> Form {
        self.and(&a.not(), &b.not()).not()
    }

    /// Terms that both sides share stay outside, so that a counter that is stepped under a mask stays a counter.
    pub fn select(&mut self, condition: &Form, a: &Form, b: &Form) -> Form {
        if let Some(truth) = condition.as_constant().or((a == b).then_some(1)) {
            return if truth == 0 { b.clone() } else { a.clone() };
        }
        let shared = a.part(|atom, coefficient| b.coefficient(atom) == coefficient);
        shared.plus(&self.define(Node::Select(condition.clone(), a.minus(&shared), b.minus(&shared))))
    }

    /// Forms that are all at least zero exactly where `condition` is true.
    pub fn facts(&self, condition: &Form) -> Vec<Form> {
        let (mut facts, mut seen, mut pending) = (Vec::new(), Vec::new(), vec![condition.offset(-1)]);
        while let Some(fact) = pending.pop() {
            if seen.contains(&fact) || self.estimate(&fact).least >= 0 {
                continue;
            }
            let single = if let [(atom, sign)] = fact.terms[..] { Some((self.node(atom), sign)) } else { None };
            match (single, fact.constant) {
                (Some((Node::NonNegative(form), 1)), -1) => pending.push(form.clone()),
                (Some((Node::NonNegative(form), -1)), 0) => pending.push(form.times(-1).offset(-1)),
                (Some((Node::Min(a, b), 1)), constant) => pending.extend([b.offset(constant), a.offset(constant)]),
                _ => facts.push(fact.clone()),
            }
            seen.push(fact);
        }
        facts
    }
}

/// Writes `form` as `whole * divisor + rest`.
fn split(form: &Form, divisor: i128) -> (Form, Form) {
    let mut whole = form.part(|_, coefficient| coefficient % divisor == 0);
    whole.terms.iter_mut().for_each(|(_, coefficient)| *coefficient /= divisor);
    whole.constant = form.constant.div_euclid(divisor);
    let rest = form.plus_times(&whole, -divisor);
    (whole, rest)
}
