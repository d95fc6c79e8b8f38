//! Copies an operand to scratch memory, with a chosen coordinate innermost and its rows aligned.

use super::code::{Code, cpp};
use super::linear::{Linear, Slot};
use super::problem::Problem;
use super::source::{Draft, SPARE_SLOTS};
use super::strided::{Dim, Strided};
use super::tiling::{Axis, Run, Tiling};
use super::{Buffer, Kernel, alignment, cdiv, power_of_two, product, round_up};

const THREADS: i64 = 128;

#[derive(Clone, Debug)]
pub struct Repack {
    /// The original, subscripted by the copy's own coordinates.
    from: Strided,
    /// The extents of those coordinates, innermost first.
    extents: Vec<i64>,
    /// The first extent, with the zeros that follow it.
    padded: i64,
    /// The copy, subscripted by the grid's coordinates.
    pub to: Strided,
    /// The bytes of the original that are read.
    read: f64,
}

/// The slot of the copy's coordinate `d`.
fn own_slot(problem: &Problem<'_>, d: usize) -> Slot {
    problem.spare_slot(SPARE_SLOTS) + d
}

impl Repack {
    /// `None` if `slot` does not subscript a dimension by itself.
    pub fn new(problem: &Problem<'_>, original: &Strided, slot: Slot) -> Option<Self> {
        let mut from = original.split(problem, false);
        let mut inner = from.take_own(slot)?;
        inner.padded = round_up(inner.size, power_of_two(inner.size).min(from.widest()));
        from.dims.sort_by_key(|dim| (dim.size > 1, dim.stride));
        from.dims.insert(0, inner);
        from.name = format!("{} repacked by {slot}", original.name);

        let mut dims = from.dims.clone();
        from.dims =
            dims.iter().enumerate().map(|(d, dim)| Dim::whole(own_slot(problem, d), dim.size, dim.stride)).collect();
        // With its border of zeros in the copy, a window's row of narrow pixels is one unguarded run of memory.
        let pixels = from.widest() / dims[0].padded;
        for (d, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| pixels > 1 && dim.is_guarded()) {
            let (low, size) = (dim.range.0, round_up(dim.range.1 - dim.range.0 + 1, if d == 1 { pixels } else { 1 }));
            if size <= 2 * dim.size {
                let source = &mut from.dims[d];
                (source.index.constant, source.range) = (low, (low, low + size - 1));
                *dim = Dim::new(size, 0, dim.index.clone().shifted(-low), (0, size - 1));
            }
        }
        let extents = dims.iter().map(|dim| dim.size).collect();
        let repack = Self::laid_out(original.bytes(problem), from, extents, dims[0].padded, dims)?;
        // A broadcast tensor would grow, and scratch memory is meant to stay near the size of the tensors themselves.
        let grows = repack.from.dims.iter().any(|dim| dim.stride == 0) && repack.bytes() > 1 << 17;
        (!grows).then_some(repack)
    }

    /// A block-diagonal copy, with `size` neighbouring values of `batch` along each diagonal. Each of `sides`, the inner
    /// first, is a coordinate and the slot that runs through it for all the blocks. `number` counts the diagonals.
    pub fn diagonal(
        problem: &Problem<'_>,
        original: &Strided,
        (batch, number, size): (Slot, Slot, i64),
        sides: [(Slot, Slot); 2],
    ) -> Option<Self> {
        let mut from = original.split(problem, false);
        let (inner, outer, blocks) = (from.take_own(sides[0].0)?, from.take_own(sides[1].0)?, from.take_own(batch)?);
        let mut rest = std::mem::take(&mut from.dims);
        rest.push(Dim::whole(number, blocks.size / size, blocks.stride * size));

        let own = [(inner.size, inner.stride), (size, 0), (outer.size, outer.stride), (size, blocks.stride)];
        let own: Vec<_> = own.into_iter().chain(rest.iter().map(|dim| (dim.size, dim.stride))).collect();
        from.dims = own.iter().enumerate().map(|(d, &(size, by))| Dim::whole(own_slot(problem, d), size, by)).collect();
        let off_diagonal = Linear::of(own_slot(problem, 1)).plus(-1, &Linear::of(own_slot(problem, 3)));
        from.dims.push(Dim::new(1, 0, off_diagonal, (1 - size, size - 1)));
        from.name = format!("{} in diagonals of {size}", original.name);

        let wide = [Dim::whole(sides[0].1, size * inner.size, 0), Dim::whole(sides[1].1, size * outer.size, 0)];
        let extents = own.iter().map(|own| own.0).collect();
        Self::laid_out(original.bytes(problem), from, extents, inner.size, wide.into_iter().chain(rest).collect())
    }

