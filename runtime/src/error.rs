//! What can go wrong.

use gk_ir::{Class, DType};

use crate::gpu::{BundleError, GpuError};
use crate::grid::GridError;

/// The result of anything in gk that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// An op or a tensor method does not accept its arguments.
    #[error("{op}: {reason}")]
    Refused { op: String, reason: Refusal },
    /// One of a spec's grids is faulty for these arguments.
    #[error("{op}: {fault}")]
    Grid { op: String, fault: Box<GridError> },
    /// CUDA is missing, or reported a failure.
    #[error(transparent)]
    Gpu(#[from] GpuError),
    /// A bundle could not be made, read or written.
    #[error(transparent)]
    Bundle(#[from] BundleError),
    /// An allocator had no room.
    #[error("out of memory on {device}: {bytes} bytes are too large an allocation")]
    OutOfMemory { device: String, bytes: usize },
    /// A setting, in the environment or elsewhere, has a value that means nothing.
    #[error("{name} is {value:?}, but must be one of: {}", .choices.join(", "))]
    Setting { name: &'static str, value: String, choices: Vec<&'static str> },
    /// The code that `gk::ops!` generated belongs to another version of gk.
    #[error("cannot load a compiled op ({reason}); gk and gk-macros must have the same version")]
    Program { reason: String },
}

/// What is wrong with some arguments.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Refusal {
    /// A spec's `require` does not hold.
    #[error("{message} ({at})")]
    Requirement { message: String, at: String },
    /// A tensor has the wrong number of dimensions.
    #[error("`{tensor}` must have {}{expected} dimensions, but has shape {shape:?}", if *.or_more { "at least " } else { "" })]
    Rank { tensor: String, shape: Vec<i64>, expected: usize, or_more: bool },
    /// A tensor's elements are of the wrong kind.
    #[error("`{tensor}` has type {found}, but must have {}", describe(*.expected))]
    Class { tensor: String, found: DType, expected: Class },
    /// A tensor's elements are of the wrong type.
    #[error("`{tensor}` has type {found}, but must have type {expected}")]
    Type { tensor: String, found: DType, expected: DType },
    /// One of a tensor's sizes is not what the spec or another argument calls for.
    #[error("`{tensor}` has size {found} where it must have {declared}{expected}")]
    Size { tensor: String, found: i64, declared: String, expected: i64 },
    /// A tensor has the wrong shape.
    #[error("`{tensor}` has sizes {found:?} where it must have {expected:?}")]
    Shape { tensor: String, found: Vec<i64>, expected: Vec<i64> },
    /// A size that an argument binds is not what the spec computes for it.
    #[error("the size {size} is {found}, but the other arguments call for {expected} ({at})")]
    Inconsistent { size: String, found: i64, expected: i64, at: String },
    /// A dimension does not exist.
    #[error("dimension {axis} in `{argument}` is out of range for {rank} dimensions")]
    AxisRange { argument: String, axis: i64, rank: usize },
    /// A list repeats a dimension.
    #[error("`{argument}` has dimension {axis} twice")]
    AxisTwice { argument: String, axis: usize },
    /// Index arithmetic left 64 bits.
    #[error("an argument is too large: index arithmetic overflows 64 bits")]
    Overflow,
    /// Index arithmetic divided by zero.
    #[error("an argument makes index arithmetic divide by zero")]
    ZeroDivisor,
    /// A tensor would have a negative size.
    #[error("`{tensor}` would have shape {shape:?}, with a negative size")]
    NegativeSize { tensor: String, shape: Vec<i64> },
    /// A tensor would not fit the address space.
    #[error("`{tensor}` is too large: shape {shape:?} overflows the address space")]
    TooLarge { tensor: String, shape: Vec<i128> },
    /// A tensor has more dimensions than gk supports.
    #[error("`{tensor}` has {rank} dimensions, over the limit of {}", crate::tensor::MAX_RANK)]
    TooManyDimensions { tensor: String, rank: usize },
    /// Two tensors are on different devices.
    #[error("`{tensor}` is on {found}, but the call runs on {expected}; move it with `to`")]
    Device { tensor: String, found: String, expected: String },
    /// Two tensors are on different streams of one card.
    #[error("`{tensor}` is on another stream than the call; `to` moves it without a copy")]
    Stream { tensor: String },
    /// A supplied output may hold one element at several positions.
    #[error("`{tensor}` cannot be written to: with shape {shape:?} and strides {strides:?} it may overlap itself")]
    SelfOverlap { tensor: String, shape: Vec<i64>, strides: Vec<i64> },
    /// A supplied output may share memory with another argument.
    #[error("`{tensor}` cannot be written to: its memory overlaps that of `{other}`")]
    Overlap { tensor: String, other: String },
    /// One thread would write host memory that another is using.
    #[error("another thread is using the memory of `{tensor}`, and one of the two writes to it")]
    Busy { tensor: String },
    /// An argument is missing.
    #[error("`{argument}` is required")]
    Missing { argument: String },
    /// An argument is of the wrong kind.
    #[error("`{argument}` must be {expected}, but is {found}")]
    Argument { argument: String, expected: String, found: String },
    /// A list is too long or too short.
    #[error("expected {expected} {what}, but got {found}")]
    Count { what: &'static str, found: usize, expected: usize },
    /// A range leaves its dimension.
    #[error("{length} elements from {start} are out of range for a dimension of size {size}")]
    Range { start: usize, length: usize, size: usize },
    /// A tensor cannot take another shape.
    #[error("shape {from:?} cannot become {to:?}")]
    Incompatible { from: Vec<usize>, to: Vec<usize> },
    /// An address does not suit the elements.
    #[error("address {address:#x} is null, or not aligned for type {dtype}")]
    Address { address: usize, dtype: DType },
}

impl Refusal {
    /// The error that `op` gives for this reason.
    pub(crate) fn by(self, op: &str) -> Error {
        Error::Refused { op: op.into(), reason: self }
    }
}

fn describe(class: Class) -> &'static str {
    match class {
        Class::Float => "a floating-point type",
        Class::Integer => "an integer type",
        Class::Number => "a floating-point, integer or bool type",
        Class::Any => "any type",
    }
}
