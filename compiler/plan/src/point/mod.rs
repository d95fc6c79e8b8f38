//! The point schedule: each thread computes a small tile of points. See `point.cuh`.
//!
//! There are too many tilings to try, so a search walks from a few plain ones towards those that the cost model likes.

mod cost;
mod layout;
mod scopes;
mod shape;
mod source;

use std::collections::HashSet;

use super::code::Code;
use super::problem::{NARROW, Problem};
use super::variety::varied;
use super::{Kernel, Plan, product};
use layout::Layout;
use shape::Shape;

/// How many choices have all their neighbours tried.
const EXPANSIONS: usize = 12;

/// The best plans, unless even the arithmetic alone would take longer than `limit` microseconds.
pub fn plan(problem: &Problem<'_>, limit: f64, familiar: &[String]) -> Vec<Plan> {
    let shape = Shape::new(problem);
    if cost::floor(problem, &shape) > limit {
        return Vec::new();
    }
    let mut search = Search::default();
    shape.seeds().into_iter().for_each(|seed| search.add(problem, &shape, seed));
    for _ in 0..EXPANSIONS {
        let open = search.found.iter_mut().filter(|found| !found.expanded);
        let Some(best) = open.min_by(|a, b| a.cost.total_cmp(&b.cost)) else { break };
        best.expanded = true;
        let neighbours = shape.neighbours(&best.choice);
        neighbours.into_iter().for_each(|choice| search.add(problem, &shape, choice));
    }
    let layouts = search.found.into_iter().map(|found| (found.cost, found.layout)).collect();
    let layouts = varied(layouts, familiar, |layout| layout.label(problem), Layout::likeness);
    layouts.into_iter().map(|(cost, layout)| layout.plan(problem, &shape, cost)).collect()
}

/// The end of a sweep whose parts another schedule computes.
pub struct Finish {
    /// The `gk::Parts` to leave them in.
    pub parts: Code,
    /// Merges them, and runs the rest of the body.
    pub kernel: Kernel,
    pub scratch_bytes: i64,
}

impl Finish {
    /// Whether a grid can have one, for so many parts.
    pub fn applies(problem: &Problem<'_>, parts: i64) -> bool {
        let is_alone =
            (1..problem.scopes.len()).all(|scope| !problem.scopes[scope].at_top || problem.sweep == Some(scope));
        is_alone && product([parts, problem.points(0)]) < NARROW / 64
    }

    /// The time that so many parts add, in microseconds.
    pub fn cost(problem: &Problem<'_>, parts: i64) -> f64 {
        let bytes = product([parts, problem.points(0), problem.totals_size().1]) as f64;
        problem.costs.merge_launch + problem.costs.merge_traffic * bytes / problem.target.bytes_per_microsecond()
    }

    /// The parts follow the first `start` bytes of the scratch memory.
    pub fn new(problem: &Problem<'_>, parts: i64, start: i64) -> Self {
        let shape = Shape::new(problem);
        Self {
            parts: source::parts(problem, &shape, start),
            kernel: Layout::finishing(problem, &shape, parts, false).kernel(problem, &shape, "FINISH", start),
            scratch_bytes: source::end_of_parts(problem, &shape, parts, start),
        }
    }
}

#[derive(Default)]
struct Search {
    tried: HashSet<shape::Choice>,
    labels: HashSet<String>,
    found: Vec<Found>,
}

struct Found {
    choice: shape::Choice,
    layout: Layout,
    cost: f64,
    expanded: bool,
}

impl Search {
    fn add(&mut self, problem: &Problem<'_>, shape: &Shape, choice: shape::Choice) {
        if problem.sought.is_none_or(|label| !self.labels.contains(label))
            && self.tried.insert(choice.clone())
            && let Some(layout) = Layout::new(problem, shape, &choice)
            && self.labels.insert(layout.label(problem))
        {
            let cost = cost::estimate(problem, shape, &layout);
            self.found.push(Found { choice, layout, cost, expanded: false });
        }
    }
}
