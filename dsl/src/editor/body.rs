//! The names that statements and expressions declare and use.

use std::ops::Range;

use super::index::Kind;
use super::items::fresh_signature;
use super::resolver::{Namespace, Resolver};
use crate::syntax::{self, Block, Conditional, Elem, Expr, ExprKind, Fresh, Piece, StmtKind};

impl<'a> Resolver<'a> {
    fn block(&mut self, block: &'a Block) {
        self.statements(block, block.span.end - 1, &[]);
    }

    /// Walks a block, whose names last until `end` and can also be used `elsewhere`.
    pub fn statements(&mut self, block: &'a Block, end: usize, elsewhere: &[Range<usize>]) {
        let after = |start: usize| elsewhere.iter().cloned().chain(std::iter::once(start..end)).collect::<Vec<_>>();
        for statement in &block.statements {
            match &statement.kind {
                StmtKind::Declare(declare) => {
                    declare.ty.iter().for_each(|ty| self.elem(ty));
                    self.exprs(declare.sizes.iter().flatten().chain([&declare.value]));
                    let word = if declare.mutable { "var " } else { "let " };
                    for name in declare.pattern.binders.iter().map(|binder| &binder.name) {
                        // A `let` of an input's size checks it, and declares nothing.
                        let earlier = self.find(name, Namespace::Value).map(|id| self.index.symbols[id].kind);
                        if earlier == Some(Kind::Size) && !declare.mutable && !self.in_function {
                            self.refer(name, Namespace::Value);
                        } else {
                            self.declare_typed(word, name, Kind::Local, &after(declare.value.span.end));
                        }
                    }
                }
                StmtKind::Assign(target, _, value) => self.exprs([target, value]),
                StmtKind::Require(condition, message) => {
                    self.expr(condition);
                    self.exprs(message.iter().filter_map(|piece| match piece {
                        Piece::Value(value) => Some(value),
                        Piece::Text(_) => None,
                    }));
                }
                StmtKind::Tune(tune) => {
                    self.declare_typed("tune ", &tune.name, Kind::Local, &after(tune.name.span.end));
                    self.exprs(tune.choices.iter().chain(&tune.condition));
                }
                StmtKind::Scratch(fresh) => {
                    self.fresh(fresh);
                    let signature = format!("scratch {}", fresh_signature(self.program, fresh));
                    self.declare(&fresh.name, Kind::Local, signature, &after(fresh.ty.span.end));
                }
                StmtKind::Grid(axes, body) => {
                    self.exprs(axes.iter().flat_map(|axis| &axis.by));
                    self.over(axes.iter().map(|axis| &axis.range), body);
                }
                StmtKind::For(ranges, body) => self.over(ranges, body),
                StmtKind::Scan(range, body) => self.over([range], body),
                StmtKind::Mask(condition, body) => {
                    self.expr(condition);
                    self.block(body);
                }
                StmtKind::If(conditional) => self.conditional(conditional),
                StmtKind::Stray(value) => self.expr(value),
            }
        }
        self.exprs(&block.results);
    }

    fn over(&mut self, ranges: impl IntoIterator<Item = &'a syntax::Range>, body: &'a Block) {
        let scope = body.span.start..body.span.end - 1;
        for range in ranges {
            self.expr(&range.extent);
            for binder in &range.pattern.binders {
                self.declare_typed("", &binder.name, Kind::Local, std::slice::from_ref(&scope));
            }
        }
        self.block(body);
    }

    fn conditional(&mut self, conditional: &'a Conditional) {
        self.expr(&conditional.condition);
        self.block(&conditional.then);
        conditional.otherwise.iter().for_each(|block| self.block(block));
    }

    pub fn fresh(&mut self, fresh: &'a Fresh) {
        self.elem(&fresh.ty.elem);
        self.exprs(fresh.ty.dims.iter().chain(&fresh.fill));
        fresh.like.iter().for_each(|like| self.refer(like, Namespace::Value));
    }

    pub fn elem(&mut self, elem: &'a Elem) {
        self.refer(&elem.name, Namespace::Type);
        elem.arguments.iter().for_each(|argument| self.elem(argument));
    }

    pub fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    pub fn expr(&mut self, expr: &'a Expr) {
        match &expr.kind {
            ExprKind::Number(_) | ExprKind::Field(..) => {}
            ExprKind::Name(name) | ExprKind::Spread(name) => self.refer(name, Namespace::Value),
            ExprKind::Paren(inner) | ExprKind::Unary(_, inner) | ExprKind::Complement(inner) => self.expr(inner),
            ExprKind::Tuple(parts) | ExprKind::List(parts) => self.exprs(parts),
            ExprKind::Binary(_, a, b) | ExprKind::OrAbsent(a, b) => self.exprs([&**a, &**b]),
            ExprKind::Cast(value, ty) => {
                self.expr(value);
                self.elem(ty);
            }
            ExprKind::Call(name, arguments) => {
                self.refer(name, Namespace::Function);
                self.exprs(arguments);
            }
            ExprKind::Index(index) => {
                self.exprs([&index.tensor].into_iter().chain(&index.subscripts).chain(&index.outside));
            }
            ExprKind::If(conditional) => self.conditional(conditional),
            ExprKind::Reduce(_, ranges, body) => self.over(ranges, body),
        }
    }
}
