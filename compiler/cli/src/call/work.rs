//! Counts the bytes and the arithmetic of a call, from its spec.

use anyhow::Result;
use gk::grid::{Analysis, Bound, Layout};
use gk_ir::{Coord, Expr, ExprKind, Stmt, TensorId, Term, Unary};

use super::{Call, analyse};

/// What a call has to do.
pub struct Work {
    /// The size of its outputs, and of the inputs that it loads from.
    pub bytes: usize,
    /// Its operations on floats, with both sides of each condition; `None` if a loop's length is unknown.
    pub flops: Option<f64>,
    /// Whether the length of some loop varies, so that `flops` is only an upper bound.
    pub is_bound: bool,
}

impl Work {
    pub fn of(call: &Call) -> Result<Self> {
        let (op, prepared) = (call.op(), &call.prepared);
        let inputs = (0..op.tensors.len()).map(TensorId);
        let loaded = inputs.filter(|&id| op.reads(id) && prepared.fresh().iter().all(|fresh| fresh.tensor != id));
        let layouts = loaded.filter_map(|id| prepared.layout(id)).chain(prepared.outputs());
        let bytes = layouts.map(Layout::byte_count).fold(0, usize::saturating_add);

        let (mut flops, mut is_bound) = (0.0, false);
        for launch in prepared.launches() {
            let (bound, analysis) = analyse(op, launch)?;
            let counter = Counter { bound: &bound, analysis: &analysis };
            flops += counter.points(bound.grid.coords()) * counter.block(&bound.grid.body);
            is_bound |= analysis.extents.iter().flatten().any(|extent| !extent.fixed);
        }
        Ok(Self { bytes, flops: flops.is_finite().then_some(flops), is_bound })
    }
}

struct Counter<'a> {
    bound: &'a Bound<'a>,
    analysis: &'a Analysis,
}

impl Counter<'_> {
    fn points<'c>(&self, coords: impl IntoIterator<Item = &'c Coord>) -> f64 {
        let most = |coord: &Coord| self.analysis.extents[coord.var.0].as_ref().map_or(0, |extent| extent.most);
        coords.into_iter().map(most).map(|most| if most == i64::MAX { f64::INFINITY } else { most as f64 }).product()
    }

    fn block(&self, body: &[Stmt]) -> f64 {
        let statement = |stmt: &Stmt| match stmt {
            Stmt::Let(_, _, value) | Stmt::Assign(_, _, value) | Stmt::Store(_, _, value) => self.expr(value),
            Stmt::If(_, condition, then, otherwise) => self.expr(condition) + self.block(then) + self.block(otherwise),
            Stmt::For(_, coords, body) | Stmt::Grid(_, coords, body) => self.points(coords) * self.block(body),
            Stmt::Reduce(_, _, reduction) => {
                let factors = reduction.term.exprs();
                let combining = if matches!(reduction.term, Term::Dot(..)) { 2.0 } else { 1.0 };
                let term = self.floats(factors[0]) * combining + factors.iter().map(|e| self.expr(e)).sum::<f64>();
                self.points(&reduction.coords) * (self.block(&reduction.body) + term)
            }
        };
        body.iter().map(statement).sum()
    }

    /// Each arithmetic operator or function counts as one. Casts, comparisons and signs are free.
    fn expr(&self, expr: &Expr) -> f64 {
        let mut count = 0.0;
        expr.walk(&mut |inner| match inner.kind {
            ExprKind::Unary(Unary::Neg | Unary::Abs, _) => {}
            ExprKind::Unary(..) | ExprKind::Binary(..) => count += self.floats(inner),
            _ => {}
        });
        count
    }

    /// One if the value is a float, and otherwise zero.
    fn floats(&self, expr: &Expr) -> f64 {
        self.bound.dtype(&expr.ty).is_float().into()
    }
}
