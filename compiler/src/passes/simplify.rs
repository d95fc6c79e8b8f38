//! Brings a grid to the shape that the other passes look for, whichever way its author chose to write it.

use std::collections::HashMap;
use std::{mem, slice};

use gk_ir::{Expr, ExprKind, Stmt, Type, VarId};

use super::draft::{Draft, Rewriter, as_var};

/// A `let` of more operations than this stays a `let`, so that a chain of them cannot grow exponentially.
const LARGEST_INLINED: usize = 32;

impl Rewriter<'_> {
    pub fn simplify(&mut self, draft: &mut Draft) {
        let mut assignments = HashMap::<VarId, usize>::new();
        for stmt in &draft.body {
            stmt.walk(&mut |inner| {
                if let Stmt::Assign(_, id, _) = inner {
                    *assignments.entry(*id).or_default() += 1;
                }
            });
        }
        Simplifier { rewriter: self, assignments, values: HashMap::new() }.block(&mut draft.body);
    }
}

struct Simplifier<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    /// By `var`, how many statements assign it.
    assignments: HashMap<VarId, usize>,
    /// What to put in the place of a variable.
    values: HashMap<VarId, Expr>,
}

impl Simplifier<'_, '_> {
    fn block(&mut self, block: &mut Vec<Stmt>) {
        for mut stmt in mem::take(block) {
            stmt.blocks_mut().into_iter().for_each(|inner| self.block(inner));
            self.rewriter.rewrite_statement(&mut stmt, &mut |_, expr| self.values.get(&as_var(expr)?).cloned());
            if self.choose(block, &stmt).is_none() {
                self.push(block, stmt);
            }
        }
    }

    /// Keeps a statement, unless it is a small `let` of index arithmetic, which is inlined.
    fn push(&mut self, block: &mut Vec<Stmt>, stmt: Stmt) {
        if let Stmt::Let(_, id, value) = &stmt
            && [Type::Index, Type::BOOL].contains(&value.ty)
            && !self.rewriter.is_mutable(*id)
            && self.rewriter.follows_from(value, |used| !self.rewriter.is_mutable(used))
            && size(value) <= LARGEST_INLINED
        {
            self.values.insert(*id, value.clone());
        } else {
            block.push(stmt);
        }
    }

    /// Turns `var v = 0; if c { v = a; } else { v = b; }` into `let v = if c { a } else { b };`. The `let`s and
    /// `dot`s in the two sides go before it.
    fn choose(&mut self, block: &mut Vec<Stmt>, stmt: &Stmt) -> Option<()> {
        let Stmt::If(at, condition, then, otherwise) = stmt else { return None };
        let Some(Stmt::Assign(_, id, _)) = then.last() else { return None };
        let declared = block.iter().rposition(|stmt| stmt.declared() == Some(*id))?;
        let Stmt::Let(_, _, first @ Expr { kind: ExprKind::Int(_) | ExprKind::Float(_), .. }) = block[declared].clone()
        else {
            return None;
        };
        let mut lets = Vec::new();
        let mut side = |side: &[Stmt]| match side {
            [] => Some(first.clone()),
            [before @ .., Stmt::Assign(_, assigned, value)] if assigned == id => {
                lets.extend_from_slice(before);
                Some(value.clone())
            }
            _ => None,
        };
        let (a, b) = (side(then)?, side(otherwise)?);
        let is_read = |body: &[Stmt]| self.rewriter.variables_in(body).contains(id);
        let can_move = |stmt: &Stmt| match stmt {
            Stmt::Let(_, id, _) => !self.rewriter.is_mutable(*id),
            _ => self.rewriter.is_product(stmt) && self.rewriter.has_bounded_loops(slice::from_ref(stmt), &[].into()),
        };
        let is_simple = lets.iter().all(can_move)
            && self.assignments[id] == 1 + usize::from(!otherwise.is_empty())
            && !is_read(&block[declared..])
            && !is_read(slice::from_ref(stmt))
            && !matches!(condition.kind, ExprKind::Present(_));
        if !is_simple {
            return None;
        }

        block.remove(declared);
        self.rewriter.speculate(&mut lets);
        block.extend(lets);
        let gk_ir::Var { name, ty, .. } = self.rewriter.op.vars[id.0].clone();
        let chosen = self.rewriter.op.declare(&name, ty.clone(), false);
        self.push(block, Stmt::Let(*at, chosen, Expr::select(condition.clone(), a, b, ty)));
        let value = self.values.get(&chosen).cloned().unwrap_or_else(|| self.rewriter.var(chosen));
        self.values.insert(*id, value);
        Some(())
    }
}

pub fn size(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(size).sum::<usize>()
}
