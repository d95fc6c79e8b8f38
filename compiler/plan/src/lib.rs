//! What happens at an op's first call: [`grid`] proves a launch safe at its sizes, and a [`Planner`] lists the kernels
//! that a card could run it with. It needs no parser and no GPU. This crate is an internal part of gk, and may change in
//! any release.
//!
//! A `Problem` restates the access maps over numbered slots. Each schedule turns it into plans, whose kernels are the
//! grid's emitted CUDA, the device library, and constants that say how to tile, load and store.

mod code;
pub mod costs;
mod dot;
mod footprint;
mod forms;
pub mod grid;
mod kernel;
mod library;
mod linear;
mod obstacle;
mod point;
mod problem;
mod repack;
mod slow;
mod source;
mod strided;
mod sweep;
mod target;
mod tiling;
mod variety;
mod work;

pub use forms::grids_apart;
pub use kernel::{Address, Buffer, Fragment, Kernel, MapKind, Plan, Size, TensorMap, Wiring};
pub use library::HEADERS;
pub use obstacle::Obstacle;
pub use slow::{Cause, SlowDot};
pub use target::{Preferences, Schedule, Target};

use gk_ir::{DType, Elem, Form};

use crate::grid::{Analysis, Bound};
use forms::Expansion;
use problem::Problem;

/// The plans for a grid, and the reasons why there are not more.
#[derive(Clone, Debug, Default)]
pub struct Candidates {
    /// The plans that the card can hold, the most promising first. Empty only if the grid has no points.
    pub plans: Vec<Plan>,
    /// The form that the first plan is of; `None` for the grid as written.
    pub form: Option<String>,
    /// Each form that has no plan here, and each schedule or loader that the first plan's form cannot have.
    pub ruled_out: Vec<(String, Obstacle)>,
    /// By view, whether each of the plans stores to all of its elements.
    pub covered: Vec<bool>,
    /// A large `dot` that the first plan leaves off the tensor cores.
    pub slow: Option<SlowDot>,
}

/// What plans depend on, beside their launch.
#[derive(Clone, Copy)]
pub struct Planner<'p> {
    /// The source that the compiler emitted for each of the op's grids.
    pub cuda: &'p [&'p str],
    /// The card.
    pub target: &'p Target,
    /// The numbers of the cost models.
    pub costs: &'p costs::Costs,
    /// The caller's say.
    pub preferences: Preferences,
    /// The labels of the plans that launches like this one have run. They are listed wherever they apply, since their
    /// kernels may be loaded, and then only a few others are.
    pub familiar: &'p [String],
    /// Whether the first of those is the only plan that is wanted.
    pub seeks: bool,
    /// Whether the tensor cores sum only a step at a time, whose total is then added with f32's rounding.
    pub promotes: bool,
}

/// A plan is not worth timing if its estimate is this many times the best.
const HOPELESS: f64 = 3.0;

/// The cost model is least sure between forms. So the first plan of one that is within this factor of the best comes soon
/// after that, where quick tuning will time it.
const CLOSE: f64 = 1.6;

