//! GPU ops from short specs: tensors, devices and the macro that compiles specs.
//!
//! A spec says what each output of an op is. This one is `copy.gk`:
//!
//! ```text
#![doc = include_str!("tensor/copy.gk")]
//! ```
//!
//! [`ops!`] compiles it during the build, and defines a safe function that runs it on the [`Device`] of its tensors:
//!
//! ```
//! use gk::{Device, Tensor};
//!
//! gk::ops!("src/tensor/copy.gk");
//!
//! let input = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], &[3], &Device::best()?)?;
//! let output = copy(&input.step(0, -1)?)?;
//! assert_eq!(output.to_vec::<f32>()?, [3.0, 2.0, 1.0]);
//! # Ok::<(), gk::Error>(())
//! ```

// Generated launchers name this crate as `::gk`, its own among them.
extern crate self as gk;

#[doc(hidden)]
pub mod call;
#[doc(hidden)]
pub mod cpu;
mod device;
mod error;
mod fork;
#[doc(hidden)]
pub mod gpu;
mod interrupt;
#[doc(hidden)]
pub mod replace;
mod schedule;
mod settings;
mod tensor;
#[cfg(test)]
mod tests;

#[cfg(feature = "cudarc")]
pub use cudarc;
pub use device::Device;
pub use error::{Error, Refusal, Result};
pub use gk_ir::DType;
pub use gk_macros::ops;
#[cfg(feature = "snapshots")]
pub use gk_macros::snapshot_tests;
#[doc(hidden)]
pub use gk_plan::{self as plan, grid};
pub use gpu::{Bundle, BundleError, GpuError, Recording, Statistics, Tuning, statistics};
pub use grid::GridError;
pub use half::{bf16, f16};
#[cfg(feature = "snapshots")]
#[doc(hidden)]
pub use insta;
pub use schedule::Schedule;
pub use tensor::{Element, Tensor};
