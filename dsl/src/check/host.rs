//! An op's body, and the statements that run on the host.

use gk_ir::{Expr, ExprKind, Piece, Role, Step, Type};

use super::value::Value;
use super::{Checked, Checker, Formula, Place, all};
use crate::diagnostic::Error;
use crate::source::Span;
use crate::syntax::{self, Name, StmtKind};

impl Checker<'_> {
    /// Outputs are made just before the first grid, so their sizes can use every `let` above it.
    pub fn body(&mut self) {
        let syntax::Op { body, outputs, .. } = self.syntax;
        let first_launch = body.statements.iter().position(launches).unwrap_or(body.statements.len());
        let (setup, rest) = body.statements.split_at(first_launch);
        for output in outputs {
            self.scopes.too_early.push((output.name.text.clone(), "an output can only be stored to, in a grid"));
        }
        self.statements(setup);
        self.check_optional_sizes_agree();
        for output in outputs {
            let id = self.fresh(output);
            self.op.outputs.extend(id);
        }
        self.statements(rest);
        self.refuse_results(body);
        self.op.steps = std::mem::take(&mut self.steps);

        // After a mistake, the store may be in a statement that was given up on.
        if self.mistakes.get() == 0 && self.context.broken.borrow().is_empty() && self.spend(0).is_ok() {
            self.check_outputs_are_stored();
        }
    }

    fn check_outputs_are_stored(&self) {
        for &id in &self.op.outputs {
            let tensor = &self.op.tensors[id.0];
            if matches!(tensor.role, Role::Fresh { fill: None, .. }) && !self.stored.contains(&id) {
                let error = Error::new(self.declarations[id.0], format!("nothing is stored to `{}`", tensor.name));
                self.report(error.hint("store to it in a grid, or fill it with `= 0`"));
            }
        }
        for id in self.op.updated.iter().filter(|id| !self.stored.contains(id)) {
            let message = format!("nothing is stored to `{}`", self.op.tensors[id.0].name);
            self.report(
                Error::new(self.declarations[id.0], message).hint("store to it in a grid, or remove its `mut`"),
            );
        }
    }

    pub fn require_host(&self, span: Span, what: &str) -> Checked<()> {
        match self.place {
            Place::Host => Ok(()),
            Place::Grid => self.fail(span, format!("{what} cannot be inside a grid"), "move it above the grid"),
            Place::Formula(formula) => {
                let message = format!("{what} cannot be in {}", formula.describe());
                self.fail(span, message, "compute the value with a `let` in the op's body")
            }
        }
    }

    pub fn push_if(&mut self, condition: Expr, then: Vec<Step>, otherwise: Vec<Step>, span: Span) -> Checked<()> {
        let step = Step::If(self.location(span), condition, then, otherwise);
        self.limit_blocks(nesting(&step), span)?;
        self.steps.push(step);
        Ok(())
    }

    pub fn require(&mut self, condition: &syntax::Expr, message: &[syntax::Piece], head: Span) -> Checked<()> {
        self.require_host(head, "`require`")?;
        let condition = self.expect(condition, &Type::BOOL);
        let pieces = self.at(Place::Formula(Formula::Message), |checker| all(message.iter().map(|p| checker.piece(p))));
        let at = self.location(head);
        self.steps.push(Step::Require(at, condition?, pieces?.concat()));
        Ok(())
    }

    fn piece(&mut self, piece: &syntax::Piece) -> Checked<Vec<Piece>> {
        let expr = match piece {
            syntax::Piece::Text(text) => {
                self.spend(text.len() / 16)?;
                return Ok(vec![Piece::Text(text.clone())]);
            }
            syntax::Piece::Value(expr) => expr,
        };
        let value = self.expr(expr)?;
        let show = |value| self.as_scalar(value, expr.span).map(|scalar| Piece::Value(scalar.expr));
        let Value::Tuple(parts) = value else { return Ok(vec![show(value)?]) };
        let mut pieces = Vec::new();
        for part in parts {
            pieces.extend([Piece::Text(if pieces.is_empty() { "(" } else { ", " }.to_owned()), show(part)?]);
        }
        pieces.push(Piece::Text(")".to_owned()));
        Ok(pieces)
    }

    /// `let` of a size that an input binds.
    pub fn check_size(&mut self, name: &Name, value: Value, span: Span) -> Checked<()> {
        if self.place != Place::Host {
            let message = format!("`{}` is the size of an input", name.text);
            return self.fail(name.span, message, "choose another name, or check the size above the grid");
        }
        let expected = self.convert(self.as_scalar(value, span)?, &Type::Index, span)?;
        let (at, size) = (self.location(name.span), self.lookup(name)?);
        if let ExprKind::Var(id) = self.as_scalar(size, name.span)?.expr.kind {
            self.steps.push(Step::Check(at, id, expected));
        }
        Ok(())
    }
}

fn launches(statement: &syntax::Stmt) -> bool {
    match &statement.kind {
        StmtKind::Grid(..) => true,
        StmtKind::If(branch) => branch.otherwise.iter().chain([&branch.then]).flat_map(|b| &b.statements).any(launches),
        _ => false,
    }
}

fn nesting(step: &Step) -> usize {
    match step {
        Step::If(_, _, then, otherwise) => 1 + then.iter().chain(otherwise).map(nesting).max().unwrap_or(0),
        _ => 0,
    }
}
