//! GPU ops from short specs: tensors, devices and the macro that compiles specs.

#[doc(hidden)]
pub mod cpu;
#[doc(hidden)]
pub mod gpu;
#[doc(hidden)]
pub mod grid;
#[doc(hidden)]
pub mod plan;

pub use gk_ir::DType;
pub use plan::Schedule;
