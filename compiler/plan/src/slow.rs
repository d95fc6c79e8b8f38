//! Notices a large matrix product that cannot reach the tensor cores, and says what its author can do about it.

use std::fmt;

use gk_ir::{DType, Reduction, Stmt, Term};

use crate::linear::Slot;
use crate::problem::Problem;
use crate::{Plan, Preferences, Schedule, dot, product};

/// The terms from which a `dot` is worth a warning: about 50 us without the tensor cores.
const LARGE: f64 = 1e9;

/// With fewer rows, columns or summed points than this, the tensor cores would be of little use.
const THIN: i64 = 32;

/// A `dot` that runs far slower than the card could run it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowDot {
    /// Its `file:line`.
    pub at: String,
    /// Why.
    pub cause: Cause,
}

/// What keeps a `dot` off the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A factor is an f32, though the op's tensors have 16 bits.
    WideFactor,
    /// Its extent is not the same throughout a tile.
    Ragged,
    /// It cannot be moved out of the loop or reduction that it is in.
    Nested,
}

impl fmt::Display for SlowDot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match self.cause {
            Cause::WideFactor => {
                "a factor is computed in f32, which makes it about ten times slower. End that factor with `as T` to \
                 round it to 16 bits"
            }
            Cause::Ragged => {
                "its extent differs from point to point. Sum over the whole range, and make a factor 0 with `if` where \
                 a term is not wanted"
            }
            Cause::Nested => {
                "it cannot be computed ahead of the statements round it. Give it a grid of its own that stores to \
                 `scratch`, in pieces if that is large"
            }
        };
        write!(f, "{}: this `dot` does not run on the tensor cores: {advice}", self.at)
    }
}

/// The first large matrix product in a grid that its plans leave slow.
pub fn find(problem: &Problem<'_>, preferences: Preferences, plans: &[Plan]) -> Option<SlowDot> {
    let sweeps_tiles = problem.sweep.is_some() && plans.first().is_some_and(|plan| plan.schedule >= Schedule::Mma);
    if problem.target.sm < 80 || preferences.schedule.is_some() || sweeps_tiles {
        return None;
    }
    let tiled = dot::Product::new(problem).ok();
    let has_halves = problem.bound.types.iter().copied().chain(fixed_types(problem)).any(|dtype| dtype.acc() != dtype);
    problem.scopes.iter().enumerate().find_map(|(scope, info)| {
        let Some(Stmt::Reduce(at, _, Reduction { term: Term::Dot(left, right), .. })) = info.stmt else { return None };
        let around: Vec<Slot> = info.around.iter().flat_map(|&outer| problem.moving(outer)).collect();
        let uses = [left, right].map(|factor| problem.dependencies(factor));
        let own = |side: usize| {
            around
                .iter()
                .filter(|slot| uses[side].contains(slot) && !uses[1 - side].contains(slot))
                .copied()
                .collect::<Vec<_>>()
        };
        let points = |slots: &[Slot]| product(slots.iter().map(|&slot| problem.extent(slot)));
        let is_large = points(&around) as f64 * problem.points(scope).min(1 << 30) as f64 >= LARGE
            && [points(&own(0)), points(&own(1)), problem.points(scope)].iter().all(|&extent| extent >= THIN);
        if !is_large || problem.dtype(&left.ty) != Some(DType::F32) || !(has_halves || preferences.tf32) {
            return None;
        }
        let is_ragged = info.slots.iter().any(|&slot| !problem.is_fixed(slot));
        let cause = match tiled.as_ref().filter(|tiled| tiled.scopes.contains(&scope)) {
            Some(tiled) if is_ragged && tiled.operands.iter().any(|operand| operand.outer.is_empty()) => Cause::Ragged,
            Some(tiled) if tiled.dtype == DType::F32 && !preferences.tf32 => Cause::WideFactor,
            Some(_) => return None,
            None if is_ragged => Cause::Ragged,
            None => Cause::Nested,
        };
        Some(SlowDot { at: problem.bound.op.cite(*at), cause })
    })
}

/// The types of the op's tensors that do not depend on a call.
fn fixed_types<'p>(problem: &'p Problem<'_>) -> impl Iterator<Item = DType> + 'p {
    let elems = problem.bound.op.tensors.iter().map(|tensor| &tensor.elem);
    elems.filter_map(|elem| if let gk_ir::Elem::Fixed(dtype) = elem { Some(*dtype) } else { None })
}
