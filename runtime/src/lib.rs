//! GPU ops from short specs: tensors, devices and the macro that compiles specs.

#[doc(hidden)]
pub mod call;
#[doc(hidden)]
pub mod cpu;
mod device;
mod error;
#[doc(hidden)]
pub mod gpu;
#[doc(hidden)]
pub mod grid;
#[doc(hidden)]
pub mod plan;
mod settings;
mod tensor;

pub use cudarc;
pub use device::Device;
pub use error::{Error, Refusal, Result};
pub use gk_ir::DType;
pub use gk_macros::ops;
pub use gpu::{GpuError, Statistics, Tuning, statistics};
pub use grid::GridError;
pub use half::{bf16, f16};
pub use plan::Schedule;
pub use tensor::{Element, Tensor};
