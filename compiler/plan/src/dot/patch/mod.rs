//! Patches: the memory that a chunk of rows reads under all the taps of a window. See `dot/patch.cuh`.

mod overlap;

use super::config::LINE_BYTES;
use super::tma::{Copy, Cut, Edge, LONGEST_BOX, check_edges, take_edge, take_edges};
use crate::code::{Code, cpp};
use crate::linear::{Linear, Slot};
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::strided::Strided;
use crate::tiling::{Run, Tiling};
use crate::{alignment, cdiv, product, round_up};

/// The spare slots that hold a place in a patch.
const PLACE: [usize; 2] = [6, 7];

/// The threads that write a patch.
const PATCH_THREADS: i64 = 96;

#[derive(Clone)]
pub struct Patch {
    /// The line at which a tap's first row starts.
    tap: Linear,
    /// The points in each row of the chunk.
    pub width: i64,
    /// The lines from one of those rows to the next, and in all.
    across: i64,
    pub lines: i64,
    /// The bytes from one line to the next. Lines overlap if that is less than their length.
    apart: i64,
    /// Whether lines run on into elements that are no terms of the sum, where the other operand has zeros.
    pub overruns: bool,
}

/// Memory that runs along a patch's rows, and so has to be transposed on its way.
#[derive(Clone)]
pub struct RegisterTranspose {
    /// Its subscripts include the [`PLACE`].
    pub memory: Strided,
    /// The elements in a packet.
    pub width: i64,
}

/// A copy of squares, to be transposed into a patch.
#[derive(Clone)]
pub struct TmaTranspose {
    pub copy: Copy,
    /// The lines of the patch that are read.
    pub used: i64,
}

/// The work of transposing a patch.
#[derive(Clone, Copy)]
pub struct TransposeWork {
    /// The blocks of each thread, how many of them it holds at once, and the registers that it needs for them.
    pub blocks: i64,
    pub batch: i64,
    pub registers: i64,
}

impl Patch {
    /// The patch of a chunk with these runs, as one TMA copy. One with no taps is of use only if it `is_changed`.
    pub fn copied(
        problem: &Problem<'_>,
        memory: &Strided,
        runs: &[Run],
        steps: &Tiling,
        is_changed: bool,
    ) -> Result<(Self, Copy), Obstacle> {
        let mut memory = memory.split(problem, false);
        let edges: Vec<_> = steps.tiled().map(Edge::clipped).chain(runs.iter().map(Edge::open)).collect();
        let mut cuts = take_edges(&mut memory, &edges)?;
        let (line, taps) = (cuts.remove(0), taps(steps));
        let tapped = |cut: &Cut| taps.iter().any(|&slot| cut.dim.index.has(slot));
        if tapped(&line) || !cuts.iter().any(tapped) && !is_changed {
            return Err(Obstacle::TapsAstray);
        }
        let patch = Self::widen(problem, &memory, &mut cuts, &taps, 1, false)?;
        cuts.insert(0, line);
        Ok((patch, Copy::of_box(memory, cuts)?))
    }

    /// The patch of a step, for a chunk whose second run is the taps.
    pub fn of_step(
        problem: &Problem<'_>,
        memory: &Strided,
        chunks: &Tiling,
        steps: &Tiling,
    ) -> Result<(Self, Copy), Obstacle> {
        let [line, taps, ..] = &chunks.0[..] else { return Err(Obstacle::TapsAstray) };
        let (points, sum) =
            (Vec::from_iter(steps.tiled().cloned()), vec![Run { tile: 1, ..taps.clone() }, line.clone()]);
        let (patch, copy) = Self::copied(problem, memory, &points, &Tiling(sum), false)?;
        let ascends = patch.tap.constant == 0 && patch.tap.terms.len() == 1;
        if ascends { Ok((patch, copy)) } else { Err(Obstacle::TapsAstray) }
    }

