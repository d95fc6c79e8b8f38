//! Rewrites the grids that no device runs as they are written.
//!
//! A grid that adds into a tensor, a *scatter*, becomes a *gather* for that tensor. No two points then store to one
//! element, so floats add in a fixed order and are rounded once, and every schedule and form applies as it does to any
//! other grid.
//!
//! | Module | Does |
//! |---|---|
//! | `graph` | Holds values apart from any statement |
//! | `stage`, `flatten` | Turn statements into stages, each of which combines values into one tensor |
//! | `solve` | Inverts a stage's subscripts by algebra |
//! | `quotients` | Shortens a derived op's sums over a strided factor |
//! | `sort` | Inverts those that are loaded, or that the algebra cannot |
//! | `gather`, `spell` | Write stages out as grids |
//! | `in_place` | Keeps a grid from loading what it has stored |
//! | `join` | Joins the grids of a derived op that read the same data |
//! | `crosswise` | Takes the sums of a tensor's rows and of its columns in one pass |

mod crosswise;
pub(crate) mod flatten;
mod gather;
pub(crate) mod graph;
mod in_place;
mod join;
mod quotients;
pub(crate) mod solve;
mod sort;
pub(crate) mod spell;
pub(crate) mod stage;

use std::collections::BTreeSet;

use gk_dsl::Diagnostics;
use gk_ir::{Binary, Expr, Grid, GridId, Location, Op, Role, Step, Stmt, TensorId, View};

use gather::Start;
use graph::Graph;
use stage::{Definition, Stage};

use crate::passes::draft::as_var;

/// A `dot` of at most so many terms takes the tensor cores less time than its result takes to go to memory and back.
const LONGEST_RECOMPUTED: i64 = 256;

/// Something in a spec that has a meaning, but that the compiler cannot rewrite.
pub struct Unsupported {
    at: Location,
    reason: String,
    hint: &'static str,
}

impl Unsupported {
    pub fn new(at: Location, reason: impl Into<String>, hint: &'static str) -> Self {
        Self { at, reason: reason.into(), hint }
    }

    /// `attempt` says what could not be done.
    pub fn report(self, op: &Op, attempt: &str) -> Diagnostics {
        let message = format!("{attempt}: {}", self.reason);
        Diagnostics::on_line(&op.files[self.at.file], self.at.line as usize, message, self.hint)
    }
}

/// Whether an op's scatters must be proved to stay inside their tensors, as they must if a spec has them.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Written,
    Derived,
}

pub fn lower(op: &mut Op, origin: Origin) -> Result<(), Unsupported> {
    if op.grids.iter().all(|grid| grid.accumulated.is_empty() && grid.rewritten().is_empty()) {
        return Ok(());
    }
    let (steps, grids) = (std::mem::take(&mut op.steps), std::mem::take(&mut op.grids));
    let stored = op.updated.iter().copied().collect();
    let mut graph = Graph::new(op, &steps);
    let mut lowering = Lowering { grids: &grids, origin, stored, inlines: false };
    lowering.all(&mut graph, &steps)?;
    op.steps = std::mem::take(&mut graph.steps);
    if origin == Origin::Derived {
        join::join(op);
    }
    debug_assert_eq!(op.verify(), Ok(()), "{op}");
    Ok(())
}

struct Lowering<'g> {
    grids: &'g [Grid],
    origin: Origin,
    /// The tensors that may hold more than their fill by now.
    stored: BTreeSet<TensorId>,
    /// Whether a reduction inside a scatter stays inside its gather, rather than go to scratch memory.
    inlines: bool,
}

