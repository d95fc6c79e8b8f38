//! Sweeps: loops that compute several reductions in one pass.

use serde::{Deserialize, Serialize};

use crate::{Expr, ExprKind, Grid, Stmt, Type, VarId};

/// Describes a `for` at the top of a grid's body, whose turns may run in any order and in groups that are then merged.
///
/// The loop is ordinary IR, and that is its meaning. Its body computes some terms, and ends with statements that add
/// them to the totals. A card replaces those last statements by what this says of them.
///
/// Each expression here is a variable or a literal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The `var`s that the loop changes. They have one type, and a [`Combine::Peak`] comes first.
    pub totals: Vec<Total>,
    /// The `rate` of [`Combine::Weighted`], which is the same in every turn.
    pub rate: Option<Expr>,
    /// If only some values of the loop's last coordinate count: the first of them, and the end.
    pub range: Option<[Expr; 2]>,
}

/// One result of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    /// The `var` that holds it.
    pub var: VarId,
    /// How it combines its terms.
    pub how: Combine,
    /// The term, or the two factors of a `dot`.
    pub factors: Vec<Expr>,
    /// The type that a `dot` rounds its first factor to, with any weight in it.
    pub rounded: Option<Type>,
}

/// How a sweep combines terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Combine {
    /// Their sum.
    Sum,
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// The greatest, which the weighted totals are relative to. Its terms are called keys.
    Peak,
    /// Their sum, each times `exp(rate * (key - peak))`. It is rescaled whenever the peak rises.
    Weighted,
    /// How many there are. A [`Self::Mean`] and a [`Self::Squares`] of the same term follow it.
    Count,
    /// Their mean.
    Mean,
    /// The sum of their squared distances from that mean.
    Squares,
}

impl Sweep {
    /// Whether a statement is this sweep's loop.
    pub fn is_loop(&self, stmt: &Stmt) -> bool {
        matches!(stmt, Stmt::For(..)) && self.uses_totals(stmt)
    }

    /// The statements of the loop's body that compute the terms.
    pub fn terms<'b>(&self, body: &'b [Stmt]) -> &'b [Stmt] {
        &body[..body.iter().position(|stmt| self.uses_totals(stmt)).unwrap_or(body.len())]
    }

    fn uses_totals(&self, stmt: &Stmt) -> bool {
        let is_total = |id: VarId| self.totals.iter().any(|total| total.var == id);
        let reads = |expr: &Expr| expr.contains(|inner| matches!(inner.kind, ExprKind::Var(id) if is_total(id)));
        stmt.contains(|inner| {
            matches!(inner, Stmt::Assign(_, id, _) if is_total(*id)) || inner.exprs().into_iter().any(reads)
        })
    }
}

impl Grid {
    /// The grid's sweep, if this statement is its loop.
    pub fn sweep_at(&self, stmt: &Stmt) -> Option<&Sweep> {
        let sweep = self.sweep.as_ref()?;
        self.body.iter().find(|top| sweep.is_loop(top)).filter(|top| std::ptr::eq(*top, stmt)).and(Some(sweep))
    }
}
