//! Lays points out along lanes.
//!
//! The points of a reduction or nested grid, for all the lanes of the tile around it, are strung together and cut
//! into tiles of their own. So lanes stay full whether the outer points are few or the inner ones are.

use std::ops::Range;

use super::machine::{LANES, Machine, Register, Step, with_bits};

/// Some coordinates with fixed extents, outermost first.
#[derive(Clone, Default)]
pub(super) struct Space {
    pub coords: Vec<(Register, i64)>,
}

impl Space {
    pub fn points(&self) -> i64 {
        count(self.coords.iter().map(|&(_, extent)| extent))
    }

    /// Puts consecutive points, from `first` on, in the first lanes.
    pub fn spread(&self, machine: &mut Machine<'_>, first: i64, lanes: usize) {
        let mut period = 1;
        for &(coord, extent) in self.coords.iter().rev() {
            count_from(&mut machine.write(coord)[..lanes], first, period, extent);
            period *= extent;
        }
    }

    /// Puts one point in all the first lanes.
    pub fn pin(&self, machine: &mut Machine<'_>, mut point: i64, lanes: usize) {
        for &(coord, extent) in self.coords.iter().rev() {
            machine.write(coord)[..lanes].fill(point % extent);
            point /= extent;
        }
    }
}

/// The body of a reduction or nested grid.
pub(super) struct Nest {
    /// Each coordinate, outermost first, and the outer register that holds its extent.
    pub coords: Vec<(Register, Register)>,
    /// Each outer register that the body uses, and the inner one that it is copied to.
    pub imports: Vec<(Register, Register)>,
    pub body: Vec<Step>,
}

/// Some consecutive inner points of one outer lane.
pub(super) struct Segment {
    pub outer: usize,
    /// Where they are in the inner tile.
    pub lanes: Range<usize>,
    /// The first of them.
    first: i64,
    /// Whether they are the outer lane's last.
    pub is_last: bool,
}

impl Nest {
    /// How many inner points an outer lane has.
    pub fn points(&self, machine: &Machine<'_>, outer: usize) -> i64 {
        count(self.coords.iter().map(|&(_, extent)| machine.read(extent)[outer]))
    }

    /// Runs the body at every inner point of the outer lanes in which `mask` is true.
    pub fn run_masked(
        &self,
        machine: &mut Machine<'_>,
        mask: Register,
        lanes: usize,
        after_tile: impl FnMut(&mut Machine<'_>, &[Segment]),
    ) {
        let active = (0..lanes).filter(|&outer| machine.read::<i64>(mask)[outer] != 0);
        let work: Vec<_> = active.map(|outer| (outer, 0..self.points(machine, outer))).collect();
        self.run(machine, work, after_tile);
    }

    /// Runs the body at the given inner points of the given outer lanes, in that order.
    pub fn run(
        &self,
        machine: &mut Machine<'_>,
        work: impl IntoIterator<Item = (usize, Range<i64>)>,
        mut after_tile: impl FnMut(&mut Machine<'_>, &[Segment]),
    ) {
        let (mut segments, mut filled) = (Vec::new(), 0);
        let mut flush = |segments: &mut Vec<Segment>, lanes| {
            self.enter(machine, segments, lanes);
            machine.run(&self.body, lanes);
            after_tile(machine, segments);
            segments.clear();
        };
        for (outer, mut points) in work {
            while !points.is_empty() {
                let length = (points.end - points.start).min((LANES - filled) as i64);
                let (first, lanes) = (points.start, filled..filled + length as usize);
                (points.start, filled) = (first + length, lanes.end);
                segments.push(Segment { outer, lanes, first, is_last: points.is_empty() });
                if filled == LANES {
                    flush(&mut segments, std::mem::take(&mut filled));
                }
            }
        }
        if filled > 0 {
            flush(&mut segments, filled);
        }
    }

    /// Fills the inner coordinates and imports for one tile.
    fn enter(&self, machine: &mut Machine<'_>, segments: &[Segment], lanes: usize) {
        for &(outer, inner) in &self.imports {
            with_bits!(outer, Bits => machine.compute(inner, lanes, |machine, out: &mut [Bits]| {
                let values = machine.read(outer);
                segments.iter().for_each(|segment| out[segment.lanes.clone()].fill(values[segment.outer]));
            }));
        }
        for segment in segments {
            let mut period = 1_i64;
            for &(coord, extent) in self.coords.iter().rev() {
                let extent = machine.read(extent)[segment.outer];
                count_from(&mut machine.write(coord)[segment.lanes.clone()], segment.first, period, extent);
                period = period.saturating_mul(extent);
            }
        }
    }
}

/// The number of points with these extents.
pub(super) fn count(extents: impl Iterator<Item = i64>) -> i64 {
    extents.fold(1, |points, extent| points.saturating_mul(extent.max(0)))
}

/// Fills `out` with `point / period % extent` for consecutive points from `first` on.
fn count_from(mut out: &mut [i64], first: i64, period: i64, extent: i64) {
    let (mut value, mut repeats) =
        if first == 0 { (0, period) } else { (first / period % extent, period - first % period) };
    while !out.is_empty() {
        let length = if period == 1 { extent - value } else { repeats }.min(out.len() as i64);
        let (run, rest) = out.split_at_mut(length as usize);
        if period == 1 {
            run.iter_mut().zip(value..).for_each(|(out, value)| *out = value);
            value = 0;
        } else {
            run.fill(value);
            (value, repeats) = (if value + 1 == extent { 0 } else { value + 1 }, period);
        }
        out = rest;
    }
}
