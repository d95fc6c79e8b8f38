//! What the tests of this package share: the ops by name, the benchmark's layers, and a short notation for calls.

// All of this is test code.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod layers;
mod line;
mod specs;

pub use layers::{Call, calls};
pub use line::{Line, Operand};
pub use specs::{Specs, training};
#[cfg(test)]
mod ops;
