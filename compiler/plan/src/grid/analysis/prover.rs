//! Bounds a form by using facts: it cancels atoms against them, and splits choices into their two sides.

use gk_ir::integer;

use super::atoms::{Atoms, Node};
use super::form::{AtomId, Form};
use super::interval::Interval;
use super::place::Place;

/// The depths of the successive searches. Nearly every proof takes one step.
const DEPTHS: [u32; 3] = [1, 3, 10];
/// The most steps of one search, which keeps a hopeless one short.
const STEPS: i128 = 2000;
/// How many cases of [`Place::range`] count as one step.
const CASES_PER_STEP: i128 = 128;

/// What holds at some points of a place.
pub(super) struct Prover<'a> {
    atoms: &'a Atoms,
    place: &'a Place,
    /// Forms that are at least zero, less those that the current line of search has used.
    facts: Vec<Form>,
    steps_left: i128,
    /// Whether the current search has stopped anywhere for lack of depth.
    was_cut_short: bool,
}

impl<'a> Prover<'a> {
    /// For the points of `place` where each of `facts` is at least zero. Its guards count only if they are among them.
    pub fn new<'f>(atoms: &'a Atoms, place: &'a Place, facts: impl IntoIterator<Item = &'f Form>) -> Self {
        let varying = place.coords.iter().filter(|coord| coord.extents.value().is_none());
        let below_extents = varying.map(|coord| coord.extent.minus(&coord.value).offset(-1));
        let mut facts: Vec<_> = facts.into_iter().map(tightened).chain(below_extents).collect();
        let rounding: Vec<_> = facts.iter().flat_map(|fact| rounding_facts(atoms, fact)).collect();
        facts.extend(rounding);
        Self { atoms, place, facts, steps_left: 0, was_cut_short: false }
    }

    /// Whether `form` is proved to be at least zero.
    pub fn proves(&mut self, form: &Form) -> bool {
        self.least(form, 0) >= 0
    }

    /// Bounds on `form`. The search stops once they are within `wanted`.
    pub fn range(&mut self, form: &Form, wanted: Interval) -> Interval {
        let (least, most) = (self.least(form, wanted.least), -self.least(&form.times(-1), -wanted.most));
        Interval::new(least, most)
    }

    fn least(&mut self, form: &Form, wanted: i128) -> i128 {
        let mut best = self.atoms.estimate(form).least;
        self.was_cut_short = true;
        for depth in DEPTHS {
            if best < wanted && self.was_cut_short {
                (self.steps_left, self.was_cut_short) = (STEPS, false);
                best = best.max(self.search(form, wanted, depth));
            }
        }
        best
    }

    /// A lower bound on `goal`.
    fn search(&mut self, goal: &Form, wanted: i128, depth: u32) -> i128 {
        let cases = self.place.case_count(&self.place.pivots(self.atoms, goal)).unwrap_or(0);
        self.steps_left -= 1 + cases / CASES_PER_STEP;
        let mut best = self.place.range(self.atoms, goal).least;
        self.was_cut_short |= depth == 0 && !goal.terms.is_empty();
        if depth == 0 || !is_modest(goal) {
            return best;
        }
        let is_done = |prover: &Self, best| best >= wanted || prover.steps_left <= 0;
        for index in 0..self.facts.len() {
            if is_done(self, best) {
                return best;
            }
            let fact = std::mem::take(&mut self.facts[index]);
            best = best.max(self.cancel(goal, &fact, wanted, depth - 1));
            self.facts[index] = fact;
        }
        for fact in rounding_facts(self.atoms, goal) {
            if !is_done(self, best) {
                best = best.max(self.cancel(goal, &fact, wanted, depth - 1));
            }
        }
        for atom in goal.atoms() {
            if !is_done(self, best) {
                best = best.max(self.split(goal, atom, wanted, depth - 1));
            }
        }
        best
    }

    /// A lower bound from `goal * scale >= goal * scale - fact * weight`, for weights that make an atom vanish.
    fn cancel(&mut self, goal: &Form, fact: &Form, wanted: i128, depth: u32) -> i128 {
        let (mut best, mut tried) = (Interval::ALL.least, Vec::new());
        for &(atom, coefficient) in &goal.terms {
            let Some((scale, weight)) = multipliers(coefficient, fact.coefficient(atom)) else { continue };
            if best >= wanted || tried.contains(&(scale, weight)) || !is_modest(fact) {
                continue;
            }
            tried.push((scale, weight));
            let rest = goal.times(scale).plus_times(fact, -weight);
            let too_low = (wanted - 1).saturating_mul(scale).clamp(Interval::ALL.least, Interval::ALL.most);
            let bound = self.search(&rest, too_low + 1, depth);
            if bound > Interval::ALL.least {
                best = best.max(-(-bound).div_euclid(scale));
            }
        }
        best
    }

    /// The lesser of the lower bounds for the two values that `atom` chooses between.
    fn split(&mut self, goal: &Form, atom: AtomId, wanted: i128, depth: u32) -> i128 {
        let atoms = self.atoms;
        let sides = match atoms.node(atom) {
            Node::Select(condition, a, b) => {
                [(atoms.facts(condition), a.clone()), (atoms.facts(&condition.not()), b.clone())]
            }
            Node::Min(a, b) => [(vec![b.minus(a)], a.clone()), (vec![a.minus(b)], b.clone())],
            Node::Abs(a) => [(vec![a.clone()], a.clone()), (vec![a.times(-1)], a.times(-1))],
            _ => return Interval::ALL.least,
        };
        let coefficient = goal.coefficient(atom);
        if coefficient.abs() > MOST_MULTIPLIER {
            return Interval::ALL.least;
        }
        let (known, others) = (self.facts.len(), goal.plus_times(&Form::atom(atom), -coefficient));
        let mut worst = wanted;
        for (facts, value) in sides {
            self.facts.extend(facts);
            worst = worst.min(self.search(&others.plus_times(&value, coefficient), worst, depth));
            self.facts.truncate(known);
        }
        worst
    }
}

