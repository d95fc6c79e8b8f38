//! Statements: where each may stand, and those that declare, assign, branch and loop.

use gk_ir::{Binary, Expr, ExprKind as Ir, Stmt, Type, VarId};

use super::scope::{Entry, Fence, Role};
use super::types::ScalarType;
use super::value::{Scalar, Value};
use super::{Checked, Checker, Place, all};
use crate::diagnostic::Error;
use crate::source::Span;
use crate::syntax::{self, Block, Declare, ExprKind, Index, Name, StmtKind};

impl Checker<'_> {
    pub fn statements(&mut self, statements: &[syntax::Stmt]) {
        for statement in statements {
            // The mistake is in the report, and the next statement may have its own.
            let _ = self.descend(statement.head, |checker| checker.statement(statement));
        }
    }

    /// A block that has no value.
    pub fn block(&mut self, block: &Block) {
        self.statements(&block.statements);
        self.refuse_results(block);
    }

    pub fn refuse_results(&self, block: &Block) {
        if let Some(result) = block.results.first() {
            let _ = self.unused(result);
        }
    }

    fn unused(&self, value: &syntax::Expr) -> Checked<()> {
        self.fail(value.span, "this value is not used", "store it, or name it with `let`")
    }

    fn statement(&mut self, statement: &syntax::Stmt) -> Checked<()> {
        let head = statement.head;
        match &statement.kind {
            StmtKind::Declare(declare) => self.declaration(declare, head),
            StmtKind::Assign(target, operator, value) => match &target.kind {
                ExprKind::Name(name) => self.assign(name, None, *operator, value),
                ExprKind::Index(index) if let Some((name, _)) = self.array(&index.tensor) => {
                    self.assign(name, Some(index), *operator, value)
                }
                ExprKind::Index(index) => self.store(index, *operator, value),
                _ => self.fail(head, "this cannot be assigned", "assign a `var`, or an element of a tensor"),
            },
            StmtKind::Require(condition, message) => self.require(condition, message, head),
            StmtKind::Tune(tune) => self.tune(tune, head),
            StmtKind::Scratch(fresh) => self.scratch(fresh, head),
            StmtKind::Grid(axes, body) if self.place == Place::Grid => self.nested_grid(axes, body, head),
            StmtKind::Grid(axes, body) => self.grid(axes, body, head),
            StmtKind::For(ranges, body) => self.for_loop(ranges, body, head),
            StmtKind::Scan(range, body) => self.scan(range, body, head),
            StmtKind::Mask(condition, body) => {
                self.require_grid(head, "`mask`")?;
                self.if_statement(condition, body, None, head)
            }
            StmtKind::If(branch) => self.if_statement(&branch.condition, &branch.then, branch.otherwise.as_ref(), head),
            StmtKind::Stray(value) => self.unused(value),
        }
    }

    pub fn require_effects(&self, span: Span, what: &str) -> Checked<()> {
        if self.scopes.in_expression() {
            let hint = "a `fn`, a reduction and an `if` with a value have no effects";
            return self.fail(span, format!("{what} cannot be inside an expression"), hint);
        }
        Ok(())
    }

    /// Adds a statement that holds others to the grid.
    pub fn push_block(&mut self, stmt: Stmt, span: Span) -> Checked<()> {
        self.limit_blocks(nesting(&stmt), span)?;
        self.stmts.push(stmt);
        Ok(())
    }

    fn declaration(&mut self, declare: &Declare, head: Span) -> Checked<()> {
        let first_new = self.op.vars.len();
        let allowed = if declare.mutable { self.require_grid(head, "`var`") } else { Ok(()) };
        let ty = declare.ty.as_ref().map(|ty| self.scalar_type(ty)).transpose();
        let length =
            declare.sizes.as_ref().map(|sizes| self.array_length(sizes, declare.mutable, declare.pattern.span));
        let value = length.transpose().and(self.expr(&declare.value));
        let span = declare.value.span;
        let parts = declare.pattern.binders.iter().zip(self.destructure(&declare.pattern, value, span));
        let results = parts.map(|(binder, part)| {
            let name = &binder.name;
            let part = allowed.and(part).and_then(|part| match ty.as_ref().map_err(|reported| *reported)? {
                Some(ty) => self.annotated(part, ty, declare.mutable, span),
                None => Ok(part),
            });
            if declare.mutable {
                let value = part.and_then(|part| match length.transpose()? {
                    Some(length) => self.new_array(name, length, part, span),
                    None => {
                        self.new_mutable(name, part, span).map(|id| Expr::var(id, self.op.vars[id.0].ty.clone()).into())
                    }
                });
                self.declare(name, value, Role::Var);
            } else if self.scopes.get(&name.text).is_some_and(|entry| entry.role == Role::Size) {
                return self.check_size(name, part?, span);
            } else {
                let value = part.map(|part| self.name_value(name, part, first_new));
                self.declare(name, value.clone(), Role::Plain);
                self.check_optional_sizes(name, value)?;
            }
            Ok(())
        });
        all(results).map(drop)
    }

    fn annotated(&self, value: Value, ty: &ScalarType, mutable: bool, span: Span) -> Checked<Value> {
        let scalar = self.as_scalar(value, span)?;
        let adaptive = scalar.adaptive && !mutable && matches!(ty, ScalarType::Float);
        let expr = self.convert(scalar, &self.held_type(ty), span)?;
        self.check_literals_fit(&expr, span)?;
        Ok(Scalar { expr: if mutable { expr } else { self.wrapped(expr) }, adaptive }.into())
    }

    /// Holds the value of a `let`. A variable that was made just for it, as a reduction's is, takes the name instead.
    fn name_value(&mut self, name: &Name, value: Value, first_new: usize) -> Value {
        let value = self.hold(&name.text, value, name.span);
        if let Value::Scalar(Scalar { expr: Expr { kind: Ir::Var(id), .. }, .. }) = &value
            && id.0 >= first_new
            && name.text != "_"
        {
            self.op.vars[id.0].name.clone_from(&name.text);
        }
        value
    }

    pub fn new_mutable(&mut self, name: &Name, value: Value, span: Span) -> Checked<VarId> {
        let Scalar { expr, adaptive } = self.as_scalar(value, span)?;
        if adaptive && expr.ty == Type::FLOAT {
            let hint = format!("say which float it holds, as in `var {}: acc(T)`", name.text);
            return self.fail(name.span, format!("`{}` needs a type", name.text), hint);
        }
        let ty = self.type_of(&expr);
        let (at, id) = (self.location(name.span), self.new_var(&name.text, ty, true));
        self.stmts.push(Stmt::Let(at, id, expr));
        Ok(id)
    }

    /// With an `index`, it assigns an element of an array.
    fn assign(
        &mut self,
        name: &Name,
        index: Option<&Index>,
        operator: Option<Binary>,
        value: &syntax::Expr,
    ) -> Checked<()> {
        let (target, scalar) = (self.assignable(name, index), self.scalar(value));
        let ((id, declared), mut scalar) = (target?, scalar?);
        let ty = self.op.vars[id.0].ty.clone();
        if ty == Type::Index && !self.converts(&scalar, &ty) {
            let message = format!("`{}` is an `int`, but this is {}", name.text, self.describe(&scalar.into()));
            let advice = format!("give it another type, as in `var {}: acc(T)`", name.text);
            return Err(
                self.report(Error::new(value.span, message).hint("`as int` would convert it").note(declared, advice))
            );
        }
        if let Some(operator) = operator {
            let old = Scalar::typed(Expr::var(id, ty.clone()));
            scalar = self.combine(operator, (old, name.span), (scalar, value.span), name.span.to(value.span))?;
        }
        let (at, expr) = (self.location(name.span), self.convert(scalar, &ty, value.span)?);
        self.limit_height(&expr, value.span)?;
        self.check_literals_fit(&expr, value.span)?;
        self.stmts.push(Stmt::Assign(at, id, expr));
        Ok(())
    }

    /// The `var` that a name stands for, and its declaration.
    fn assignable(&mut self, name: &Name, index: Option<&Index>) -> Checked<(VarId, Span)> {
        let Some(&Entry { ref value, span, role }) = self.scopes.get(&name.text) else {
            return Err(self.report(self.unknown_name(name)));
        };
        let (why, hint) = match (value.clone()?, role, self.scopes.fence_before(&name.text)) {
            (Value::Scalar(Scalar { expr: Expr { kind: Ir::Var(id), .. }, .. }), Role::Var, None) => {
                return Ok((id, span));
            }
            (Value::Array(elements), Role::Var, None) => match index {
                Some(index) => return Ok((self.array_target(&elements, index)?, span)),
                None => ("as a whole", "assign each element, as in `for n in h { h[n] = ..; }`"),
            },
            (_, Role::Var, Some(Fence::Grid)) => {
                ("from a nested grid", "its points run in any order; use `for`, or a reduction such as `sum`")
            }
            (_, Role::Var, _) => ("from inside an expression", "a reduction and an `if` with a value have no effects"),
            (Value::Tensor(_), ..) => ("as a whole", "store each element in a grid, as in `y[i] = ..`"),
            _ => ("because it is not a `var`", "declare it with `var`, inside the grid"),
        };
        let error = Error::new(name.span, format!("cannot assign `{}` {why}", name.text));
        Err(self.report(error.hint(hint).note(span, "declared here")))
    }

    fn if_statement(
        &mut self,
        condition: &syntax::Expr,
        then: &Block,
        otherwise: Option<&Block>,
        head: Span,
    ) -> Checked<()> {
        let condition = self.expect(condition, &Type::BOOL);
        let side = |checker: &mut Self, block: Option<&Block>| {
            block.into_iter().for_each(|block| checker.scoped(None, |checker| checker.block(block)));
        };
        match self.place {
            Place::Grid => {
                let [then, otherwise] = [Some(then), otherwise].map(|block| self.collect_stmts(|c| side(c, block)).0);
                let at = self.location(head);
                self.push_block(Stmt::If(at, condition?, then, otherwise), head)
            }
            _ => {
                self.require_host(head, "an `if` statement")?;
                let [then, otherwise] = [Some(then), otherwise].map(|block| self.collect_steps(|c| side(c, block)).0);
                self.push_if(condition?, then, otherwise, head)
            }
        }
    }

    fn for_loop(&mut self, ranges: &[syntax::Range], body: &Block, head: Span) -> Checked<()> {
        self.require_grid(head, "`for`")?;
        if let Some(range) = self.over_array(ranges) {
            return self.unroll(range, None, |checker| {
                checker.block(body);
                Ok(())
            });
        }
        let (coords, body, ()) = self.over(ranges.iter(), None, |checker| checker.block(body));
        let at = self.location(head);
        self.push_block(Stmt::For(at, coords?, body), head)
    }
}

/// How many blocks deep a statement is.
fn nesting(stmt: &Stmt) -> usize {
    let deepest = |body: &[Stmt]| 1 + body.iter().map(nesting).max().unwrap_or(0);
    match stmt {
        Stmt::If(_, _, then, otherwise) => deepest(then).max(deepest(otherwise)),
        Stmt::For(_, _, body) | Stmt::Grid(_, _, body) => deepest(body),
        Stmt::Reduce(_, _, reduction) => deepest(&reduction.body),
        Stmt::Let(..) | Stmt::Assign(..) | Stmt::Store(..) => 0,
    }
}
