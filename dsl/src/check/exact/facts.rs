//! Which integers can lie outside their type, and which are hashes.

use std::collections::HashMap;
use std::ops::BitOr;

use gk_ir::{Binary, DType, Elem, Expr, ExprKind, Grid, Stmt, Term, Type, Unary, VarId};

use crate::check::types::Kind;
use crate::check::{Checked, Checker};
use crate::source::Span;

/// A product with an odd literal above this is a hash. Strides and scales of that size are nearly always even.
const HASH_MULTIPLIER: u64 = 1 << 16;

/// What is known of an integer from the way that it is computed.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// Its exact value can lie outside its type.
    pub overflows: bool,
    /// It has a literal that 32 bits do not hold.
    pub long_literal: bool,
    /// It has a product of elements.
    pub product: bool,
    /// It has a product with a hash's multiplier.
    pub hash: bool,
}

impl BitOr for Facts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            overflows: self.overflows | other.overflows,
            long_literal: self.long_literal | other.long_literal,
            product: self.product | other.product,
            hash: self.hash | other.hash,
        }
    }
}

/// The facts of a grid's variables.
#[derive(Default)]
pub struct Known(HashMap<VarId, Facts>);

impl Known {
    pub fn new(checker: &Checker<'_>, grid: &Grid) -> Self {
        let mut known = Self::default();
        grid.body.iter().for_each(|stmt| known.learn(checker, stmt));
        known
    }

    fn learn(&mut self, checker: &Checker<'_>, stmt: &Stmt) {
        stmt.blocks().into_iter().flatten().for_each(|inner| self.learn(checker, inner));
        let (id, facts) = match stmt {
            Stmt::Let(_, id, value) | Stmt::Assign(_, id, value) => match self.of(checker, value) {
                // A `var` wraps whatever it is given.
                facts if checker.op.vars[id.0].mutable && !checker.choices.contains(id) => {
                    (id, Facts { hash: facts.hash, ..Facts::default() })
                }
                facts => (id, facts),
            },
            Stmt::Reduce(_, id, reduction) => {
                let (terms, ty) = (self.of_all(checker, reduction.term.exprs()), &checker.op.vars[id.0].ty);
                // A sum of conditions counts them.
                let grows = matches!(reduction.term, Term::Sum(_) | Term::Dot(..))
                    && (checker.can_wrap(ty) || *ty == Type::BOOL);
                (id, Facts { overflows: terms.overflows || grows, product: false, ..terms })
            }
            _ => return,
        };
        self.0.insert(*id, self.of_var(*id) | facts);
    }

    pub fn of_var(&self, id: VarId) -> Facts {
        self.0.get(&id).copied().unwrap_or_default()
    }

    pub fn of_all<'e>(&self, checker: &Checker<'_>, exprs: impl IntoIterator<Item = &'e Expr>) -> Facts {
        exprs.into_iter().map(|expr| self.of(checker, expr)).fold(Facts::default(), Facts::bitor)
    }

    pub fn of(&self, checker: &Checker<'_>, expr: &Expr) -> Facts {
        let can_wrap = checker.can_wrap(&expr.ty);
        let facts = match &expr.kind {
            ExprKind::Var(id) => return self.of_var(*id),
            _ if !can_wrap && expr.ty != Type::Index => return Facts::default(),
            ExprKind::Int(value) => Facts {
                overflows: !checker.is_element(expr),
                long_literal: i32::try_from(*value).is_err(),
                ..Facts::default()
            },
            ExprKind::Cast(a) => {
                let Facts { product, hash, .. } = self.of(checker, a);
                Facts { product: product && !can_wrap, hash: hash && a.ty != Type::Index, ..Facts::default() }
            }
            ExprKind::Select(_, a, b) => self.of_all(checker, [&**a, b]),
            ExprKind::Unary(Unary::Neg | Unary::Abs, a) => Facts { overflows: true, ..self.of(checker, a) },
            ExprKind::Binary(operator, a, b) => {
                let both = self.of_all(checker, [&**a, b]);
                let is_multiplier =
                    |e: &Expr| matches!(e.kind, ExprKind::Int(n) if n % 2 != 0 && n.unsigned_abs() > HASH_MULTIPLIER);
                match operator {
                    Binary::Mul if can_wrap => {
                        let hash = both.hash || is_multiplier(a) || is_multiplier(b);
                        Facts { overflows: true, product: true, hash, ..both }
                    }
                    Binary::Add | Binary::Sub | Binary::Shl => Facts { overflows: true, ..both },
                    Binary::Rem | Binary::BitAnd => Facts { product: false, ..both },
                    Binary::RandomBits => Facts::default(),
                    _ => both,
                }
            }
            _ => Facts::default(),
        };
        Facts { overflows: facts.overflows && can_wrap, ..facts }
    }
}

impl Checker<'_> {
    /// Whether a type can be an integer of less than 64 bits.
    pub fn can_wrap(&self, ty: &Type) -> bool {
        matches!(self.kind(ty), Kind::Integer | Kind::Number) && *ty != Type::Value(Elem::Fixed(DType::I64))
    }

    /// Whether an expression's type is sure to hold its exact value.
    pub fn is_element(&self, expr: &Expr) -> bool {
        match (&expr.kind, &expr.ty) {
            (ExprKind::Load(..) | ExprKind::Cast(_), _) => true,
            _ if !self.can_wrap(&expr.ty) => true,
            (&ExprKind::Int(value), Type::Value(Elem::Fixed(DType::U8))) => u8::try_from(value).is_ok(),
            (&ExprKind::Int(value), Type::Value(Elem::Fixed(dtype))) => {
                matches!(value >> (8 * dtype.size() - 1), -1 | 0)
            }
            (&ExprKind::Int(value), _) => (0..=i8::MAX.into()).contains(&value),
            _ => false,
        }
    }

    /// Refuses to keep a literal in a type that has too few bits for it, signed or not.
    pub fn check_literals_fit(&self, expr: &Expr, span: Span) -> Checked<()> {
        match (&expr.kind, &expr.ty) {
            (ExprKind::Select(_, a, b), _) => self.check_literals_fit(a, span).and(self.check_literals_fit(b, span)),
            (&ExprKind::Int(value), Type::Value(Elem::Fixed(dtype)))
                if self.can_wrap(&expr.ty) && !(-1..=1).contains(&(value >> (8 * dtype.size() - 1))) =>
            {
                let wrapped = value.rem_euclid(1 << (8 * dtype.size()));
                let hint = format!("use a wider type, or write {wrapped} for its low bits");
                self.fail(span, format!("`{dtype}` cannot hold {value}"), hint)
            }
            _ => Ok(()),
        }
    }
}
