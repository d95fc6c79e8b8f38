//! gk's ops on candle's tensors, with no copy, on candle's stream, and with candle's autograd.
//!
//! [`op!`] calls any op that `gk::ops!` has compiled, and [`nn`] has layers to use in place of `candle_nn`'s.
//!
//! ```
//! use candle_core::{DType, Device, Tensor, Var};
//!
//! let image = Tensor::ones((1, 2, 5, 5), DType::F32, &Device::Cpu)?;
//! let weight = Var::ones((3, 2, 3, 3), DType::F32, &Device::Cpu)?;
//! let output = gk_candle::op!(gk_ops::conv2d).arg(&image).arg(&weight).with("stride", 2).call()?;
//! assert_eq!(output.dims(), [1, 3, 2, 2]);
//! assert!(output.sum_all()?.backward()?.get(&weight).is_some());
//! # Ok::<(), candle_core::Error>(())
//! ```

mod argument;
mod attach;
mod call;
mod gradient;
mod memory;
pub mod nn;
mod run;

pub use argument::Argument;
pub use call::Call;

/// Starts a [`Call`] of an op, given its path: `op!(gk_ops::conv2d)`, or `op!(self::scale)` for one of this module's.
///
/// The module must have only one `gk::ops!`, which can list any number of specs.
#[macro_export]
macro_rules! op {
    ($first:ident $(:: $rest:ident)+) => { $crate::op!(@ [$first] $($rest)+) };
    (@ [$($module:ident)+] $name:ident) => {{
        let _exists = $($module::)+$name;
        $crate::Call::new($($module::)+PROGRAMS, ::core::stringify!($name))
    }};
    (@ [$($module:ident)+] $next:ident $($rest:ident)+) => { $crate::op!(@ [$($module)+ $next] $($rest)+) };
}