/// With [`is_modest`], this keeps the prover's arithmetic inside 128 bits.
const MOST_MULTIPLIER: i128 = 1 << 48;

fn is_modest(form: &Form) -> bool {
    form.terms.iter().map(|&(_, coefficient)| coefficient).chain([form.constant]).all(|number| number.abs() < 1 << 70)
}

/// The same fact with its constant rounded down to a multiple of all its coefficients, as the rest of it is.
fn tightened(fact: &Form) -> Form {
    let common =
        fact.terms.iter().try_fold(0, |all, &(_, coefficient)| integer::gcd(all, coefficient.try_into().ok()?));
    fact.offset(-fact.constant.rem_euclid(common.unwrap_or(1).max(1).into()))
}

/// The least positive `(scale, weight)` with `in_goal * scale == in_fact * weight`.
fn multipliers(in_goal: i128, in_fact: i128) -> Option<(i128, i128)> {
    if in_goal.signum() != in_fact.signum() {
        return None;
    }
    let common = i128::from(integer::gcd(in_goal.try_into().ok()?, in_fact.try_into().ok()?)?);
    Some((in_fact.abs() / common, in_goal.abs() / common)).filter(|&(a, b)| a.max(b) <= MOST_MULTIPLIER)
}

/// For each quotient by a constant in `form`, that its remainder is at least zero and less than the divisor.
fn rounding_facts(atoms: &Atoms, form: &Form) -> Vec<Form> {
    let mut facts = Vec::new();
    for atom in form.atoms() {
        if let Node::Div(dividend, divisor) = atoms.node(atom)
            && let Some(divisor @ 1..) = divisor.as_constant()
        {
            let remainder = dividend.plus_times(&Form::atom(atom), -divisor);
            facts.extend([remainder.times(-1).offset(divisor - 1), remainder]);
        }
    }
    facts
}
