//! What decides among a launch's plans, beside the launch itself.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::{env, fmt};

use super::{bundle, lock};
use crate::plan::{Plan, Preferences};

/// How hard gk looks for the fastest kernel when it first meets a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tuning {
    /// Time nothing and take the cost model's choice, so that every run on one kind of card gives the same bits.
    Off,
    /// Time the few most promising plans.
    #[default]
    Fast,
    /// Time every plan.
    Full,
}

impl Tuning {
    /// Every level.
    pub const ALL: &[Tuning] = &[Self::Off, Self::Fast, Self::Full];

    /// The name that `GK_TUNE` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Fast => "fast",
            Self::Full => "full",
        }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// All that an executable depends on beside its binding and its card. Make one for each call, which costs two atomic
/// loads, and key executables by it: it changes when the [`Overrides`] or the bundles do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub(super) preferences: Preferences,
    pub(super) tuning: Tuning,
    /// A position in [`OVERRIDES`].
    overrides: usize,
    bundles: usize,
}

impl Settings {
    /// These choices, under the present [`Overrides`].
    #[inline]
    pub fn new(preferences: Preferences, tuning: Tuning) -> Self {
        Self { preferences, tuning, overrides: CURRENT.load(Ordering::Acquire), bundles: bundle::changes() }
    }

    pub(super) fn overrides(&self) -> Overrides {
        lock(&OVERRIDES)[self.overrides].clone()
    }
}

/// Process-wide switches for testing and profiling gk itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// Keeps only the plans whose label contains this, wherever any does. A number `n` keeps only the `n`th plan,
    /// counted from 0 and around again, and `..n` those before it. `GK_PLAN` sets it.
    pub plan: Option<String>,
    /// Passes every size as an argument. `GK_PASS_SIZES=1` sets it.
    pub pass_sizes: bool,
    /// Keeps each kernel from starting before the last has ended. `GK_NO_OVERLAP=1` sets it.
    pub no_overlap: bool,
}

/// Every value that the overrides have had, starting with the environment's.
static OVERRIDES: LazyLock<Mutex<Vec<Overrides>>> = LazyLock::new(|| {
    let get = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let flag = |name| get(name).is_some_and(|value| value != "0");
    Mutex::new(vec![Overrides {
        plan: get("GK_PLAN"),
        pass_sizes: flag("GK_PASS_SIZES"),
        no_overlap: flag("GK_NO_OVERLAP"),
    }])
});
static CURRENT: AtomicUsize = AtomicUsize::new(0);

impl Overrides {
    /// The overrides in force.
    pub fn get() -> Self {
        lock(&OVERRIDES)[CURRENT.load(Ordering::Acquire)].clone()
    }

    /// Puts these in force, for all later calls on all threads.
    pub fn set(self) {
        let mut all = lock(&OVERRIDES);
        let position = all.iter().position(|known| *known == self).unwrap_or(all.len());
        if position == all.len() {
            all.push(self);
        }
        CURRENT.store(position, Ordering::Release);
    }

    /// Applies [`Self::plan`].
    pub(super) fn restrict(&self, plans: &mut Vec<Plan>) {
        let Some(wanted) = &self.plan else { return };
        match wanted.trim_start_matches("..").parse::<usize>() {
            Ok(end) if wanted.starts_with("..") => plans.truncate(end.max(1)),
            Ok(nth) if !plans.is_empty() => *plans = vec![plans.swap_remove(nth % plans.len())],
            _ if plans.iter().any(|plan| plan.label.contains(wanted)) => {
                plans.retain(|plan| plan.label.contains(wanted))
            }
            _ => {}
        }
    }
}
