//! Host values, and the host expressions that compute them.

use std::fmt;

use gk_ir::{Binary, DType, Expr, ExprKind, Type, Unary};
use half::{bf16, f16};
use smallvec::SmallVec;

use super::{Int, erf, int, maximum, minimum, volume};
use crate::Refusal;
use crate::grid::Layout;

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

impl Scalar {
    /// Floats are truncated, and saturate.
    pub(super) fn integer(self) -> i64 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
            Self::Bool(value) => value.into(),
        }
    }

    pub(super) fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            other => other.integer() as f64,
        }
    }

    pub(super) fn is_true(self) -> bool {
        self.float() != 0.0
    }

    /// The value as an element of a tensor.
    pub(super) fn bytes(self, dtype: DType) -> SmallVec<[u8; 16]> {
        let mut bytes = match dtype {
            DType::Bool => SmallVec::from_slice(&[self.is_true().into()]),
            DType::F16 => SmallVec::from_slice(&f16::from_f64(self.float()).to_le_bytes()),
            DType::BF16 => SmallVec::from_slice(&bf16::from_f64(self.float()).to_le_bytes()),
            DType::F32 | DType::C64 => SmallVec::from_slice(&(self.float() as f32).to_le_bytes()),
            DType::F64 | DType::C128 => SmallVec::from_slice(&self.float().to_le_bytes()),
            _ => SmallVec::from_slice(&self.integer().to_le_bytes()),
        };
        // This wraps a narrow integer, and gives a complex number its imaginary zero.
        bytes.resize(dtype.size(), 0);
        bytes
    }

    fn to(self, ty: &Type) -> Self {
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

/// All that a host expression can see, each by its position in the op.
#[derive(Debug)]
pub(super) struct Scope {
    pub vars: Vec<Scalar>,
    pub packs: Vec<Vec<i64>>,
    pub tensors: Vec<Option<Layout>>,
}

impl Scalar {
    /// The value of a tensor's `= literal`, or zero if it has none.
    pub(super) fn fill(literal: Option<&Expr>) -> Self {
        match literal.map(|literal| &literal.kind) {
            Some(&ExprKind::Int(value)) => Self::Int(value),
            Some(&ExprKind::Float(bits)) => Self::Float(f64::from_bits(bits)),
            _ => Self::Int(0),
        }
    }
}

impl Scope {
    pub fn evaluate(&self, expr: &Expr) -> Result<Scalar, Refusal> {
        Ok(match &expr.kind {
            ExprKind::Int(value) => Scalar::Int(*value).to(&expr.ty),
            ExprKind::Float(bits) => Scalar::Float(f64::from_bits(*bits)),
            ExprKind::Var(var) => self.vars[var.0],
            ExprKind::Unary(operation, a) => unary(*operation, self.evaluate(a)?)?,
            ExprKind::Binary(operation, a, b) => match (operation, self.evaluate(a)?) {
                (Binary::And, decided @ Scalar::Bool(false)) | (Binary::Or, decided @ Scalar::Bool(true)) => decided,
                (_, a) => binary(*operation, a, self.evaluate(b)?)?,
            },
            ExprKind::Select(condition, a, b) => {
                self.evaluate(if self.evaluate(condition)?.is_true() { a } else { b })?
            }
            ExprKind::Cast(a) => self.evaluate(a)?.to(&expr.ty),
            ExprKind::Present(tensor) => Scalar::Bool(self.tensors[tensor.0].is_some()),
            ExprKind::Volume(pack) => Scalar::Int(volume(&self.packs[pack.0]).get()?),
            ExprKind::Load(..) | ExprKind::TargetSm => unreachable!("the checker keeps these out of host expressions"),
        })
    }
}

fn unary(operation: Unary, a: Scalar) -> Result<Scalar, Refusal> {
    let x = a.float();
    Ok(Scalar::Float(match (operation, a) {
        (Unary::Not, _) => return Ok(Scalar::Bool(!a.is_true())),
        (Unary::IsNan, _) => return Ok(Scalar::Bool(x.is_nan())),
        (_, Scalar::Bool(_)) => return Ok(a),
        (Unary::Neg, Scalar::Int(a)) => return (-int(a)).get().map(Scalar::Int),
        (Unary::Abs, Scalar::Int(a)) => return int(a).abs().get().map(Scalar::Int),
        (Unary::Neg, _) => -x,
        (Unary::Abs, _) => x.abs(),
        (Unary::Exp, _) => x.exp(),
        (Unary::Log, _) => x.ln(),
        (Unary::Log1p, _) => x.ln_1p(),
        (Unary::Expm1, _) => x.exp_m1(),
        (Unary::Sqrt, _) => x.sqrt(),
        (Unary::Rsqrt, _) => x.sqrt().recip(),
        (Unary::Sin, _) => x.sin(),
        (Unary::Cos, _) => x.cos(),
        (Unary::Tanh, _) => x.tanh(),
        (Unary::Erf, _) => erf(x),
        (Unary::Floor, _) => x.floor(),
        (Unary::Ceil, _) => x.ceil(),
        (Unary::Round, _) => x.round_ties_even(),
    }))
}

fn binary(operation: Binary, a: Scalar, b: Scalar) -> Result<Scalar, Refusal> {
    let order = match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b),
        _ => Some(a.integer().cmp(&b.integer())),
    };
    Ok(Scalar::Bool(match (operation, a, b) {
        (Binary::Eq, ..) => a == b,
        (Binary::Ne, ..) => a != b,
        (Binary::Lt, ..) => order.is_some_and(|order| order.is_lt()),
        (Binary::Le, ..) => order.is_some_and(|order| order.is_le()),
        (Binary::Gt, ..) => order.is_some_and(|order| order.is_gt()),
        (Binary::Ge, ..) => order.is_some_and(|order| order.is_ge()),
        (Binary::In, ..) => (0..b.integer()).contains(&a.integer()),
        (Binary::Or | Binary::Add | Binary::Max, Scalar::Bool(a), Scalar::Bool(b)) => a | b,
        (Binary::Sub, Scalar::Bool(a), Scalar::Bool(b)) => a ^ b,
        (_, Scalar::Bool(a), Scalar::Bool(b)) => a & b,
        (_, Scalar::Int(a), Scalar::Int(b)) => return on_integers(operation, int(a), b).get().map(Scalar::Int),
        _ => return Ok(Scalar::Float(on_floats(operation, a.float(), b.float()))),
    }))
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
