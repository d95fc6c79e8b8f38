//! Works out which elements an access reaches from a thread's tile, and the packets that move them.

use gk_ir::integer::gcd;

use super::code::{Code, cpp};
use super::linear::{Linear, Slot};
use super::problem::{NARROW, Problem, Site};
use super::strided::{Dim, Strided};
use super::tiling::Run;
use super::{alignment, cdiv, power_of_two, product, round_up};
use crate::grid::Condition;

/// More elements than this would not stay in registers.
const LARGEST: i64 = 384;

/// Accesses after so many go straight to memory. The time to compile a body's footprints grows with their square.
const MOST_SITES: usize = 64;

/// The points that a thread visits between fetching its footprints and flushing them.
#[derive(Clone, Default)]
pub struct Tile<'t> {
    /// Runs that are placed before the fetch.
    pub runs: Vec<&'t Run>,
    /// The coordinates of unrolled loops, which are still zero at the fetch.
    pub loops: Vec<Slot>,
}

pub struct Footprint {
    site: usize,
    is_store: bool,
    fill: Option<u64>,
    memory: Strided,
    /// The first is the line, which is cut into packets.
    spans: Vec<Span>,
    /// Each slot that is a quotient, as a `gk::Quotient`.
    quotients: Vec<Code>,
    position: Linear,
    pub width: i64,
    /// The part of a line that is used.
    used: (i64, i64),
    /// Whether a store writes all of a packet or none of it.
    pub whole: bool,
    /// Whether any packet needs a test.
    pub checked: bool,
}

struct Span {
    dimension: usize,
    origin: Linear,
    count: i64,
    step: i64,
    /// The least and greatest index that any thread's footprint has.
    range: (i64, i64),
}

impl Tile<'_> {
    /// How many values a coordinate takes within the tile.
    fn length(&self, problem: &Problem<'_>, slot: Slot) -> i64 {
        if let Some((of, divisor)) = problem.slots[slot].quotient {
            return cdiv(self.length(problem, of), divisor);
        }
        let run = self.runs.iter().find(|run| run.first() == slot);
        run.map_or(if self.loops.contains(&slot) { problem.extent(slot) } else { 1 }, |run| run.tile)
    }

    /// The values that a slot has at the fetch: multiples of a number, within a range.
    fn start(&self, problem: &Problem<'_>, slot: Slot) -> (i64, (i64, i64)) {
        let (length, (low, high)) = (self.length(problem, slot), problem.slots[slot].range);
        if length > 1 {
            (if high < length { 0 } else { length }, (0, high / length * length))
        } else {
            (1, (low, high))
        }
    }

    /// A slot as a `gk::Quotient`, if it is one and every tile holds whole values of it, or lies within one.
    fn quotient(&self, problem: &Problem<'_>, slot: Slot) -> Option<Code> {
        let (of, divisor) = problem.slots[slot].quotient?;
        let ((apart, _), length) = (self.start(problem, of), self.length(problem, of));
        let is_cut = self.runs.iter().any(|run| run.has(of) && crosses(run));
        let size = if length > divisor { Code::known(divisor) } else { Code::size(format!("divisor {slot}"), divisor) };
        (!is_cut && (apart % divisor == 0 || divisor % length == 0)).then(|| cpp!("Quotient", slot, of, size))
    }
}

/// Whether a run's tiles cross from one coordinate to the next.
fn crosses(run: &Run) -> bool {
    run.axes.len() > 1 && run.axes[0].extent % run.tile != 0
}

