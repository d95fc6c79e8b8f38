//! Builds IR: expressions by their operators, and the parts of a grid that follow from its body.

use std::collections::BTreeSet;
use std::ops;

use crate::{Binary, Expr, ExprKind, Grid, Op, Stmt, Type, Unary, Var, VarId};

impl Expr {
    /// A whole number of any type.
    pub fn int(value: i64, ty: Type) -> Self {
        Self { kind: ExprKind::Int(value), ty }
    }

    /// A float of any float type.
    pub fn float(value: f64, ty: Type) -> Self {
        Self { kind: ExprKind::Float(value.to_bits()), ty }
    }

    /// An operation on one value, whose type the result has unless it is a condition or a position.
    pub fn unary(operator: Unary, operand: Self) -> Self {
        let ty = match operator {
            Unary::Not | Unary::IsNan => Type::BOOL,
            Unary::Position => Type::Index,
            _ => operand.ty.clone(),
        };
        Self { kind: ExprKind::Unary(operator, operand.into()), ty }
    }

    /// A variable of this type.
    pub fn var(id: VarId, ty: Type) -> Self {
        Self { kind: ExprKind::Var(id), ty }
    }

    /// An operation on two values of one type, which is also the result's unless it compares them.
    pub fn binary(operator: Binary, left: Self, right: Self) -> Self {
        let ty = if operator.compares() { Type::BOOL } else { left.ty.clone() };
        Self { kind: ExprKind::Binary(operator, left.into(), right.into()), ty }
    }

    /// `if condition { then } else { otherwise }`, of this type.
    pub fn select(condition: Self, then: Self, otherwise: Self, ty: Type) -> Self {
        Self { kind: ExprKind::Select(condition.into(), then.into(), otherwise.into()), ty }
    }

    /// `self as ty`
    #[must_use]
    pub fn cast(self, ty: Type) -> Self {
        Self { kind: ExprKind::Cast(self.into()), ty }
    }

    /// The conditions joined by `&&`, or `None` if there are none.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Option<Self> {
        conditions.into_iter().reduce(|a, b| Self::binary(Binary::And, a, b))
    }

    /// The variables in this expression, but not those in its subscripts.
    pub fn variables(&self) -> Vec<VarId> {
        let mut found = Vec::new();
        self.walk(&mut |inner| found.extend(if let ExprKind::Var(id) = inner.kind { Some(id) } else { None }));
        found
    }
}

/// An index integer.
impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Self::int(value, Type::Index)
    }
}

impl ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::unary(Unary::Not, self)
    }
}

impl ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        Self::unary(Unary::Neg, self)
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident),*) => {$(
        impl ops::$name for Expr {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::binary(Binary::$name, self, other)
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div, Rem::rem);

impl Op {
    /// Adds a variable.
    pub fn declare(&mut self, name: &str, ty: Type, mutable: bool) -> VarId {
        self.vars.push(Var { name: name.to_owned(), ty, mutable });
        VarId(self.vars.len() - 1)
    }
}

impl Grid {
    /// Sets [`Grid::captures`] to the variables that the grid uses but does not declare.
    pub fn find_captures(&mut self) {
        let statements = self.statements();
        let exprs = self.exprs().into_iter().chain(self.tunes.iter().filter_map(|tune| tune.condition.as_ref()));
        let mirrors = self.views.iter().filter_map(|view| view.mirror);
        let used: BTreeSet<_> = exprs.flat_map(Expr::variables).chain(mirrors).collect();

        let coords = self.coords().chain(statements.iter().flat_map(|stmt| stmt.coords())).map(|coord| coord.var);
        let locals = statements.iter().filter_map(|stmt| stmt.declared());
        let declared = coords.chain(locals).chain(self.tunes.iter().map(|tune| tune.var)).collect();
        self.captures = used.difference(&declared).copied().collect();
    }
}

impl Stmt {
    /// The `var`s that some statements assign but do not declare.
    pub fn assigned_outside(body: &[Self]) -> BTreeSet<VarId> {
        let (mut assigned, mut declared) = (BTreeSet::new(), BTreeSet::new());
        for stmt in body {
            stmt.walk(&mut |inner| match inner {
                Self::Assign(_, id, _) => assigned.extend([*id]),
                other => declared.extend(other.declared()),
            });
        }
        &assigned - &declared
    }

    /// The variable that a `let`, a `var` or a reduction declares.
    pub fn declared(&self) -> Option<VarId> {
        match self {
            Self::Let(_, id, _) | Self::Reduce(_, id, _) => Some(*id),
            _ => None,
        }
    }
}
