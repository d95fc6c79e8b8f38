//! A bound grid, ready to be launched on one card.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use super::bundle::{Identity, Lookup};
use super::family::{FamilyKeys, History, Standing, sizes_in};
use super::log::report;
use super::runnable::{Operands, Runnable};
use super::statistics::Usage;
use super::tuner::{Launch, Search};
use super::{GpuError, Settings, Stream, Tuning, lock};
use crate::grid::{Analysis, Bound};
use crate::interrupt;
use crate::plan::{Plan, Planner};

/// Gives the address of that many bytes, aligned to 256, which the stream can use for the work that it is given until
/// the launch returns. It is called at most once in a launch, with no lock held.
pub type Scratch<'a> = &'a mut dyn FnMut(usize) -> Result<usize, GpuError>;

/// A bound grid on one card, under one set of [`Settings`]. Any thread and any stream of that card can launch it.
pub struct Executable {
    /// By view, [`crate::grid::BoundView::offset`].
    offsets: Vec<i64>,
    /// By view, whether every launch stores to all of its elements.
    pub(crate) covered: Vec<bool>,
    /// The plan for good, which is `None` if the grid has no points.
    settled: OnceLock<Option<Arc<Chosen>>>,
    /// Locked while a plan is chosen, so that other threads wait for it. It is `None` once the plan is settled.
    unsettled: Mutex<Option<Unsettled>>,
}

struct Chosen {
    runnable: Runnable,
    usage: &'static Usage,
}

struct Unsettled {
    search: Search,
    /// The plan for launches that are captured before one has been tuned.
    provisional: Option<Arc<Chosen>>,
}

impl Executable {
    /// Plans a grid for the card of `stream`; `sources` has the CUDA of each of the op's grids. This compiles
    /// nothing: the first launch does.
    pub fn new(
        stream: &Stream,
        bound: &Bound<'_>,
        analysis: &Analysis,
        sources: &[&str],
        mut settings: Settings,
        history: &History,
    ) -> Self {
        let cuda = sources[bound.binding.grid.0];
        // Timing a plan runs it, which would apply an update more than once.
        if !bound.grid.rewritten().is_empty() {
            settings.tuning = Tuning::Off;
        }
        let bundles = Lookup::new(|| Identity::new(stream.target(), bound, sources, settings.preferences));
        let planner = Planner::new(sources, stream.target(), settings.preferences);
        // Only fast tuning lets what ran before change what runs now.
        let candidates = match (bundles.label(), settings.tuning) {
            (Some(label), _) => planner.candidates_with(label, bound, analysis),
            (None, Tuning::Fast) => {
                let familiar = history.recent_plans(&FamilyKeys::new(stream.target(), bound, cuda, settings));
                Planner { familiar: &familiar, ..planner }.candidates(bound, analysis)
            }
            _ => planner.candidates(bound, analysis),
        };
        if let Some(slow) = candidates.slow.as_ref().filter(|_| history.is_first_warning()) {
            report!(WARN, "plan", "{}: {slow}", bound.op.name);
        }
        for (what, why) in &candidates.ruled_out {
            report!(DEBUG, "plan", "{}: no {what}: {why}", describe(bound));
        }
        let planned = Self::from_plans(stream, bound, candidates.plans, magnitude(analysis), cuda, settings, history);
        if let Some(unsettled) = &mut *lock(&planned.unsettled) {
            unsettled.search.bundles = bundles;
        }
        Self { covered: candidates.covered, ..planned }
    }

    /// Launches of one family and one `magnitude` share their tuning results.
    pub(super) fn from_plans(
        stream: &Stream,
        bound: &Bound<'_>,
        mut plans: Vec<Plan>,
        magnitude: u32,
        cuda: &str,
        settings: Settings,
        history: &History,
    ) -> Self {
        let offsets = bound.views.iter().map(|view| view.as_ref().map_or(0, |view| view.offset)).collect();
        let overrides = settings.overrides();
        overrides.restrict(&mut plans);
        if plans.is_empty() {
            return Self { offsets, covered: Vec::new(), settled: OnceLock::from(None), unsettled: Mutex::new(None) };
        }
        let keys = FamilyKeys::new(stream.target(), bound, cuda, settings);
        let standing = history.observe(&keys, sizes_in(&plans));
        let subject = describe(bound);
        let key = if let Standing::Varying { family, varied, .. } = &standing {
            report!(INFO, "plan", "{subject}: {} plans, passing the sizes {varied:?}", plans.len());
            family.and_value(magnitude)
        } else {
            report!(INFO, "plan", "{subject}: {} plans", plans.len());
            plans.iter().fold(keys.member.and_value(&bound.binding), |key, plan| key.and(&plan.label))
        };
        for (nth, Plan { label, cost, scratch_bytes, .. }) in plans.iter().enumerate() {
            report!(
                DEBUG,
                "plan",
                "{subject}: #{nth} {label}: estimated {cost:.1} us, {scratch_bytes} bytes of scratch"
            );
        }
        let launch = Launch { card: stream.card, subject, plans, standing, tuning: settings.tuning, overrides, key };
        let unsettled = Unsettled { search: Search::new(launch), provisional: None };
        Self { offsets, covered: Vec::new(), settled: OnceLock::new(), unsettled: Mutex::new(Some(unsettled)) }
    }

