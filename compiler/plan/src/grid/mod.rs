//! A grid at launch: its values put in, its access maps found, and its accesses proved to stay inside their tensors.

mod access;
mod analysis;
mod binding;
mod bound;
mod error;
mod evaluate;
mod layout;
mod packs;

pub use access::{AccessMap, Affine, Analysis, Condition, Extent, IndexMap, Shift};
pub use binding::Binding;
pub use bound::{Bound, BoundView};
pub use error::GridError;
pub(crate) use evaluate::Host;
pub use layout::{Layout, Order};