impl Footprint {
    /// The footprint of site `id` in `memory`, if one is possible.
    pub fn new(problem: &Problem<'_>, id: usize, memory: &Strided, tile: &Tile<'_>) -> Option<Self> {
        let site = &problem.sites[id];
        if id >= MOST_SITES || site.is_store && !problem.stores_alone(site) {
            return None;
        }
        let slots = memory.dims.iter().flat_map(|dim| &dim.index.terms).map(|term| term.0);
        let quotients = slots.filter(|&slot| problem.slots[slot].quotient.is_some());
        let quotients = quotients.map(|slot| tile.quotient(problem, slot)).collect::<Option<_>>()?;
        // A run whose tiles cross needs memory that does the same.
        let uses = |run: &&&Run| memory.dims.iter().any(|dim| run.axes.iter().any(|axis| dim.index.has(axis.slot)));
        let flat = tile.runs.iter().filter(|run| crosses(run)).find(uses);
        let memory = match flat {
            Some(run) => flattened(problem, memory, run)?,
            None => memory.clone(),
        };
        let mut spans: Vec<_> =
            (0..memory.dims.len()).map(|d| Span::new(problem, &memory, d, tile, flat.copied())).collect();
        let has_packets = |span: &Span| {
            memory.dims[span.dimension].stride == 1 && span.count > 1 && span.step <= if site.is_store { 1 } else { 4 }
        };
        let line = spans.iter().position(has_packets);
        if let Some(line) = line {
            spans.swap(0, line);
        }
        let mut footprint = Self {
            site: id,
            is_store: site.is_store,
            fill: site.fill,
            used: (0, spans.first().map_or(0, |span| span.count - 1)),
            memory,
            spans,
            quotients,
            position: Linear::default(),
            width: 1,
            whole: true,
            checked: false,
        };
        if line.is_some() {
            footprint.cut_into_packets(problem, tile, flat.copied());
        }
        if footprint.elements() > LARGEST || problem.narrow && footprint.reach() >= NARROW {
            return None;
        }
        footprint.find_positions(problem, tile, flat.copied());
        footprint.checked = footprint.spans.iter().any(|span| footprint.leaves(span));
        footprint.whole = footprint.width == 1 || footprint.is_whole(problem, site, tile);
        Some(footprint)
    }

    fn cut_into_packets(&mut self, problem: &Problem<'_>, tile: &Tile<'_>, flat: Option<&Run>) {
        let (memory, line) = (&self.memory, &mut self.spans[0]);
        let length = (line.count - 1) * line.step + 1;
        let others = memory.dims.iter().enumerate().filter(|(d, _)| *d != line.dimension).map(|(_, dim)| dim.stride);
        let starts = line.origin.terms.iter().map(|&(slot, coefficient)| match flat {
            Some(run) if run.has(slot) => run.tile,
            _ => coefficient * tile.start(problem, slot).0,
        });
        // A store's tail is written element by element, but a load's would reach past the tensor.
        let size = if self.is_store { 0 } else { memory.dims[line.dimension].padded };
        let most = memory.alignment_at(memory.offset).min(power_of_two(length));
        self.width = alignment(most, others.chain(starts).chain([size]));
        if self.width > 1 {
            let first = line.origin.constant.rem_euclid(self.width);
            line.origin.constant -= first;
            (line.count, line.step) = (round_up(first + length, self.width), 1);
            self.used = (first, first + length - 1);
        }
    }

    fn find_positions(&mut self, problem: &Problem<'_>, tile: &Tile<'_>, flat: Option<&Run>) {
        let mut pitch = 1;
        for span in &self.spans {
            let index = &self.memory.dims[span.dimension].index;
            let moves = |slot| tile.length(problem, slot) > 1 && flat.is_none_or(|r| !r.has(slot) || r.first() == slot);
            let mut within = index.only(moves).shifted(-span.origin.constant);
            within.constant /= span.step;
            within.terms.iter_mut().for_each(|term| term.1 /= span.step);
            self.position = std::mem::take(&mut self.position).plus(pitch, &within);
            pitch *= span.count;
        }
    }

    /// Whether every point of the tile stores, or else only a test that is the same for a whole packet stops it.
    fn is_whole(&self, problem: &Problem<'_>, site: &Site, tile: &Tile<'_>) -> bool {
        let line = &self.memory.dims[self.spans[0].dimension];
        let along = |slot: Slot| line.index.has(slot) && tile.length(problem, slot) > 1;
        let mut slots = tile.runs.iter().map(|run| run.first()).chain(tile.loops.iter().copied()).filter(|&s| along(s));
        let apart = slots.clone().all(|slot| self.memory.dims.iter().filter(|dim| dim.index.has(slot)).count() == 1);
        let full = product(slots.by_ref().map(|slot| tile.length(problem, slot))) == self.spans[0].count
            && self.used == (0, self.spans[0].count - 1);
        let exact = tile.runs.iter().all(|run| !along(run.first()) || run.is_exact());
        let tested = site.condition == Condition::Inside && line.is_guarded();
        site.condition != Condition::Sometimes && apart && full && exact && !(tested && line.size % self.width != 0)
    }

    fn leaves(&self, span: &Span) -> bool {
        span.range.0 < 0 || span.range.1 >= self.memory.dims[span.dimension].padded
    }

