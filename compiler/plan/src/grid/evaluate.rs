//! The host expressions that are left to the planner: block sizes, `tune` conditions and the steps of forms.

use gk_ir::{Environment, Expr, PackId, Scalar, TensorId, VarId};

use super::Bound;

/// What a launch knows, and the values of some more variables.
pub(crate) struct Host<'h> {
    pub bound: &'h Bound<'h>,
    pub more: &'h [(VarId, i64)],
    pub sm: u32,
}

impl Environment for Host<'_> {
    fn variable(&self, id: VarId) -> Option<Scalar> {
        let more = self.more.iter().find(|(known, _)| *known == id).map(|(_, value)| *value);
        Some(Scalar::Int(more.or(self.bound.integers[id.0])?).to(&self.bound.op.vars[id.0].ty))
    }

    fn is_present(&self, tensor: TensorId) -> Option<bool> {
        Some(self.bound.is_present(tensor))
    }

    fn pack(&self, pack: PackId) -> Option<&[i64]> {
        Some(&self.bound.binding.packs[pack.0])
    }

    fn sm(&self) -> Option<u32> {
        Some(self.sm)
    }
}

impl Bound<'_> {
    /// The value of an integer or `bool` host expression, given the values of `more` variables and of `target.sm`.
    /// `None` if it overflows, divides by zero, or needs a variable that has no value.
    pub fn evaluate(&self, expr: &Expr, more: &[(VarId, i64)], sm: u32) -> Option<i64> {
        Host { bound: self, more, sm }.evaluate(expr).ok().map(Scalar::integer)
    }

    /// Whether a tensor that the grid uses was given.
    pub fn is_present(&self, tensor: TensorId) -> bool {
        self.grid.views.iter().zip(&self.views).any(|(view, bound)| view.tensor == tensor && bound.is_some())
    }
}
