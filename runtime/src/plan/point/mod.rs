//! The point schedule: each thread computes a small tile of points. See `point.cuh`.
//!
//! There are too many tilings to try, so a search walks from a few plain ones towards those that the cost model likes.

mod cost;
mod layout;
mod shape;
mod source;

use std::collections::HashSet;

use super::problem::Problem;
use super::{MOST_PLANS, Plan};
use layout::Layout;
use shape::Shape;

/// How many choices have all their neighbours tried.
const EXPANSIONS: usize = 12;

/// The best plans, unless even the arithmetic alone would take longer than `limit` microseconds.
pub fn plan(problem: &Problem<'_>, limit: f64) -> Vec<Plan> {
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
    search.found.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    search.found.iter().take(MOST_PLANS).map(|found| found.layout.plan(problem, &shape, found.cost)).collect()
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
        if self.tried.insert(choice.clone())
            && let Some(layout) = Layout::new(problem, shape, &choice)
            && self.labels.insert(layout.label(problem))
        {
            let cost = cost::estimate(problem, shape, &layout);
            self.found.push(Found { choice, layout, cost, expanded: false });
        }
    }
}
