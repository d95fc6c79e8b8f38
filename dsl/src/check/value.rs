//! What an expression can stand for.

use gk_ir::{Elem, Expr, ExprKind, PackId, TensorId, Type, VarId};

/// Only scalars reach the IR. The rest is resolved here.
#[derive(Clone, Debug)]
pub enum Value {
    Scalar(Scalar),
    /// Two or more values, none of them a tuple.
    Tuple(Vec<Value>),
    Tensor(TensorView),
    /// The variables of `var h: f32[16]`.
    Array(Vec<VarId>),
    /// The `D` of `T[..D]`.
    Pack(PackId),
    /// The `i` of `..i in D`.
    PackCoord(VarId, PackId),
    /// An `axes of D` argument.
    Axes(VarId, PackId),
    Type(Elem),
}

#[derive(Clone, Debug)]
pub struct Scalar {
    pub expr: Expr,
    /// Whether it takes the type that it meets. Literals and `float`s do, and so does arithmetic on them alone.
    /// Until then it is an index integer or an `f64`.
    pub adaptive: bool,
}

/// A tensor, under any `flip`s.
#[derive(Clone, Copy, Debug)]
pub struct TensorView {
    pub id: TensorId,
    /// The `axes` argument that mirrors its pack.
    pub mirror: Option<VarId>,
    /// Bit `d` is set if item `d` of its declared shape is reversed.
    pub reversed: u32,
}

impl Value {
    pub fn tensor(id: TensorId) -> Self {
        Self::Tensor(TensorView { id, mirror: None, reversed: 0 })
    }

    pub fn nodes(&self) -> usize {
        match self {
            Self::Scalar(scalar) => {
                let mut count = 0;
                scalar.expr.walk(&mut |_| count += 1);
                count
            }
            Self::Tuple(parts) => parts.iter().map(Self::nodes).sum(),
            _ => 1,
        }
    }
}

impl Scalar {
    pub fn typed(expr: Expr) -> Self {
        Self { expr, adaptive: false }
    }

    pub fn whole(value: i64) -> Self {
        Self { expr: Expr::from(value), adaptive: true }
    }

    pub fn float(value: f64) -> Self {
        Self { expr: Expr::float(value, Type::FLOAT), adaptive: true }
    }

    /// A variable that holds a value. Only a `float` still adapts once it has a name.
    pub fn held_in(id: VarId, ty: Type, adaptive: bool) -> Self {
        Self { adaptive: adaptive && ty == Type::FLOAT, expr: Expr::var(id, ty) }
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl From<Expr> for Value {
    fn from(expr: Expr) -> Self {
        Scalar::typed(expr).into()
    }
}

pub fn height(expr: &Expr) -> usize {
    1 + expr.children().into_iter().map(height).max().unwrap_or(0)
}

/// Whether a host expression is made of literals and allowed variables alone.
pub fn uses_only(expr: &Expr, allowed: impl Fn(VarId) -> bool) -> bool {
    let mut fits = true;
    expr.walk(&mut |inner| match inner.kind {
        ExprKind::Var(id) => fits &= allowed(id),
        ExprKind::Volume(_) => fits = false,
        _ => {}
    });
    fits
}
