//! Decides which plans are worth compiling and timing.

use std::collections::BTreeSet;

use crate::gpu::Tuning;
use crate::gpu::digest::Digest;
use crate::gpu::family::Standing;
use crate::gpu::module::Source;
use crate::plan::Plan;

/// The most new kernels that fast tuning compiles: for a launch that stands alone, and for a family's second member.
const NEW_KERNELS: (usize, usize) = (14, 5);
/// The most loaded plans, and the most others, that are timed in a varying family.
const VARYING_PLANS: (usize, usize) = (4, 2);
/// A launch whose estimate is fewer microseconds than this is mostly latency, which no other plan would save.
const INSTANT: f64 = 6.0;
/// A launch in a varying family that takes fewer microseconds than this is not worth a compile that it can do without.
const BRIEF: f64 = 20.0;

/// The plan that fast tuning would try first, and its kernels. `has` tells which need no compile.
pub(in crate::gpu) fn best_estimate<'p>(
    plans: &'p [Plan],
    standing: &Standing,
    has: impl Fn(&Source) -> bool,
) -> (&'p Plan, Vec<Source>) {
    let sources =
        |plan: usize| plans[plan].kernels.iter().map(|kernel| Source::new(kernel, |size| standing.passes(size)));
    let missing = |plan| sources(plan).filter(|source| !has(source)).map(|source| source.digest).collect::<Vec<_>>();
    let shortlist = Field { plans, winners: &[], missing: &missing, cores: 1 }.shortlist(Tuning::Fast, standing);
    let plan = shortlist.first().copied().unwrap_or(0);
    if let Standing::Varying { budget, recent_plans, .. } = standing {
        budget.spend(missing(plan).len());
        recent_plans.add(&plans[plan].label);
    }
    (&plans[plan], sources(plan).collect())
}

/// A launch's plans, and what is known about them.
pub(super) struct Field<'a> {
    /// The most promising first.
    pub plans: &'a [Plan],
    /// The labels that have won for this launch, or for those of its family that are about as large.
    pub winners: &'a [String],
    /// Gives a plan's kernels that are not loaded.
    pub missing: &'a dyn Fn(usize) -> Vec<Digest>,
    /// How many kernels can be compiled at once.
    pub cores: usize,
}

