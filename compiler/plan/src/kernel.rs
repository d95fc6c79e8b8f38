//! Plans: what to compile and how to launch it. They hold no addresses.

use std::fmt::Write;

use gk_ir::{DType, ViewId};

use super::Schedule;

/// One way to run a grid.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Names the choices made, such as `wgmma 128x256 window,box`. No other plan for the launch has this label, and
    /// the same choices have it at other sizes, so it is what a tuning result records.
    pub label: String,
    /// The schedule.
    pub schedule: Schedule,
    /// The cost model's estimate of its time, in microseconds.
    pub cost: f64,
    /// The scratch memory that its kernels share, in bytes. It must be aligned to 256, and need not be cleared.
    pub scratch_bytes: usize,
    /// The kernels, to launch in order.
    pub kernels: Vec<Kernel>,
}

/// One kernel, alone in its module.
///
/// Its only parameter is a `gk::Args`, passed by value: [`Kernel::maps`] at 128 bytes each; then, at 8 bytes each, the
/// address of each view's element `[0, 0, ..]` (zero if absent), the address of the scratch memory, each float capture
/// as an `f64`, and the words that [`Kernel::render`] gives; then padding up to a multiple of 64 bytes.
///
/// On sm_90 and later every kernel waits for the one before it on the stream before it loads or stores global memory,
/// so it can be launched with programmatic stream serialization.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// The name of the entry point.
    pub name: String,
    /// The source, with its sizes still open.
    pub source: Vec<Fragment>,
    /// The blocks to launch, along x.
    pub blocks: u32,
    /// The threads in a block, along x.
    pub threads: u32,
    /// The blocks in a cluster, along x; 1 for no clusters.
    pub cluster: u32,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The tensor maps to encode at each launch.
    pub maps: Vec<TensorMap>,
    /// Where its views, scratch memory and floats are, if its grid is part of a form. Otherwise they are the launch's.
    pub wiring: Option<Wiring>,
}

/// A kernel's arguments, in terms of those of its plan's launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wiring {
    /// Where each of its views starts.
    pub views: Vec<Address>,
    /// Where its own scratch memory starts in the plan's, in bytes.
    pub scratch: i64,
    /// The position of each of its float captures among the launch's.
    pub floats: Vec<usize>,
}

/// A place in the memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The memory.
    pub buffer: Buffer,
    /// Bytes from its start.
    pub offset: i64,
}

impl Wiring {
    /// Passes on all of a launch's views and floats, in order.
    pub fn direct(views: usize, floats: usize) -> Self {
        let views = (0..views).map(|view| Address { buffer: Buffer::View(ViewId(view)), offset: 0 });
        Self { views: views.collect(), scratch: 0, floats: (0..floats).collect() }
    }

    /// Where one of the kernel's buffers is.
    pub fn address(&self, buffer: Buffer) -> Address {
        match buffer {
            Buffer::View(view) => self.views[view.0],
            Buffer::Scratch => Address { buffer, offset: self.scratch },
        }
    }

    /// The addresses in the kernel's parameter, in order.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.views.iter().copied().chain([self.address(Buffer::Scratch)])
    }
}

/// Part of a kernel's source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fragment {
    /// Text.
    Text(String),
    /// A number that can be compiled in or passed as an argument.
    Size(Size),
}

/// A number that follows from a launch's sizes, and that a kernel need not know when it is compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size {
    /// What it stands for, such as `extent 3`. A name means the same in every launch of one grid.
    pub name: String,
    /// Its value in this launch.
    pub value: i64,
    /// The number by which to tell whether it varies. A count of tiles moves in jumps, so its witness is the points
    /// that it counts, and it is seen to vary as soon as those do.
    pub witness: i64,
}

/// A kernel's parameter may have 4 KiB. This many sizes take three quarters of that, and any more are compiled in.
const MOST_PASSED: usize = 192;

impl Kernel {
    /// The source to compile, and the words to pass to it for the sizes that `varies` keeps out of that source.
    pub fn render(&self, mut varies: impl FnMut(&Size) -> bool) -> (String, Vec<i64>) {
        let (mut body, mut passed) = (String::new(), Vec::<&Size>::new());
        for fragment in &self.source {
            // Writing to a string cannot fail.
            let _ = match fragment {
                Fragment::Text(text) => body.write_str(text),
                Fragment::Size(size) if (passed.len() < MOST_PASSED || passed.contains(&size)) && varies(size) => {
                    let slot = passed.iter().position(|other| *other == size).unwrap_or_else(|| {
                        passed.push(size);
                        passed.len() - 1
                    });
                    write!(body, "Passed<{slot}>")
                }
                Fragment::Size(size) => write!(body, "Known<{}>", literal(size.value)),
            };
        }
        let words = passed.iter().flat_map(|size| [size.value, reciprocal(size.value)]).collect();
        (format!("#define GK_PASSED {}\n{body}", passed.len()), words)
    }
}

/// An integer as C++ writes it.
pub(super) fn literal(value: i64) -> String {
    if value == i64::MIN { format!("({} - 1)", value + 1) } else { value.to_string() }
}

/// What `Passed::divide` needs to divide a 31-bit number by `divisor`: a multiplier, and above it a shift.
fn reciprocal(divisor: i64) -> i64 {
    if !(1..1 << 31).contains(&divisor) {
        return 0;
    }
    let shift = i64::from((divisor as u64).next_power_of_two().ilog2());
    ((((1 << shift) - divisor) << 32) / divisor + 1) | shift << 32
}

/// Memory that a kernel can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// One of the grid's views, from its element `[0, 0, ..]`.
    View(ViewId),
    /// The plan's scratch memory.
    Scratch,
}

/// The description of a tensor that the TMA unit reads. Lists run from the innermost dimension outwards.
/// Every map has no interleave, and zero fill.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The memory.
    pub buffer: Buffer,
    /// Bytes from the start of `buffer` to the map's first element.
    pub offset: i64,
    /// The type of the elements. Only the tensor cores read through a map of f32, so it rounds them to TF32.
    pub dtype: DType,
    /// The size of each dimension.
    pub sizes: Vec<u64>,
    /// The step of each dimension but the innermost, in bytes.
    pub strides: Vec<u64>,
    /// For each dimension, how many elements apart the ones copied are.
    pub steps: Vec<u32>,
    /// The shape of one copy.
    pub kind: MapKind,
    /// Whether shared memory has the 128-byte swizzle, rather than none.
    pub swizzled: bool,
}

/// The shape of one TMA copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// `cuTensorMapEncodeTiled`, with this box.
    Box(Vec<u32>),
    /// `cuTensorMapEncodeIm2col`.
    Window {
        /// The lower corner, for each dimension between the innermost and the outermost.
        lower: Vec<i32>,
        /// The upper corner, likewise.
        upper: Vec<i32>,
        /// The channels of each pixel.
        channels: u32,
        /// The pixels of each copy.
        pixels: u32,
    },
}
