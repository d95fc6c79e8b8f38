//! Grids: the part of an op that runs on a device.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{AccessId, Expr, Location, Regrouped, Sweep, TensorId, VarId, ViewId};

/// A body that runs once for each point of some coordinates, in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    /// Where the grid starts.
    pub at: Location,
    /// The coordinates, as the spec groups them. Their extents use only host values.
    pub axes: Vec<Axis>,
    /// The `tune` declarations that this grid's `by` clauses use.
    pub tunes: Vec<Tune>,
    /// The host values that the grid uses anywhere, in order of [`VarId`].
    pub captures: Vec<VarId>,
    /// The tensors that the grid uses, in an access or in [`crate::ExprKind::Present`].
    /// A load never sees a store of its own grid.
    pub views: Vec<View>,
    /// The tensors that its stores add to, as `+=` does. No device runs such a grid: the compiler lowers it.
    pub accumulated: Vec<TensorId>,
    /// The coordinate of each [`Stmt::For`] that is a `scan`, whose steps may be regrouped.
    pub scans: Vec<VarId>,
    /// What a pass knows of one of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regrouped: Option<Regrouped>,
    /// What a pass knows of a loop that it made from reductions.
    pub sweep: Option<Sweep>,
    /// Every load and store. Each is used at exactly one place in the body.
    pub accesses: Vec<Access>,
    /// What each point does.
    pub body: Vec<Stmt>,
}

/// One comma-separated item of a `grid` line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// Its coordinates, outermost first.
    pub coords: Vec<Coord>,
    /// Whether it is a `block`.
    pub blocked: bool,
    /// The block's size, in terms of constants and [`Tune`] choices.
    pub by: Option<Expr>,
}

/// A variable that runs from zero up to its extent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coord {
    /// The variable.
    pub var: VarId,
    /// `None` for a variable of [`crate::Type::Pack`], which runs over its pack. A negative extent is an empty one.
    /// The extents of one loop, reduction or grid do not use that one's coordinates.
    pub extent: Option<Expr>,
}

/// `tune NAME in [..] where ..`. The variable appears only in `by` and `where` clauses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tune {
    /// The variable.
    pub var: VarId,
    /// The values that it may take.
    pub choices: Vec<i64>,
    /// Which of them suit a launch.
    pub condition: Option<Expr>,
}

/// A tensor as a grid sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The tensor.
    pub tensor: TensorId,
    /// The `axes` argument of `flip(tensor, axes)`: its bit `d` mirrors dimension `d` of the tensor's pack.
    /// A `flip` of literal axes is index arithmetic instead.
    pub mirror: Option<VarId>,
}

/// The place of a load or a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Where the spec has it.
    pub at: Location,
    /// The tensor.
    pub view: ViewId,
    /// One for each [`crate::Dim`] of the tensor: an index integer, or a pack variable.
    pub subscripts: Vec<Expr>,
}

/// A statement in a grid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stmt {
    /// Declares a variable, which [`Stmt::Assign`] may change if it is [`crate::Var::mutable`].
    Let(Location, VarId, Expr),
    /// Changes a `var`. It is never one from outside the enclosing reduction or nested grid.
    Assign(Location, VarId, Expr),
    /// Rounds a value to the tensor's type and stores it. The value has the type that a load would give.
    /// Reductions hold no stores.
    Store(Location, AccessId, Expr),
    /// `mask` or `if`: condition, statements if true, statements if false.
    If(Location, Expr, Vec<Stmt>, Vec<Stmt>),
    /// Runs in order, the last coordinate fastest.
    For(Location, Vec<Coord>, Vec<Stmt>),
    /// A nested grid.
    Grid(Location, Vec<Coord>, Vec<Stmt>),
    /// Declares a variable as the result of a reduction. Reductions inside expressions are hoisted into these.
    Reduce(Location, VarId, Reduction),
}

/// Combines a term for each point of some coordinates, in any order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduction {
    /// The coordinates.
    pub coords: Vec<Coord>,
    /// Statements that run before each term, and whose variables it may use.
    pub body: Vec<Stmt>,
    /// The term, which has the type of the result.
    pub term: Term,
}

/// A reduction's term, and how terms combine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Term {
    /// `sum`.
    Sum(Expr),
    /// `max_of`.
    Max(Expr),
    /// `min_of`.
    Min(Expr),
    /// `dot`: the sum of products.
    Dot(Expr, Expr),
}

impl Term {
    /// The term's one or two expressions.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Sum(term) | Self::Max(term) | Self::Min(term) => vec![term],
            Self::Dot(left, right) => vec![left, right],
        }
    }

    /// As [`Self::exprs`], to change them.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Sum(term) | Self::Max(term) | Self::Min(term) => vec![term],
            Self::Dot(left, right) => vec![left, right],
        }
    }
}

impl Stmt {
    /// Where the spec has this statement.
    pub fn location(&self) -> Location {
        match self {
            Self::Let(at, ..) | Self::Assign(at, ..) | Self::Store(at, ..) | Self::If(at, ..) => *at,
            Self::For(at, ..) | Self::Grid(at, ..) | Self::Reduce(at, ..) => *at,
        }
    }

    /// Whether this is a loop, a reduction or a nested grid. Those are numbered from 1 in the order written, in both the
    /// emitted CUDA and the plans for it.
    pub fn is_scope(&self) -> bool {
        matches!(self, Self::For(..) | Self::Grid(..) | Self::Reduce(..))
    }

    /// The coordinates that this statement declares.
    pub fn coords(&self) -> &[Coord] {
        match self {
            Self::For(_, coords, _) | Self::Grid(_, coords, _) | Self::Reduce(_, _, Reduction { coords, .. }) => coords,
            _ => &[],
        }
    }