impl<'p> Planner<'p> {
    /// With the fitted costs, and no plans that are familiar.
    pub fn new(cuda: &'p [&'p str], target: &'p Target, preferences: Preferences) -> Self {
        Self { cuda, target, costs: &costs::H100, preferences, familiar: &[], seeks: false, promotes: false }
    }

    /// Lists the ways to run a grid, as it is written and in each of its forms.
    pub fn candidates(&self, bound: &Bound<'_>, analysis: &Analysis) -> Candidates {
        let (mut ways, ruled_out) = self.forms(bound, analysis);
        let best = ways.iter().map(Candidates::best).fold(f64::INFINITY, f64::min);
        let written = self.as_written(bound, analysis, best * HOPELESS);
        if written.plans.is_empty() && best == f64::INFINITY {
            return written;
        }
        ways.insert(0, written);

        // A schedule that is asked for comes before any estimate.
        let is_forced = |plan: &Plan| Some(plan.schedule) == self.preferences.schedule;
        if ways.iter().flat_map(|way| &way.plans).any(is_forced) {
            ways.iter_mut().for_each(|way| way.plans.retain(is_forced));
        }
        ways.sort_by(|a, b| a.best().total_cmp(&b.best()));
        let mut found = ways.remove(0);
        found.ruled_out.extend(ruled_out);
        let mut rivals = Vec::new();
        for way in ways {
            let name = way.form.as_ref().map_or("the grid as written".into(), |form| format!("the form `{form}`"));
            // A tensor is filled, or not, before any plan is chosen.
            if found.covered.iter().zip(&way.covered).any(|(first, own)| *first && !own) && !way.plans.is_empty() {
                found.ruled_out.push((name, Obstacle::NeedsFill));
                continue;
            }
            let unfit = way.ruled_out.first().filter(|_| way.plans.is_empty()).map(|(_, why)| why.clone());
            found.ruled_out.push((name, unfit.unwrap_or(Obstacle::Slower(way.best().round() as i64))));
            let is_close = |plan: &&Plan| plan.cost == way.best() && plan.cost < found.best() * CLOSE;
            rivals.extend(way.plans.iter().find(is_close).map(|plan| plan.label.clone()));
            found.plans.extend(way.plans);
        }
        self.keep_promising(&mut found.plans);
        if let Some(rest) = found.plans.get_mut(3..) {
            rest.sort_by_key(|plan| !rivals.iter().take(4).any(|label| *label == plan.label));
        }
        found
    }

    /// Lists the plan with this label, and only the few that it meets on the way, which is much quicker. If the grid has
    /// no such plan, it lists them all.
    pub fn candidates_with(&self, label: &str, bound: &Bound<'_>, analysis: &Analysis) -> Candidates {
        let familiar = [label.to_owned()];
        let planner = Planner { familiar: &familiar, seeks: true, ..*self };
        let name = label.split_once(": ").map(|(name, _)| name);
        let found = match bound.op.forms_of(bound.binding.grid).find(|form| Some(&*form.name) == name) {
            Some(form) => (self.admits(bound, form))
                .and_then(|()| Expansion::new(bound, form, self.target.sm)?.candidates(&planner, &analysis.covered))
                .ok(),
            None => Some(planner.as_written(bound, analysis, f64::INFINITY)),
        };
        (found.filter(|found| found.plans.iter().any(|plan| plan.label == label)))
            .unwrap_or_else(|| planner.candidates(bound, analysis))
    }

    fn forms(&self, bound: &Bound<'_>, analysis: &Analysis) -> (Vec<Candidates>, Vec<(String, Obstacle)>) {
        let (mut ways, mut ruled_out) = (Vec::<(_, Candidates)>::new(), Vec::new());
        for form in bound.op.forms_of(bound.binding.grid) {
            let expansion = self.admits(bound, form).and_then(|()| Expansion::new(bound, form, self.target.sm));
            let planned = expansion.and_then(|expansion| {
                let (memory, way) = (expansion.memory(), expansion.candidates(self, &analysis.covered)?);
                let is_twin = |(other, twin): &&(_, Candidates)| {
                    *other == memory && (twin.best() / way.best() - 1.0).abs() < 0.01
                };
                match ways.iter().find(is_twin).and_then(|(_, twin)| twin.form.clone()) {
                    Some(twin) => Err(Obstacle::SameAs(twin)),
                    None => Ok((memory, Candidates { form: Some(form.name.clone()), ..way })),
                }
            });
            match planned {
                Ok(way) => ways.push(way),
                Err(Obstacle::NotTrueF32) => {}
                Err(why) => ruled_out.push((format!("the form `{}`", form.name), why)),
            }
        }
        (ways.into_iter().map(|(_, way)| way).collect(), ruled_out)
    }

    /// A form that cuts f32 into parts needs wgmma, and is of no use where TF32 is allowed.
    fn admits(&self, bound: &Bound<'_>, form: &Form) -> Result<(), Obstacle> {
        let is_single = |elem: &Elem| elem.resolve(&bound.types) == DType::F32;
        match self.preferences {
            _ if form.singles.is_empty() => Ok(()),
            Preferences { tf32, .. } if tf32 || !form.singles.iter().all(is_single) => Err(Obstacle::NotTrueF32),
            Preferences { schedule: Some(schedule), .. } if schedule != Schedule::Wgmma => Err(Obstacle::NotAskedFor),
            _ if self.target.sm != 90 => Err(Obstacle::NeedsSm90),
            _ => Ok(()),
        }
    }

    /// The plans of one grid. The point schedule is not searched if its arithmetic alone takes over `limit`.
    fn as_written(&self, bound: &Bound<'_>, analysis: &Analysis, limit: f64) -> Candidates {
        let mut found = Candidates { covered: analysis.covered.clone(), ..Candidates::default() };
        let cuda = self.cuda[bound.binding.grid.0];
        let Some(problem) = Problem::new(bound, analysis, cuda, self) else { return found };
        let seeks_point = problem.sought.map(|label| label.starts_with(Schedule::Point.name()));
        if seeks_point != Some(true) {
            dot::plan(&problem, self.preferences, self.familiar, &mut found);
        }
        let is_forced = |plan: &Plan| Some(plan.schedule) == self.preferences.schedule;
        if seeks_point != Some(false) && !found.plans.iter().any(is_forced) {
            found.plans.extend(point::plan(&problem, limit.min(found.best() * HOPELESS), self.familiar));
        }
        self.keep_promising(&mut found.plans);
        found.slow = slow::find(&problem, self.preferences, &found.plans);
        found
    }

    fn keep_promising(&self, plans: &mut Vec<Plan>) {
        plans.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        let limit = plans.first().map_or(0.0, |best| best.cost * HOPELESS);
        plans.retain(|plan| plan.cost <= limit || self.familiar.contains(&plan.label));
    }
}

impl Candidates {
    /// The least estimate.
    fn best(&self) -> f64 {
        self.plans.iter().map(|plan| plan.cost).fold(f64::INFINITY, f64::min)
    }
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
