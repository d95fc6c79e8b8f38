//! The tuner: from a launch's plans to the one that it runs.

mod build;
mod race;
mod records;
mod shortlist;
mod stopwatch;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::build::{Built, build};
use self::shortlist::Field;
pub(super) use self::shortlist::best_estimate;
use self::stopwatch::{RUN, Stopwatch, evictor};
use super::bundle::{self, Lookup};
use super::card::Card;
use super::digest::Digest;
use super::family::Standing;
use super::log::{Progress, report};
use super::module::Source;
use super::runnable::{Operands, Runnable, Step};
use super::sys::CUresult;
use super::{Compiler, GpuError, Overrides, Stream, Tuning, cores, statistics};
use crate::interrupt;
use crate::plan::Plan;

/// Fast tuning starts on no more kernels after this long.
const COMPILE_TIME: Duration = Duration::from_secs(2);

/// A launch whose plan is still to be chosen.
pub(super) struct Launch {
    pub card: &'static Card,
    /// Names the launch in reports.
    pub subject: String,
    /// At least one.
    pub plans: Vec<Plan>,
    pub standing: Standing,
    pub tuning: Tuning,
    pub overrides: Overrides,
    /// Equal for launches that can share a tuning result, given one card and one compiler.
    pub key: Digest,
}

/// The search for a launch's plan.
pub(super) struct Search {
    launch: Launch,
    pub bundles: Lookup,
    /// By plan. Most plans are never rendered.
    sources: Vec<OnceCell<Vec<Source>>>,
    /// By plan.
    failures: BTreeMap<usize, GpuError>,
    /// A shortlist that was drawn up before the launch, and its kernels, which this keeps loaded.
    ahead: Option<(Vec<usize>, Built)>,
}

/// The outcome of a search.
pub(super) struct Choice {
    pub runnable: Runnable,
    /// Whether it stands in until the launch can be tuned.
    pub provisional: bool,
}

impl Search {
    pub fn new(launch: Launch) -> Self {
        let sources = launch.plans.iter().map(|_| OnceCell::new()).collect();
        Self { sources, launch, bundles: Lookup::default(), failures: BTreeMap::new(), ahead: None }
    }

    /// Compiles the shortlist, unless a bundle has the launch. In a family whose sizes vary it does nothing, since each
    /// member builds on what the earlier ones have run.
    pub fn build_ahead(&mut self) -> Result<(), GpuError> {
        let is_varying = matches!(self.launch.standing, Standing::Varying { .. });
        if self.ahead.is_none() && !is_varying && self.bundles.plan(&self.launch.plans).is_none() {
            let shortlist = self.shortlist(&records::winners(self.key()?, self.launch.tuning));
            let evict = (shortlist.len() > 1).then(|| evictor(&self.launch.card.target).1);
            let built = self.build(&shortlist, evict.as_ref(), None);
            self.ahead = Some((shortlist, built));
        }
        Ok(())
    }

    /// Chooses a plan. Unless tuning is off, as it is for a grid that reads what it writes, this may run several.
    ///
    /// # Safety
    /// The operands, which need no scratch memory, must be those of the launch, and free for the stream to use.
    pub unsafe fn choose(&mut self, stream: &Stream, operands: Operands<'_>) -> Result<Choice, GpuError> {
        let choice = match self.bundled(operands)? {
            Some(runnable) => Choice { runnable, provisional: false },
            // SAFETY: the caller's promise is the same.
            None => unsafe { self.compiled(stream, operands)? },
        };
        let chosen = self.launch.plans.iter().position(|plan| plan.label == choice.runnable.label);
        if let Some((identity, plan)) = self.bundles.identity.as_ref().zip(chosen) {
            bundle::note(identity, &self.launch.plans[plan], self.sources(plan));
        }
        Ok(choice)
    }

    /// The plan that a bundle has, unless its kernels fail to load.
    fn bundled(&mut self, operands: Operands<'_>) -> Result<Option<Runnable>, GpuError> {
        let Some((plan, sources)) = self.bundles.plan(&self.launch.plans) else { return Ok(None) };
        self.sources[plan] = OnceCell::from(sources);
        let runnable = self.assemble(plan, &self.build(&[plan], None, None), operands)?;
        if let Some(runnable) = &runnable {
            report!(INFO, "plan", "{}: runs {} (from a bundle)", self.launch.subject, runnable.label);
        } else if let Some(error) = self.failures.remove(&plan) {
            self.sources[plan].take();
            self.bundles.misses.push(format!("its kernel cannot be used: {error}"));
        }
        Ok(runnable)
    }

