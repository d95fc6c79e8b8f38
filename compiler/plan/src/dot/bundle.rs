//! Puts several small products side by side in one tile. See `dot/bundle.cuh`.
//!
//! This needs a batch coordinate that counts blocks of another, as `g` does in `x[g * C + c]`. Then one wide coordinate
//! can run through `c` for several values of `g`, and fill a line of memory.

use super::product::{Operand, Product};
use crate::code::{Code, cpp};
use crate::linear::{Linear, Slot};
use crate::problem::Problem;
use crate::repack::Repack;
use crate::strided::Strided;

/// How wide a bundle should be, in elements.
const WIDTH: i64 = 64;

#[derive(Clone)]
pub struct Bundle {
    /// The products in a bundle.
    pub size: i64,
    batch: Slot,
    /// The slot that counts bundles.
    number: Slot,
    /// The coordinates of the rows or columns that are widened, each with its wide slot.
    widened: Vec<(Slot, Slot)>,
}

/// The other ways to read a product, each with a problem that has the slots it needs.
pub fn all<'a>(problem: &Problem<'a>, product: &Product) -> Vec<(Problem<'a>, Product)> {
    let free = |slot: &&Slot| problem.is_fixed(**slot) && !problem.steers(**slot);
    let mut found = Vec::new();
    for &batch in product.batch.iter().filter(free) {
        let partner = |side: usize, among: &[Slot]| {
            let memory = product.operands[side].memory.as_ref()?;
            among.iter().filter(free).copied().find(|&slot| counts_blocks(problem, memory, batch, slot))
        };
        let outer = [0, 1].map(|side| partner(side, &product.operands[side].outer));
        if let [Some(first), Some(second)] = outer {
            let sizes = sizes(problem, batch, problem.extent(first).max(problem.extent(second)), WIDTH);
            found.extend(sizes.filter_map(|size| crossed(problem, product, batch, size, [first, second])));
        } else if let Some((side, summed)) =
            larger(problem, product).and_then(|s| Some((s, partner(s, &product.summed)?)))
        {
            let sizes = sizes(problem, batch, problem.extent(summed), product.depth());
            found.extend(sizes.filter_map(|size| diagonal(problem, product, batch, size, side, summed)));
        }
    }
    found
}

/// The operand that has more bytes.
fn larger(problem: &Problem<'_>, product: &Product) -> Option<usize> {
    let [first, second] = product.operands.each_ref().map(|operand| operand.memory.as_ref().map(|m| m.bytes(problem)));
    Some(usize::from(second? > first?))
}

/// Whether a step of `batch` is as long as the whole of `slot`.
fn counts_blocks(problem: &Problem<'_>, memory: &Strided, batch: Slot, slot: Slot) -> bool {
    let agrees = |index: &Linear| index.coefficient(batch) == problem.extent(slot) * index.coefficient(slot);
    memory.address().has(slot) && memory.dims.iter().all(|dim| agrees(&dim.index))
}

/// The greatest size that fits `width`, and the next if that one leaves much of it empty.
fn sizes(problem: &Problem<'_>, batch: Slot, extent: i64, width: i64) -> impl Iterator<Item = i64> {
    let divides = |size: &i64| extent * 2 <= width && problem.extent(batch) % size == 0;
    let within = (2..=width / extent).rfind(divides);
    let beyond = (width / extent + 1..=2 * width / extent).find(divides);
    within.into_iter().chain(beyond.filter(|_| within.is_none_or(|size| 4 * size * extent < 3 * width)))
}

