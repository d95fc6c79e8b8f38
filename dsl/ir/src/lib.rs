//! The typed IR that gk's compiler and runtime share.
//!
//! An [`Op`] is a signature, a list of host [`Step`]s and the [`Grid`]s that they launch. Names are resolved, `fn`s are
//! inlined and every conversion is explicit, so no later stage can meet a mistake in a spec.
//!
//! Beside the types are the tools that every stage uses: constructors, [`Op::verify`], a `Display` that prints an op as
//! a spec, and [`Environment::evaluate`].
//!
//! This crate is an internal part of gk and may change in any release.

mod build;
mod dtype;
mod evaluate;
mod expr;
mod form;
mod grid;
pub mod integer;
pub mod number;
mod op;
mod print;
mod recurrence;
mod signature;
mod sweep;
mod verify;

pub use dtype::{Class, DType, Elem, Type};
pub use evaluate::{Environment, Fault, Literals, Scalar};
pub use expr::{Binary, Expr, ExprKind, Unary};
pub use form::Form;
pub use grid::{Access, Axis, Coord, Grid, Reduction, Stmt, Term, Tune, View};
pub use op::{
    Argument, Dim, Grad, GradLine, Location, Op, Param, ParamKind, Piece, Role, Step, Tensor, TypeParam, Var,
};
pub use recurrence::{Recurrence, Regrouped};
pub use signature::Binder;
pub use sweep::{Combine, Sweep, Total};
pub use verify::Violation;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub usize);
    )*};
}

handles! {
    /// A position in [`Op::vars`].
    VarId,
    /// A position in [`Op::tensors`].
    TensorId,
    /// A position in [`Op::types`].
    TypeId,
    /// A position in [`Op::packs`].
    PackId,
    /// A position in [`Op::grids`].
    GridId,
    /// A position in [`Grid::views`].
    ViewId,
    /// A position in [`Grid::accesses`].
    AccessId,
}
