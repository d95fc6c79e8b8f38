//! What the tests of this package share: the shipped ops by name, and a short notation for calls.

// All of this is test code.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod line;
mod specs;

pub use line::{Line, Operand};
pub use specs::Specs;
#[cfg(test)]
mod ops;
