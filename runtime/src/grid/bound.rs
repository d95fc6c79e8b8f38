//! Puts a binding into a grid.

use gk_ir::{DType, Grid, Op, VarId};

use super::Layout;

/// A grid whose ranks, types and sizes are all known.
#[derive(Clone, Debug)]
pub struct Bound<'a> {
    /// The op.
    pub op: &'a Op,
    /// The op's grid, with each pack coordinate and pack subscript replaced by those of its dimensions. Its statements,
    /// views and accesses keep their positions.
    pub grid: Grid,
    /// How many variables there are: the op's, and after them those that stand for the dimensions of packs.
    pub var_count: usize,
    /// Each pack variable of the grid, with the variables that replace it, outermost first. A pack's dimensions are
    /// sorted into memory order, and neighbours that behave alike in every view are merged.
    pub packs: Vec<(VarId, Vec<VarId>)>,
    /// The value of each type parameter; for one of class `any`, [`DType::bits`] of it.
    pub types: Vec<DType>,
    /// By variable, the value of each integer or `bool` capture.
    pub integers: Vec<Option<i64>>,
    /// By view, the tensor, or `None` for an absent one.
    pub views: Vec<Option<BoundView>>,
}

/// A tensor after mirroring, and after its pack's dimensions were sorted and merged.
#[derive(Clone, Debug)]
pub struct BoundView {
    /// The layout that the grid's subscripts index. An `any` tensor has [`DType::bits`] of its type.
    pub layout: Layout,
    /// Bytes from the tensor's element `[0, 0, ..]` to the view's.
    pub offset: i64,
}
