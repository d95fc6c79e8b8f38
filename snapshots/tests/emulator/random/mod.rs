//! Random well-typed specs give the same results on the CPU device and as CUDA, with and without their bounds checks.
//!
//! `GK_RANDOM_SEEDS`, such as `100..200`, picks the specs. With `-- --nocapture` each run is listed.

mod expression;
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

/// Emulates one plan, of any schedule, for one of a sample's launches.
fn run(seed: u64, checked: bool) -> Result<(), String> {
    let (Sample { spec, call }, mut rng) = (Sample::new(seed), Rng::with_seed(2 * seed + u64::from(checked)));
    let (specs, case) = (Specs::of(&spec), Case::parse(&format!("{call}{}", if checked { " checked" } else { "" })));
    let call = Call::all(&case, &specs).remove(0);
    let (launch, mut plans) = rng.choice(call.plans(Schedule::ALL).into_iter().enumerate()).unwrap();
    let mut schedules: Vec<_> = plans.iter().map(|plan| plan.schedule).collect();
    schedules.sort();
    schedules.dedup();
    // The best of three draws favours the schedules that fewer specs can take.
    let schedule = [(); 3].map(|()| *rng.choice(&schedules).expect("a grid with points has a plan")).into_iter().max();
    plans.retain(|plan| Some(plan.schedule) == schedule);
    let (plan, sizes) = (rng.choice(&plans).unwrap(), if rng.bool() { Sizes::Known } else { Sizes::Passed });

    let name = format!("seed {seed}: {}, launch {launch}: {} ({sizes:?})", case.name, plan.label);
    println!("{name}");
    call.check(launch, plan, sizes).map_err(|why| format!("{name}\n{spec}{why}\n"))
}

#[test]
fn random_specs_agree_with_the_cpu_device() {
    let runs: Vec<_> = seeds(0..16).into_iter().flat_map(|seed| [(seed, false), (seed, true)]).collect();
    let outcomes = in_parallel(&runs, |&(seed, checked)| run(seed, checked));
    let faults: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{} of {} runs failed\n\n{}", faults.len(), runs.len(), faults.join("\n"));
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
