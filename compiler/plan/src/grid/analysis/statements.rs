//! Follows a grid's statements.

use gk_ir::{Expr, Stmt, VarId};

use super::Pass;
use super::form::Form;
use super::place::Guard;
use crate::grid::GridError;

impl Pass<'_> {
    pub(super) fn grid(&mut self) {
        let grid = &self.bound.grid;
        let coords = self.declare(grid.coords(), true);
        if i64::try_from(super::loops::trips(&coords).most).is_err() {
            self.fail(grid.at, |at| GridError::Overflow { at });
        }
        self.within(&coords, |pass| pass.body(&grid.body));
    }

    pub(super) fn body(&mut self, body: &[Stmt]) {
        let outer = self.at;
        for stmt in body {
            self.at = stmt.location();
            match stmt {
                Stmt::Let(_, var, value) | Stmt::Assign(_, var, value) => {
                    let value = self.expr(value);
                    self.set(*var, value);
                }
                Stmt::Store(_, access, value) => {
                    self.expr(value);
                    self.access(*access, true);
                }
                Stmt::If(_, condition, then, otherwise) => self.branch(stmt, condition, then, otherwise),
                Stmt::For(_, coords, body) => self.ordered_loop(stmt, coords, body),
                Stmt::Grid(_, coords, body) => {
                    let coords = self.declare(coords, true);
                    self.within(&coords, |pass| pass.body(body));
                }
                Stmt::Reduce(_, var, reduction) => self.reduction(*var, reduction),
            }
        }
        self.at = outer;
    }

    pub(super) fn set(&mut self, var: VarId, value: Form) {
        self.depend(var, &value);
        self.values[var.0] = Some(value);
    }

    fn depend(&mut self, var: VarId, on: &Form) {
        self.dependencies[var.0].extend(on.atoms().flat_map(|atom| &self.atoms.list[atom.0].depends_on));
    }

    /// The variables from outside `stmt` that it assigns to, with their values before it.
    pub(super) fn assigned(&self, stmt: &Stmt) -> Vec<(VarId, Form)> {
        let mut assigned: Vec<(VarId, Form)> = Vec::new();
        stmt.walk(&mut |inner| {
            if let Stmt::Assign(_, var, _) = inner
                && let Some(value) = &self.values[var.0]
                && assigned.iter().all(|(other, _)| other != var)
            {
                assigned.push((*var, value.clone()));
            }
        });
        assigned
    }

    /// Calls `visit` where `condition` holds, unless it never does.
    pub(super) fn guarded<T>(
        &mut self,
        condition: &Form,
        is_mask: bool,
        visit: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        if condition.as_constant() == Some(0) {
            return None;
        }
        self.place.guards.push(Guard { condition: condition.clone(), facts: self.atoms.facts(condition), is_mask });
        let result = visit(self);
        self.place.guards.pop();
        Some(result)
    }

    fn branch(&mut self, stmt: &Stmt, condition: &Expr, then: &[Stmt], otherwise: &[Stmt]) {
        let condition = self.expr(condition);
        let mut others = self.assigned(stmt);
        self.guarded(&condition, true, |pass| pass.body(then));
        for (var, other) in &mut others {
            *other = self.values[var.0].replace(std::mem::take(other)).unwrap_or_default();
        }
        if !otherwise.is_empty() {
            self.guarded(&condition.not(), false, |pass| pass.body(otherwise));
        }
        for (var, if_true) in others {
            let if_false = self.values[var.0].take().unwrap_or_default();
            self.depend(var, &condition);
            let value = self.atoms.select(&condition, &if_true, &if_false);
            self.set(var, value);
        }
    }
}