    /// The greatest offset that the device computes.
    fn reach(&self) -> i64 {
        let of = |span: &Span| {
            span.range.0.abs().max(span.range.1.abs()).saturating_mul(self.memory.dims[span.dimension].stride)
        };
        self.spans.iter().map(of).fold(self.memory.offset.abs(), i64::saturating_add)
    }

    pub fn elements(&self) -> i64 {
        product(self.spans.iter().map(|span| span.count))
    }

    pub fn lines(&self) -> i64 {
        product(self.spans.iter().skip(1).map(|span| span.count))
    }

    /// The elements of a line that are used.
    pub fn line_length(&self) -> i64 {
        self.used.1 - self.used.0 + 1
    }

    pub fn packets(&self) -> i64 {
        self.elements() / self.width
    }

    pub fn bytes(&self) -> i64 {
        self.elements() * self.memory.element_bytes()
    }

    /// As a `gk::Loaded` or `gk::Stored`.
    pub fn code(&self) -> Code {
        match self.is_store {
            true => cpp!("Stored", self.shape_code(), self.whole),
            false => self.load_code("Loaded", &[self.used.0, self.used.1]),
        }
    }

    /// As a `gk::Packed`.
    pub fn packed_code(&self) -> Code {
        self.load_code("Packed", &[])
    }

    fn load_code(&self, name: &str, arguments: &[i64]) -> Code {
        let fill = [self.fill.is_some().into(), format!("{:#x}", self.fill.unwrap_or(0)).into()];
        let load = cpp!(name, self.shape_code(); arguments.iter().map(|&number| number.into()).chain(fill));
        if self.quotients.is_empty() { load } else { cpp!("Divided", load; self.quotients.clone()) }
    }

    /// As a `gk::Footprint`.
    fn shape_code(&self) -> Code {
        let memory = &self.memory;
        let span = |span: &Span| {
            let (dim, name) = (&memory.dims[span.dimension], format!("{} dimension {}", memory.name, span.dimension));
            let origin = span.origin.code(&format!("{name} origin for {}x{}", span.count, self.width));
            let stride =
                if dim.stride == 1 { Code::known(1) } else { Code::size(format!("{name} stride"), dim.stride) };
            cpp!("Span", origin, Code::size(name, dim.padded), stride, span.count, span.step, self.leaves(span))
        };
        let scalar = self.spans.is_empty().then(|| "Span<Known<0>, Known<1>, Known<0>, 1, 1, false>".into());
        let offset = Code::size(format!("{} offset", memory.name), memory.offset);
        cpp!(
            "Footprint", self.site, memory.dtype, memory.buffer, offset, self.position.known(), self.width;
            self.spans.iter().map(span).chain(scalar)
        )
    }
}

impl Span {
    fn new(problem: &Problem<'_>, memory: &Strided, dimension: usize, tile: &Tile<'_>, flat: Option<&Run>) -> Self {
        let index = &memory.dims[dimension].index;
        if let Some(run) = flat.filter(|run| index.has(run.first())) {
            let range = (0, run.count() * run.tile - 1);
            return Self { dimension, origin: index.clone(), count: run.tile, step: 1, range };
        }
        let moving = index.only(|slot| tile.length(problem, slot) > 1);
        let (low, high) = moving.range(|slot| (0, tile.length(problem, slot) - 1));
        let step = moving.terms.iter().fold(0, |step, term| gcd(step, term.1).unwrap_or(1)).max(1);
        let origin = Linear { constant: low, ..index.only(|slot| !tile.loops.contains(&slot)) };
        let starts = origin.range(|slot| tile.start(problem, slot).1);
        let range = (starts.0, starts.1.saturating_add(high - low));
        Self { dimension, origin, count: (high - low) / step + 1, step, range }
    }
}

/// `memory` with one dimension for all of a run's coordinates, if its elements are neighbours in that order.
fn flattened(problem: &Problem<'_>, memory: &Strided, run: &Run) -> Option<Strided> {
    let mut split = memory.split(problem, false);
    let (mut index, mut size) = (Linear::default(), 1);
    for axis in &run.axes {
        let own = split.dims.iter().position(|dim| dim.coordinate() == Some(axis.slot) && dim.stride == size)?;
        split.dims.remove(own);
        index.terms.push((axis.slot, size));
        size *= axis.extent;
    }
    if split.dims.iter().any(|dim| run.axes.iter().any(|axis| dim.index.has(axis.slot))) {
        return None;
    }
    split.dims.push(Dim::new(size, 1, index, (0, size - 1)));
    split.name.push_str(" flat");
    Some(split)
}
