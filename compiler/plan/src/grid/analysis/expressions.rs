//! Finds the forms of expressions.

use gk_ir::{Binary, DType, Expr, ExprKind, Type, Unary};

use super::Pass;
use super::atoms::{Node, Source};
use super::form::Form;
use super::interval::Interval;
use super::prover::Prover;
use crate::grid::GridError;

impl Pass<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) -> Form {
        let dtype = self.bound.dtype(&expr.ty);
        let value = match &expr.kind {
            ExprKind::Var(var) => self.values[var.0].clone().unwrap_or_else(|| self.inexact(dtype, &[])),
            ExprKind::Int(literal) if is_exact(dtype) => self.convert(Form::constant(*literal), dtype),
            ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::TargetSm => self.inexact(dtype, &[]),
            ExprKind::Present(_) | ExprKind::Volume(_) => match self.bound.evaluate(expr, &[], 0) {
                Some(value) => Form::constant(value),
                None => self.inexact(dtype, &[]),
            },
            ExprKind::Unary(op, a) => self.unary(*op, a, &expr.ty),
            ExprKind::Binary(op @ (Binary::And | Binary::Or), a, b) => self.short_circuit(*op, a, b),
            ExprKind::Binary(op, a, b) => self.binary(*op, a, b, dtype),
            ExprKind::Select(condition, a, b) => {
                let condition = self.expr(condition);
                let (a, b) = (self.expr_if(&condition, a), self.expr_if(&condition.not(), b));
                self.atoms.select(&condition, &a, &b)
            }
            ExprKind::Cast(a) => match self.expr(a) {
                value if !is_exact(dtype) => self.inexact(dtype, &[&value]),
                value if is_exact(self.bound.dtype(&a.ty)) => self.convert(value, dtype),
                value => self.atoms.define(Node::Opaque(Source::Cast, dtype, vec![value])),
            },
            ExprKind::Load(access, otherwise) => {
                let mut operands = self.access(*access, otherwise.is_none());
                if let Some(otherwise) = otherwise {
                    let is_outside = self.inexact(DType::Bool, &[]);
                    operands.push(self.expr_if(&is_outside, otherwise));
                }
                let view = self.bound.grid.accesses[access.0].view;
                self.atoms.define(Node::Opaque(Source::Load(view), dtype, operands))
            }
        };
        self.measure(&expr.ty, &value);
        value
    }

    /// The form of an expression that is evaluated only where `condition` holds.
    fn expr_if(&mut self, condition: &Form, expr: &Expr) -> Form {
        if condition.as_constant() == Some(1) {
            return self.expr(expr);
        }
        self.guarded(condition, false, |pass| pass.expr(expr)).unwrap_or_default()
    }

    /// A float, or a value made from floats. A device may round two copies of one expression differently, so no two
    /// of these are taken to be equal.
    fn inexact(&mut self, dtype: DType, operands: &[&Form]) -> Form {
        let depends_on = self.atoms.dependencies(operands.iter().copied());
        self.atoms.unknown(Interval::of(dtype), depends_on)
    }

    fn unary(&mut self, op: Unary, operand: &Expr, ty: &Type) -> Form {
        let (dtype, a) = (self.bound.dtype(&operand.ty), self.expr(operand));
        let exact = match op {
            _ if !is_exact(dtype) => return self.inexact(self.bound.dtype(ty), &[&a]),
            Unary::Not => return self.convert(a, DType::Bool).not(),
            Unary::IsNan => return Form::default(),
            Unary::Neg if dtype != DType::Bool => a.times(-1),
            Unary::Abs => self.atoms.abs(&a),
            _ => return a,
        };
        self.fit(exact, ty, |exact| Node::Opaque(Source::Cast, dtype, vec![exact]))
    }

    fn short_circuit(&mut self, op: Binary, left: &Expr, right: &Expr) -> Form {
        let a = self.expr(left);
        if op == Binary::And {
            let b = self.expr_if(&a, right);
            self.atoms.and(&a, &b)
        } else {
            let b = self.expr_if(&a.not(), right);
            self.atoms.or(&a, &b)
        }
    }

    fn binary(&mut self, op: Binary, left: &Expr, right: &Expr, result: DType) -> Form {
        let (dtype, a, b) = (self.bound.dtype(&left.ty), self.expr(left), self.expr(right));
        if !is_exact(dtype) {
            return self.inexact(result, &[&a, &b]);
        }
        let divides = matches!(op, Binary::Div | Binary::Rem | Binary::CeilDiv);
        if divides && self.place.range(&self.atoms, &b) == Interval::ZERO {
            self.fail(self.at, |at| GridError::DivisionByZero { at });
        }
        let exact = match op {
            Binary::Eq => return self.equal(&a, &b),
            Binary::Ne => return self.equal(&a, &b).not(),
            Binary::Lt => return self.at_least(&b, &a.offset(1)),
            Binary::Le => return self.at_least(&b, &a),
            Binary::Gt => return self.at_least(&a, &b.offset(1)),
            Binary::Ge => return self.at_least(&a, &b),
            Binary::In => return self.between(&a, &Form::default(), &b.offset(-1)),
            Binary::Add | Binary::Max if dtype == DType::Bool => return self.atoms.or(&a, &b),
            Binary::Mul | Binary::Div if dtype == DType::Bool => return self.atoms.and(&a, &b),
            Binary::Sub if dtype == DType::Bool => return self.equal(&a, &b).not(),
            Binary::Add => a.plus(&b),
            Binary::Sub => a.minus(&b),
            Binary::Mul => self.atoms.mul(&a, &b),
            Binary::Div => self.atoms.div(&a, &b),
            Binary::Rem => self.atoms.rem(&a, &b),
            Binary::CeilDiv => self.atoms.cdiv(&a, &b),
            Binary::Gcd => self.atoms.define(Node::Gcd(a.clone(), b.clone())),
            Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::Shl | Binary::Shr | Binary::RandomBits => {
                self.atoms.define(Node::Bits(op, a.clone(), b.clone()))
            }
            Binary::Min | Binary::And => self.atoms.min(&a, &b),
            Binary::Max | Binary::Or => self.atoms.max(&a, &b),
            Binary::Pow => return self.inexact(result, &[&a, &b]),
        };
        self.fit(exact, &left.ty, |_| Node::Opaque(Source::Wrapping(op), dtype, vec![a, b]))
    }

    /// The result of arithmetic: `exact` if that cannot wrap, and otherwise the opaque value that `wrapped` defines.
    fn fit(&mut self, exact: Form, ty: &Type, wrapped: impl FnOnce(Form) -> Node) -> Form {
        let limits = Interval::of(self.bound.dtype(ty));
        let fits_under_guards =
            || limits.contains(Prover::new(&self.atoms, &self.place, self.place.facts()).range(&exact, limits));
        if exact.is_small()
            && (limits.contains(self.atoms.estimate(&exact)) || *ty == Type::Index && fits_under_guards())
        {
            return exact;
        }
        if *ty == Type::Index && !self.atoms.is_data(&exact) {
            self.fail(self.at, |at| GridError::Overflow { at });
        }
        self.atoms.define(wrapped(exact))
    }

    /// An integer or `bool` as another such type.
    fn convert(&mut self, value: Form, dtype: DType) -> Form {
        let limits = Interval::of(dtype);
        if dtype == DType::Bool {
            self.equal(&value, &Form::default()).not()
        } else if dtype == DType::I64 || limits.contains(self.atoms.estimate(&value)) {
            value
        } else {
            self.atoms.define(Node::Opaque(Source::Cast, dtype, vec![value]))
        }
    }

    /// The condition `a >= b`.
    fn at_least(&mut self, a: &Form, b: &Form) -> Form {
        let excess = a.minus(b);
        match self.place.range(&self.atoms, &excess) {
            range if range.least >= 0 => Form::constant(1),
            range if range.most < 0 => Form::constant(0),
            _ => self.atoms.define(Node::NonNegative(excess)),
        }
    }

    fn equal(&mut self, a: &Form, b: &Form) -> Form {
        self.between(a, b, b)
    }

    /// The condition `least <= value && value <= most`.
    fn between(&mut self, value: &Form, least: &Form, most: &Form) -> Form {
        if self.atoms.estimate(&most.minus(least)).most < 0 {
            return Form::constant(0);
        }
        let (above, below) = (self.at_least(value, least), self.at_least(most, value));
        self.atoms.and(&above, &below)
    }
}

/// Whether values of this type are integers, which every device computes alike.
fn is_exact(dtype: DType) -> bool {
    dtype.is_integer() || dtype == DType::Bool
}
