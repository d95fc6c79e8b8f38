//! Widens the arithmetic of integer elements wherever a reader would expect its exact value.
//!
//! The checker types `x[i] + y[i]` as `T`, and every operation of the IR wraps to its type. A store cannot tell, since
//! it wraps anyway, but a conversion, a subscript, a comparison or a division can. So each use asks for a [`Width`], and
//! this pass walks a finished grid backwards and hands the widths down through expressions and `let`s.

mod facts;

use std::collections::HashMap;
use std::mem;

use gk_ir::{
    Access, AccessId, Binary, Coord, DType, Elem, Expr, ExprKind, Grid, Location, Reduction, Stmt, Term, Type, Unary,
    VarId,
};

use super::Checker;
use crate::source::Span;
use facts::{Facts, Known};

/// How much of an integer's exact value its use needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    /// It is part of a hash, and wraps at every step.
    Hash,
    /// The bits that its own type holds.
    Own,
    Bits32,
    Bits64,
    /// 64 bits, even of a product that looks like a hash: a hash is reduced before it serves as a subscript.
    Subscript,
}

struct Pass<'c, 'a> {
    checker: &'c mut Checker<'a>,
    known: Known,
    /// By variable, the most that any use of it needs.
    needs: HashMap<VarId, Width>,
    accesses: Vec<Access>,
    /// The statement being rewritten.
    at: Location,
}

impl Checker<'_> {
    pub fn make_integers_exact(&mut self, grid: &mut Grid) {
        let (known, declared) = (Known::new(self, grid), self.op.vars.len());
        let mut pass =
            Pass { checker: self, known, needs: HashMap::new(), accesses: grid.accesses.clone(), at: grid.at };
        // A variable's type follows from all its uses, so a trial on a copy finds the needs first.
        pass.body(grid.body.clone());
        pass.checker.op.vars.truncate(declared);
        pass.accesses = mem::take(&mut grid.accesses);
        grid.body = pass.body(mem::take(&mut grid.body));

        let types: Vec<_> = pass.needs.keys().map(|&id| (id, pass.type_of_var(id))).collect();
        grid.accesses = pass.accesses;
        types.into_iter().for_each(|(id, ty)| self.op.vars[id.0].ty = ty);
    }
}

impl Pass<'_, '_> {
    fn body(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let mut backwards = Vec::new();
        for mut stmt in body.into_iter().rev() {
            self.at = stmt.location();
            match &mut stmt {
                Stmt::Let(_, id, value) | Stmt::Assign(_, id, value) => self.operand(value, self.width_of_var(*id)),
                Stmt::Store(_, id, value) => {
                    self.operand(value, Width::Own);
                    self.access(*id);
                }
                Stmt::If(_, condition, ..) => self.lower(condition, Width::Own),
                Stmt::For(..) | Stmt::Grid(..) => {}
                Stmt::Reduce(_, id, reduction) => {
                    backwards.extend(self.term(id, &mut reduction.term).into_iter().rev())
                }
            }
            for block in stmt.blocks_mut() {
                *block = self.body(mem::take(block));
            }
            let extents = stmt.coords_mut().iter_mut().filter_map(|coord| coord.extent.as_mut());
            extents.for_each(|extent| self.lower(extent, Width::Subscript));
            backwards.push(stmt);
        }
        backwards.reverse();
        backwards
    }

    /// Widens a reduction's term, and gives the statements that must follow the reduction.
    fn term(&mut self, result: &mut VarId, term: &mut Term) -> Vec<Stmt> {
        let (own, width) = (self.checker.op.vars[result.0].ty.clone(), self.width_of_var(*result));
        let facts = self.known.of_var(*result);
        let (identity, empty) = match term {
            Term::Max(_) => (i64::MIN, Term::Max(Expr::int(0, own.clone()))),
            Term::Min(_) => (i64::MAX, Term::Min(Expr::int(0, own.clone()))),
            Term::Sum(_) | Term::Dot(..) => (0, Term::Sum(Expr::int(0, own.clone()))),
        };
        if identity == 0 || !facts.overflows || facts.hash || width == Width::Hash || !self.checker.can_wrap(&own) {
            term.exprs_mut().into_iter().for_each(|term| self.operand(term, width));
            return Vec::new();
        }
        // The terms are compared exactly. With none, the result must still be the extreme of their own type, which
        // an empty reduction in that type gives.
        term.exprs_mut().into_iter().for_each(|term| self.operand(term, Width::Bits64));
        let (at, wide, ty) = (self.at, self.widened(&own, Width::Bits64), self.type_of_var(*result));
        let named = mem::replace(result, self.checker.new_var("exact", wide.clone(), false));
        let extreme = self.checker.new_var("extreme", own.clone(), false);
        let none = Coord { var: self.checker.new_var("_", Type::Index, false), extent: Some(Expr::from(0)) };
        let is_empty = Expr::binary(Binary::Eq, Expr::var(*result, wide.clone()), Expr::int(identity, wide.clone()));
        let [if_empty, otherwise] =
            [Expr::var(extreme, own), Expr::var(*result, wide)].map(|side| self.checker.widen(side, &ty));
        vec![
            Stmt::Reduce(at, extreme, Reduction { coords: vec![none], body: Vec::new(), term: empty }),
            Stmt::Let(at, named, Expr::select(is_empty, if_empty, otherwise, ty)),
        ]
    }

    fn access(&mut self, id: AccessId) {
        let mut subscripts = mem::take(&mut self.accesses[id.0].subscripts);
        subscripts.iter_mut().for_each(|subscript| self.lower(subscript, Width::Subscript));
        self.accesses[id.0].subscripts = subscripts;
    }