    /// As [`Self::coords`], to change them.
    pub fn coords_mut(&mut self) -> &mut [Coord] {
        match self {
            Self::For(_, coords, _) | Self::Grid(_, coords, _) | Self::Reduce(_, _, Reduction { coords, .. }) => coords,
            _ => &mut [],
        }
    }

    /// The expressions directly in this statement, extents included and subscripts not.
    pub fn exprs(&self) -> Vec<&Expr> {
        let extents = self.coords().iter().filter_map(|coord| coord.extent.as_ref());
        match self {
            Self::Let(_, _, e) | Self::Assign(_, _, e) | Self::Store(_, _, e) | Self::If(_, e, ..) => vec![e],
            Self::For(..) | Self::Grid(..) => extents.collect(),
            Self::Reduce(_, _, reduction) => extents.chain(reduction.term.exprs()).collect(),
        }
    }

    /// As [`Self::exprs`], to change them.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        fn extents(coords: &mut [Coord]) -> impl Iterator<Item = &mut Expr> {
            coords.iter_mut().filter_map(|coord| coord.extent.as_mut())
        }
        match self {
            Self::Let(_, _, e) | Self::Assign(_, _, e) | Self::Store(_, _, e) | Self::If(_, e, ..) => vec![e],
            Self::For(_, coords, _) | Self::Grid(_, coords, _) => extents(coords).collect(),
            Self::Reduce(_, _, Reduction { coords, term, .. }) => extents(coords).chain(term.exprs_mut()).collect(),
        }
    }

    /// The blocks of statements directly in this one.
    pub fn blocks(&self) -> Vec<&Vec<Stmt>> {
        match self {
            Self::If(_, _, then, otherwise) => vec![then, otherwise],
            Self::For(_, _, body) | Self::Grid(_, _, body) | Self::Reduce(_, _, Reduction { body, .. }) => vec![body],
            _ => Vec::new(),
        }
    }

    /// As [`Self::blocks`], to change them.
    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Stmt>> {
        match self {
            Self::If(_, _, then, otherwise) => vec![then, otherwise],
            Self::For(_, _, body) | Self::Grid(_, _, body) | Self::Reduce(_, _, Reduction { body, .. }) => vec![body],
            _ => Vec::new(),
        }
    }

    /// Calls `visit` on this statement and on all those inside it, in the order written.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        visit(self);
        self.blocks().into_iter().flatten().for_each(|stmt| stmt.walk(visit));
    }

    /// Whether this statement, or any inside it, passes a test.
    pub fn contains(&self, test: impl Fn(&Stmt) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |stmt| found |= test(stmt));
        found
    }

    /// Whether this is a `dot`.
    pub fn is_dot(&self) -> bool {
        matches!(self, Self::Reduce(_, _, Reduction { term: Term::Dot(..), .. }))
    }

    /// As [`Self::walk`], to change them.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Stmt)) {
        visit(self);
        self.blocks_mut().into_iter().flatten().for_each(|stmt| stmt.walk_mut(visit));
    }
}

impl Grid {
    /// The grid's own coordinates, in the order written.
    pub fn coords(&self) -> impl Iterator<Item = &Coord> {
        self.axes.iter().flat_map(|axis| &axis.coords)
    }

    /// Every statement, at any depth, in the order written.
    pub fn statements(&self) -> Vec<&Stmt> {
        let mut all = Vec::new();
        self.body.iter().for_each(|stmt| stmt.walk(&mut |inner| all.push(inner)));
        all
    }

    /// The tensor that an access reaches.
    pub fn tensor(&self, access: AccessId) -> TensorId {
        self.views[self.accesses[access.0].view.0].tensor
    }

    /// The access of each store, in the order written.
    pub fn stores(&self) -> Vec<AccessId> {
        let access = |stmt: &Stmt| if let Stmt::Store(_, id, _) = stmt { Some(*id) } else { None };
        self.statements().into_iter().filter_map(access).collect()
    }

    /// The tensors that the grid both loads from and stores to. If there are any, running it twice differs from once.
    pub fn rewritten(&self) -> BTreeSet<TensorId> {
        let stores = BTreeSet::from_iter(self.stores());
        let loads = (0..self.accesses.len()).map(AccessId).filter(|id| !stores.contains(id));
        &loads.map(|id| self.tensor(id)).collect() & &stores.iter().map(|&id| self.tensor(id)).collect::<BTreeSet<_>>()
    }

    /// Every expression that the grid computes, but not those inside others.
    pub fn exprs(&self) -> Vec<&Expr> {
        let extents = self.coords().filter_map(|coord| coord.extent.as_ref());
        let subscripts = self.accesses.iter().flat_map(|access| &access.subscripts);
        extents.chain(subscripts).chain(self.statements().into_iter().flat_map(Stmt::exprs)).collect()
    }

    /// Calls `visit` on each of those expressions, and on all inside them.
    pub fn walk_exprs_mut(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        let extents = self.axes.iter_mut().flat_map(|axis| &mut axis.coords).flat_map(|coord| &mut coord.extent);
        let subscripts = self.accesses.iter_mut().flat_map(|access| &mut access.subscripts);
        extents.chain(subscripts).for_each(|expr| expr.walk_mut(visit));
        for stmt in &mut self.body {
            stmt.walk_mut(&mut |inner| inner.exprs_mut().into_iter().for_each(|expr| expr.walk_mut(visit)));
        }
    }

    /// Whether the grid stores to a view.
    pub fn stores_to(&self, view: ViewId) -> bool {
        self.stores().iter().any(|id| self.accesses[id.0].view == view)
    }
}