impl Field<'_> {
    /// The positions of the plans to time, or of the one to use untimed.
    pub fn shortlist(&self, tuning: Tuning, standing: &Standing) -> Vec<usize> {
        let all: Vec<_> = (0..self.plans.len()).collect();
        match (tuning, standing, self.winner(&all)) {
            (Tuning::Off, ..) => vec![0],
            (Tuning::Fast, Standing::Varying { budget, .. }, _) => self.frugal(budget.left()),
            (_, _, Some(winner)) => vec![winner],
            (Tuning::Full, ..) => all,
            (Tuning::Fast, ..) if self.plans[0].cost < INSTANT => vec![0],
            (Tuning::Fast, Standing::Alone, _) => self.few(NEW_KERNELS.0),
            (Tuning::Fast, Standing::Second, _) => self.few(NEW_KERNELS.1),
        }
    }

    fn winner(&self, among: &[usize]) -> Option<usize> {
        self.winners.iter().find_map(|label| among.iter().copied().find(|plan| self.plans[*plan].label == *label))
    }

    /// The first plan, and those whose estimate is within a factor of its own, give or take some microseconds.
    fn within(&self, factor: f64, slack: f64) -> Vec<usize> {
        let limit = self.plans[0].cost * factor + slack;
        (0..self.plans.len()).filter(|plan| *plan == 0 || self.plans[*plan].cost <= limit).collect()
    }

    fn few(&self, new_kernels: usize) -> Vec<usize> {
        let most = (2 * self.cores).clamp(4, 12);
        self.affordable(self.within(2.5, 3.0), new_kernels, true).take(most).collect()
    }

    /// Compiles only when nothing loaded is good enough, or while the family has a budget for it.
    fn frugal(&self, budget: usize) -> Vec<usize> {
        let good = self.within(1.25, 10.0);
        let budget = if self.plans[0].cost < BRIEF { 0 } else { budget };
        let missing = |plan: &usize| (self.missing)(*plan).len();
        if let Some(winner) = self.winner(&good).filter(|winner| missing(winner) <= budget) {
            return vec![winner];
        }
        let (mut loaded, mut others): (Vec<_>, Vec<_>) = good.iter().partition(|plan| missing(plan) == 0);
        if self.winner(&good).is_some() || budget == 0 {
            others.sort_by_cached_key(|plan| (missing(plan), !self.winners.contains(&self.plans[*plan].label)));
        }
        if self.winner(&good).is_some() {
            return self.winner(&loaded).into_iter().chain(loaded).chain(others).take(1).collect();
        }
        loaded.truncate(VARYING_PLANS.0);
        loaded.extend(self.affordable(others, budget, loaded.is_empty()).take(VARYING_PLANS.1));
        loaded.sort_unstable();
        loaded
    }

    /// Those of `plans` that can be had, in order, for so many new kernels.
    fn affordable(&self, plans: Vec<usize>, new_kernels: usize, needs_one: bool) -> impl Iterator<Item = usize> {
        let (mut bought, mut forced) = (BTreeSet::new(), needs_one);
        plans.into_iter().filter(move |plan| {
            let new: BTreeSet<_> =
                (self.missing)(*plan).into_iter().filter(|kernel| !bought.contains(kernel)).collect();
            let fits = std::mem::take(&mut forced) || new.is_empty() || bought.len() + new.len() <= new_kernels;
            if fits {
                bought.extend(new);
            }
            fits
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::family::{CompileBudget, RecentPlans};
    use crate::plan::Schedule;

    /// Plan `n` is labelled `n`. Unless it is loaded, it lacks `own` kernels of its own and one that all share.
    fn shortlist(
        tuning: Tuning,
        standing: &Standing,
        costs: &[f64],
        winners: &[&str],
        loaded: &[usize],
        own: usize,
    ) -> Vec<usize> {
        let plan = |(n, &cost): (usize, &f64)| Plan {
            label: n.to_string(),
            schedule: Schedule::Point,
            cost,
            scratch_bytes: 0,
            kernels: Vec::new(),
        };
        let plans: Vec<_> = costs.iter().enumerate().map(plan).collect();
        let winners: Vec<_> = winners.iter().map(ToString::to_string).collect();
        let kernels = |n: usize| (1..=own).map(move |k| 10 * n + k).chain([0]).map(|id| Digest(id as u128));
        let missing = |n| kernels(n).filter(|_| !loaded.contains(&n)).collect();
        Field { plans: &plans, winners: &winners, missing: &missing, cores: 8 }.shortlist(tuning, standing)
    }

    fn varying(left: usize) -> Standing {
        let budget = CompileBudget::default();
        budget.spend(budget.left() - left);
        Standing::Varying { family: Digest(0), varied: BTreeSet::new(), budget, recent_plans: RecentPlans::default() }
    }

    #[test]
    fn off_takes_the_first_whatever_is_known() {
        assert_eq!(shortlist(Tuning::Off, &Standing::Alone, &[20.0, 21.0], &["1"], &[1], 1), [0]);
        assert_eq!(shortlist(Tuning::Off, &varying(0), &[20.0, 21.0], &["1"], &[1], 1), [0]);
    }

    #[test]
    fn fast_takes_a_few_of_the_promising_and_full_takes_all() {
        assert_eq!(shortlist(Tuning::Fast, &Standing::Alone, &[20.0, 30.0, 90.0], &[], &[], 1), [0, 1]);
        assert_eq!(shortlist(Tuning::Full, &Standing::Alone, &[20.0, 30.0, 90.0], &[], &[], 1), [0, 1, 2]);
        let count = |standing, own| shortlist(Tuning::Fast, standing, &[20.0; 16], &[], &[], own).len();
        assert_eq!([count(&Standing::Alone, 1), count(&Standing::Alone, 2), count(&Standing::Second, 1)], [12, 6, 4]);
    }

    #[test]
    fn a_winner_is_used_if_it_is_still_a_candidate() {
        assert_eq!(shortlist(Tuning::Fast, &Standing::Alone, &[20.0, 30.0, 90.0], &["gone", "2"], &[], 1), [2]);
        assert_eq!(shortlist(Tuning::Full, &Standing::Alone, &[20.0, 30.0], &["gone"], &[], 1), [0, 1]);
    }

    #[test]
    fn a_varying_family_compiles_only_within_its_budget_or_from_need() {
        let costs = [20.0, 21.0, 22.0, 23.0, 90.0];
        let fast = |budget, winners, loaded| shortlist(Tuning::Fast, &varying(budget), &costs, winners, loaded, 1);
        assert_eq!(fast(6, &[], &[3]), [0, 1, 3]);
        assert_eq!(fast(0, &[], &[2, 3]), [2, 3]);
        assert_eq!(fast(0, &[], &[4]), [0]);
        assert_eq!([fast(6, &["1"], &[3]), fast(0, &["1"], &[3]), fast(0, &["1"], &[])], [[1], [3], [1]]);
        assert_eq!(fast(0, &["4"], &[2, 4]), [2]);
        assert_eq!(shortlist(Tuning::Fast, &varying(6), &[4.0, 5.0], &[], &[1], 1), [1]);
    }
}
