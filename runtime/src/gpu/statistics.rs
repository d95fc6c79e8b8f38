//! Process-wide counters.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::lock;
use crate::Schedule;
use crate::fork::PerProcess;

/// What the CUDA device has done in this process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Kernels that NVRTC was asked to compile.
    pub compiles: u64,
    /// Kernels that were read from the disk cache instead.
    pub cache_hits: u64,
    /// Launches whose plans were timed.
    pub tunings: u64,
    /// Plans that were skipped because they failed to compile, load or launch.
    pub failures: u64,
    /// By schedule, how often a plan was chosen.
    pub plans: BTreeMap<Schedule, u64>,
    /// By schedule, how often a grid was launched, tuning aside.
    pub launches: BTreeMap<Schedule, u64>,
    /// The same launches, by the label of their plan.
    pub labels: BTreeMap<String, u64>,
}

/// A count that any thread can raise.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn raise(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub(super) static COMPILES: Counter = Counter::new();
pub(super) static CACHE_HITS: Counter = Counter::new();
pub(super) static TUNINGS: Counter = Counter::new();
pub(super) static FAILURES: Counter = Counter::new();

/// The counts for all plans that have one label.
#[derive(Default)]
pub(super) struct Usage {
    pub chosen: Counter,
    pub launches: Counter,
}

type ByLabel = BTreeMap<(Schedule, String), &'static Usage>;

static USAGE: PerProcess<Mutex<ByLabel>> = PerProcess::new();

impl Usage {
    pub fn of(schedule: Schedule, label: &str) -> &'static Self {
        lock(USAGE.get()).entry((schedule, label.to_owned())).or_insert_with(|| Box::leak(Box::default()))
    }
}

/// The counts so far. They only rise.
pub fn statistics() -> Statistics {
    let mut statistics = Statistics {
        compiles: COMPILES.get(),
        cache_hits: CACHE_HITS.get(),
        tunings: TUNINGS.get(),
        failures: FAILURES.get(),
        ..Statistics::default()
    };
    for ((schedule, label), usage) in lock(USAGE.get()).iter() {
        let launches = usage.launches.get();
        *statistics.plans.entry(*schedule).or_default() += usage.chosen.get();
        *statistics.launches.entry(*schedule).or_default() += launches;
        *statistics.labels.entry(label.clone()).or_default() += launches;
    }
    statistics
}
