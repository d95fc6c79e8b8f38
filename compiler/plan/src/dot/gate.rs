//! A mask round a product's stores that depends on only one side of a tile. Tiles that it rules out are skipped, and
//! the others can still leave in whole lines. See `dot/gate.cuh`.

use gk_ir::Stmt;

use super::config::Config;
use super::product::Product;
use super::side::Side;
use crate::code::{Code, cpp};
use crate::grid::Condition;
use crate::linear::Slot;
use crate::problem::Problem;

#[derive(Clone)]
pub struct Gate {
    /// The coordinates that the mask depends on.
    slots: Vec<Slot>,
}

impl Gate {
    /// `None` unless all the stores are under the same masks, which do more than keep a store in its tensor.
    pub fn new(problem: &Problem<'_>, product: &Product) -> Option<Self> {
        problem.live_sites().find(|(_, site)| site.is_store && site.condition == Condition::Sometimes)?;
        let (mut block, mut slots) = (&problem.bound.grid.body, Vec::new());
        loop {
            let storing: Vec<_> = block.iter().filter(|stmt| stmt.contains(is_store)).collect();
            match storing[..] {
                [Stmt::If(_, condition, then, otherwise)] if otherwise.is_empty() => {
                    problem.sources(condition)?;
                    slots.extend(problem.dependencies(condition));
                    block = then;
                }
                _ if storing.iter().all(|stmt| is_store(stmt)) => break,
                _ => return None,
            }
        }
        let is_free = |outer: &[Slot]| outer.iter().all(|slot| !slots.contains(slot));
        product.operands.iter().any(|operand| is_free(&operand.outer)).then_some(Self { slots })
    }

    /// Whether the mask can differ along a side.
    pub fn varies_along(&self, side: &Side) -> bool {
        side.chunks.0.iter().any(|run| self.slots.iter().any(|&slot| run.has(slot)))
    }
}

fn is_store(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Store(..))
}

impl Config<'_> {
    /// The plan's `Probe`.
    pub fn probe(&self) -> Code {
        let (problem, product) = (self.problem(), self.sides.arrangement.product);
        let probe = problem.probe(&[product.scope()]);
        let Some(gate) = &product.gate else { return probe };
        let side = if gate.varies_along(self.columns) { "Columns" } else { "Rows" };
        cpp!("Gated", probe, "Grid", side; problem.bound.grid.stores().into_iter().map(|id| id.0.into()))
    }
}
