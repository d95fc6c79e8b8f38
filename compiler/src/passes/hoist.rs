//! Takes out of a grid the `dot`s that it cannot keep, and the reductions that many of its points would each repeat.

use std::collections::BTreeSet;

use gk_ir::{Expr, Stmt, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var};
use super::materialize::holder;
use super::slice::Site;

/// How many `let`s after a reduction can leave with it.
const LONGEST_FINISH: usize = 8;

impl Rewriter<'_> {
    /// `kept` are the `dot`s that stay.
    pub fn hoist(&mut self, draft: &mut Draft, kept: &[VarId]) {
        if kept.is_empty() && draft.sweep.is_none() && self.recipe.share && self.nest(draft).is_some() {
            self.rewrites.extend([Rewrite::Plain, Rewrite::Shared]);
            return;
        }
        while self.hoist_together(draft, kept).is_some() {}
        for result in draft.reductions().into_iter().filter(|result| !kept.contains(result)) {
            if !self.unused_coords(draft, result).is_empty() {
                self.hoist_finished(draft, result);
            }
            // It may have gone by now.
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

    /// Gives `dot`s that can share a tile one grid.
    fn hoist_together(&mut self, draft: &mut Draft, kept: &[VarId]) -> Option<()> {
        let dots = self.main_dots(draft, kept);
        let (mut body, coords) = (self.needed(&draft.body, &mut dots.iter().copied().collect(), false), draft.coords());
        let is_plain = body.iter().all(|stmt| stmt.declared().is_some_and(|id| !self.is_mutable(id)));
        if dots.len() < 2 || !is_plain || !self.can_spill(dots.len(), &coords) {
            return None;
        }
        for dot in dots {
            let (store, load) = self.spill(draft.at, dot, &coords);
            body.push(store);
            draft.change(dot, |stmt| *stmt = Stmt::Let(stmt.location(), dot, load.clone()));
        }
        self.split(Draft { body, sweep: None, ..draft.clone() });
        self.prune(draft);
        Some(())
    }

    /// Hoists a reduction together with the arithmetic that finishes it, such as the root of a norm, if it has any.
    fn hoist_finished(&mut self, draft: &mut Draft, result: VarId) -> Option<()> {
        let (position, value) = self.finished(draft, result)?;
        let (site, _) = draft.find(result)?;
        let site = Site { coords: draft.coords(), before: draft.body[..position].to_vec(), ..site };
        let name = format!("{}s", self.op.vars[result.0].name);
        let load = self.materialize(&site, &value, &holder(&value.ty), &value.ty, &[], &name)?;
        self.rewrite_statement(&mut draft.body[position], &mut |_, expr| (*expr == value).then(|| load.clone()));
        self.prune(draft);
        Some(())
    }

    /// The last value that follows from a result alone, through `let`s that have one use each, and its statement.
    fn finished(&self, draft: &Draft, result: VarId) -> Option<(usize, Expr)> {
        draft.body.iter().find(|stmt| stmt.declared() == Some(result))?;
        let (mut found, mut current) = (None, result);
        for _ in 0..LONGEST_FINISH {
            let uses = |(_, stmt): &(usize, &Stmt)| self.variables_in(std::slice::from_ref(stmt)).contains(&current);
            let users: Vec<_> = draft.body.iter().enumerate().filter(uses).collect();
            let [(position, stmt @ (Stmt::Let(_, _, value) | Stmt::Store(_, _, value)))] = users[..] else { break };
            let mut largest = None;
            value.walk(&mut |part| {
                let own = self.variables(part).into_iter().filter(|&id| !self.is_host(id));
                if largest.is_none() && part.ty == self.op.vars[result.0].ty && own.eq([current]) {
                    largest = Some(part.clone());
                }
            });
            let Some(part) = largest.filter(|part| as_var(part).is_none()) else { break };
            let named = stmt.declared().filter(|&id| part == *value && !self.is_mutable(id));
            found = Some((position, part));
            let Some(next) = named else { break };
            current = next;
        }
        found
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
