//! An affine access, as dimensions of memory that linear forms subscript.

use gk_ir::DType;

use super::code::{Code, cpp};
use super::linear::{Linear, Slot};
use super::problem::Problem;
use super::tiling::Run;
use super::{Buffer, alignment};

/// Offsets stay below this, which leaves the planner's own arithmetic room not to overflow.
const FARTHEST: i128 = 1 << 48;

#[derive(Clone, Debug)]
pub struct Strided {
    /// Sets its sizes apart from those of other accesses, and of other layouts of this one.
    pub name: String,
    pub buffer: Buffer,
    pub dtype: DType,
    /// Elements from the start of the buffer to the one where all subscripts are zero.
    pub offset: i64,
    /// The buffer's address, modulo 16.
    pub misalignment: i64,
    pub dims: Vec<Dim>,
}

#[derive(Clone, Debug)]
pub struct Dim {
    pub size: i64,
    /// The size with the zeros that follow it in a repacked copy.
    pub padded: i64,
    /// In elements, and never negative.
    pub stride: i64,
    pub index: Linear,
    /// The least and greatest value of `index`.
    pub range: (i64, i64),
}

impl Dim {
    pub fn new(size: i64, stride: i64, index: Linear, range: (i64, i64)) -> Self {
        Self { size, padded: size, stride, index, range }
    }

    /// A dimension that is subscripted by one slot alone.
    pub fn whole(slot: Slot, size: i64, stride: i64) -> Self {
        Self::new(size, stride, Linear::of(slot), (0, size - 1))
    }

    /// Whether the subscript can leave the tensor.
    pub fn is_guarded(&self) -> bool {
        self.range.0 < 0 || self.range.1 >= self.size
    }

    /// The coordinate that is its whole subscript.
    pub fn coordinate(&self) -> Option<Slot> {
        match self.index.terms[..] {
            [(slot, 1)] if self.index.constant == 0 && self.range == (0, self.size - 1) => Some(slot),
            _ => None,
        }
    }
}

impl Strided {
    /// Folds constant subscripts into the offset and makes strides positive. `None` if the numbers are absurdly large.
    pub fn new(name: String, buffer: Buffer, dtype: DType, misalignment: i64, dims: Vec<Dim>) -> Option<Self> {
        let reach = |dim: &Dim| {
            let numbers = dim.index.terms.iter().map(|term| term.1);
            let numbers = numbers.chain([dim.index.constant, dim.range.0, dim.range.1, dim.size]);
            numbers.map(|n| i128::from(n).abs()).max().unwrap_or(0) * i128::from(dim.stride).abs().max(1)
        };
        if dims.iter().any(|dim| dim.size == 0 || reach(dim) > FARTHEST) {
            return None;
        }
        let mut strided = Self { name, buffer, dtype, offset: 0, misalignment, dims: Vec::new() };
        dims.into_iter().for_each(|dim| strided.push(dim));
        Some(strided)
    }

    fn push(&mut self, mut dim: Dim) {
        if dim.index.terms.is_empty() && !dim.is_guarded() {
            self.offset += dim.index.constant * dim.stride;
            return;
        }
        if dim.stride < 0 {
            let last = dim.size - 1;
            self.offset += last * dim.stride;
            let (index, range) =
                (Linear::constant(last).plus(-1, &dim.index), (last - dim.range.1, last - dim.range.0));
            dim = Dim { stride: -dim.stride, index, range, ..dim };
        }
        self.dims.push(dim);
    }

    /// Removes the dimension whose whole subscript is this coordinate.
    pub fn take_own(&mut self, slot: Slot) -> Option<Dim> {
        let own = self.dims.iter().position(|dim| dim.coordinate() == Some(slot))?;
        Some(self.dims.remove(own))
    }

    pub fn element_bytes(&self) -> i64 {
        self.dtype.size() as i64
    }

    /// The elements in the widest packet.
    pub fn widest(&self) -> i64 {
        16 / self.element_bytes()
    }

    /// The offset of the element that a point reaches.
    pub fn address(&self) -> Linear {
        self.dims.iter().fold(Linear::constant(self.offset), |sum, dim| sum.plus(dim.stride, &dim.index))
    }

    /// Whether two accesses have one type, and each coordinate that takes a short step in one takes it in both.
    pub fn steps_like(&self, other: &Self) -> bool {
        let short = |memory: &Self| memory.address().sorted().terms.into_iter().filter(|term| term.1.abs() <= 4);
        self.dtype == other.dtype && short(self).eq(short(other))
    }

