//! Index arithmetic in a normal form, so that `p * s + r` and `r + s * p` are seen to be equal while `s` is unknown.

use std::collections::BTreeMap;

use gk_ir::integer::gcd;
use gk_ir::{Binary, Expr, ExprKind, Unary};

/// A product with more terms or factors than this is left unexpanded.
const LARGEST: usize = 32;

/// A sorted product of atoms: variables, and whatever else is not a sum or a product.
pub type Monomial = Vec<Expr>;

/// The coefficient of each monomial, none of them zero. Coefficients wrap, as the card's 64-bit integers do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Polynomial(BTreeMap<Monomial, i64>);

impl From<i64> for Polynomial {
    fn from(constant: i64) -> Self {
        Self::from_iter([(Vec::new(), constant)])
    }
}

impl FromIterator<(Monomial, i64)> for Polynomial {
    fn from_iter<I: IntoIterator<Item = (Monomial, i64)>>(terms: I) -> Self {
        let mut sum = BTreeMap::<Monomial, i64>::new();
        for (mut monomial, coefficient) in terms {
            monomial.sort();
            let total = sum.entry(monomial).or_default();
            *total = total.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }
}

impl Polynomial {
    pub fn of(expr: &Expr) -> Self {
        let atom = || Self::from_iter([(vec![expr.clone()], 1)]);
        match &expr.kind {
            ExprKind::Int(constant) => (*constant).into(),
            ExprKind::Unary(Unary::Neg, a) => Self::of(a).negated(),
            ExprKind::Binary(Binary::Add, a, b) => Self::of(a).plus(&Self::of(b)),
            ExprKind::Binary(Binary::Sub, a, b) => Self::of(a).minus(&Self::of(b)),
            ExprKind::Binary(Binary::Mul, a, b) => {
                let product = Self::of(a).times(&Self::of(b));
                let is_small = product.0.len() <= LARGEST && product.0.keys().all(|monomial| monomial.len() <= LARGEST);
                if is_small { product } else { atom() }
            }
            _ => atom(),
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = (Monomial, i64)> {
        self.0.iter().map(|(monomial, coefficient)| (monomial.clone(), *coefficient))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.terms().chain(other.terms()).collect()
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn negated(&self) -> Self {
        self.times(&(-1).into())
    }

    pub fn times(&self, other: &Self) -> Self {
        let products =
            |(a, x): (Monomial, i64)| other.terms().map(move |(b, y)| ([&a[..], &b].concat(), x.wrapping_mul(y)));
        self.terms().flat_map(products).collect()
    }

    /// The terms whose monomials pass a test.
    pub fn filter(&self, keep: impl Fn(&Monomial) -> bool) -> Self {
        self.terms().filter(|(monomial, _)| keep(monomial)).collect()
    }

    /// The quotient of the terms that a divisor of one term divides, and the other terms.
    pub fn divide(&self, divisor: &Self) -> (Self, Self) {
        let Some((factors, scale)) = divisor.terms().next().filter(|_| divisor.len() == 1) else {
            return (Self::default(), self.clone());
        };
        let divide = |(mut monomial, coefficient): (Monomial, i64)| {
            for factor in &factors {
                monomial.remove(monomial.iter().position(|atom| atom == factor)?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (monomial, coefficient / scale))
        };
        let quotient: Self = self.terms().filter_map(divide).collect();
        let rest = self.minus(&quotient.times(divisor));
        (quotient, rest)
    }

    /// The greatest factor that all terms share, among numbers and the atoms `allowed`, and what it multiplies.
    pub fn factored(&self, allowed: impl Fn(&Expr) -> bool) -> (Self, Self) {
        let number = self.0.values().try_fold(0, |all, &coefficient| gcd(all, coefficient)).unwrap_or(1).max(1);
        let atoms = self.0.keys().take(1).flatten().filter(|atom| allowed(atom));
        let factors = atoms.map(Self::of).chain([number.into()]);
        factors.fold((1.into(), self.clone()), |(common, rest): (Self, Self), factor| match rest.divide(&factor) {
            (quotient, remainder) if remainder.len() == 0 => (common.times(&factor), quotient),
            _ => (common, rest),
        })
    }

    /// As an expression, with what it adds before what it subtracts, and its constant last.
    pub fn expr(&self) -> Expr {
        let mut terms: Vec<_> = self.terms().collect();
        terms.sort_by_key(|(monomial, coefficient)| (*coefficient < 0, monomial.is_empty()));
        let product = |monomial: Monomial, coefficient: i64| {
            let factors = (coefficient != 1).then(|| coefficient.into()).into_iter().chain(monomial);
            factors.reduce(|a, b| Expr::binary(Binary::Mul, a, b)).unwrap_or(1.into())
        };
        let add = |sum: Option<Expr>, (monomial, coefficient): (Monomial, i64)| match sum {
            None => Some(product(monomial, coefficient)),
            Some(sum) if coefficient > 0 => Some(Expr::binary(Binary::Add, sum, product(monomial, coefficient))),
            Some(sum) => Some(Expr::binary(Binary::Sub, sum, product(monomial, coefficient.wrapping_neg()))),
        };
        terms.into_iter().fold(None, add).unwrap_or(0.into())
    }

    /// `operator` applied to two polynomials, as an atom unless both are constants.
    pub fn apply(operator: Binary, a: &Self, b: &Self) -> Self {
        let constants = a.as_constant().zip(b.as_constant());
        match constants.and_then(|(a, b)| operator.apply(gk_ir::Scalar::Int(a), gk_ir::Scalar::Int(b)).ok()) {
            Some(value) => value.integer().into(),
            None if a == b && matches!(operator, Binary::Min | Binary::Max) => a.clone(),
            None => Self::of(&Expr::binary(operator, a.expr(), b.expr())),
        }
    }
}
