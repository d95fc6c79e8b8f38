//! From a caller's arguments to running grids.
//!
//! A generated launcher drives a [`Check`] and then a [`Call`]. The evaluator, [`Program::prepare`] and then
//! [`Prepared::run`], does the same from an op's IR, for callers that learn of the op at run time.

mod cache;
mod check;
mod executable;
mod launch;
mod prepare;
mod prepared;
mod program;
mod scope;

pub use cache::Cache;
pub use check::{Check, axes_of};
pub use gk_ir::number::{Int, erf, int, maximum, minimum, volume};
pub use gk_ir::{Class, Scalar};
pub use launch::{Arguments, Call, Declared, Launch};
pub use prepare::Value;
pub use prepared::{Fresh, GradArgument, Prepared, PreparedLaunch};
pub use program::Program;

pub use crate::interrupt::interruptible;
pub use crate::settings::tf32_is_overridden;

/// All that a generated launcher names.
pub mod prelude {
    pub use super::{Arguments, Call, Check, Class, Declared, Launch, Program, Scalar};
    pub use super::{axes_of, erf, int, maximum, minimum, volume};
    pub use crate::{__require as require, DType, Device, Result, Tensor};
}
