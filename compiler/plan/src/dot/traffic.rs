//! Counts what a warp's accesses cost the caches, from the addresses of a first tile.

use super::arrangement::Arrangement;
use super::side::Side;
use crate::strided::Strided;
use crate::tiling::Tiling;

/// Per element moved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// A warp's instructions.
    pub instructions: f64,
    /// The 128-byte lines that those touch.
    pub lines: f64,
    /// Their 32-byte sectors.
    pub sectors: f64,
    /// The sectors that they touch only part of. Writing one costs the L2 cache a read as well.
    pub partial: f64,
}

/// Some of a tile's elements along one edge: `count` of them, `apart` from each other.
#[derive(Clone, Copy)]
pub struct Spread<'t> {
    pub tiling: &'t Tiling,
    pub count: i64,
    pub apart: i64,
}

impl Traffic {
    /// For an instruction whose threads take a packet of `width` elements at each pair of places.
    pub fn new(memory: &Strided, width: i64, spreads: [Spread<'_>; 2]) -> Self {
        let (address, size) = (memory.address(), memory.element_bytes());
        let [first, second] = spreads.map(|Spread { tiling, count, apart }| {
            (0..count).filter_map(|i| tiling.offset(&address, i * apart)).collect::<Vec<_>>()
        });
        let mut starts: Vec<_> = first.iter().flat_map(|a| second.iter().map(move |b| (a + b) * size)).collect();
        starts.sort_unstable();
        starts.dedup();
        let blocks = |unit: i64| starts.chunk_by(move |a, b| a.div_euclid(unit) == b.div_euclid(unit));
        let partial = blocks(32).filter(|packets| packets.len() as i64 * width * size < 32).count();
        let elements = (spreads[0].count * spreads[1].count * width) as f64;
        let [instructions, lines, sectors, partial] =
            [1, blocks(128).count(), blocks(32).count(), partial].map(|count| count as f64 / elements);
        Self { instructions, lines, sectors, partial }
    }

    /// For threads that lie along the lines of a tile, of which they move `length` elements in packets of `width`.
    pub fn by_lines(memory: &Strided, length: i64, width: i64, along: &Tiling, down: &Tiling) -> Self {
        let count = (length / width).min(32);
        let spreads =
            [Spread { tiling: along, count, apart: width }, Spread { tiling: down, count: 32 / count, apart: 1 }];
        Self::new(memory, width, spreads)
    }

    /// For a gather of packets of `width`.
    pub fn of_gather(arrangement: &Arrangement<'_>, side: usize, chunks: &Tiling, width: i64) -> Self {
        let (operand, steps) = (&arrangement.operands[side], &arrangement.steps);
        let (length, along, down) = match operand.transposed {
            true => (arrangement.product.depth(), chunks, steps),
            false => (arrangement.used_depth(), steps, chunks),
        };
        operand.memory.as_ref().map_or(Self::default(), |memory| Self::by_lines(memory, length, width, along, down))
    }

    /// For stores from `rows` by `columns` threads, whose first columns are `apart`.
    pub fn of_totals(memory: &Strided, sides: [&Side; 2], [rows, columns]: [i64; 2], apart: i64) -> Self {
        let width = memory.packet_width(&sides[1].chunks.0[0]).min(2);
        let spread = |side: usize, count, apart| Spread { tiling: &sides[side].chunks, count, apart };
        Self::new(memory, width, [spread(0, rows, 1), spread(1, columns, apart)])
    }
}
