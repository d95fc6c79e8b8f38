//! Launch planning: from a bound grid and its access maps to kernels that a card can run. It needs no GPU.

mod kernel;
mod target;

pub use kernel::{Buffer, Fragment, Kernel, MapKind, Plan, Size, TensorMap};
pub use target::{Preferences, Schedule, Target};

use crate::grid::{Analysis, Bound};

/// The device library: each header's name in an `#include`, and its text.
pub const HEADERS: &[(&str, &str)] = &[];

/// The plans for a grid, and the reasons why there are not more.
#[derive(Clone, Debug, Default)]
pub struct Candidates {
    /// The plans that the card can hold, the most promising first. Empty only if the grid has no points.
    pub plans: Vec<Plan>,
    /// Each schedule or loader that does not apply, with the reason.
    pub ruled_out: Vec<(String, String)>,
}

/// Lists the ways to run a grid. `cuda` is the source that the compiler emitted for it.
pub fn candidates(
    _bound: &Bound<'_>,
    _analysis: &Analysis,
    _cuda: &str,
    _target: &Target,
    _preferences: Preferences,
) -> Candidates {
    Candidates::default()
}