/// Widens the rows and the columns. The tile then holds products that no point wants, beside its diagonal.
fn crossed<'a>(
    problem: &Problem<'a>,
    product: &Product,
    batch: Slot,
    size: i64,
    outer: [Slot; 2],
) -> Option<(Problem<'a>, Product)> {
    let (mut problem, mut product) = (problem.clone(), product.clone());
    let mut bundle = Bundle::new(&mut problem, &mut product, batch, size);
    for (operand, slot) in product.operands.iter_mut().zip(outer) {
        let wide = bundle.widen(&mut problem, &mut operand.outer, slot);
        operand.memory = Some(bundle.restate(operand.memory.as_ref()?, slot, wide));
        bundle.widened.push((slot, wide));
    }
    (product.stores, product.bundle) = (Vec::new(), Some(bundle));
    Some((problem, product))
}

/// Widens the sum, and the operand other than `side`, which is read from a block-diagonal copy.
fn diagonal<'a>(
    problem: &Problem<'a>,
    product: &Product,
    batch: Slot,
    size: i64,
    side: usize,
    summed: Slot,
) -> Option<(Problem<'a>, Product)> {
    let (mut problem, mut product) = (problem.clone(), product.clone());
    let (site, output) = product.stores.pop().filter(|_| product.stores.is_empty())?;
    let mut outers = product.operands[1 - side].outer.iter().copied();
    let outer = outers.find(|&slot| counts_blocks(&problem, &output, batch, slot))?;

    let mut bundle = Bundle::new(&mut problem, &mut product, batch, size);
    let wide_sum = bundle.widen(&mut problem, &mut product.summed, summed);
    let wide_outer = bundle.widen(&mut problem, &mut product.operands[1 - side].outer, outer);
    bundle.widened.push((outer, wide_outer));
    let Operand { memory, .. } = &mut product.operands[side];
    *memory = Some(bundle.restate(memory.as_ref()?, summed, wide_sum));
    let Operand { memory, copy, .. } = &mut product.operands[1 - side];
    let sides = [(summed, wide_sum), (outer, wide_outer)];
    let repack = Repack::diagonal(&problem, memory.as_ref()?, (batch, bundle.number, size), sides)?;
    (*memory, *copy) = (Some(repack.to.clone()), Some(repack));
    (product.stores, product.bundle) = (vec![(site, bundle.restate(&output, outer, wide_outer))], Some(bundle));
    product.has_zeros = true;
    Some((problem, product))
}

impl Bundle {
    fn new(problem: &mut Problem<'_>, product: &mut Product, batch: Slot, size: i64) -> Self {
        let number = problem.add_coordinate(problem.extent(batch) / size);
        replace(&mut product.batch, batch, number);
        Self { size, batch, number, widened: Vec::new() }
    }

    /// Puts a new, wide slot in the place of `slot`.
    fn widen(&self, problem: &mut Problem<'_>, slots: &mut [Slot], slot: Slot) -> Slot {
        let wide = problem.add_coordinate(self.size * problem.extent(slot));
        replace(slots, slot, wide);
        wide
    }

    /// The same memory, in terms of the bundle's number and a wide slot.
    fn restate(&self, memory: &Strided, slot: Slot, wide: Slot) -> Strided {
        let mut memory = Strided { name: format!("{} in bundles of {}", memory.name, self.size), ..memory.clone() };
        for term in memory.dims.iter_mut().flat_map(|dim| &mut dim.index.terms) {
            if term.0 == slot {
                term.0 = wide;
            } else if term.0 == self.batch {
                *term = (self.number, term.1 * self.size);
            }
        }
        memory
    }

    /// The spec's coordinate that a slot runs through.
    pub fn narrow(&self, slot: Slot) -> Slot {
        self.widened.iter().find(|pair| pair.1 == slot).map_or(slot, |pair| pair.0)
    }

    /// As a `gk::Bundle`.
    pub fn code(&self, problem: &Problem<'_>) -> Code {
        let widened = self.widened.iter().map(|&(slot, wide)| cpp!("Widened", wide, slot, problem.extent(slot)));
        cpp!("Bundle", self.size, self.batch, self.number; widened)
    }
}

fn replace(slots: &mut [Slot], old: Slot, new: Slot) {
    slots.iter_mut().filter(|slot| **slot == old).for_each(|slot| *slot = new);
}
