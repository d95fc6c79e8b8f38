//! Several `dot`s that share a factor. Their other factors are stacked along the columns of one tile, so the shared
//! one is loaded once, and a thread ends up with every `dot`'s total for the same point.

use super::product::Product;
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::strided::Strided;

impl Product {
    /// Takes in another product, if it has one of this one's operands and its other lies as this one's other does.
    pub(super) fn stack(&mut self, problem: &Problem<'_>, other: &Self) -> Result<(), Obstacle> {
        let (own, its) = (&problem.scopes[self.scope()].slots, &problem.scopes[other.scope()].slots);
        let extents = |slots: &[usize]| -> Option<Vec<_>> {
            slots.iter().map(|&slot| problem.is_fixed(slot).then(|| problem.extent(slot))).collect()
        };
        if extents(own).is_none_or(|same| Some(same) != extents(its)) || self.dtype != other.dtype {
            return Err(Obstacle::UnlikeDots);
        }
        let renamed = other.operands.each_ref().map(|operand| {
            let mut memory = operand.memory.clone()?;
            for term in memory.dims.iter_mut().flat_map(|dim| &mut dim.index.terms) {
                term.0 = its.iter().position(|slot| *slot == term.0).map_or(term.0, |position| own[position]);
            }
            Some(memory)
        });
        for (shared, theirs) in [(0, 0), (1, 1), (0, 1), (1, 0)] {
            let [first, second] = [shared, 1 - shared].map(|side| &self.operands[side]);
            if let (Some(a), Some(b), Some(c), Some(d)) =
                (&first.memory, &renamed[theirs], &second.memory, &renamed[1 - theirs])
                && first.stacked.is_empty()
                && is_same(a, b)
                && c.steps_like(d)
            {
                self.operands[1 - shared].stacked.push(d.clone());
                self.scopes.push(other.scope());
                return Ok(());
            }
        }
        Err(Obstacle::UnlikeDots)
    }
}

fn is_same(a: &Strided, b: &Strided) -> bool {
    let guards = |memory: &Strided| memory.guards().map(|(_, dim)| (dim.index.sorted(), dim.size)).collect::<Vec<_>>();
    a.buffer == b.buffer && a.address().sorted() == b.address().sorted() && guards(a) == guards(b)
}
