//! Notes the plan of each launch, and makes a bundle of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::lookup::kernel_key;
use super::{Bundle, BundleError, Entry, Identity, Maker, mark_change};
use crate::gpu::family::{FamilyKeys, History, sizes_in};
use crate::gpu::module::Source;
use crate::gpu::tuner::best_estimate;
use crate::gpu::{GpuError, Settings, lock};
use crate::grid::{Analysis, Bound};
use crate::plan::{Plan, Planner, Target};
use crate::{Error, Result};

#[derive(Default)]
struct Notes {
    /// The cards that calls on the CPU device are planned for.
    targets: Vec<Target>,
    history: History,
    launches: BTreeMap<String, Entry>,
    kernels: BTreeMap<String, (Target, Source)>,
}

static NOTES: Mutex<Option<Notes>> = Mutex::new(None);
static PLANS_AHEAD: AtomicBool = AtomicBool::new(false);

/// Notes the calls of all threads, from its start until it is finished or dropped.
///
/// ```no_run
/// let recording = gk::Recording::start(&[])?;
/// // Make each call that the program will make.
/// recording.finish()?.save("model.gkb")?;
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it stops when it is dropped"]
pub struct Recording(());

impl Recording {
    /// A call on a card is tuned as usual, and noted for that kind of card. A call on the CPU device is planned by the
    /// cost model for each of `cards`, which are names such as `"h100"`.
    pub fn start(cards: &[&str]) -> Result<Self> {
        let target = |card: &&str| {
            let found = Target::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(card));
            let choices = Target::NAMED.iter().map(|(name, _)| *name).collect();
            found.map(|named| named.1).ok_or_else(|| Error::Setting {
                name: "the card",
                value: (*card).into(),
                choices,
            })
        };
        let (targets, mut notes) = (cards.iter().map(target).collect::<Result<_>>()?, lock(&NOTES));
        if notes.is_some() {
            return Err(BundleError::Recording.into());
        }
        *notes = Some(Notes { targets, ..Notes::default() });
        PLANS_AHEAD.store(!cards.is_empty(), Ordering::Release);
        mark_change();
        Ok(Self(()))
    }

    /// Compiles the kernels that are not in the disk cache, and gives the bundle.
    pub fn finish(self) -> Result<Bundle> {
        let Notes { launches, kernels, .. } = lock(&NOTES).as_mut().map(std::mem::take).unwrap_or_default();
        drop(self);
        let compile = |(key, (target, source)): (String, (Target, Source))| Ok((key, source.compile(&target)?));
        let cubins = kernels.into_par_iter().map(compile).collect::<Result<_, GpuError>>()?;
        Ok(Bundle { maker: Maker::this(), launches, cubins })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let mut notes = lock(&NOTES);
        PLANS_AHEAD.store(false, Ordering::Release);
        *notes = None;
    }
}

impl Notes {
    fn add(&mut self, Identity { target, key, entry }: &Identity, plan: &Plan, sources: &[Source]) {
        let passed = Vec::from_iter(BTreeSet::from_iter(sources.iter().flat_map(|source| source.passed.clone())));
        self.launches.insert(key.clone(), Entry { plan: plan.label.clone(), passed, ..entry.clone() });
        self.kernels.extend(sources.iter().map(|source| (kernel_key(target, source), (*target, source.clone()))));
    }
}

/// Tells the recording, if there is one, what a launch on a card runs.
pub(in crate::gpu) fn note(identity: &Identity, plan: &Plan, sources: &[Source]) {
    if let Some(notes) = &mut *lock(&NOTES) {
        notes.add(identity, plan, sources);
    }
}

pub(crate) fn is_planning_ahead() -> bool {
    PLANS_AHEAD.load(Ordering::Acquire)
}

/// Plans a launch for the cards of the recording. As on a card, launches whose sizes vary come to share kernels.
pub(crate) fn plan_ahead(bound: &Bound<'_>, analysis: &Analysis, cuda: &[&str], settings: Settings) {
    let Some(notes) = &mut *lock(&NOTES) else { return };
    for target in &notes.targets.clone() {
        let identity = Identity::new(target, bound, cuda, settings.preferences);
        if notes.launches.contains_key(&identity.key) {
            continue;
        }
        let keys = FamilyKeys::new(target, bound, cuda[bound.binding.grid.0], settings);
        let familiar = notes.history.recent_plans(&keys);
        let planner = Planner { familiar: &familiar, ..Planner::new(cuda, target, settings.preferences) };
        let plans = planner.candidates(bound, analysis).plans;
        if !plans.is_empty() {
            let has = |source: &Source| notes.kernels.contains_key(&kernel_key(target, source));
            let (plan, sources) = best_estimate(&plans, &notes.history.observe(&keys, sizes_in(&plans)), has);
            notes.add(&identity, plan, &sources);
        }
    }
}
