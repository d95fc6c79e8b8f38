//! Random well-typed specs give the same results on the CPU device and as CUDA, with and without their bounds checks.
//! So do random calls of the shipped ops and the examples.
//!
//! `GK_RANDOM_SEEDS`, such as `100..200`, picks the specs and calls. With `-- --nocapture` each run is listed.

mod expression;
mod layer;
mod spec;

use std::env;
use std::ops::Range;

use fastrand::Rng;
use gk::plan::Schedule;
use gk_snapshots::Specs;

use self::spec::Sample;
use crate::call::Call;
use crate::case::Case;
use crate::in_parallel;
use crate::job::Sizes;

fn seeds(usual: Range<u64>) -> Vec<u64> {
    let read = |text: String| text.split_once("..").map(|(low, high)| low.parse().unwrap()..high.parse().unwrap());
    env::var("GK_RANDOM_SEEDS").ok().map_or(usual, |text| read(text).expect("a range such as 0..8")).collect()
}

/// Emulates one plan, of any schedule, for one of a call's launches.
fn run(seed: u64, call: &Call<'_>, rng: &mut Rng) -> Result<(), String> {
    let (launch, mut plans) = rng.choice(call.plans(Schedule::ALL).into_iter().enumerate()).unwrap();
    let mut schedules: Vec<_> = plans.iter().map(|plan| plan.schedule).collect();
    schedules.sort();
    schedules.dedup();
    // The best of three draws favours the schedules that fewer specs can take.
    let schedule = [(); 3].map(|()| *rng.choice(&schedules).expect("a grid with points has a plan")).into_iter().max();
    plans.retain(|plan| Some(plan.schedule) == schedule);
    // Half of the draws are among the plans that the tuner would try.
    plans.truncate(if rng.bool() { 4 } else { usize::MAX });
    let (plan, sizes) = (rng.choice(&plans).unwrap(), if rng.bool() { Sizes::Known } else { Sizes::Passed });

    let name = format!("seed {seed}: {}, launch {launch}: {} ({sizes:?})", call.name, plan.label);
    println!("{name}");
    call.check(launch, plan, sizes).map_err(|why| format!("{name}\n{why}\n"))
}

fn expect_no_fault(outcomes: Vec<Result<(), String>>) {
    let (runs, faults) = (outcomes.len(), outcomes.into_iter().filter_map(Result::err).collect::<Vec<_>>());
    assert!(faults.is_empty(), "{} of {runs} runs failed\n\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn random_specs_agree_with_the_cpu_device() {
    let runs: Vec<_> = seeds(0..16).into_iter().flat_map(|seed| [(seed, false), (seed, true)]).collect();
    expect_no_fault(in_parallel(&runs, |&(seed, checked)| {
        let (Sample { spec, call }, mut rng) = (Sample::new(seed), Rng::with_seed(2 * seed + u64::from(checked)));
        let (specs, case) =
            (Specs::of(&spec), Case::parse(&format!("{call}{}", if checked { " checked" } else { "" })));
        run(seed, &Call::all(&case, &specs)[0], &mut rng).map_err(|why| why + &spec)
    }));
}

#[test]
fn random_layers_agree_with_the_cpu_device() {
    let specs = Specs::load();
    expect_no_fault(in_parallel(&seeds(0..48), |&seed| {
        let mut rng = Rng::with_seed(seed);
        let case = Case::parse(&layer::draw(&mut rng));
        let calls = Call::all(&case, &specs);
        run(seed, rng.choice(&calls).unwrap(), &mut rng)
    }));
}

/// This needs no C++ compiler, so it can take many more.
#[test]
fn random_specs_compile_and_have_plans() {
    for seed in seeds(0..100) {
        let Sample { spec, call } = Sample::new(seed);
        let planned = std::panic::catch_unwind(|| {
            let (specs, case) = (Specs::of(&spec), Case::parse(&call));
            Call::all(&case, &specs)[0].plans(&[]).iter().all(|plans| !plans.is_empty())
        });
        assert!(matches!(planned, Ok(true)), "seed {seed}: {call}\n{spec}");
    }
}
