//! Which input gives each type parameter, size and pack its value.

use std::collections::HashSet;

use crate::{Dim, Elem, Expr, ExprKind, Op, ParamKind, Role, Tensor, TensorId, TypeId, VarId};

/// What one input binds. In all else it must agree with what is bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binder {
    /// The input.
    pub tensor: TensorId,
    /// The type parameter that it binds.
    pub binds_type: Option<TypeId>,
    /// For each of its [`Dim`]s, whether it binds that variable or pack.
    pub binds_dims: Vec<bool>,
}

impl Tensor {
    /// Whether it is an input that the caller may leave out.
    pub fn is_optional(&self) -> bool {
        self.role == Role::Input { optional: true }
    }
}

impl Dim {
    /// The variable, if this is one.
    pub fn var(&self) -> Option<VarId> {
        match self {
            Self::Size(Expr { kind: ExprKind::Var(var), .. }) => Some(*var),
            _ => None,
        }
    }
}

impl Op {
    /// The inputs, the required ones first.
    pub fn signature(&self) -> Vec<Binder> {
        let (mut inputs, mut vars, mut packs, mut types) = (Vec::new(), HashSet::new(), HashSet::new(), HashSet::new());
        for param in &self.params {
            match &param.kind {
                ParamKind::Tensor(tensor) => inputs.push(*tensor),
                ParamKind::Scalar(var) | ParamKind::Axes(var, _) => vars.extend([*var]),
                ParamKind::Tuple(items) => vars.extend(items.iter().copied()),
            }
        }
        inputs.sort_by_key(|input| self.tensors[input.0].is_optional());
        let mut binders = Vec::new();
        for tensor in inputs {
            let Tensor { elem, dims, .. } = &self.tensors[tensor.0];
            let binds_type = if let Elem::Param(ty) = elem { types.insert(ty).then_some(*ty) } else { None };
            let binds_dims = dims.iter().map(|dim| match dim {
                Dim::Pack(pack) => packs.insert(pack),
                Dim::Size(_) => dim.var().is_some_and(|var| vars.insert(var)),
            });
            binders.push(Binder { tensor, binds_type, binds_dims: binds_dims.collect() });
        }
        binders
    }
}