    /// The widest packet that element `offset` of the buffer is aligned to.
    pub fn alignment_at(&self, offset: i64) -> i64 {
        (alignment(16, [self.misalignment + offset * self.element_bytes()]) / self.element_bytes()).max(1)
    }

    /// Roughly how many bytes of memory the access brings in, counted in whole 32-byte sectors.
    pub fn bytes(&self, problem: &Problem<'_>) -> f64 {
        let mut dims = self.split(problem, false).dims;
        dims.retain(|dim| dim.stride > 0);
        dims.sort_by_key(|dim| dim.stride);
        let elements: f64 = dims.iter().map(|dim| dim.size.min(dim.range.1 - dim.range.0 + 1) as f64).product();
        elements * (dims.first().map_or(1, |dim| dim.stride) * self.element_bytes()).min(32) as f64
    }

    /// Gives each coordinate of a subscript that stays inside the tensor a dimension of its own, which is then no
    /// larger than what is reached. Where two points reach one element that is done only if `overlapping`.
    pub fn split(&self, problem: &Problem<'_>, overlapping: bool) -> Self {
        let mut split = Self { dims: Vec::new(), name: format!("{} split", self.name), ..self.clone() };
        for dim in &self.dims {
            let mut terms = dim.index.terms.clone();
            terms.sort_by_key(|term| term.1.abs());
            let mut reach = 0;
            let apart = terms.iter().all(|&(slot, coefficient)| {
                let clear = coefficient.abs() > reach;
                reach = reach.saturating_add(coefficient.abs().saturating_mul(problem.extent(slot) - 1));
                clear
            });
            let regular = !dim.is_guarded() && terms.iter().all(|term| problem.is_fixed(term.0));
            if dim.coordinate().is_some() || !regular || !(apart || overlapping) {
                split.dims.push(dim.clone());
                continue;
            }
            split.offset += dim.index.constant * dim.stride;
            for (slot, coefficient) in terms {
                let extent = problem.extent(slot);
                split.push(Dim::new(extent, coefficient * dim.stride, Linear::of(slot), (0, extent - 1)));
            }
        }
        split
    }

    /// The widest packets of a run's elements that are aligned, neighbours in memory, and all inside or all outside.
    pub fn packet_width(&self, run: &Run) -> i64 {
        let address = self.address();
        let (mut span, mut chain) = (1, Vec::new());
        for axis in &run.axes {
            let guarded = self.dims.iter().any(|dim| dim.is_guarded() && dim.index.has(axis.slot));
            if guarded || axis.given.is_some() || address.coefficient(axis.slot) != span {
                break;
            }
            chain.push(axis.slot);
            let own = self.dims.iter().find(|dim| dim.coordinate() == Some(axis.slot));
            let reach = own.map_or(axis.real_extent(), |dim| dim.padded);
            if reach != axis.extent {
                span = alignment(16, [span * reach, if run.axes.len() > 1 { span * axis.extent } else { 0 }]);
                break;
            }
            span *= reach;
        }
        let others = address.terms.iter().filter(|term| !chain.contains(&term.0)).map(|term| term.1);
        alignment(self.alignment_at(address.constant), others.chain([span, run.tile]))
    }

    /// As [`Self::packet_width`], for a repacked copy, whose packets may go past the end of the run's second coordinate.
    pub fn ragged_width(&self, run: &Run) -> i64 {
        let (exact, mut whole) = (self.packet_width(run), run.clone());
        whole.axes.get_mut(1).into_iter().for_each(|axis| axis.limit = None);
        if exact * self.element_bytes() >= 4 { self.packet_width(&whole).max(exact) } else { exact }
    }

    pub fn guards(&self) -> impl Iterator<Item = (usize, &Dim)> {
        self.dims.iter().enumerate().filter(|(_, dim)| dim.is_guarded())
    }

    /// Each guard, as a `gk::Guard`.
    pub fn guard_codes(&self) -> impl Iterator<Item = Code> {
        self.guards().map(|(i, dim)| {
            let name = format!("{} dimension {i}", self.name);
            cpp!("Guard", dim.index.code(&format!("{name} index")), Code::size(name, dim.size))
        })
    }

    /// As a `gk::Strided`.
    pub fn code(&self) -> Code {
        let address = self.address().code(&format!("{} address", self.name));
        cpp!("Strided", self.dtype, self.buffer, address; self.guard_codes())
    }
}

impl From<Buffer> for Code {
    fn from(buffer: Buffer) -> Self {
        match buffer {
            Buffer::View(view) => view.0.into(),
            Buffer::Scratch => "SCRATCH".into(),
        }
    }
}
