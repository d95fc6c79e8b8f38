//! All that a launch tells a grid, apart from addresses and float arguments.

use gk_ir::{DType, GridId};

use super::Layout;

/// The key of a launch: equal bindings share their proof and their plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// Which of the op's grids runs.
    pub grid: GridId,
    /// The value of each of the op's type parameters.
    pub types: Vec<DType>,
    /// The sizes of each of the op's packs.
    pub packs: Vec<Vec<i64>>,
    /// The grid's integer and `bool` captures, in order. Float captures travel beside the addresses.
    pub integers: Vec<i64>,
    /// The tensor behind each of the grid's views, not yet mirrored, or `None` for an absent one.
    pub layouts: Vec<Option<Layout>>,
}
