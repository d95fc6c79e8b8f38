//! Expressions that evaluate only one of two sides: `if`, `&&`, `||`, `else` and `??`.
//!
//! A side can need statements, for a reduction or for the `let`s of a `fn`. They must run only if it is chosen.

use std::mem;

use gk_ir::{Binary, Expr, ExprKind, Step, Stmt, Type, Unary};

use super::convert::Unified;
use super::scope::Fence;
use super::value::Scalar;
use super::{Checked, Checker, Place};
use crate::source::Span;
use crate::syntax::{self, Block, Conditional};

/// A value, with what must run before it on the host or in the grid.
pub struct Lazy<T> {
    steps: Vec<Step>,
    stmts: Vec<Stmt>,
    pub value: T,
}

impl<T> Lazy<T> {
    pub fn plain(value: T) -> Self {
        Self { steps: Vec::new(), stmts: Vec::new(), value }
    }

    pub fn is_plain(&self) -> bool {
        self.steps.is_empty() && self.stmts.is_empty()
    }

    fn with<U>(self, value: U) -> Lazy<U> {
        Lazy { steps: self.steps, stmts: self.stmts, value }
    }
}

impl Checker<'_> {
    pub fn lazily<T>(&mut self, check: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<Lazy<T>> {
        match self.place {
            Place::Host => {
                let (steps, value) = self.collect_steps(check);
                Ok(Lazy { steps, ..Lazy::plain(value?) })
            }
            _ => {
                let (stmts, value) = self.collect_stmts(check);
                Ok(Lazy { stmts, ..Lazy::plain(value?) })
            }
        }
    }

    pub fn collect_steps<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (Vec<Step>, T) {
        let outer = mem::take(&mut self.steps);
        let result = check(self);
        (mem::replace(&mut self.steps, outer), result)
    }

    pub fn collect_stmts<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (Vec<Stmt>, T) {
        let outer = mem::take(&mut self.stmts);
        let result = check(self);
        (mem::replace(&mut self.stmts, outer), result)
    }

    pub fn if_expr(&mut self, conditional: &Conditional, span: Span) -> Checked<Scalar> {
        let condition = self.expect(&conditional.condition, &Type::BOOL);
        let then = self.side(&conditional.then);
        let otherwise = match &conditional.otherwise {
            Some(block) => self.side(block),
            None => self.fail(span, "an `if` that has a value needs an `else`", "add `else { .. }`"),
        };
        let (condition, then, otherwise) = (condition?, then?, otherwise?);
        let Unified { left, right, ty, adaptive } = self.unify(then.value.clone(), otherwise.value.clone())?;
        let expr = self.choose(condition, then.with(left), otherwise.with(right), ty, span)?;
        Ok(match expr.kind {
            ExprKind::Var(id) => Scalar::held_in(id, expr.ty, adaptive),
            _ => Scalar { expr, adaptive },
        })
    }

    fn side(&mut self, block: &Block) -> Checked<Lazy<(Scalar, Span)>> {
        self.lazily(|checker| {
            checker.scoped(Some(Fence::Expression), |checker| {
                let [result] = checker.results(block, "each side of this `if` ends in its value, with no `;`")?;
                Ok((checker.scalar(result)?, result.span))
            })
        })
    }

    /// `&&` or `||`
    pub fn logic(&mut self, operator: Binary, a: &syntax::Expr, b: &syntax::Expr, span: Span) -> Checked<Scalar> {
        let (left, right) = (self.expect(a, &Type::BOOL), self.lazily(|checker| checker.expect(b, &Type::BOOL)));
        let (left, right) = (left?, right?);
        let decided = Lazy::plain(Expr::int((operator == Binary::Or).into(), Type::BOOL));
        Ok(Scalar::typed(match operator {
            _ if right.is_plain() => Expr::binary(operator, left, right.value),
            Binary::And => self.choose(left, right, decided, Type::BOOL, span)?,
            _ => self.choose(left, decided, right, Type::BOOL, span)?,
        }))
    }

    pub fn choose(
        &mut self,
        condition: Expr,
        then: Lazy<Expr>,
        otherwise: Lazy<Expr>,
        ty: Type,
        span: Span,
    ) -> Checked<Expr> {
        if then.is_plain() && otherwise.is_plain() {
            return Ok(Expr::select(condition, then.value, otherwise.value, ty));
        }
        if self.place == Place::Host {
            let condition = self.hold_expr("condition", condition, span);
            let opposite = Expr { kind: ExprKind::Unary(Unary::Not, condition.clone().into()), ty: Type::BOOL };
            self.guard(&condition, then.steps, span)?;
            self.guard(&opposite, otherwise.steps, span)?;
            return Ok(Expr::select(condition, then.value, otherwise.value, ty));
        }
        let (at, result) = (self.location(span), self.new_var("chosen", ty.clone(), true));
        self.choices.insert(result);
        let [then, otherwise] = [then, otherwise].map(|mut side| {
            side.stmts.push(Stmt::Assign(at, result, side.value));
            side.stmts
        });
        self.stmts.push(Stmt::Let(at, result, Expr::int(0, ty.clone())));
        self.push_block(Stmt::If(at, condition, then, otherwise), span)?;
        Ok(Expr::var(result, ty))
    }

    /// Runs host steps only under a condition. The host has no `var`, so `let`s stay outside, and are zero otherwise.
    fn guard(&mut self, condition: &Expr, steps: Vec<Step>, span: Span) -> Checked<()> {
        for step in steps {
            self.spend(3)?;
            if let Step::Let(at, id, value) = step {
                let ty = self.op.vars[id.0].ty.clone();
                let guarded = Expr::select(condition.clone(), value, Expr::int(0, ty.clone()), ty);
                self.limit_height(&guarded, span)?;
                self.steps.push(Step::Let(at, id, guarded));
            } else {
                self.push_if(condition.clone(), vec![step], Vec::new(), span)?;
            }
        }
        Ok(())
    }
}
