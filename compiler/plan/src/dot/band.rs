//! Makes a matrix product of a window that has no columns, as a depthwise convolution's has none.
//!
//! `dot s { x[q + s], w[s] }` is `dot e { x[e], band[q, e] }`, where each row of the band is the one before it, moved on:
//!
//! ```text
//! w0 w1 w2  0  0
//!  0 w0 w1 w2  0
//!  0  0 w0 w1 w2
//! ```

use super::product::Product;
use crate::problem::Problem;
use crate::repack::Repack;
use crate::strided::Dim;

/// The longest `e`. Beyond it so much of the band is zeros that the tensor cores lose to FMAs.
const LONGEST: i64 = 128;

/// The product with a banded operand, and a problem that has the slot `e`.
pub fn reading<'a>(problem: &Problem<'a>, product: &Product) -> Option<(Problem<'a>, Product)> {
    let side = product.operands.iter().position(|operand| operand.outer.is_empty())?;
    let (taps, mut windowed) = (product.operands[side].memory.as_ref()?, product.operands[1 - side].memory.clone()?);
    let position = windowed.dims.iter().position(|dim| dim.stride == 1 && dim.size <= LONGEST)?;
    let row = windowed.dims.remove(position);
    let mut slots: Vec<_> = row.index.terms.iter().map(|term| term.0).collect();
    slots.sort_by_key(|slot| product.summed.contains(slot));
    let [point, tap] = slots[..] else { return None };
    let is_private = |slot| problem.is_fixed(slot) && windowed.dims.iter().all(|dim| !dim.index.has(slot));
    if !product.operands[1 - side].outer.contains(&point)
        || !product.summed.contains(&tap)
        || !slots.into_iter().all(is_private)
    {
        return None;
    }

    let (mut problem, mut product) = (problem.clone(), product.clone());
    let element = problem.add_coordinate(row.size);
    let band = Repack::band(&problem, taps, &row.index, [element, point, tap])?;
    windowed.dims.push(Dim::whole(element, row.size, 1));
    windowed.name.push_str(" in whole rows");
    product.summed.iter_mut().filter(|slot| **slot == tap).for_each(|slot| *slot = element);
    let [own, other] = product.operands.get_disjoint_mut([side, 1 - side]).ok()?;
    other.outer.retain(|&slot| slot != point);
    (own.outer, own.memory, own.copy, other.memory) = (vec![point], Some(band.to.clone()), Some(band), Some(windowed));
    product.has_zeros = true;
    Some((problem, product))
}
