//! What each operator computes on the host: for launchers, for the planner and for passes alike.

use std::fmt;

use crate::number::{Int, erf, int, maximum, minimum, volume};
use crate::{Binary, Expr, ExprKind, PackId, TensorId, Type, Unary, VarId};

/// The value of a host expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// An index integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A condition.
    Bool(bool),
}

/// Why a host expression has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An integer leaves 64 bits.
    Overflow,
    /// An integer is divided by zero.
    ZeroDivisor,
    /// It needs something that the [`Environment`] does not know.
    Unknown,
}

/// What a host expression can see.
pub trait Environment {
    /// The value of a variable.
    fn variable(&self, id: VarId) -> Option<Scalar>;
    /// Whether an optional tensor was given.
    fn is_present(&self, tensor: TensorId) -> Option<bool>;
    /// The sizes of a pack.
    fn pack(&self, pack: PackId) -> Option<&[i64]>;
    /// `target.sm`.
    fn sm(&self) -> Option<u32> {
        None
    }

    /// The value of an expression.
    fn evaluate(&self, expr: &Expr) -> Result<Scalar, Fault> {
        Ok(match &expr.kind {
            ExprKind::Int(value) => Scalar::Int(*value).to(&expr.ty),
            ExprKind::Float(bits) => Scalar::Float(f64::from_bits(*bits)),
            ExprKind::Var(id) => self.variable(*id).ok_or(Fault::Unknown)?,
            ExprKind::Unary(operator, a) => operator.apply(self.evaluate(a)?)?,
            ExprKind::Binary(operator, a, b) => match (operator, self.evaluate(a)?) {
                (Binary::And, decided @ Scalar::Bool(false)) | (Binary::Or, decided @ Scalar::Bool(true)) => decided,
                (_, a) => operator.apply(a, self.evaluate(b)?)?,
            },
            ExprKind::Select(condition, a, b) => {
                self.evaluate(if self.evaluate(condition)?.is_true() { a } else { b })?
            }
            ExprKind::Cast(a) if [Type::Index, Type::BOOL, Type::FLOAT].contains(&expr.ty) => {
                self.evaluate(a)?.to(&expr.ty)
            }
            ExprKind::Present(tensor) => Scalar::Bool(self.is_present(*tensor).ok_or(Fault::Unknown)?),
            ExprKind::Volume(pack) => Scalar::Int(volume(self.pack(*pack).ok_or(Fault::Unknown)?).get()?),
            ExprKind::TargetSm => Scalar::Int(self.sm().ok_or(Fault::Unknown)?.into()),
            ExprKind::Cast(_) | ExprKind::Load(..) => return Err(Fault::Unknown),
        })
    }
}

/// The environment of an expression that has only literals.
pub struct Literals;

impl Environment for Literals {
    fn variable(&self, _: VarId) -> Option<Scalar> {
        None
    }

    fn is_present(&self, _: TensorId) -> Option<bool> {
        None
    }

    fn pack(&self, _: PackId) -> Option<&[i64]> {
        None
    }
}

impl Scalar {
    /// As an integer. Floats are truncated, and saturate.
    pub fn integer(self) -> i64 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
            Self::Bool(value) => value.into(),
        }
    }

    /// As a float.
    pub fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            other => other.integer() as f64,
        }
    }

    /// As a condition.
    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// As a value of one of the host's three types.
    #[must_use]
    pub fn to(self, ty: &Type) -> Self {
        match ty {
            Type::Index => Self::Int(self.integer()),
            _ if *ty == Type::BOOL => Self::Bool(self.is_true()),
            _ => Self::Float(self.float()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
        }
    }
}

impl Unary {
    /// The operation on a host value.
    pub fn apply(self, a: Scalar) -> Result<Scalar, Fault> {
        let x = a.float();
        Ok(Scalar::Float(match (self, a) {
            (Self::Position, _) => return Err(Fault::Unknown),
            (Self::Not, _) => return Ok(Scalar::Bool(!a.is_true())),
            (Self::IsNan, _) => return Ok(Scalar::Bool(x.is_nan())),
            (_, Scalar::Bool(_)) => return Ok(a),
            (Self::Neg, Scalar::Int(a)) => return (-int(a)).get().map(Scalar::Int),
            (Self::Abs, Scalar::Int(a)) => return int(a).abs().get().map(Scalar::Int),
            (Self::Neg, _) => -x,
            (Self::Abs, _) => x.abs(),
            (Self::Exp, _) => x.exp(),
            (Self::Log, _) => x.ln(),
            (Self::Log1p, _) => x.ln_1p(),
            (Self::Expm1, _) => x.exp_m1(),
            (Self::Sqrt, _) => x.sqrt(),
            (Self::Rsqrt, _) => x.sqrt().recip(),
            (Self::Sin, _) => x.sin(),
            (Self::Cos, _) => x.cos(),
            (Self::Tanh, _) => x.tanh(),
            (Self::Erf, _) => erf(x),
            (Self::Floor, _) => x.floor(),
            (Self::Ceil, _) => x.ceil(),
            (Self::Round, _) => x.round_ties_even(),
        }))
    }
}

impl Binary {
    /// The operation on two host values of one type.
    pub fn apply(self, a: Scalar, b: Scalar) -> Result<Scalar, Fault> {
        let order = match (a, b) {
            (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b),
            _ => Some(a.integer().cmp(&b.integer())),
        };
        Ok(Scalar::Bool(match (self, a, b) {
            (Self::Eq, ..) => a == b,
            (Self::Ne, ..) => a != b,
            (Self::Lt, ..) => order.is_some_and(|order| order.is_lt()),
            (Self::Le, ..) => order.is_some_and(|order| order.is_le()),
            (Self::Gt, ..) => order.is_some_and(|order| order.is_gt()),
            (Self::Ge, ..) => order.is_some_and(|order| order.is_ge()),
            (Self::In, ..) => (0..b.integer()).contains(&a.integer()),
            (Self::Or | Self::Add | Self::Max, Scalar::Bool(a), Scalar::Bool(b)) => a | b,
            (Self::Sub, Scalar::Bool(a), Scalar::Bool(b)) => a ^ b,
            (_, Scalar::Bool(a), Scalar::Bool(b)) => a & b,
            (_, Scalar::Int(a), Scalar::Int(b)) => return on_integers(self, int(a), b).get().map(Scalar::Int),
            _ => return Ok(Scalar::Float(on_floats(self, a.float(), b.float()))),
        }))
    }
}

fn on_integers(operation: Binary, a: Int, b: i64) -> Int {
    match operation {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::CeilDiv => a.cdiv(b),
        Binary::Gcd => a.gcd(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::BitAnd => a & b,
        Binary::BitOr => a | b,
        Binary::BitXor => a ^ b,
        Binary::Shl => a << b,
        Binary::Shr => a >> b,
        _ => unreachable!("the checker keeps {operation:?} from integers"),
    }
}

fn on_floats(operation: Binary, a: f64, b: f64) -> f64 {
    match operation {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min => minimum(a, b),
        Binary::Max => maximum(a, b),
        Binary::Pow => a.powf(b),
        _ => unreachable!("the checker keeps {operation:?} from floats"),
    }
}
