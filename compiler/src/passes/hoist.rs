//! Takes out of a grid the `dot`s that it cannot keep, and the reductions that many of its points would each repeat.

use std::collections::BTreeSet;

use gk_ir::{Stmt, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter};
use super::materialize::holder;

impl Rewriter<'_> {
    /// `kept` are the `dot`s that stay.
    pub fn hoist(&mut self, draft: &mut Draft, kept: &[VarId]) {
        if kept.is_empty() && self.recipe.share && self.nest(draft).is_some() {
            self.rewrites.extend([Rewrite::Plain, Rewrite::Shared]);
            return;
        }
        for result in draft.reductions().into_iter().filter(|result| !kept.contains(result)) {
            // It may have gone with an earlier one.
            let Some((site, reduction)) = draft.find(result) else { continue };
            let site = site.after(result, reduction);
            if !site.before.last().is_some_and(|stmt| self.is_product(stmt))
                && self.unused_coords(draft, result).is_empty()
            {
                continue;
            }
            let gk_ir::Var { name, ty, .. } = self.op.vars[result.0].clone();
            let name = format!("{name}s");
            if let Some(load) = self.materialize(&site, &self.var(result), &holder(&ty), &ty, &[], &name) {
                draft.change(result, |stmt| *stmt = Stmt::Let(site.at, result, load.clone()));
                self.prune(draft);
            }
        }
    }

    /// If all the reductions ignore the same coordinates, makes those a nested grid that runs after them.
    fn nest(&mut self, draft: &mut Draft) -> Option<()> {
        let reductions = draft.reductions();
        let unused = self.unused_coords(draft, *reductions.first()?);
        let (inner, outer): (Vec<_>, Vec<_>) =
            draft.coords().into_iter().partition(|(coord, _)| unused.contains(&coord.var));
        let mut inside: BTreeSet<_> = unused.iter().copied().collect();
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for stmt in &draft.body {
            let is_constant = stmt.declared().is_some_and(|id| !self.is_mutable(id));
            if is_constant && self.variables_in(std::slice::from_ref(stmt)).is_disjoint(&inside) {
                before.push(stmt.clone());
            } else {
                inside.extend(stmt.declared());
                after.push(stmt.clone());
            }
        }
        let is_alike = |stmt: &Stmt| matches!(stmt, Stmt::Reduce(_, id, _) if self.unused_coords(draft, *id) == unused);
        let fits = before.iter().filter(|stmt| is_alike(stmt) && !self.is_product(stmt)).count() == reductions.len();
        if inner.is_empty() || outer.is_empty() || !fits {
            return None;
        }
        before.push(Stmt::Grid(draft.at, inner.into_iter().map(|(coord, _)| coord).collect(), after));
        *draft = Draft::new(draft.at, outer, before);
        Some(())
    }
}
