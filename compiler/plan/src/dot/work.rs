//! The order of a product's tiles, and which blocks they go to.

use gk_ir::integer::gcd;

use super::config::Config;
use crate::linear::Slot;
use crate::product;
use crate::strided::Strided;

impl Config<'_> {
    /// The side with the smaller operand. Its tiles are counted first, so that those which run at the same time share
    /// the larger operand, and read it from memory once.
    pub fn lighter(&self) -> usize {
        let [rows, columns] = &self.sides.arrangement.operands;
        usize::from(columns.bytes <= rows.bytes)
    }

    /// The batch coordinates whose tiles share lines of memory and so are counted before the sides, and the others.
    pub fn batch_order(&self) -> (Vec<Slot>, Vec<Slot>) {
        self.sides.arrangement.product.batch.iter().partition(|&&slot| self.interleaves(slot))
    }

    fn interleaves(&self, slot: Slot) -> bool {
        let arrangement = self.sides.arrangement;
        let operands = arrangement.operands.iter().flat_map(|operand| &operand.memory);
        let mut memories = operands.chain(arrangement.product.stores.iter().map(|store| &store.1));
        let step = |memory: &Strided| memory.address().coefficient(slot) * memory.element_bytes();
        self.problem().is_phase(slot) || memories.any(|memory| (1..=256).contains(&step(memory)))
    }

    /// The blocks that the card holds at once.
    pub fn places(&self) -> i64 {
        i64::from(self.problem().target.multiprocessors) * self.warpgroups.resident
    }

    /// After how many tiles the lighter operand comes round again, if the batch coordinates are counted first.
    fn period(&self) -> i64 {
        self.sides.batches.saturating_mul([self.rows, self.columns][self.lighter()].tiles)
    }

    /// The lighter side, if nearly all of the card can be filled with blocks that keep to one tile of it.
    pub fn could_stay(&self) -> Option<usize> {
        let (places, batch) = (self.places(), &self.sides.arrangement.product.batch);
        let is_full = self.splits == 1 && self.sides.arrangement.product.gate.is_none();
        let repeats = self.is_wgmma() && is_full && places % self.period() <= places / 32;
        let is_staged = [self.rows, self.columns][self.lighter()].patch_bytes() == 0;
        let is_regular = |&slot: &Slot| !self.problem().steers(slot) && self.interleaves(slot);
        (repeats && is_staged && batch.iter().all(is_regular)).then(|| self.lighter())
    }

    /// The blocks of a kernel whose blocks stay for many tiles.
    pub fn lasting_blocks(&self) -> i64 {
        let (problem, places, work) = (self.problem(), self.places(), self.tiles().saturating_mul(self.splits));
        if work <= places {
            return work;
        }
        if self.stays.is_some() {
            return places - places % self.period();
        }
        // Where the length of the sum goes round with a coordinate, no block should always get the long ones.
        let steering = self.sides.arrangement.product.batch.iter().filter(|&&slot| problem.is_phase(slot));
        let round = product(steering.map(|&slot| problem.extent(slot)));
        (1..=places).rfind(|&blocks| gcd(blocks, round) == Some(1)).unwrap_or(1)
    }
}