impl Lowering<'_> {
    /// A derived op leaves `dot`s inside its scatters to save memory. They are kept there if they are short, and otherwise
    /// are computed once for all its gradients.
    fn all(&mut self, graph: &mut Graph<'_>, steps: &[Step]) -> Result<(), Unsupported> {
        let Some(are_short) = self.inner_dots_are_short(graph) else { return self.steps(graph, steps) };
        // A derived op's sizes and checks come before its grids.
        let (work, host): (Vec<_>, Vec<_>) = steps.iter().cloned().partition(Step::launches);
        graph.steps.extend(host);
        let stored = self.stored.clone();
        let [short, long] = [true, false].map(|inlines| {
            (self.inlines, self.stored) = (inlines, stored.clone());
            graph.reductions.clear();
            graph.collect(|graph| self.steps(graph, &work))
        });
        let choice = Step::If(graph.op.at, are_short, short.0, long.0);
        graph.steps.push(choice);
        short.1.and(long.1)
    }

    fn inner_dots_are_short(&self, graph: &Graph<'_>) -> Option<Expr> {
        let scatters = self.grids.iter().filter(|grid| self.origin == Origin::Derived && !grid.accumulated.is_empty());
        let mut conditions = BTreeSet::new();
        for grid in scatters {
            let statements = grid.statements();
            let is_stored = |dot: &Stmt| {
                statements
                    .iter()
                    .any(|stmt| matches!(stmt, Stmt::Store(_, _, value) if as_var(value) == dot.declared()))
            };
            for dot in statements.iter().filter(|stmt| stmt.is_dot() && !is_stored(stmt)) {
                let terms = dot.coords().iter().flat_map(|coord| coord.extent.clone()).reduce(|a, b| a * b);
                let terms = terms.filter(|terms| graph.is_uniform(terms));
                conditions.extend(terms.map(|terms| Expr::binary(Binary::Le, terms, LONGEST_RECOMPUTED.into())));
            }
        }
        Expr::all(conditions)
    }

    fn steps(&mut self, graph: &mut Graph<'_>, steps: &[Step]) -> Result<(), Unsupported> {
        for step in steps {
            match step {
                Step::Launch(id) => self.grid(graph, &self.grids[id.0])?,
                Step::If(at, condition, then, otherwise) => {
                    let [then, otherwise] =
                        [then, otherwise].map(|side| graph.collect(|graph| self.steps(graph, side)));
                    then.1.and(otherwise.1)?;
                    graph.steps.push(Step::If(*at, condition.clone(), then.0, otherwise.0));
                }
                other => graph.steps.push(other.clone()),
            }
        }
        Ok(())
    }

    fn grid(&mut self, graph: &mut Graph<'_>, grid: &Grid) -> Result<(), Unsupported> {
        let draft = graph.open(grid);
        if !grid.accumulated.is_empty() {
            if self.origin == Origin::Written {
                let id = GridId(graph.op.grids.len());
                graph.steps.push(Step::Prove(id));
                graph.op.grids.push(grid.clone());
                // What an earlier grid left in scratch memory may be out of date, or on the other side of an `if`.
                graph.reductions.clear();
            }
            let scatter = graph.part(&draft, |tensor| grid.accumulated.contains(&tensor));
            let mut stages: Vec<_> = graph.flatten(&scatter)?.into_iter().map(|store| store.stage).collect();
            for (tensor, definition) in graph.definitions.iter().filter(|_| self.inlines) {
                if let Definition::Reduction(stage) = definition {
                    graph.inlined.insert(*tensor, stage.clone());
                }
            }
            while let Some(view) = stages.first().map(|stage| stage.place.view) {
                let own: Vec<_> = stages.extract_if(.., |stage| stage.place.view == view).collect();
                let start = self.start(graph, view);
                self.gather(graph, &own, start)?;
            }
        }
        let rest = graph.part(&draft, |tensor| !grid.accumulated.contains(&tensor));
        if grid.accumulated.is_empty() || !rest.body.is_empty() {
            graph.launch_in_place(rest);
        }
        self.stored.extend(grid.stores().into_iter().map(|id| grid.tensor(id)));
        Ok(())
    }

    /// A written op keeps its sums as they are, since the shorter ones multiply by zeros that they do not.
    fn gather(&self, graph: &mut Graph<'_>, stages: &[Stage], start: Option<Start>) -> Result<(), Unsupported> {
        let mut shorter = stages.to_vec();
        let is_shorter = (self.origin == Origin::Derived).then(|| graph.sum_over_quotients(&mut shorter)).flatten();
        let Some(is_shorter) = is_shorter else { return graph.gather(stages, start) };
        graph.provide(graph.tensors_of(stages.iter().flat_map(Stage::values)))?;
        let [short, long] = [&shorter, stages].map(|stages| graph.collect(|graph| graph.gather(stages, start.clone())));
        graph.steps.push(Step::If(stages[0].at, is_shorter, short.0, long.0));
        short.1.and(long.1)
    }

    fn start(&mut self, graph: &Graph<'_>, view: View) -> Option<Start> {
        match &graph.op.tensors[view.tensor.0].role {
            Role::Fresh { fill, .. } if self.stored.insert(view.tensor) => {
                fill.clone().filter(|fill| !fill.is_zero()).map(Start::Literal)
            }
            _ => Some(Start::Stored),
        }
    }
}
