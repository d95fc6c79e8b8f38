//! Expressions, on the host and in grids. They have no effects.

use serde::{Deserialize, Serialize};

use crate::{AccessId, PackId, TensorId, Type, VarId};

/// A typed expression.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Expr {
    /// What it computes.
    pub kind: ExprKind,
    /// The type of the result.
    pub ty: Type,
}

/// The forms of expression.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ExprKind {
    /// A whole number converted to the expression's type, whichever that is; 0 and 1 for `bool`.
    Int(i64),
    /// The bits of an `f64`, converted to the expression's float type. Bits keep infinities and NaN through JSON.
    Float(u64),
    /// A size, argument, coordinate, `let` or `var`.
    Var(VarId),
    /// An operation on one value.
    Unary(Unary, Box<Expr>),
    /// An operation on two values of one type.
    Binary(Binary, Box<Expr>, Box<Expr>),
    /// Condition, value if true, value if false. Only the chosen side is evaluated.
    Select(Box<Expr>, Box<Expr>, Box<Expr>),
    /// `as`: rounds once to the element type that the expression's type names, and holds the result in its `acc`.
    /// Floats become integers by truncation, saturating at the ends of `i64`, and then wrap; NaN becomes 0.
    /// Only here can a type be `acc(T)` or a 16-bit float; the expressions around it say `T` or `f32`.
    Cast(Box<Expr>),
    /// Whether an optional tensor was given, on the host or in a grid. `x ?? v` is a [`ExprKind::Select`] on this.
    Present(TensorId),
    /// A tensor's element, and the `else` value to give outside the tensor. In grids only.
    Load(AccessId, Option<Box<Expr>>),
    /// The product of a pack's sizes. On the host only.
    Volume(PackId),
    /// `target.sm`, such as 90. In a [`crate::Tune`] condition only.
    TargetSm,
}

/// Operations on one value. All but the first five take floats only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Unary {
    Neg,
    Not,
    Abs,
    IsNan,
    /// The place of a pack's coordinates in row-major order, as an index integer. In grids only.
    Position,
    Exp,
    Log,
    Log1p,
    Expm1,
    Sqrt,
    Rsqrt,
    Sin,
    Cos,
    Tanh,
    Erf,
    Floor,
    Ceil,
    /// To the nearest whole number, and to the even one on a tie.
    Round,
}

/// Operations on two values of one type.
///
/// Tensor integers wrap. On `bool`, `Add` and `Max` are OR, `Mul` and `Min` are AND, and `Sub` is XOR. Integer
/// division rounds down. In a grid, a divisor that turns out to be zero gives zero, for `Rem` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// Integers only.
    Rem,
    /// Index integers only.
    CeilDiv,
    /// Index integers only.
    Gcd,
    /// Propagates NaN.
    Min,
    /// Propagates NaN.
    Max,
    /// Floats only.
    Pow,
    /// Integers only, as are the next four.
    BitAnd,
    BitOr,
    BitXor,
    /// As [`crate::integer::shift_left`].
    Shl,
    /// As [`crate::integer::shift_right`].
    Shr,
    /// [`crate::integer::random_bits`] of a seed and a place, both `i64`. In grids only.
    RandomBits,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// `e in X`, that is `0 <= e && e < X`. Index integers only.
    In,
    /// Evaluates its right side only if the left is true.
    And,
    /// Evaluates its right side only if the left is false.
    Or,
}

impl Unary {
    /// How a spec writes it.
    pub fn name(self) -> String {
        match self {
            Self::Neg => "-".into(),
            Self::Not => "!".into(),
            Self::IsNan => "is_nan".into(),
            function => format!("{function:?}").to_lowercase(),
        }
    }
}

impl Binary {
    /// How a spec writes it, as an operator or as a function.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::CeilDiv => "cdiv",
            Self::Gcd => "gcd",
            Self::Min => "min",
            Self::Max => "max",
            Self::Pow => "pow",
            Self::BitAnd => "&",
            Self::BitOr => "|",
            Self::BitXor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::RandomBits => "random_bits",
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::In => "in",
            Self::And => "&&",
            Self::Or => "||",
        }
    }

    /// Whether it works on the bits of integers.
    pub const fn is_bitwise(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor | Self::Shl | Self::Shr)
    }

    /// Whether it gives a `bool` from operands of any type.
    pub const fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge | Self::In)
    }
}

impl Expr {
    /// Whether this is a literal whose bits are all zero.
    pub fn is_zero(&self) -> bool {
        matches!(self.kind, ExprKind::Int(0) | ExprKind::Float(0))
    }

    /// Whether this is a literal.
    pub fn is_literal(&self) -> bool {
        matches!(self.kind, ExprKind::Int(_) | ExprKind::Float(_))
    }

    /// The expressions directly inside this one. A load's subscripts are in its [`crate::Access`].
    pub fn children(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Unary(_, a) | ExprKind::Cast(a) | ExprKind::Load(_, Some(a)) => vec![a],
            ExprKind::Binary(_, a, b) => vec![a, b],
            ExprKind::Select(a, b, c) => vec![a, b, c],
            _ => Vec::new(),
        }
    }

    /// As [`Self::children`], to change them.
    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        match &mut self.kind {
            ExprKind::Unary(_, a) | ExprKind::Cast(a) | ExprKind::Load(_, Some(a)) => vec![a],
            ExprKind::Binary(_, a, b) => vec![a, b],
            ExprKind::Select(a, b, c) => vec![a, b, c],
            _ => Vec::new(),
        }
    }

    /// Calls `visit` on this expression and on all those inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.children().into_iter().for_each(|child| child.walk(visit));
    }

    /// As [`Self::walk`], to change them. It goes on into whatever `visit` leaves.
    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        visit(self);
        self.children_mut().into_iter().for_each(|child| child.walk_mut(visit));
    }

    /// Whether this expression, or any inside it, passes a test.
    pub fn contains(&self, test: impl Fn(&Expr) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= test(inner));
        found
    }
}
