//! A grid at launch: its values put in, its access maps found, and its accesses proved to stay inside their tensors.

mod access;
mod analysis;
mod binding;
mod bound;
mod error;
mod evaluate;
mod packs;

pub use access::{AccessMap, Affine, Analysis, Condition, Extent, IndexMap, Shift};
pub use binding::{Binding, Layout};
pub use bound::{Bound, BoundView};
pub use error::GridError;

#[cfg(test)]
mod tests;
