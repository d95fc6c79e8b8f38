//! Linear forms over a plan's slots.

use super::code::{Code, cpp};

/// A position in a `gk::Point`: a coordinate, or an extent or shift that the spec computes.
pub type Slot = usize;

/// `constant + coefficient * slot + ..`
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    /// No slot twice, and no zero coefficient.
    pub terms: Vec<(Slot, i64)>,
}

impl Linear {
    pub fn constant(constant: i64) -> Self {
        Self { constant, terms: Vec::new() }
    }

    pub fn of(slot: Slot) -> Self {
        Self { constant: 0, terms: vec![(slot, 1)] }
    }

    pub fn coefficient(&self, slot: Slot) -> i64 {
        self.terms.iter().find(|term| term.0 == slot).map_or(0, |term| term.1)
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.coefficient(slot) != 0
    }

    /// `self + factor * other`.
    pub fn plus(mut self, factor: i64, other: &Linear) -> Self {
        self.constant += factor * other.constant;
        for &(slot, coefficient) in &other.terms {
            match self.terms.iter_mut().find(|term| term.0 == slot) {
                Some(term) => term.1 += factor * coefficient,
                None => self.terms.push((slot, factor * coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }

    /// With its terms in order, so that equal forms compare equal.
    pub fn sorted(&self) -> Self {
        let mut sorted = self.clone();
        sorted.terms.sort_unstable();
        sorted
    }

    pub fn shifted(mut self, by: i64) -> Self {
        self.constant += by;
        self
    }

    /// The form with only the terms whose slot `keep` accepts.
    pub fn only(&self, keep: impl Fn(Slot) -> bool) -> Self {
        Self { constant: self.constant, terms: self.terms.iter().copied().filter(|term| keep(term.0)).collect() }
    }

    /// Its least and greatest value, given each slot's.
    pub fn range(&self, of: impl Fn(Slot) -> (i64, i64)) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), &(slot, coefficient)| {
            let (from, to) = of(slot);
            let (a, b) = (from.saturating_mul(coefficient), to.saturating_mul(coefficient));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    /// As a `gk::Linear` whose numbers can all be passed as arguments.
    pub fn code(&self, name: &str) -> Code {
        let term = |&(slot, coefficient): &(Slot, i64)| {
            let size = Code::size(format!("{name} by {slot}"), coefficient);
            cpp!("Term", slot, if coefficient.abs() == 1 { Code::known(coefficient) } else { size })
        };
        cpp!("Linear", Code::size(name, self.constant); self.terms.iter().map(term))
    }

    /// As a `gk::Linear` that is compiled in.
    pub fn known(&self) -> Code {
        let term = |&(slot, coefficient): &(Slot, i64)| cpp!("Term", slot, Code::known(coefficient));
        cpp!("Linear", Code::known(self.constant); self.terms.iter().map(term))
    }
}
