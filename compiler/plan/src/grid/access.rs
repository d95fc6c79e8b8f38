//! Access maps: how each subscript moves with the coordinates.

use gk_ir::VarId;

/// What is known about a bound grid. Holding one means that every access was proved safe.
#[derive(Clone, Debug)]
pub struct Analysis {
    /// By variable, the extent of each coordinate of the grid or of a loop, reduction or grid inside it.
    pub extents: Vec<Option<Extent>>,
    /// By variable, the coordinates that its value can depend on, by data or by control, in order of [`VarId`].
    pub dependencies: Vec<Vec<VarId>>,
    /// By access.
    pub accesses: Vec<AccessMap>,
    /// Whether every index integer that the body computes, each capture that it uses and the offset of every
    /// element of every view, counted in elements, fits in an `i32`.
    pub narrow: bool,
    /// By view, whether the grid is proved to store to every element.
    pub covered: Vec<bool>,
}

/// How far a coordinate runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Its greatest extent, never negative; `i64::MAX` if that is unknown.
    pub most: i64,
    /// Whether the extent is `most` at every point.
    pub fixed: bool,
    /// The coordinates that the extent depends on; none if it is fixed.
    pub depends_on: Vec<VarId>,
}

/// One load or store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessMap {
    /// Whether it stores.
    pub is_store: bool,
    /// When it runs.
    pub condition: Condition,
    /// The coordinates of the loops, reductions and nested grids around it, outermost first.
    pub inside: Vec<VarId>,
    /// One for each dimension of its view; none if it never runs.
    pub indices: Vec<IndexMap>,
}

/// When an access runs, among the points of its coordinates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// At none: its tensor is absent, a loop around it is empty, or a condition is false throughout this launch.
    Never,
    /// At all of them. Conditions that are true throughout this launch do not count.
    Always,
    /// At exactly those where its subscripts are inside the tensor. The way to it leads only through the true
    /// branches of statements, whose conditions say no more than that.
    Inside,
    /// At some.
    Sometimes,
}

/// One subscript.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexMap {
    /// Its form, if it has this one.
    pub affine: Option<Affine>,
    /// Its least and greatest value over all the points of its coordinates, whatever the masks; `None` if unknown.
    pub range: Option<(i64, i64)>,
}

/// `constant + shift + coefficient * coordinate + ..`
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    /// The constant.
    pub constant: i64,
    /// In order of [`VarId`], with no zero coefficient, and no coordinate whose extent is at most 1.
    pub terms: Vec<(VarId, i64)>,
    /// The part that is not affine.
    pub shift: Option<Shift>,
}

/// An integer function of the grid's unblocked coordinates alone, such as `cdiv(top - a, stride)` or `starts[b]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shift {
    /// Its least and greatest value.
    pub range: (i64, i64),
    /// The coordinates that it depends on.
    pub depends_on: Vec<VarId>,
}
