//! Patches whose lines overlap, for a window with few channels.
//!
//! A whole row of such a window fits in a step, and starts 16 bytes after that of the point before. wgmma takes lines with
//! no swizzle to be just that far apart, so the tensor's rows serve as they are:
//!
//! ```text
//! a b c d e f    holds the lines    a b c d,  b c d e  and  c d e f
//! ```

use gk_ir::DType;

use super::{Patch, take_taps, taps};
use crate::cdiv;
use crate::dot::config::LINE_BYTES;
use crate::dot::tma::{Copy, Cut, Edge, take_edge};
use crate::linear::Linear;
use crate::problem::Problem;
use crate::strided::{Dim, Strided};
use crate::tiling::{Run, Tiling};

/// How far apart wgmma takes lines with no swizzle to be, in bytes.
const UNIT: i64 = 16;

impl Patch {
    /// `None` unless the window is such, and the TMA can copy its rows.
    pub fn overlapping(problem: &Problem<'_>, memory: &Strided, runs: &[Run], steps: &Tiling) -> Option<(Self, Copy)> {
        let line = steps.tiled().next()?;
        let (mut memory, row) = row_of_words(memory, line, &runs[0])?;
        // wgmma multiplies slices of two units, of which the sum's terms fill `used` bytes.
        let size = LINE_BYTES / line.tile;
        let (slices, used) =
            (cdiv(line.points() * size, 2 * UNIT), line.axes[0].extent * line.axes[1].real_extent() * size);
        let (width, taps) = (runs[0].tile, taps(steps));
        let units = width + 2 * slices - 1;
        let mut cuts = vec![Cut { dim: row, length: 2 * units, step: 1 }];
        cuts.extend(runs.get(1).map(|run| take_edge(&mut memory, Edge::open(run))).transpose().ok()?);
        let across = units * cuts.get(1).map_or(1, |cut| cut.step);
        cuts.extend(memory.dims.extract_if(.., |dim| taps.iter().any(|&slot| dim.index.has(slot))).map(Cut::point));
        // A chunk of one row would share nothing between the taps of other dimensions.
        if runs.len() == 1 && cuts.len() > 1 {
            return None;
        }
        let (mut tap, mut lines) = (Linear::default(), units);
        for cut in &mut cuts[1..] {
            let (moves, reach) = take_taps(problem, cut, &taps, 1).ok()?;
            (cut.length, cut.step) = ((cut.length - 1) * cut.step + 1 + reach, 1);
            tap = tap.plus(lines, &moves);
            lines = lines.saturating_mul(cut.length);
        }
        let mut copy = Copy::of_box(memory, cuts).ok()?;
        copy.map.swizzled = false;
        Some((Self { tap, width, across, lines, apart: UNIT, overruns: used < 2 * UNIT * slices }, copy))
    }
}

/// The dimension that a `line` of channels and taps lies along, if `points` slide it by a [`UNIT`], and the other dimensions.
/// All count in words of 8 bytes, since a box is at most 256 elements long. The TMA would then not round f32.
fn row_of_words(memory: &Strided, line: &Run, points: &Run) -> Option<(Strided, Dim)> {
    let ([channel, tap], [point]) = (&line.axes[..], &points.axes[..]) else { return None };
    let (mut memory, word) = (memory.clone(), Some(8 / memory.element_bytes()).filter(|&word| word > 2)?);
    let pixel = memory.take_own(channel.slot).filter(|dim| dim.stride == 1 && dim.padded == channel.extent)?.padded;
    let row = memory.dims.extract_if(.., |dim| dim.index.has(tap.slot)).next()?;
    let slides = row.stride == pixel
        && row.index.terms.len() == 2
        && row.index.coefficient(tap.slot) == 1
        && row.index.coefficient(point.slot) * pixel == 2 * word;
    let is_aside = |dim: &Dim| dim.stride % word == 0 && ![channel, tap, point].iter().any(|a| dim.index.has(a.slot));
    let is_aligned = pixel % word == 0 && memory.offset % word == 0 && row.index.constant * pixel % (2 * word) == 0;
    if line.count() > 1 || !slides || !is_aligned || !memory.dims.iter().all(is_aside) {
        return None;
    }
    memory.dims.iter_mut().for_each(|dim| dim.stride /= word);
    let (words, name) = (pixel / word, format!("{} in words", memory.name));
    let index = Linear::default().plus(words, &row.index.only(|slot| slot == point.slot));
    let row = Dim::new(row.size * words, 1, index, (row.range.0 * words, row.range.1 * words));
    Some((Strided { name, dtype: DType::I64, offset: memory.offset / word, ..memory }, row))
}
