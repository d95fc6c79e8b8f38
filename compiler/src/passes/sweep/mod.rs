//! Computes reductions over the same points in one pass, as a [`Sweep`].
//!
//! A `dot` that several of them repeat is computed once. A reduction that uses an earlier one's result joins in if algebra
//! can take that result out of its term. So attention needs no scores in memory, and a variance one look at its data.
//!
//! | Module | Does |
//! |---|---|
//! | `group` | Finds the reductions, and writes their terms over one set of coordinates |
//! | `algebra` | Takes earlier results out of a term |
//! | `range` | Turns extents and conditions into the first and the last point that count |
//! | `emit` | Writes the loop |
//! | `nest` | Joins nested grids to the grid round them |

mod algebra;
mod emit;
mod group;
mod nest;
mod range;

use std::collections::BTreeSet;

use gk_ir::{Coord, Expr, ExprKind, Stmt, Sweep, Term, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter};
use super::slice::{Site, stores};

/// A draft's body with a sweep in the place of some statements.
struct Swept {
    /// The constants that the loop needs, the declarations of its totals, and last the loop.
    head: Vec<Stmt>,
    sweep: Sweep,
    /// The rest of the body.
    rest: Vec<Stmt>,
    /// Whether a `dot` in the loop makes the factor of a total that is a `dot`.
    is_chain: bool,
}

impl Rewriter<'_> {
    /// Launches grids that do what a draft does, one of them with a sweep, if it has reductions that gain by one.
    pub fn sweep(&mut self, draft: &Draft) -> Option<()> {
        let (draft, conditions) = self.with_nested_product(draft).unwrap_or((draft.clone(), Vec::new()));
        let swept = self.find_group(&draft).and_then(|group| self.write_sweep(&draft, group))?;
        let is_chain = swept.is_chain;
        let used = self.variables_in(&swept.head);
        let (own, others): (Vec<_>, Vec<_>) = draft.coords().into_iter().partition(|(c, _)| used.contains(&c.var));
        let is_shared = others.iter().any(|(coord, _)| coord.extent != Some(1.into()));
        let is_alone = !is_shared && !swept.rest.iter().any(|stmt| stmt.contains(Stmt::is_scope));
        let can_go_ahead =
            self.can_spill(swept.sweep.totals.len(), &own) && !(is_shared && swept.head.iter().any(stores));
        if !is_chain && !is_alone && !can_go_ahead {
            return None;
        }

        self.steps.extend(conditions);
        self.rewrites.insert(Rewrite::Sweep);
        // A nested grid that stays after the sweep finds its row in the cache.
        let has_products = draft.body.iter().any(|stmt| stmt.contains(|inner| self.is_product(inner)));
        let stays = self.recipe.share && !is_alone && !is_shared && !has_products && swept.sweep.totals.len() > 1;
        self.rewrites.extend(stays.then_some(Rewrite::Shared));
        if is_chain || is_alone || stays {
            self.launch_sweep(Draft { sweep: Some(swept.sweep), body: [swept.head, swept.rest].concat(), ..draft });
        } else {
            self.launch_ahead(draft, own, swept);
        }
        Some(())
    }

    /// Runs a sweep in a grid of its own, so that it and what follows can each be spread over the card.
    fn launch_ahead(&mut self, draft: Draft, coords: Vec<(Coord, bool)>, Swept { head, sweep, rest, .. }: Swept) {
        let (wanted, mut first) = (self.variables_in(&rest), head.clone());
        let is_constant = |stmt: &Stmt| stmt.declared().is_some_and(|id| !self.is_mutable(id));
        let mut second: Vec<_> = head.into_iter().filter(is_constant).collect();
        let mut loads = Vec::new();
        for total in sweep.totals.iter().filter(|total| wanted.contains(&total.var)) {
            let (store, load) = self.spill(draft.at, total.var, &coords);
            first.push(store);
            loads.push((self.var(total.var), load));
        }
        self.launch_sweep(Draft { sweep: Some(sweep), ..Draft::new(draft.at, coords, first) });

        second.extend(rest);
        self.rewrite_body(&mut second, &mut |_, expr| Some(loads.iter().find(|(total, _)| total == expr)?.1.clone()));
        self.unnested(Draft { body: second, ..draft }).into_iter().for_each(|piece| self.split(piece));
    }

    /// Makes the factors of a sweep's `dot`s plain loads, and moves the other reductions to earlier grids.
    fn launch_sweep(&mut self, mut draft: Draft) {
        self.prune(&mut draft);
        let Some(sweep) = draft.sweep.clone() else { return };
        let Some(Stmt::For(_, coords, body)) = draft.body.iter().find(|stmt| sweep.is_loop(stmt)).cloned() else {
            return;
        };
        let products = body.iter().filter(|stmt| self.is_product(stmt)).filter_map(Stmt::declared);
        let swept: Vec<_> = coords.iter().map(|coord| coord.var).collect();
        let dots: Vec<_> = products.filter(|&dot| self.is_matrix_product(&draft, dot, &swept)).collect();
        dots.iter().for_each(|&dot| self.load_factors(&mut draft, dot));
        for total in sweep.totals.iter().filter(|_| !dots.is_empty()) {
            if let [_, Expr { kind: ExprKind::Var(factor), .. }] = total.factors[..] {
                self.load_second_factor(&mut draft, factor, &swept);
            }
        }
        self.hoist(&mut draft, &dots);
        self.launch(draft);
    }

    /// Whether a `dot` in a sweep moves with it, and has a factor that does not.
    fn is_matrix_product(&self, draft: &Draft, dot: VarId, swept: &[VarId]) -> bool {
        let Some((site, reduction)) = draft.find(dot) else { return false };
        let (site, Term::Dot(left, right)) = (site.inside(reduction), &reduction.term) else { return false };
        let swept = BTreeSet::from_iter(swept.iter().copied());
        let [left, right] = [left, right].map(|factor| self.slice(&site.before, factor).1.is_disjoint(&swept));
        left != right
    }

    fn load_second_factor(&mut self, draft: &mut Draft, factor: VarId, swept: &[VarId]) -> Option<()> {
        let (site, Stmt::Let(at, _, value)) = draft.declaration(factor)? else { return None };
        let (at, site) = (*at, Site { carried: BTreeSet::new(), ..site });
        let load = self.as_load(&site, &value.clone(), &self.storage(&site, value)?, swept);
        draft.change(factor, |stmt| *stmt = Stmt::Let(at, factor, load.clone()));
        self.prune(draft);
        Some(())
    }
}