    /// As [`Self::lower`], and then in the type of exactly that width.
    fn operand(&mut self, expr: &mut Expr, width: Width) {
        let ty = self.widened(&expr.ty, width);
        self.lower(expr, width);
        self.convert(expr, &ty);
    }

    /// Makes an expression right to `width`, in a type that is no wider than that.
    fn lower(&mut self, expr: &mut Expr, width: Width) {
        let (own, facts) = (self.checker.type_of(expr), self.known.of(self.checker, expr));
        let inner = self.width_of_operands(expr, facts, width);
        match &mut expr.kind {
            ExprKind::Int(_) => expr.ty = self.widened(&expr.ty, width),
            &mut ExprKind::Var(id) => {
                let need = self.needs.entry(id).or_insert(inner);
                *need = inner.max(*need);
                expr.ty = self.type_of_var(id);
                self.convert(expr, &self.widened(&own, width.min(self.width_of_var(id))));
            }
            ExprKind::Load(id, outside) => {
                self.access(*id);
                outside.iter_mut().for_each(|outside| self.operand(outside, Width::Own));
            }
            ExprKind::Cast(a) => self.lower(a, inner),
            ExprKind::Select(condition, a, b) => {
                self.lower(condition, inner.min(Width::Own));
                [a, b].into_iter().for_each(|side| self.operand(side, inner));
                expr.ty = self.widened(&own, inner);
            }
            ExprKind::Unary(Unary::Position, _) => {}
            ExprKind::Unary(..) | ExprKind::Binary(..) => {
                expr.children_mut().into_iter().for_each(|operand| self.operand(operand, inner));
                if own != Type::BOOL {
                    expr.ty = self.widened(&own, inner);
                    self.convert(expr, &self.widened(&own, width.min(inner)));
                }
            }
            ExprKind::Float(_) | ExprKind::Present(_) | ExprKind::Volume(_) | ExprKind::TargetSm => {}
        }
    }

    /// How wide an expression's operands must be for its value to be right to `width`.
    fn width_of_operands(&self, expr: &Expr, facts: Facts, width: Width) -> Width {
        use Binary::*;
        let (checker, is_index) = (&*self.checker, expr.ty == Type::Index);
        let operands = self.known.of_all(checker, expr.children());
        let divides = matches!(expr.kind, ExprKind::Binary(Div | Rem | CeilDiv | Gcd | Shr, ..));
        match &expr.kind {
            ExprKind::Cast(a) if !is_index => match checker.type_of(expr) {
                to if to == checker.type_of(a) => width.min(Width::Own),
                Type::Value(Elem::Fixed(to)) if !to.is_float() && to.size() <= 4 => Width::Bits32,
                _ => Width::Bits64,
            },
            _ if width == Width::Hash => Width::Hash,
            _ if facts.hash && !is_index && (divides || width < Width::Subscript) => Width::Hash,
            ExprKind::Binary(Rem, a, _) if self.known.of(checker, a).product => {
                if !facts.hash {
                    self.warn_of_hash();
                }
                Width::Hash
            }
            ExprKind::Binary(In, ..) => Width::Subscript,
            ExprKind::Binary(Eq | Ne | Lt | Le | Gt | Ge, a, _) if a.ty != Type::BOOL && operands.overflows => {
                Width::Bits64
            }
            _ if is_index && !divides => width.max(Width::Bits64),
            _ if is_index => Width::Bits64,
            _ if !facts.overflows => Width::Own,
            ExprKind::Binary(Div | Rem | Min | Max | Shl | Shr, ..) | ExprKind::Unary(Unary::Abs, _)
                if operands.overflows =>
            {
                let least = if operands.long_literal { Width::Bits64 } else { Width::Bits32 };
                width.max(least).min(if divides { Width::Bits64 } else { Width::Subscript })
            }
            _ => width,
        }
    }

    fn warn_of_hash(&self) {
        let file = self.checker.files[self.at.file];
        let line = self.checker.context.program.sources[file.0].line_range(self.at.line as usize);
        self.checker.warn(
            Span { file, start: line.start, end: line.end },
            "a product of integer elements wraps to their type before `%` takes it, as in a hash",
            "convert a factor with `as int` for the exact product, or the product to its own type to keep this",
        );
    }

    /// The width in which a variable's value is computed.
    fn width_of_var(&self, id: VarId) -> Width {
        let need = self.needs.get(&id).copied().unwrap_or(Width::Own);
        let is_free = self.known.of_var(id).overflows || self.checker.op.vars[id.0].ty == Type::Index;
        if is_free { need } else { need.min(Width::Own) }
    }

    fn type_of_var(&self, id: VarId) -> Type {
        self.widened(&self.checker.op.vars[id.0].ty, self.width_of_var(id))
    }

    /// The type that holds `width` bits of an integer. It leaves floats as they are.
    fn widened(&self, ty: &Type, width: Width) -> Type {
        let least = if width == Width::Bits32 { DType::I32 } else { DType::I64 };
        match ty {
            Type::Value(elem) if width > Width::Own && (self.checker.can_wrap(ty) || *ty == Type::BOOL) => {
                self.checker.value_type(&Elem::Promote(elem.clone().into(), Elem::Fixed(least).into()))
            }
            Type::Value(elem) => self.checker.value_type(elem),
            _ => ty.clone(),
        }
    }

    fn convert(&self, expr: &mut Expr, ty: &Type) {
        *expr = self.checker.widen(mem::replace(expr, Expr::from(0)), ty);
    }
}
