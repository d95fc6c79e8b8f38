//! Linear forms: how the analysis writes every value.

use super::interval::Interval;

/// A position in [`super::atoms::Atoms`]. An atom's operands come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AtomId(pub usize);

/// `constant + coefficient * atom + ..`, in integers that do not wrap.
///
/// The forms of a grid's values are [`Form::is_small`], which leaves room to add and scale them without checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Form {
    pub constant: i128,
    /// In order of atom, with no zero coefficient.
    pub terms: Vec<(AtomId, i128)>,
}

impl Form {
    pub fn constant(constant: impl Into<i128>) -> Self {
        Self { constant: constant.into(), terms: Vec::new() }
    }

    pub fn atom(atom: AtomId) -> Self {
        Self { constant: 0, terms: vec![(atom, 1)] }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_atom(&self) -> Option<AtomId> {
        match self.terms[..] {
            [(atom, 1)] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    pub fn atoms(&self) -> impl Iterator<Item = AtomId> {
        self.terms.iter().map(|&(atom, _)| atom)
    }

    pub fn coefficient(&self, atom: AtomId) -> i128 {
        self.terms.iter().find(|(other, _)| *other == atom).map_or(0, |&(_, coefficient)| coefficient)
    }

    /// Whether the constant and every coefficient is an index integer.
    pub fn is_small(&self) -> bool {
        let fits = |number: i128| i64::try_from(number).is_ok();
        fits(self.constant) && self.terms.iter().all(|&(_, coefficient)| fits(coefficient))
    }

    /// The terms that `keep` accepts, without the constant.
    pub fn part(&self, keep: impl Fn(AtomId, i128) -> bool) -> Self {
        Self { constant: 0, terms: self.terms.iter().copied().filter(|&(atom, factor)| keep(atom, factor)).collect() }
    }

    pub fn offset(&self, amount: i128) -> Self {
        Self { constant: self.constant + amount, terms: self.terms.clone() }
    }

    pub fn times(&self, factor: i128) -> Self {
        Self::default().plus_times(self, factor)
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.plus_times(other, 1)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus_times(other, -1)
    }

    /// `self + other * factor`
    pub fn plus_times(&self, other: &Self, factor: i128) -> Self {
        let mut terms = Vec::with_capacity(self.terms.len() + other.terms.len());
        terms.extend_from_slice(&self.terms);
        for &(atom, coefficient) in &other.terms {
            match terms.binary_search_by_key(&atom, |&(atom, _)| atom) {
                Ok(found) => terms[found].1 += coefficient * factor,
                Err(place) => terms.insert(place, (atom, coefficient * factor)),
            }
        }
        terms.retain(|&(_, coefficient)| coefficient != 0);
        Self { constant: self.constant + other.constant * factor, terms }
    }

    /// The opposite of a condition, which is a form whose value is 0 or 1.
    pub fn not(&self) -> Self {
        Self::constant(1).minus(self)
    }

    /// The values that the form can take if each atom is anywhere in its entry of `ranges`.
    pub fn range(&self, ranges: &[Interval]) -> Interval {
        let terms = self.terms.iter().map(|&(atom, coefficient)| ranges[atom.0].scale(coefficient));
        terms.fold(Interval::point(self.constant), Interval::add)
    }
}
