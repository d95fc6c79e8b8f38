//! Describes an operand or an output to the tensor memory accelerator, where it is within that unit's limits.

use crate::code::{Code, cpp};
use crate::linear::{Linear, Slot};
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::strided::{Dim, Strided};
use crate::tiling::Run;
use crate::{MapKind, TensorMap};

const MOST_DIMENSIONS: usize = 5;
pub const LONGEST_BOX: i64 = 256;
const LONGEST_STEP: i64 = 8;

/// A tensor map, and where each copy starts.
#[derive(Clone)]
pub struct Copy {
    name: String,
    pub map: TensorMap,
    corner: Vec<Linear>,
    /// An im2col copy's offsets.
    taps: Vec<Linear>,
}

/// A run of a tile in shared memory, innermost first.
#[derive(Clone, Copy)]
pub struct Edge<'r> {
    pub run: &'r Run,
    /// Whether its tail must fall outside the map: a sum's must read zeros, and a store's must be dropped.
    clipped: bool,
}

/// A dimension of a map, and how much of it one copy takes.
pub struct Cut {
    pub dim: Dim,
    pub length: i64,
    pub step: i64,
}

impl Copy {
    /// One box for a tile with these edges.
    pub fn boxed(problem: &Problem<'_>, memory: &Strided, edges: &[Edge<'_>]) -> Result<Self, Obstacle> {
        let mut memory = memory.split(problem, true);
        let cuts = take_edges(&mut memory, edges)?;
        Self::of_box(memory, cuts)
    }

    /// A box that can be stored: the TMA stores neither with steps nor from before a tensor's start.
    pub fn stored(problem: &Problem<'_>, memory: &Strided, edges: &[Edge<'_>]) -> Result<Self, Obstacle> {
        let copy = Self::boxed(problem, memory, edges)?;
        let plain = copy.map.steps.iter().all(|&step| step == 1) && memory.dims.iter().all(|dim| dim.range.0 >= 0);
        // It also clips the innermost dimension only to whole units of 16 bytes.
        let whole = copy.map.sizes[0] as i64 % memory.widest() == 0;
        if plain && whole { Ok(copy) } else { Err(Obstacle::UnclippedStore) }
    }

    pub fn of_box(mut memory: Strided, mut cuts: Vec<Cut>) -> Result<Self, Obstacle> {
        // A tensor that is broadcast along a dimension is the same wherever a copy starts in it.
        memory.dims.retain(|dim| dim.stride != 0 || dim.is_guarded());
        cuts.extend(merged(std::mem::take(&mut memory.dims)).into_iter().map(Cut::point));
        if cuts.len() < 2 {
            cuts.push(Cut::filler(&memory));
        }
        if cuts.iter().any(|cut| cut.length * cut.step > LONGEST_BOX) {
            return Err(Obstacle::LongBox);
        }
        let kind = MapKind::Box(cuts.iter().map(|cut| (cut.length * cut.step) as u32).collect());
        let corner = cuts.iter().map(|cut| cut.dim.index.clone()).collect();
        Self::new(&memory, &cuts, kind, corner, Vec::new())
    }

    /// An im2col copy: lines run along `channels`, and follow each other along `pixels`.
    pub fn window(
        problem: &Problem<'_>,
        memory: &Strided,
        channels: Edge<'_>,
        pixels: Edge<'_>,
    ) -> Result<Self, Obstacle> {
        let mut memory = memory.clone();
        let mut cuts = take_edges(&mut memory, &[channels])?;
        let mut counts = Vec::new();
        for axis in &pixels.run.axes {
            let own = Edge { run: &Run::single(*axis, 1), clipped: false };
            let taken =
                axis.given.is_none() && axis.limit.is_none() && !cuts.iter().any(|cut| cut.dim.index.has(axis.slot));
            cuts.push(take_edge(&mut memory, own).ok().filter(|_| taken).ok_or(Obstacle::RowsNotAWindow)?);
            counts.push((Some(axis.slot), axis.extent));
        }
        // The outermost dimension has neither corners nor taps, and the run ends where it does.
        let is_plain = |cut: &mut Cut| cut.dim.coordinate().is_some_and(|slot| pixels.run.has(slot));
        let images = cuts.pop_if(is_plain).inspect(|_| _ = counts.pop()).unwrap_or_else(|| Cut::filler(&memory));
        counts.extend(memory.dims.iter().map(|_| (None, 1)));
        cuts.extend(memory.dims.iter().cloned().map(Cut::point));
        let (reach, farthest_tap) = match counts.len() {
            1 => (1 << 15, 1 << 16),
            2 => (1 << 7, 1 << 8),
            3 => (1 << 4, 1 << 5),
            _ => return Err(Obstacle::WindowRank),
        };
        let (mut lower, mut upper, mut taps) = (Vec::new(), Vec::new(), Vec::new());
        let mut corner = vec![cuts[0].dim.index.clone()];
        for (cut, (slot, count)) in cuts[1..].iter().zip(counts) {
            let tap = cut.dim.index.only(|other| Some(other) != slot);
            let (low, high) = tap.range(|slot| problem.slots[slot].range);
            let end = low + (count - 1) * cut.step + 1 - cut.dim.size;
            if !(-reach..reach).contains(&low) || !(-reach..reach).contains(&end) || high - low >= farthest_tap {
                return Err(Obstacle::WindowReach);
            }
            lower.push(low as i32);
            upper.push(end as i32);
            corner.push(Linear { constant: low, ..cut.dim.index.only(|other| Some(other) == slot) });
            taps.push(tap.shifted(-low));
        }
        corner.push(images.dim.index.clone());
        cuts.push(images);
        let kind = MapKind::Window { lower, upper, channels: channels.run.tile as u32, pixels: pixels.run.tile as u32 };
        Self::new(&memory, &cuts, kind, corner, taps)
    }

    fn new(
        memory: &Strided,
        cuts: &[Cut],
        kind: MapKind,
        corner: Vec<Linear>,
        taps: Vec<Linear>,
    ) -> Result<Self, Obstacle> {
        let (inner, size, unit) = (&cuts[0], memory.element_bytes(), memory.widest());
        if cuts.len() > MOST_DIMENSIONS {
            return Err(Obstacle::MapRank);
        }
        if inner.dim.stride != 1 || inner.step != 1 {
            return Err(Obstacle::LinesNotContiguous);
        }
        let strides = cuts[1..].iter().map(|cut| cut.dim.stride);
        if memory.alignment_at(memory.offset) < unit || strides.clone().any(|stride| stride % unit != 0) {
            return Err(Obstacle::Misaligned);
        }
        let far = |dim: &Dim| dim.size.max(dim.range.1).max(-dim.range.0) >= 1 << 30;
        if strides.clone().any(|stride| stride == 0 || stride * size >= 1 << 40) || cuts.iter().any(|cut| far(&cut.dim))
        {
            return Err(Obstacle::MapRange);
        }
        let map = TensorMap {
            buffer: memory.buffer,
            offset: memory.offset * size,
            dtype: memory.dtype,
            sizes: cuts.iter().map(|cut| cut.dim.size as u64).collect(),
            strides: strides.map(|stride| (stride * size) as u64).collect(),
            steps: cuts.iter().map(|cut| cut.step as u32).collect(),
            kind,
            swizzled: true,
        };
        let form = if taps.is_empty() { "box" } else { "window" };
        let slots: Vec<_> = corner.iter().map(|index| index.terms.first().map(|term| term.0)).collect();
        Ok(Self { name: format!("{} {form} {slots:?}", memory.name), map, corner, taps })
    }

    /// As a `gk::Box` or `gk::Window` that uses the kernel's map of this number.
    pub fn code(&self, map: usize) -> Code {
        let list = |what: &str, forms: &[Linear]| -> Vec<Code> {
            forms.iter().enumerate().map(|(d, form)| form.code(&format!("{} {what} {d}", self.name))).collect()
        };
        let corner = cpp!("Box", map; list("corner", &self.corner));
        if self.taps.is_empty() { corner } else { cpp!("Window", corner; list("tap", &self.taps)) }
    }
}