    /// # Safety
    /// As [`Self::choose`].
    unsafe fn compiled(&mut self, stream: &Stream, operands: Operands<'_>) -> Result<Choice, GpuError> {
        let Launch { card, tuning, .. } = self.launch;
        let key = self.key()?;
        let winners = records::winners(key, tuning);
        // Drawn up again, the list would grow, since its kernels now cost nothing.
        let ahead = self.ahead.as_ref().filter(|_| winners.is_empty());
        let shortlist = ahead.map_or_else(|| self.shortlist(&winners), |(shortlist, _)| shortlist.clone());
        let provisional = shortlist.len() > 1 && stream.is_capturing()?;
        let mut tuned = None;
        if shortlist.len() > 1 && !provisional {
            // SAFETY: the caller vouches for the operands.
            tuned = unsafe { self.tune(stream, operands, &shortlist)? };
            card.modules.trim();
        }
        let (runnable, why) = match tuned {
            Some(winner) => {
                records::add(key, tuning, &winner.label);
                (winner, "the fastest")
            }
            None => match self.first_that_works(shortlist, operands)? {
                runnable if provisional => (runnable, "until it can be tuned outside a capture"),
                runnable if winners.contains(&runnable.label) => (runnable, "the fastest when last tuned"),
                runnable => (runnable, "untimed"),
            },
        };
        if let Standing::Varying { recent_plans, .. } = &self.launch.standing {
            recent_plans.add(&runnable.label);
        }
        report!(INFO, "plan", "{}: runs {} ({why})", self.launch.subject, runnable.label);
        Ok(Choice { runnable, provisional })
    }

    /// The key of the launch's tuning results.
    fn key(&self) -> Result<Digest, GpuError> {
        let Launch { card, key, .. } = self.launch;
        let compiler = Compiler::get(&card.target).map_err(|error| self.bundles.explain(error))?;
        Ok(key.and(&card.name).and_value(compiler.digest))
    }

    fn shortlist(&self, winners: &[String]) -> Vec<usize> {
        let Launch { card, plans, tuning, standing, .. } = &self.launch;
        let missing = |plan| {
            self.sources(plan).iter().map(|source| source.digest).filter(|digest| !card.modules.has(*digest)).collect()
        };
        Field { plans, winners, missing: &missing, cores: cores() }.shortlist(*tuning, standing)
    }

    fn sources(&self, plan: usize) -> &[Source] {
        let Launch { plans, standing, overrides, .. } = &self.launch;
        let render = |kernel| Source::new(kernel, |size| overrides.pass_sizes || standing.passes(size));
        self.sources[plan].get_or_init(|| plans[plan].kernels.iter().map(render).collect())
    }

    fn first_that_works(&mut self, preferred: Vec<usize>, operands: Operands<'_>) -> Result<Runnable, GpuError> {
        for plan in preferred.into_iter().chain(0..self.launch.plans.len()) {
            let built = self.build(&[plan], None, None);
            if let Some(runnable) = self.assemble(plan, &built, operands)? {
                return Ok(runnable);
            }
        }
        let failures =
            self.failures.iter().map(|(plan, error)| (self.launch.plans[*plan].label.clone(), error.clone()));
        Err(GpuError::NoPlan { grid: self.launch.subject.clone(), failures: failures.collect() })
    }

