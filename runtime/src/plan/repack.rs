//! Copies an operand to scratch memory, with a chosen coordinate innermost and its rows aligned.

use super::code::{Code, cpp};
use super::linear::{Linear, Slot};
use super::problem::Problem;
use super::source::{Draft, SPARE_SLOTS};
use super::strided::{Dim, Strided};
use super::tiling::{Axis, Run, Tiling};
use super::{Buffer, Kernel, cdiv, power_of_two, product, round_up};

const THREADS: i64 = 128;

#[derive(Clone, Debug)]
pub struct Repack {
    /// The original, with its dimensions in the order of the copy's, innermost first.
    from: Strided,
    /// The copy.
    pub to: Strided,
    /// The bytes of the original that are read.
    read: f64,
}

impl Repack {
    /// `None` if `slot` does not subscript a dimension by itself.
    pub fn new(problem: &Problem<'_>, original: &Strided, slot: Slot) -> Option<Self> {
        let mut from = original.split(problem, false);
        let inner = from.dims.iter().position(|dim| dim.coordinate() == Some(slot))?;
        let inner = from.dims.remove(inner);
        from.dims.sort_by_key(|dim| dim.stride);
        from.dims.insert(0, inner);
        from.name = format!("{} repacked by {slot}", original.name);

        let mut to = Strided { buffer: Buffer::Scratch, offset: 0, misalignment: 0, ..from.clone() };
        to.dims[0].padded = round_up(to.dims[0].size, power_of_two(to.dims[0].size).min(from.widest()));
        let mut stride = 1;
        for dim in &mut to.dims {
            dim.stride = stride;
            stride = stride.checked_mul(dim.padded)?;
        }
        // A broadcast tensor would grow, and scratch memory is meant to stay near the size of the tensors themselves.
        let grows = from.dims.iter().any(|dim| dim.stride == 0) && stride > 1 << 16;
        (!grows).then_some(Self { read: original.bytes(problem), from, to })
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
        if bytes == 0.0 { 0.0 } else { 2.0 + bytes / problem.target.bytes_per_microsecond() }
    }

    /// One kernel that makes all these copies.
    pub fn kernel(problem: &Problem<'_>, repacks: &[&Repack]) -> Option<Kernel> {
        let more_slots = repacks.iter().map(|repack| repack.from.dims.len()).max()?;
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
        // The copy has a coordinate of its own for each dimension.
        let slot = |d: usize| problem.spare_slot(SPARE_SLOTS) + d;
        let whole = |memory: &Strided, name: &str| {
            let dim = |(d, dim): (usize, &Dim)| Dim::new(dim.size, dim.stride, Linear::of(slot(d)), (0, dim.size - 1));
            let dims = memory.dims.iter().enumerate().map(dim).collect();
            Strided { name: format!("{} {name}", memory.name), dims, ..memory.clone() }
        };
        let (from, to) = (whole(&self.from, "from"), whole(&self.to, "to"));
        let mut axes = from.dims.iter().enumerate().map(|(d, dim)| Axis::new(slot(d), dim.size));
        let across = axes.next().map(|axis| Run::single(axis, self.to.dims[0].padded.min(from.widest())));
        let x = Tiling(across.into_iter().collect());
        let mut down = Run { tile: from.widest(), axes: axes.collect() };
        if down.axes.is_empty() {
            down.axes.push(Axis::new(problem.spare_slot(0), 1));
        }
        let along_x = from.packet_width(&x.0[0]);
        let along_y = if along_x > 1 { 1 } else { from.packet_width(&down) };
        down.tile = if along_y > 1 { along_y } else { (32 / x.size()).min(4) };
        let y = Tiling(vec![down]);

        // Where the source runs across the copy's rows, a warp reads whole lines of it and writes pairs of sectors.
        let threads_along_x = power_of_two(x.count()).min(if from.dims[0].stride == 1 { 32 } else { 8 });
        let blocks = cdiv(x.count(), threads_along_x) * cdiv(y.count(), THREADS / threads_along_x);
        let bits = from.dtype.bits();
        let (from_address, to_address) = (from.address().code(&from.name), to.address().code(&to.name));
        let count = Code::size(format!("{} blocks", self.from.name), blocks);
        let (x, y) = (x.named(&self.from.name), y.named(&self.from.name));
        (
            cpp!("Repack", bits, from.buffer, from_address, to_address, x, y, along_x, along_y, threads_along_x, count),
            blocks,
        )
    }
}
