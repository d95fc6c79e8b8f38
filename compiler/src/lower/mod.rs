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
//! | `sort` | Inverts those that are loaded, or that the algebra cannot |
//! | `gather`, `spell` | Write stages out as grids |
//! | `in_place` | Keeps a grid from loading what it has stored |

pub(crate) mod flatten;
mod gather;
pub(crate) mod graph;
mod in_place;
pub(crate) mod solve;
mod sort;
pub(crate) mod spell;
pub(crate) mod stage;

use std::collections::BTreeSet;

use gk_dsl::Diagnostics;
use gk_ir::{Grid, GridId, Location, Op, Role, Step, TensorId, View};

use gather::Start;
use graph::Graph;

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
    Lowering { grids: &grids, origin, stored }.steps(&mut graph, &steps)?;
    op.steps = std::mem::take(&mut graph.steps);
    debug_assert_eq!(op.verify(), Ok(()), "{op}");
    Ok(())
}

struct Lowering<'g> {
    grids: &'g [Grid],
    origin: Origin,
    /// The tensors that may hold more than their fill by now.
    stored: BTreeSet<TensorId>,
}

impl Lowering<'_> {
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
            }
            // What an earlier grid left in scratch memory may be out of date, or on the other side of an `if`.
            graph.reductions.clear();
            let scatter = graph.part(&draft, |tensor| grid.accumulated.contains(&tensor));
            let mut stages: Vec<_> = graph.flatten(&scatter)?.into_iter().map(|store| store.stage).collect();
            while let Some(view) = stages.first().map(|stage| stage.place.view) {
                let own: Vec<_> = stages.extract_if(.., |stage| stage.place.view == view).collect();
                let start = self.start(graph, view);
                graph.gather(&own, start)?;
            }
        }
        let rest = graph.part(&draft, |tensor| !grid.accumulated.contains(&tensor));
        if grid.accumulated.is_empty() || !rest.body.is_empty() {
            graph.launch_in_place(rest);
        }
        self.stored.extend(grid.stores().into_iter().map(|id| grid.tensor(id)));
        Ok(())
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
