//! Derives an op that computes another's gradients, by reverse-mode differentiation of its IR.
//!
//! The op's grids are flattened into stages. Then, from the outputs back, each load `x[e]` whose value has the gradient
//! `v` becomes `dx[e] += v`. The result is an ordinary op with scatters, which lowering turns into gathers, and which
//! can be differentiated again. It takes the forward op's arguments, and computes again whatever it needs of that op's
//! work and is not given.
//!
//! | Module | Does |
//! |---|---|
//! | `signature` | Gives the new op its parameters and its host steps |
//! | `forward` | Finds the stages that gradients flow through, and which of their stores last |
//! | `cancel` | Leaves out a maximum that cancels |
//! | `adjoint` | Gathers the gradient of each tensor |
//! | `backward` | Takes it back through a stage or a loop |
//! | `product` | Takes it back through a `dot` |
//! | `rules` | Takes it back through the operations of a value |
//! | `saving` | Makes a forward op that also gives the reductions which its gradients need |
//! | `lines` | Replaces `grad f;` by calls of derived ops |

mod adjoint;
mod backward;
mod cancel;
mod forward;
mod lines;
mod product;
mod rules;
mod saving;
mod signature;

use gk_ir::{Class, Op, TensorId, TypeId};

use crate::lower::Unsupported;
use crate::lower::graph::Graph;
use backward::Backward;
use forward::Forward;
pub(crate) use lines::derive_lines;
pub(crate) use saving::saving;
use signature::Signature;

/// Which gradients to derive. The new op takes a gradient for each of `outputs`, the op's own arguments and then the
/// `saved` outputs. It gives a gradient for each of `inputs`.
#[derive(Clone, Debug)]
pub struct Request {
    /// The inputs whose gradients are wanted.
    pub inputs: Vec<TensorId>,
    /// The outputs that gradients arrive at.
    pub outputs: Vec<TensorId>,
    /// The type parameters that stand for floats.
    pub floats: Vec<TypeId>,
    /// Outputs of the forward call, to load rather than compute again. They count as constants, so an op that takes any
    /// is not to be differentiated.
    pub saved: Vec<TensorId>,
}

impl Request {
    /// Every gradient, where each type parameter that can be a float is one.
    pub fn all(op: &Op) -> Self {
        let floats: Vec<_> =
            (0..op.types.len()).map(TypeId).filter(|id| op.types[id.0].class != Class::Integer).collect();
        let narrowed = signature::with_floats(op, &floats);
        let is_float = |id: &TensorId| narrowed.holds_floats(&op.tensors[id.0].elem);
        Self {
            inputs: op.inputs().filter(is_float).collect(),
            outputs: op.outputs.iter().copied().filter(is_float).collect(),
            floats,
            saved: Vec::new(),
        }
    }
}

pub(crate) fn derive(forward: &Op, request: &Request) -> Result<Op, Unsupported> {
    if let Some(id) = forward.updated.first() {
        let reason = format!("it changes `{}`", forward.tensors[id.0].name);
        return Err(Unsupported::new(forward.at, reason, "give the result as an output"));
    }
    let Signature { mut op, grids, upstream, saved } = Signature::new(forward, request);
    let (steps, results) = (std::mem::take(&mut op.steps), op.outputs.clone());
    let mut graph = Graph::new(&mut op, &steps);
    graph.steps = steps;

    let program = Forward::new(&mut graph, &grids, request, &saved)?;
    let mut backward = Backward::new(&mut graph, &program, upstream);
    for &tensor in program.order.iter().rev() {
        backward.tensor(tensor, program.stores.get(&tensor))?;
    }
    for (&input, result) in request.inputs.iter().zip(results) {
        backward.scatter(input, result)?;
    }
    op.steps = std::mem::take(&mut graph.steps);
    debug_assert_eq!(op.verify(), Ok(()), "{op}");
    Ok(op)
}