    /// The patch of a chunk with this one run, as TMA copies of squares that threads then transpose.
    pub fn by_tma_transpose(
        problem: &Problem<'_>,
        memory: &Strided,
        runs: &[Run],
        steps: &Tiling,
    ) -> Result<(Self, TmaTranspose), Obstacle> {
        let ([run], Some(summed), 2) = (runs, steps.tiled().next(), memory.element_bytes()) else {
            return Err(Obstacle::RowsNot16Bits);
        };
        let (mut memory, taps) = (memory.split(problem, false), taps(steps));
        let edges = [Edge::open(run), Edge::clipped(summed)];
        let mut cuts = vec![take_edge(&mut memory, edges[0])?, take_edge(&mut memory, edges[1])?];
        if taps.iter().any(|&slot| cuts[1].dim.index.has(slot)) {
            return Err(Obstacle::TapsAstray);
        }
        let mut patch = Self::widen(problem, &memory, &mut cuts[..1], &taps, memory.widest(), false)?;
        check_edges(&memory, &edges, &cuts)?;
        let used = round_up(patch.across, 16);
        (patch.across, patch.lines, cuts[0].length) = (round_up(used, 64), round_up(used, 64), 64);
        cuts[0].dim.index.terms.push((problem.spare_slot(PLACE[0]), 1));
        memory.name.push_str(" transposed");
        Ok((patch, TmaTranspose { copy: Copy::of_box(memory, cuts)?, used }))
    }

    /// The patch of a chunk with these runs, for memory that is contiguous along the first.
    pub fn by_register_transpose(
        problem: &Problem<'_>,
        memory: &Strided,
        runs: &[Run],
        steps: &Tiling,
    ) -> Result<(Self, RegisterTranspose), Obstacle> {
        if memory.address().coefficient(runs[0].first()) != 1 {
            return Err(Obstacle::RowsNotContiguous);
        }
        if memory.element_bytes() == 1 {
            return Err(Obstacle::TransposedBytes);
        }
        let mut memory = memory.split(problem, false);
        let mut cuts: Vec<_> =
            runs.iter().map(|run| take_edge(&mut memory, Edge::open(run))).collect::<Result<_, _>>()?;
        let crosses = |(i, cut): (usize, &Cut)| {
            let others = runs.iter().enumerate().filter(|(j, _)| i != *j).map(|(_, run)| run);
            others.chain(steps.tiled()).flat_map(|run| &run.axes).any(|axis| cut.dim.index.has(axis.slot))
        };
        if cuts.iter().enumerate().any(crosses) {
            return Err(Obstacle::SharedDimension);
        }
        let (taps, row) = (taps(steps), &cuts[0].dim);
        let starts = row.index.only(|slot| !taps.contains(&slot) && !runs[0].has(slot)).terms;
        let strides = memory.dims.iter().chain(cuts[1..].iter().map(|cut| &cut.dim)).map(|dim| dim.stride);
        let sizes = starts.iter().map(|term| term.1).chain(strides).chain([row.size, runs[0].tile]);
        let width = alignment(memory.alignment_at(memory.offset), sizes);
        let patch = Self::widen(problem, &memory, &mut cuts, &taps, width, runs.len() > 1 && runs[0].count() == 1)?;
        for (Cut { mut dim, .. }, place) in cuts.into_iter().zip(PLACE) {
            dim.index.terms.push((problem.spare_slot(place), 1));
            dim.range = (-1, dim.size);
            memory.dims.push(dim);
        }
        memory.name = format!("{} transposed in {} by {width}", memory.name, runs.len());
        Ok((patch, RegisterTranspose { memory, width }))
    }

    /// Lengthens the cuts of a chunk to hold every tap, and the first to whole packets. `rest` is the other dimensions.
    ///
    /// If a row of the chunk `spans` all its points, and has room for the tensor's row and a border, it need not grow.
    /// The zeros that start the next row then serve as this one's other border:
    ///
    /// ```text
    /// 0 0 a b c d e f | 0 0 g h i j k l | 0 0
    /// ```
    fn widen(
        problem: &Problem<'_>,
        rest: &Strided,
        cuts: &mut [Cut],
        taps: &[Slot],
        packet: i64,
        spans: bool,
    ) -> Result<Self, Obstacle> {
        if rest.dims.iter().any(|dim| taps.iter().any(|&slot| dim.index.has(slot))) {
            return Err(Obstacle::TapsAstray);
        }
        if cuts.iter().any(|cut| cut.step != 1) {
            return Err(Obstacle::StridedWindow);
        }
        let (width, points) = (cuts[0].length, product(cuts.iter().map(|cut| cut.length)));
        let (mut tap, mut lines, mut overhang) = (Linear::default(), 1, 0);
        for (cut, (packet, spans)) in cuts.iter_mut().zip([(packet, spans), (1, false)]) {
            let (moves, reach) = take_taps(problem, cut, taps, packet)?;
            let (first, last) = (cut.dim.index.constant, cut.dim.range.1);
            if spans && cut.dim.index.terms.len() == 1 && cut.dim.size <= first + cut.length && last < cut.length {
                overhang = round_up(reach, packet);
            } else {
                cut.length = round_up(cut.length + reach, packet);
            }
            tap = tap.plus(lines, &moves);
            lines *= cut.length;
        }
        if lines * 2 > points * product(taps.iter().map(|&slot| problem.extent(slot))).max(3) {
            return Err(Obstacle::LittleOverlap);
        }
        Ok(Self { tap, width, across: cuts[0].length, lines: lines + overhang, apart: LINE_BYTES, overruns: false })
    }