impl<'r> Edge<'r> {
    pub fn clipped(run: &'r Run) -> Self {
        Self { run, clipped: true }
    }

    pub fn open(run: &'r Run) -> Self {
        Self { run, clipped: false }
    }
}

impl Cut {
    pub fn point(dim: Dim) -> Self {
        Self { dim, length: 1, step: 1 }
    }

    /// A dimension of one element, where a map needs more than the memory has.
    fn filler(memory: &Strided) -> Self {
        Self::point(Dim::new(1, memory.widest(), Linear::default(), (0, 0)))
    }
}

pub fn take_edges(memory: &mut Strided, edges: &[Edge<'_>]) -> Result<Vec<Cut>, Obstacle> {
    let cuts: Vec<_> = edges.iter().map(|&edge| take_edge(memory, edge)).collect::<Result<_, _>>()?;
    check_edges(memory, edges, &cuts).map(|()| cuts)
}

/// Whether the cuts of these edges can be those of one copy.
pub fn check_edges(memory: &Strided, edges: &[Edge<'_>], cuts: &[Cut]) -> Result<(), Obstacle> {
    let shared = |(i, edge): (usize, &Edge<'_>)| {
        cuts.iter().enumerate().any(|(j, cut)| i != j && edge.run.axes.iter().any(|axis| cut.dim.index.has(axis.slot)))
    };
    if edges.iter().enumerate().any(shared) {
        return Err(Obstacle::SharedDimension);
    }
    let start = cuts[0].dim.index.only(|slot| !edges[0].run.has(slot));
    if start.terms.iter().map(|term| term.1).chain([start.constant]).any(|n| n % memory.widest() != 0) {
        return Err(Obstacle::LinesMisaligned);
    }
    Ok(())
}

/// Removes from `memory` the one dimension that a run moves along.
pub fn take_edge(memory: &mut Strided, Edge { run, clipped }: Edge<'_>) -> Result<Cut, Obstacle> {
    let (mut dims, rest): (Vec<_>, Vec<_>) =
        memory.dims.drain(..).partition(|dim| run.axes.iter().any(|axis| dim.index.has(axis.slot)));
    memory.dims = rest;
    if dims.is_empty() && run.points() == 1 {
        return Ok(Cut { length: run.tile, ..Cut::filler(memory) });
    }
    if run.axes.len() > 1 {
        let own = |slot: Slot| dims.iter().find(|dim| dim.coordinate() == Some(slot));
        let (mut index, mut size) = (Linear::default(), 1);
        let stride = own(run.first()).ok_or(Obstacle::ScatteredEdge)?.stride;
        for axis in &run.axes {
            own(axis.slot)
                .filter(|dim| dim.stride == stride * size && dim.padded >= axis.extent)
                .ok_or(Obstacle::ScatteredEdge)?;
            index.terms.push((axis.slot, size));
            size *= axis.extent;
        }
        if dims.len() == run.axes.len() {
            dims = vec![Dim::new(size, stride, index, (0, size - 1))];
        }
    }
    let [dim] = <[Dim; 1]>::try_from(dims).map_err(|_| Obstacle::ScatteredEdge)?;
    let step = dim.index.coefficient(run.first());
    if !(1..=LONGEST_STEP).contains(&step) {
        return Err(Obstacle::ElementStep);
    }
    let alone = dim.index.terms.len() == run.axes.len();
    if clipped && !run.is_exact() && !(alone && dim.index.constant + step * run.points() >= dim.size) {
        return Err(Obstacle::TailInside);
    }
    Ok(Cut { dim, length: run.tile, step })
}

/// Joins dimensions that follow each other in memory and are never left.
fn merged(mut dims: Vec<Dim>) -> Vec<Dim> {
    dims.sort_by_key(|dim| dim.stride);
    dims.dedup_by(|outer, inner| {
        let joins = !inner.is_guarded() && !outer.is_guarded() && outer.stride == inner.stride * inner.size;
        if joins {
            let size = inner.size * outer.size;
            *inner = Dim::new(size, inner.stride, inner.index.clone().plus(inner.size, &outer.index), (0, size - 1));
        }
        joins
    });
    dims
}
