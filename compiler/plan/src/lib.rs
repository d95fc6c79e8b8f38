//! What happens at an op's first call: [`grid`] proves a launch safe at its sizes, and [`candidates`] lists the kernels
//! that a card could run it with. It needs no parser and no GPU. This crate is an internal part of gk, and may change in
//! any release.
//!
//! A `Problem` restates the access maps over numbered slots. Each schedule turns it into plans, whose kernels are the
//! grid's emitted CUDA, the device library, and constants that say how to tile, load and store.

mod code;
mod dot;
mod footprint;
pub mod grid;
mod kernel;
mod library;
mod linear;
mod point;
mod problem;
mod repack;
mod source;
mod strided;
mod target;
mod tiling;
mod variety;

pub use kernel::{Buffer, Fragment, Kernel, MapKind, Plan, Size, TensorMap};
pub use library::HEADERS;
pub use target::{Preferences, Schedule, Target};

use crate::grid::{Analysis, Bound};
use problem::Problem;

/// The plans for a grid, and the reasons why there are not more.
#[derive(Clone, Debug, Default)]
pub struct Candidates {
    /// The plans that the card can hold, the most promising first. Empty only if the grid has no points.
    pub plans: Vec<Plan>,
    /// Each schedule or loader that does not apply, with the reason.
    pub ruled_out: Vec<(String, String)>,
}

/// The microseconds that a plan takes however little it has to do.
const LAUNCH: f64 = 4.0;

/// A plan is not worth timing if its estimate is this many times the best.
const HOPELESS: f64 = 3.0;

/// Lists the ways to run a grid. `cuda` is the source that the compiler emitted for it.
pub fn candidates(
    bound: &Bound<'_>,
    analysis: &Analysis,
    cuda: &str,
    target: &Target,
    preferences: Preferences,
) -> Candidates {
    candidates_beside(bound, analysis, cuda, target, preferences, &[])
}

/// As [`candidates`], for a launch whose like have run plans with the labels `familiar`. It lists those wherever they
/// apply, since their kernels may be loaded, and only a few others.
pub fn candidates_beside(
    bound: &Bound<'_>,
    analysis: &Analysis,
    cuda: &str,
    target: &Target,
    preferences: Preferences,
    familiar: &[String],
) -> Candidates {
    let mut found = Candidates::default();
    let Some(problem) = Problem::new(bound, analysis, cuda, target) else { return found };
    dot::plan(&problem, preferences, familiar, &mut found);
    let forced = |plan: &Plan| Some(plan.schedule) == preferences.schedule;
    if !found.plans.iter().any(forced) {
        let best = found.plans.iter().map(|plan| plan.cost).fold(f64::INFINITY, f64::min);
        found.plans.extend(point::plan(&problem, best * HOPELESS, familiar));
    }
    found.plans.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let limit = found.plans.first().map_or(0.0, |best| best.cost * HOPELESS);
    found.plans.retain(|plan| plan.cost <= limit || familiar.contains(&plan.label));
    found
}

/// `a / b`, rounded up, for sizes.
fn cdiv(a: i64, b: i64) -> i64 {
    a.saturating_add(b - 1) / b
}

fn round_up(a: i64, b: i64) -> i64 {
    cdiv(a, b).saturating_mul(b)
}

fn product(sizes: impl IntoIterator<Item = i64>) -> i64 {
    sizes.into_iter().fold(1, i64::saturating_mul)
}

/// The least power of two that is at least `size`.
fn power_of_two(size: i64) -> i64 {
    (size.clamp(1, 1 << 62) as u64).next_power_of_two() as i64
}

/// The greatest power of two, up to `most`, that divides all of `sizes`.
fn alignment(most: i64, sizes: impl IntoIterator<Item = i64>) -> i64 {
    1 << sizes.into_iter().fold(most, |all, size| all | size).trailing_zeros()
}

/// The time of work that is bound by several things at once, which never overlap perfectly.
fn overlapped(times: &[f64]) -> f64 {
    times.iter().map(|time| time.powi(4)).sum::<f64>().sqrt().sqrt()
}