    /// The shared memory that it takes, which ends where a pattern of the swizzle does.
    pub fn bytes(&self) -> i64 {
        round_up(self.lines * self.apart, 8 * LINE_BYTES)
    }

    /// Whether each 8 of so many neighbouring points start equally far from the last 8, as one wgmma descriptor needs.
    pub fn is_even_over(&self, points: i64) -> bool {
        self.width == 8 || self.width == self.across || self.width % points == 0
    }

    /// The numbers of a `gk::SummedHalo`.
    pub fn summed_code(&self) -> [Code; 3] {
        let taps = self.tap.terms.first().map_or(0, |term| term.1);
        [self.lines, if self.width == 8 { self.across } else { 8 }, taps].map(Code::from)
    }

    /// As a `gk::Patch`, for the side that the plan calls `outer`.
    pub fn code(&self, outer: &str, steps: &Tiling) -> Code {
        let shape = [self.width, self.across, self.lines, self.apart].map(Code::from);
        cpp!("Patch", outer, "Steps", taps(steps).len(), self.tap.known(); shape)
    }
}

impl TmaTranspose {
    /// The last arguments of a `gk::TmaTransposed`, whose tensor map has this number.
    pub fn code(&self, problem: &Problem<'_>, map: usize) -> [Code; 3] {
        [self.used.into(), problem.spare_slot(PLACE[0]).into(), self.copy.code(map)]
    }
}

impl RegisterTranspose {
    /// How patches of so many lines in all are shared between threads that have these registers for them.
    pub fn shared(&self, lines: i64, registers: i64) -> TransposeWork {
        let blocks = cdiv(8 * lines / self.width, PATCH_THREADS);
        let batch = cdiv(blocks, cdiv(blocks, registers / self.block_registers()));
        TransposeWork { blocks, batch, registers: batch * self.block_registers() + 12 }
    }

    /// For a block's packets, and its place.
    fn block_registers(&self) -> i64 {
        self.memory.widest() * cdiv(self.width * self.memory.element_bytes(), 4) + 4
    }

    /// The last arguments of a `gk::RegisterTransposed`.
    pub fn code(&self, problem: &Problem<'_>, transpose_work: TransposeWork) -> [Code; 5] {
        let [x, y] = PLACE.map(|place| problem.spare_slot(place).into());
        [self.width.into(), transpose_work.batch.into(), x, y, self.memory.code()]
    }
}

/// Starts a cut at the packet that its lowest tap reads. Gives how far from there each tap reads, and the farthest.
fn take_taps(problem: &Problem<'_>, cut: &mut Cut, taps: &[Slot], packet: i64) -> Result<(Linear, i64), Obstacle> {
    let moves = Linear { constant: 0, ..cut.dim.index.only(|slot| taps.contains(&slot)) };
    let (low, high) = moves.range(|slot| problem.slots[slot].range);
    if high - low > LONGEST_BOX {
        return Err(Obstacle::TapsFarApart);
    }
    let low = low - (cut.dim.index.constant + low).rem_euclid(packet);
    cut.dim.index = cut.dim.index.only(|slot| !taps.contains(&slot)).shifted(low);
    Ok((moves.shifted(-low), high - low))
}

/// The coordinates of the sum that a step has one value of.
fn taps(steps: &Tiling) -> Vec<Slot> {
    steps.0.iter().filter(|run| run.tile == 1).map(Run::first).collect()
}
