//! Decides how the point schedule runs each loop and reduction, and counts the arithmetic that follows from that.

use gk_ir::Stmt;

use crate::linear::Slot;
use crate::problem::{Problem, Site};
use crate::work;

/// A loop of at most this many points in all is unrolled.
const UNROLLED: i64 = 32;

/// Reductions after so many are not stages. Each stage is another copy of the whole body.
const MOST_STAGES: usize = 12;

/// The least extent that is worth dealing out to a warp.
const LEAST_DEALT: i64 = 16;

/// The shuffles that give a warp one total.
const SHUFFLES: f64 = 6.0;

/// See [`super::shape::Shape`]. Each stage is a scope, with the work of one of its points.
#[derive(Default)]
pub struct Scopes {
    pub stages: Vec<(usize, f64)>,
    pub unrolled: Vec<usize>,
    pub work: f64,
    pub dealt: Vec<Slot>,
    pub dealt_work: f64,
}

pub fn classify(problem: &Problem<'_>) -> Scopes {
    let walk = |dealing: &[Slot]| {
        let mut walk = Walk { problem, dealing, scope: 0, found: Scopes::default() };
        let work = walk.statements(&problem.bound.grid.body, UNROLLED);
        Scopes { work, ..walk.found }
    };
    let scopes = walk(&[]);
    Scopes { dealt_work: if scopes.dealt.is_empty() { scopes.work } else { walk(&scopes.dealt).work }, ..scopes }
}

struct Walk<'w, 'a> {
    problem: &'w Problem<'a>,
    /// The coordinates to count as dealt.
    dealing: &'w [Slot],
    scope: usize,
    found: Scopes,
}

impl Walk<'_, '_> {
    /// `budget` is how many times over these statements' loops may still be unrolled.
    fn statements(&mut self, body: &[Stmt], budget: i64) -> f64 {
        body.iter().map(|stmt| self.statement(stmt, budget)).sum()
    }

    fn statement(&mut self, stmt: &Stmt, budget: i64) -> f64 {
        let own: f64 = stmt.exprs().into_iter().map(work::of).sum();
        let body = match stmt {
            Stmt::Let(..) | Stmt::Store(..) => return own,
            Stmt::Assign(..) => return own + 1.0,
            Stmt::If(_, _, then, other) => return own + self.statements(then, budget) + self.statements(other, budget),
            Stmt::For(_, _, body) | Stmt::Grid(_, _, body) => body,
            Stmt::Reduce(_, _, reduction) => &reduction.body,
        };
        self.scope += 1;
        let (problem, scope) = (self.problem, self.scope);
        if problem.sweep == Some(scope) {
            let work = problem.totals_work() + self.statements(problem.sweep_body(), budget);
            return self.stage(scope, work);
        }
        let reduces = matches!(stmt, Stmt::Reduce(..));
        let (points, own) = (problem.points(scope), own + f64::from(reduces));
        if points <= budget && problem.scopes[scope].slots.iter().all(|&slot| problem.is_fixed(slot)) {
            self.found.unrolled.push(scope);
            return points as f64 * (own + self.statements(body, budget / points.max(1)));
        }
        let inside = |site: &Site| site.is_store && site.scopes.contains(&scope);
        let unordered = problem.live_sites().all(|(_, site)| !inside(site) || problem.stores_alone(site));
        if problem.scopes[scope].at_top
            && points > 0
            && (!matches!(stmt, Stmt::For(..)) || problem.is_scan(scope))
            && unordered
            && self.found.stages.len() < MOST_STAGES
        {
            let work = own + self.statements(body, budget);
            return self.stage(scope, work);
        }
        let before = self.found.dealt.len();
        let turn = own + 4.0 + self.statements(body, budget);
        let is_long = |slot: &Slot| reduces && problem.extent(*slot) >= LEAST_DEALT;
        if let Some(slot) = problem.moving(scope).into_iter().find(is_long) {
            // Threads that are at different terms cannot share a reduction inside those.
            self.found.dealt.truncate(before);
            self.found.dealt.push(slot);
            if self.dealing.contains(&slot) {
                return turns(problem, scope, self.dealing) * turn + SHUFFLES * problem.costs.exchange;
            }
        }
        problem.turns(scope) * turn
    }

    /// A stage's threads may run different numbers of steps, so they share nothing that it holds or might use.
    fn stage(&mut self, scope: usize, work: f64) -> f64 {
        self.found.stages.push((scope, work));
        self.found.dealt.clear();
        0.0
    }
}

/// How many of a scope's points one thread takes.
pub fn turns(problem: &Problem<'_>, scope: usize, dealt: &[Slot]) -> f64 {
    let turns = problem.turns(scope);
    let Some(&slot) = problem.scopes[scope].slots.iter().find(|slot| dealt.contains(slot)) else { return turns };
    (turns / problem.extent(slot).min(32) as f64).ceil()
}
