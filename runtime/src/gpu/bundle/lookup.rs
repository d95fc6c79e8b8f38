//! Finds a launch in the installed bundles, or says why it is not there.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{Bundle, Entry, Maker, changes};
use crate::gpu::digest::Digest;
use crate::gpu::log::report;
use crate::gpu::module::Source;
use crate::gpu::{GpuError, lock};
use crate::grid::{Bound, Layout};
use crate::plan::{Plan, Preferences, Target};

struct Installed {
    bundle: Bundle,
    has_warned: AtomicBool,
}

/// The latest first.
static INSTALLED: Mutex<Vec<Arc<Installed>>> = Mutex::new(Vec::new());

pub(super) fn install(bundle: Bundle) {
    lock(&INSTALLED).insert(0, Arc::new(Installed { bundle, has_warned: AtomicBool::new(false) }));
}

pub(super) fn kernel_key(target: &Target, source: &Source) -> String {
    source.digest.and(target.arch()).to_string()
}

/// What a bundle knows a launch by.
pub(in crate::gpu) struct Identity {
    pub(super) target: Target,
    /// Covers all that its plans depend on.
    pub(super) key: String,
    /// It has no plan yet.
    pub(super) entry: Entry,
}

impl Identity {
    /// `cuda` has the source of each of the op's grids.
    pub fn new(target: &Target, bound: &Bound<'_>, cuda: &[&str], preferences: Preferences) -> Self {
        let spec = cuda.iter().fold(Digest::of([]), Digest::and);
        let (card, call) = (describe_card(target), describe_call(bound, preferences));
        let (op, plan, passed) = (bound.op.name.clone(), String::new(), Vec::new());
        Self {
            target: *target,
            key: spec.and_value((target, preferences, &bound.binding)).to_string(),
            entry: Entry { card, op, spec: spec.to_string(), call, plan, passed },
        }
    }
}

fn describe_card(target: &Target) -> String {
    let name = Target::NAMED.iter().find(|(_, named)| named == target).map(|(name, _)| name.to_string());
    name.unwrap_or_else(|| format!("sm_{} with {} multiprocessors", target.sm, target.multiprocessors))
}

fn describe_call(bound: &Bound<'_>, Preferences { schedule, tf32 }: Preferences) -> String {
    let Bound { op, grid, binding, integers, .. } = bound;
    let tensors = grid.views.iter().zip(&binding.layouts).filter_map(|(view, layout)| {
        let Layout { dtype, shape, strides, misalignment } = layout.as_ref()?;
        let offset = if *misalignment == 0 { String::new() } else { format!(" at 16n + {misalignment} bytes") };
        Some(format!("{}: {dtype} {shape:?} with strides {strides:?}{offset}", op.tensors[view.tensor.0].name))
    });
    let scalars = op.params.iter().filter_map(|param| {
        let values = param.kind.variables().iter().filter_map(|var| integers[var.0]);
        let values: Vec<_> = values.map(|value| value.to_string()).collect();
        (!values.is_empty()).then(|| format!("{}={}", param.name, values.join(",")))
    });
    let settings = [tf32.then(|| "TF32".into()), schedule.map(|schedule| format!("the schedule {}", schedule.name()))];
    let parts: Vec<_> = tensors.chain(scalars).chain(settings.into_iter().flatten()).collect();
    format!("{} at {} ({})", op.name, op.cite(grid.at), parts.join("; "))
}

/// What the bundles have for a launch.
#[derive(Default)]
pub(in crate::gpu) struct Lookup {
    /// `None` in a process that has neither installed nor recorded a bundle.
    pub identity: Option<Identity>,
    found: Option<(Arc<Installed>, Entry)>,
    /// Why each bundle is of no use.
    pub misses: Vec<String>,
}

impl Lookup {
    pub fn new(identity: impl FnOnce() -> Identity) -> Self {
        let Some(identity) = (changes() > 0).then(identity) else { return Self::default() };
        let (installed, mut misses) = (lock(&INSTALLED).clone(), Vec::new());
        for one in &installed {
            if let Some(entry) = one.bundle.launches.get(&identity.key).filter(|_| one.bundle.maker == Maker::this()) {
                return Self { identity: Some(identity), found: Some((Arc::clone(one), entry.clone())), misses };
            }
        }
        for one in &installed {
            let mismatch = one.bundle.mismatch(&identity.entry);
            if let Some(why) = mismatch.as_ref().filter(|_| !one.has_warned.swap(true, Relaxed)) {
                report!(WARN, "bundle", "a bundle is not used for `{}`, since {why}", identity.entry.op);
            }
            misses.push(mismatch.unwrap_or_else(|| "it does not have this call".into()));
        }
        Self { identity: Some(identity), found: None, misses }
    }

    /// The label of the plan that a bundle has.
    pub fn label(&self) -> Option<&String> {
        self.found.as_ref().map(|(_, entry)| &entry.plan)
    }

    /// Adds why no bundle serves to the error that there is no NVRTC, if any is installed.
    pub fn explain(&self, error: GpuError) -> GpuError {
        let Some(Identity { entry, .. }) = &self.identity else { return error };
        let mut reasons = self.misses.clone();
        if reasons.is_empty() {
            reasons.extend(self.label().map(|label| format!("this gk does not plan its `{label}` as it was built")));
        }
        if reasons.is_empty() {
            error
        } else {
            GpuError::NotBundled { call: entry.call.clone(), reasons, nvrtc: error.into() }
        }
    }

    /// The position of a bundle's plan, and its kernels with their cubins.
    pub fn plan(&self, plans: &[Plan]) -> Option<(usize, Vec<Source>)> {
        let ((installed, entry), identity) = self.found.as_ref().zip(self.identity.as_ref())?;
        let position = plans.iter().position(|plan| plan.label == entry.plan)?;
        let sources = plans[position].kernels.iter().map(|kernel| {
            let source = Source::new(kernel, |size| entry.passed.contains(&size.name));
            let cubin = installed.bundle.cubins.get(&kernel_key(&identity.target, &source))?;
            Some(Source { cubin: Some(Arc::clone(cubin)), ..source })
        });
        Some((position, sources.collect::<Option<_>>()?))
    }
}

impl Bundle {
    /// Why it can have no launch like this one, whatever the sizes.
    fn mismatch(&self, wanted: &Entry) -> Option<String> {
        let (this, entries) = (Maker::this(), || self.launches.values());
        if self.maker.version != this.version {
            return Some(format!("gk {} built it, and this is gk {}", self.maker.version, this.version));
        }
        if self.maker != this {
            return Some(format!("another build of gk {} built it", this.version));
        }
        let mut cards: Vec<_> = entries().map(|entry| &*entry.card).collect();
        cards.sort_unstable();
        cards.dedup();
        if !cards.is_empty() && !cards.contains(&&*wanted.card) {
            return Some(format!("it was built for {}, and this card is {}", cards.join(" and "), wanted.card));
        }
        let specs: Vec<_> = entries().filter(|entry| entry.op == wanted.op).map(|entry| &entry.spec).collect();
        let is_stale = !specs.is_empty() && !specs.contains(&&wanted.spec);
        is_stale.then(|| format!("it was built from another spec of `{}`", wanted.op))
    }
}