    /// A banded copy. At `element` and `point` it has the `tap` for which `subscript` is that element, or else zero.
    pub fn band(
        problem: &Problem<'_>,
        original: &Strided,
        subscript: &Linear,
        [element, point, tap]: [Slot; 3],
    ) -> Option<Self> {
        let mut from = original.split(problem, false);
        let sign = Some(subscript.coefficient(tap)).filter(|step| step.abs() == 1)?;
        let backwards = |dim: &Dim| dim.index == Linear::constant(dim.size - 1).plus(-1, &Linear::of(tap));
        let taps = from.dims.extract_if(.., |dim| dim.coordinate() == Some(tap) || backwards(dim)).next()?;
        if from.dims.iter().any(|dim| dim.index.has(tap)) {
            return None;
        }
        let mut dims = [element, point].map(|slot| Dim::whole(slot, problem.extent(slot), 0)).to_vec();
        dims.append(&mut from.dims);
        from.dims =
            dims.iter().enumerate().map(|(d, dim)| Dim::whole(own_slot(problem, d), dim.size, dim.stride)).collect();

        let [along, down] = [0, 1].map(|d| Linear::of(own_slot(problem, d)));
        let distance = along.plus(-subscript.coefficient(point), &down).shifted(-subscript.constant);
        let index = Linear::constant(taps.index.constant).plus(sign * taps.index.coefficient(tap), &distance);
        let range = index.range(|slot| (0, dims[slot - own_slot(problem, 0)].size - 1));
        from.dims.push(Dim::new(taps.size, taps.stride, index, range));
        from.name = format!("{} in a band", original.name);

        dims[0].padded = round_up(dims[0].size, from.widest());
        let extents = dims.iter().map(|dim| dim.size).collect();
        Self::laid_out(original.bytes(problem), from, extents, dims[0].padded, dims)
    }

    /// Gives the copy's dimensions their strides.
    fn laid_out(read: f64, from: Strided, extents: Vec<i64>, padded: i64, mut dims: Vec<Dim>) -> Option<Self> {
        let mut stride = 1;
        for dim in &mut dims {
            dim.stride = stride;
            stride = stride.checked_mul(dim.padded)?;
        }
        let to = Strided { buffer: Buffer::Scratch, offset: 0, misalignment: 0, dims, ..from.clone() };
        Some(Self { from, extents, padded, to, read })
    }

    /// The scratch memory that the copy takes.
    pub fn bytes(&self) -> i64 {
        round_up(product(self.to.dims.iter().map(|dim| dim.padded)) * self.to.element_bytes(), 256)
    }

    /// The copy, starting this many bytes into the scratch memory.
    pub fn at(mut self, start: i64) -> Self {
        self.to.offset = start / self.to.element_bytes();
        self
    }

    /// The time that a launch of these copies takes, in microseconds.
    pub fn cost<'r>(problem: &Problem<'_>, repacks: impl IntoIterator<Item = &'r Repack>) -> f64 {
        let bytes: f64 = repacks.into_iter().map(|repack| repack.read + repack.bytes() as f64).sum();
        if bytes == 0.0 {
            0.0
        } else {
            problem.costs.repack_launch + problem.costs.repack_traffic * bytes / problem.target.bytes_per_microsecond()
        }
    }

    /// One kernel that makes all these copies.
    pub fn kernel(problem: &Problem<'_>, repacks: &[&Repack]) -> Option<Kernel> {
        let more_slots = repacks.iter().map(|repack| repack.extents.len()).max()?;
        let (copies, blocks): (Vec<_>, Vec<_>) = repacks.iter().map(|repack| repack.code(problem)).unzip();
        Some(problem.kernel(Draft {
            purpose: "repack",
            header: "repack",
            more_slots,
            entry: cpp!("run_repack"; copies),
            blocks: blocks.iter().sum(),
            threads: THREADS,
            resident: 1,
            ..Draft::default()
        }))
    }

    /// As a `gk::Repack`, and its blocks.
    fn code(&self, problem: &Problem<'_>) -> (Code, i64) {
        let from = Strided { name: format!("{} from", self.from.name), ..self.from.clone() };
        let (mut to, mut stride) = (Linear::constant(self.to.offset), 1);
        for (d, &extent) in self.extents.iter().enumerate() {
            to.terms.push((own_slot(problem, d), stride));
            stride *= if d == 0 { self.padded } else { extent };
        }
        let mut axes = self.extents.iter().enumerate().map(|(d, &extent)| Axis::new(own_slot(problem, d), extent));
        let across = axes.next().map(|axis| Run::single(axis, alignment(from.widest(), [self.padded])));
        let x = Tiling(across.into_iter().collect());
        let mut down = Run { tile: from.widest(), axes: axes.collect() };
        if down.axes.is_empty() {
            down.axes.push(Axis::new(problem.spare_slot(0), 1));
        }
        let along_x = from.packet_width(&x.0[0]);
        let along_y = if along_x > 1 { 1 } else { from.packet_width(&down) };
        // Where the source runs across the copy's rows, a warp reads whole sectors of it and writes whole sectors.
        let most_along_x = if from.dims[0].stride == 1 { 32 } else { (2 * along_y).min(8) };
        let threads_along_x = power_of_two(x.count()).min(most_along_x);
        down.tile = THREADS / threads_along_x * along_y.max((32 / x.size()).min(4));
        let y = Tiling(vec![down]);
        let blocks = cdiv(x.count(), threads_along_x) * y.count();
        let (name, bits) = (&self.from.name, from.dtype.bits());
        let (to, count) = (
            to.code(&format!("{name} to")),
            Code::count(format!("{name} points"), blocks, product(self.extents.iter().copied())),
        );
        let (x, y) = (x.named(name), y.named(name));
        (cpp!("Repack", bits, from.code(), to, x, y, along_x, along_y, threads_along_x, count), blocks)
    }
}