    /// The fastest of some plans, unless none works or there is no memory to time them in.
    ///
    /// # Safety
    /// As [`Self::choose`].
    unsafe fn tune(
        &mut self,
        stream: &Stream,
        operands: Operands<'_>,
        shortlist: &[usize],
    ) -> Result<Option<Runnable>, GpuError> {
        let (start, subject, tuning) = (Instant::now(), self.launch.subject.clone(), self.launch.tuning);
        let (_, evict) = evictor(&self.launch.card.target);
        let built = self.build(shortlist, Some(&evict), (tuning == Tuning::Fast).then(|| start + COMPILE_TIME));
        let scratch_bytes = shortlist.iter().map(|plan| self.launch.plans[*plan].scratch_bytes).max().unwrap_or(0);
        let stopwatch = match Stopwatch::new(stream, operands, scratch_bytes, built[&evict.digest].clone()?) {
            Err(error @ GpuError::OutOfMemory { .. }) => {
                report!(WARN, "tune", "{subject}: not tuned, since {error}");
                return Ok(None);
            }
            stopwatch => stopwatch?,
        };
        let mut entrants = Vec::new();
        for &plan in shortlist {
            interrupt::poll();
            let Some(runnable) = self.assemble(plan, &built, operands)? else { continue };
            report!(DEBUG, "tune", "{subject}: trying {}", runnable.label);
            // SAFETY: the caller vouches for the operands, and no plan needs more scratch memory.
            match unsafe { stopwatch.warm_up(&runnable) } {
                Ok(()) => entrants.push((plan, runnable)),
                Err(error) => self.fail(plan, error)?,
            }
        }
        let progress = Progress::new(&subject);
        let times = race::race(entrants.len(), tuning, |running| {
            interrupt::poll();
            progress.show(format_args!("timing {} plans", running.len()));
            // SAFETY: as above.
            unsafe { stopwatch.time(running.iter().map(|entrant| &entrants[*entrant].1)) }
        })?;
        statistics::TUNINGS.raise();
        for ((plan, _), time) in entrants.iter().zip(&times) {
            let Plan { label, cost, .. } = &self.launch.plans[*plan];
            let time = time / RUN as f64;
            report!(INFO, "tune", "{subject}: #{plan} {label}: estimated {cost:.1} us, measured {time:.1} us");
        }
        let (timed, plans, ms) = (times.len(), self.launch.plans.len(), start.elapsed().as_millis());
        report!(INFO, "tune", "{subject}: timed {timed} of {plans} plans in {ms} ms");
        let fastest = entrants.into_iter().zip(times).min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(fastest.map(|((_, runnable), _)| runnable))
    }

    /// Loads the kernels of some plans, and one more. The deadline does not bind that one or the first plan.
    fn build(&self, plans: &[usize], extra: Option<&Source>, deadline: Option<Instant>) -> Built {
        let card = self.launch.card;
        let untried = plans.iter().filter(|plan| !self.failures.contains_key(plan)).enumerate();
        let mut jobs: Vec<_> = untried
            .flat_map(|(nth, plan)| {
                self.sources(*plan).iter().map(move |source| (source, deadline.filter(|_| nth > 0)))
            })
            .collect();
        if let Standing::Varying { budget, .. } = &self.launch.standing {
            let new = jobs.iter().map(|(source, _)| source.digest).filter(|digest| !card.modules.has(*digest));
            budget.spend(new.collect::<BTreeSet<_>>().len());
        }
        jobs.splice(..0, extra.map(|source| (source, None)));
        build(card, jobs, &Progress::new(&self.launch.subject))
    }

    /// A plan, unless it fails or not all of its kernels were built.
    fn assemble(&mut self, plan: usize, built: &Built, operands: Operands<'_>) -> Result<Option<Runnable>, GpuError> {
        let Launch { card, plans, overrides, .. } = &self.launch;
        if self.failures.contains_key(&plan)
            || self.sources(plan).iter().any(|source| !built.contains_key(&source.digest))
        {
            return Ok(None);
        }
        let steps = plans[plan].kernels.iter().zip(self.sources(plan)).map(|(kernel, source)| {
            Step::new(card, kernel, built[&source.digest].clone()?, &source.words, !overrides.no_overlap, operands)
        });
        match steps.collect() {
            Ok(steps) => Ok(Some(Runnable::new(&plans[plan], steps))),
            Err(error) => self.fail(plan, error).map(|()| None),
        }
    }

    /// Sets a plan aside, or passes the error on if no other plan would fare better.
    fn fail(&mut self, plan: usize, error: GpuError) -> Result<(), GpuError> {
        let (subject, label) = (&self.launch.subject, &self.launch.plans[plan].label);
        if !spares_other_plans(&error) {
            report!(WARN, "tune", "{subject}: stopped at {label}: {error}");
            return Err(error);
        }
        report!(WARN, "tune", "{subject}: skipped {label}: {error}");
        statistics::FAILURES.raise();
        self.failures.insert(plan, error);
        Ok(())
    }
}

/// Whether a failure is one plan's own, and has left the context usable.
fn spares_other_plans(error: &GpuError) -> bool {
    use CUresult::*;
    let refusals = [
        CUDA_ERROR_INVALID_VALUE,
        CUDA_ERROR_INVALID_IMAGE,
        CUDA_ERROR_INVALID_SOURCE,
        CUDA_ERROR_NO_BINARY_FOR_GPU,
        CUDA_ERROR_NOT_FOUND,
        CUDA_ERROR_NOT_SUPPORTED,
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
        CUDA_ERROR_INVALID_CLUSTER_SIZE,
    ];
    matches!(error, GpuError::Compile { .. } | GpuError::Unlaunchable { .. })
        || refusals.into_iter().any(|code| error.is(code))
}
