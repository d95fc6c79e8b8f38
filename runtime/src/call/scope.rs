//! The host values of a call that the evaluator prepares, and the elements that tensors are filled with.

use gk_ir::{DType, Environment, Expr, ExprKind, Fault, PackId, Scalar, TensorId, VarId};
use half::{bf16, f16};
use smallvec::SmallVec;

use crate::Refusal;
use crate::grid::Layout;

/// All that a host expression can see, each by its position in the op.
#[derive(Debug)]
pub(super) struct Scope {
    pub vars: Vec<Scalar>,
    pub packs: Vec<Vec<i64>>,
    pub tensors: Vec<Option<Layout>>,
}

impl Environment for Scope {
    fn variable(&self, id: VarId) -> Option<Scalar> {
        Some(self.vars[id.0])
    }

    fn is_present(&self, tensor: TensorId) -> Option<bool> {
        Some(self.tensors[tensor.0].is_some())
    }

    fn pack(&self, pack: PackId) -> Option<&[i64]> {
        Some(&self.packs[pack.0])
    }
}

pub(super) fn refusal(fault: Fault) -> Refusal {
    match fault {
        Fault::Overflow => Refusal::Overflow,
        Fault::ZeroDivisor => Refusal::ZeroDivisor,
        Fault::Unknown => unreachable!("a call knows all that the checker allows in a host expression"),
    }
}

/// The value of a tensor's `= literal`, or zero if it has none.
pub(super) fn fill_value(literal: Option<&Expr>) -> Scalar {
    match literal.map(|literal| &literal.kind) {
        Some(&ExprKind::Int(value)) => Scalar::Int(value),
        Some(&ExprKind::Float(bits)) => Scalar::Float(f64::from_bits(bits)),
        _ => Scalar::Int(0),
    }
}

/// A value as an element of a tensor.
pub(super) fn element(value: Scalar, dtype: DType) -> SmallVec<[u8; 16]> {
    let mut bytes = match dtype {
        DType::Bool => SmallVec::from_slice(&[value.is_true().into()]),
        DType::F16 => SmallVec::from_slice(&f16::from_f64(value.float()).to_le_bytes()),
        DType::BF16 => SmallVec::from_slice(&bf16::from_f64(value.float()).to_le_bytes()),
        DType::F32 | DType::C64 => SmallVec::from_slice(&(value.float() as f32).to_le_bytes()),
        DType::F64 | DType::C128 => SmallVec::from_slice(&value.float().to_le_bytes()),
        _ => SmallVec::from_slice(&value.integer().to_le_bytes()),
    };
    // This wraps a narrow integer, and gives a complex number its imaginary zero.
    bytes.resize(dtype.size(), 0);
    bytes
}