    /// Whether its plan is settled, so that launches neither compile, tune nor wait.
    pub fn is_settled(&self) -> bool {
        self.settled.get().is_some()
    }

    /// The label of the plan that it uses, once it has been launched. A grid with no points has none.
    pub fn label(&self) -> Option<String> {
        let chosen = match &*lock(&self.unsettled) {
            Some(unsettled) => unsettled.provisional.clone(),
            None => self.settled.get()?.clone(),
        };
        Some(chosen?.runnable.label.clone())
    }

    /// Compiles the kernels that its first launch will try. Many executables can do so at once, since nothing is timed.
    pub fn compile(&self) -> Result<(), GpuError> {
        lock(&self.unsettled).as_mut().map_or(Ok(()), |unsettled| unsettled.search.build_ahead())
    }

    /// Queues the grid. Scratch memory comes from `scratch`, or else from [`Stream::allocate`].
    ///
    /// # Safety
    /// `stream` must be on the executable's card. `addresses` must have, for each view, the address of its tensor's
    /// element `[0, 0, ..]` or zero if it is absent, and `floats` the grid's float captures. The tensors must have the
    /// layouts that were bound, and the stream must be free to use them until it has done this work.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        addresses: &[usize],
        floats: &[f64],
        scratch: Option<Scratch<'_>>,
    ) -> Result<(), GpuError> {
        let mut operands = Operands { addresses, offsets: &self.offsets, floats, scratch: 0 };
        let chosen = match self.settled.get() {
            Some(chosen) => chosen,
            // SAFETY: the caller vouches for the operands.
            None => &unsafe { self.choose(stream, operands)? },
        };
        let Some(Chosen { runnable, usage }) = chosen.as_deref() else { return Ok(()) };
        let mut own = None;
        operands.scratch = match (runnable.scratch_bytes, scratch) {
            (0, _) => 0,
            (bytes, Some(scratch)) => scratch(bytes)?,
            (bytes, None) => own.insert(stream.allocate(bytes)?).address(),
        };
        // SAFETY: as above, and the scratch memory is not freed until after this work.
        unsafe { runnable.launch(stream, operands)? };
        usage.launches.raise();
        Ok(())
    }

    /// # Safety
    /// As [`Self::launch`].
    #[cold]
    unsafe fn choose(&self, stream: &Stream, operands: Operands<'_>) -> Result<Option<Arc<Chosen>>, GpuError> {
        if interrupt::is_checking() {
            // The call that was interrupted may hold the locks that this one needs.
            return Err(GpuError::Reentered);
        }
        let mut guard = lock(&self.unsettled);
        let Some(unsettled) = &mut *guard else { return Ok(self.settled.get().cloned().flatten()) };
        if unsettled.provisional.is_some() && stream.is_capturing()? {
            return Ok(unsettled.provisional.clone());
        }
        // SAFETY: the caller vouches for the operands.
        let choice = unsafe { unsettled.search.choose(stream, operands)? };
        let chosen = Some(Arc::new(Chosen { usage: choice.runnable.adopt(), runnable: choice.runnable }));
        if choice.provisional {
            unsettled.provisional.clone_from(&chosen);
        } else {
            self.settled.get_or_init(|| chosen.clone());
            *guard = None;
        }
        Ok(chosen)
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.settled.get().and_then(Option::as_ref).map(|chosen| &chosen.runnable.label);
        f.debug_struct("Executable").field("plan", &label).finish_non_exhaustive()
    }
}

/// A launch as reports name it: `conv2d at conv2d.gk:21 (f16 32x128x28x28, 128x128x3x3, 32x128x28x28)`.
fn describe(bound: &Bound<'_>) -> String {
    let layouts = || bound.binding.layouts.iter().flatten();
    let shapes = layouts().map(|layout| layout.shape.iter().map(i64::to_string).collect::<Vec<_>>().join("x"));
    let dtype = layouts().next().map_or("", |layout| layout.dtype.name());
    format!("{} at {} ({dtype} {})", bound.op.name, bound.op.cite(bound.grid.at), shapes.collect::<Vec<_>>().join(", "))
}

/// The power of 16 below the product of all the extents.
fn magnitude(analysis: &Analysis) -> u32 {
    let extents =
        analysis.extents.iter().flatten().map(|extent| extent.most).filter(|most| (1..i64::MAX).contains(most));
    (extents.map(|most| (most as f64).log2()).sum::<f64>() / 4.0) as u32
}
