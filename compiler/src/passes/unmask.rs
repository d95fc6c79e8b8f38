//! Moves a `dot` out of the masks round it. A tile is multiplied as a whole, so the mask is left to the stores.

use std::collections::BTreeSet;
use std::mem;

use gk_ir::{ExprKind, Stmt, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter};

impl Rewriter<'_> {
    pub fn unmask(&mut self, draft: &mut Draft) {
        let coords = draft.coords().into_iter().map(|(coord, _)| coord.var).collect();
        self.unmask_block(&mut draft.body, &coords);
    }

    fn unmask_block(&mut self, block: &mut Vec<Stmt>, coords: &BTreeSet<VarId>) {
        for mut stmt in mem::take(block) {
            if let Stmt::If(_, condition, then, otherwise) = &mut stmt
                && !matches!(condition.kind, ExprKind::Present(_))
            {
                for side in [then, otherwise] {
                    self.unmask_block(side, coords);
                    block.extend(self.take_products(side, coords));
                }
            }
            block.push(stmt);
        }
    }

    /// Removes the `dot`s of one side of a condition, with the `let`s that they need, if those can run anywhere.
    fn take_products(&mut self, side: &mut Vec<Stmt>, coords: &BTreeSet<VarId>) -> Vec<Stmt> {
        let mut live = side.iter().filter(|stmt| self.is_product(stmt)).filter_map(Stmt::declared).collect();
        let mut moved = self.needed(side, &mut live, false);
        let is_constant = |stmt: &Stmt| stmt.declared().is_some_and(|id| !self.is_mutable(id));
        if moved.is_empty()
            || !moved.iter().all(is_constant)
            || !live.is_disjoint(&Stmt::assigned_outside(side))
            || !self.has_bounded_loops(&moved, coords)
        {
            return Vec::new();
        }
        side.retain(|stmt| !stmt.declared().is_some_and(|id| live.contains(&id)));
        self.speculate(&mut moved);
        self.rewrites.insert(Rewrite::Plain);
        moved
    }

    /// Whether no extent in some statements comes from a tensor. Without its mask, such a loop might never end.
    pub fn has_bounded_loops(&self, body: &[Stmt], coords: &BTreeSet<VarId>) -> bool {
        let (mut coords, mut bounded) = (coords.clone(), true);
        for stmt in body {
            stmt.walk(&mut |inner| {
                let mut extents = inner.coords().iter().flat_map(|coord| &coord.extent);
                bounded &= extents.all(|extent| self.follows_from(extent, |id| coords.contains(&id)));
                coords.extend(inner.coords().iter().map(|coord| coord.var));
            });
        }
        bounded
    }
}
