//! The kinds of step that a `scan` can take.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{Access, Binary, Expr, ExprKind, Grid, Op, Stmt, Type, Unary, VarId};

/// How one turn of a loop changes a variable `h`. Two such steps together are one of the same kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recurrence {
    /// `h + b`
    Sum,
    /// `a * h`
    Product,
    /// `a * h + b`
    Affine,
    /// `max(h, b)`
    Max,
    /// `min(h, b)`
    Min,
}

/// A scan whose turns can run in any groups. From the identity of each variable's step, some turns leave in the variables
/// the step that they amount to. No two turns store to one element.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Regrouped {
    /// The scan's coordinate.
    pub turn: VarId,
    /// The variables that it changes, which have one type. After each [`Recurrence::Affine`] one comes its slope: the
    /// product of each turn's `a`.
    pub carried: Vec<(VarId, Recurrence)>,
}

impl Grid {
    /// The grid's regrouped scan, if this statement is its loop.
    pub fn regrouped_at(&self, stmt: &Stmt) -> Option<&Regrouped> {
        self.regrouped.as_ref().filter(|scan| stmt.coords().first().is_some_and(|coord| coord.var == scan.turn))
    }
}

/// What a value is, in terms of `h` as it was at the top of the loop.
#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    Free,
    Itself,
    Step(Recurrence),
    /// It depends on `h` in some other way, or on another variable that the loop changes.
    Other,
}

use Dependence::*;

impl Recurrence {
    /// The kind of step that a loop's body takes for one of its variables, if it is any of these.
    pub fn of(variable: VarId, body: &[Stmt], accesses: &[Access], op: &Op) -> Option<Self> {
        let carried = Stmt::assigned_outside(body).into_iter();
        let values = carried.map(|id| (id, if id == variable { Itself } else { Other })).collect();
        let mut walk = Walk { op, accesses, values };
        walk.block(body, Free);
        match walk.values.get(&variable)? {
            Step(kind) => Some(*kind),
            Itself => Some(Self::Sum),
            Free => Some(Self::Affine),
            Other => None,
        }
    }
}

impl Dependence {
    /// A step of this kind after the value.
    fn then(self, next: Recurrence) -> Self {
        use Recurrence::*;
        match (self, next) {
            (Free | Other, _) => self,
            (Itself, _) => Step(next),
            (Step(first), _) if first == next => self,
            (Step(Sum | Product | Affine), Sum | Product | Affine) => Step(Affine),
            _ => Other,
        }
    }

    /// One of two values, chosen by a condition that is free of `h`.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Other, _) | (_, Other) => Other,
            (Free, value) | (value, Free) => value.then(Recurrence::Affine),
            (value, Step(kind)) | (Step(kind), value) => value.then(kind),
            (Itself, Itself) => Itself,
        }
    }
}

struct Walk<'a> {
    op: &'a Op,
    accesses: &'a [Access],
    /// Any other variable is free.
    values: HashMap<VarId, Dependence>,
}

impl Walk<'_> {
    /// `control` is what decides whether the statements run.
    fn block(&mut self, body: &[Stmt], control: Dependence) {
        for stmt in body {
            match stmt {
                Stmt::Let(_, id, value) | Stmt::Assign(_, id, value) => {
                    self.values.insert(*id, if control == Free { self.expr(value) } else { Other });
                }
                Stmt::If(_, condition, then, otherwise) => {
                    let control = if self.expr(condition) == Free { control } else { Other };
                    let assigned = Stmt::assigned_outside(std::slice::from_ref(stmt));
                    let before: Vec<_> = assigned.iter().map(|&id| (id, self.var(id))).collect();
                    self.block(then, control);
                    let after: Vec<_> = assigned.iter().map(|&id| (id, self.var(id))).collect();
                    self.values.extend(before);
                    self.block(otherwise, control);
                    after.into_iter().for_each(|(id, value)| _ = self.values.insert(id, value.or(self.var(id))));
                }
                Stmt::For(..) | Stmt::Reduce(..) => {
                    let changed = Stmt::assigned_outside(std::slice::from_ref(stmt));
                    let uses = stmt.contains(|inner| inner.exprs().into_iter().any(|expr| self.expr(expr) != Free));
                    let is_free = control == Free && !uses && changed.iter().all(|&id| self.var(id) == Free);
                    let results = changed.into_iter().chain(stmt.declared());
                    self.values.extend(results.map(|id| (id, if is_free { Free } else { Other })));
                }
                Stmt::Store(..) | Stmt::Grid(..) => {}
            }
        }
    }

    fn var(&self, id: VarId) -> Dependence {
        self.values.get(&id).copied().unwrap_or(Free)
    }

    fn expr(&self, expr: &Expr) -> Dependence {
        use Recurrence::*;
        let subscripts = if let ExprKind::Load(id, _) = expr.kind { &self.accesses[id.0].subscripts[..] } else { &[] };
        let operands: Vec<_> = expr.children().into_iter().chain(subscripts).map(|inner| self.expr(inner)).collect();
        match (&expr.kind, &operands[..]) {
            (ExprKind::Var(id), _) => self.var(*id),
            _ if operands.iter().all(|&operand| operand == Free) => Free,
            (ExprKind::Select(..), &[Free, a, b]) => a.or(b),
            (ExprKind::Unary(Unary::Neg, _), &[a]) => a.then(Product),
            (ExprKind::Binary(Binary::Add, ..), &[Free, a] | &[a, Free]) => a.then(Sum),
            (ExprKind::Binary(Binary::Sub, ..), &[a, Free]) => a.then(Sum),
            (ExprKind::Binary(Binary::Add | Binary::Sub, ..), &[a, b]) => a.then(Affine).or(b.then(Affine)),
            (ExprKind::Binary(Binary::Mul, ..), &[Free, a] | &[a, Free]) => a.then(Product),
            (ExprKind::Binary(Binary::Div, ..), &[a, Free]) if self.op.is_float(&expr.ty) => a.then(Product),
            (ExprKind::Binary(Binary::Max, ..), &[Free, a] | &[a, Free]) => a.then(Max),
            (ExprKind::Binary(Binary::Min, ..), &[Free, a] | &[a, Free]) => a.then(Min),
            (ExprKind::Cast(inner), &[a]) if [&expr.ty, &inner.ty].iter().all(|ty| is_64_bits(ty)) => a,
            _ => Other,
        }
    }
}

fn is_64_bits(ty: &Type) -> bool {
    [Type::Index, Type::I64].contains(ty)
}
