//! Runs the CUDA source of plans on the host, under AddressSanitizer, and compares the results with the CPU device's.
//!
//! `include/` stands in for the device library's PTX wrappers, and `runner/` is the card that they call. It needs `g++`.
//!
//! By default each launch in `cases.txt` runs its first plan, and others run until each of their features has been seen.
//! With any of these variables, and `-- --nocapture`, every plan of every schedule that they admit runs and is listed:
//!
//! | Variable | Value |
//! |---|---|
//! | `GK_EMULATE` | `all`, or words that a case's name must contain |
//! | `GK_EMULATE_CASE` | a line to run in place of `cases.txt` |
//! | `GK_EMULATE_PLAN` | words that a plan's label must contain; `sample` for the default choice of plans |
//!
//! Plans take turns to have their sizes compiled in or passed, unless `GK_EMULATE_SIZES` is `known`, `passed` or `both`.

// Clippy does not count a test's helpers as tests.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod call;
mod case;
mod compare;
mod faults;
mod job;
mod memory;
mod random;
mod toolchain;
mod trial;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, iter, thread};

use gk::plan::Schedule;
use gk_snapshots::Specs;

use crate::call::Call;
use crate::case::Case;
use crate::job::Sizes;
use crate::trial::{Trial, sample};

/// Maps items on every core. Rayon would not do: the CPU device uses it, and a thread that waited for the CPU device
/// could take up an item that waits for that same result.
fn in_parallel<'a, T: Sync, R: Send + Sync>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), items.iter().map(|_| OnceLock::new()).collect::<Vec<_>>());
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&i| i < items.len());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| iter::from_fn(take).for_each(|i| _ = results[i].set(work(&items[i]))));
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Whether `text` has each of the words in an environment variable.
fn admits(variable: &str, text: &str) -> bool {
    let words = env::var(variable).unwrap_or_default();
    words == "all" || words.split_whitespace().all(|word| text.contains(word))
}

fn sizes_for(trial: &Trial<'_>) -> &'static [Sizes] {
    // The turn follows from the name, so that a plan which failed among all fails alone too.
    let turn = trial.name().bytes().map(usize::from).sum::<usize>() % 2;
    let both = &[Sizes::Known, Sizes::Passed];
    match env::var("GK_EMULATE_SIZES").ok().as_deref() {
        None => &both[turn..=turn],
        Some("known") => &both[..1],
        Some("passed") => &both[1..],
        Some("both") => both,
        Some(other) => panic!("GK_EMULATE_SIZES is `{other}`, not `known`, `passed` or `both`"),
    }
}

fn passes(trial: &Trial<'_>, sizes: Sizes) -> bool {
    let start = Instant::now();
    let outcome = trial.call.check(trial.launch, &trial.plan, sizes);
    let line = format!("{:5.1} s  {} ({sizes:?})", start.elapsed().as_secs_f64(), trial.name());
    match &outcome {
        Ok(()) => println!("ok   {line}"),
        Err(why) => println!("FAIL {line}\n    {}", why.trim_end().replace('\n', "\n    ")),
    }
    outcome.is_ok()
}

#[test]
fn plans_agree_with_the_cpu_device() {
    let specs = Specs::load();
    let table = env::var("GK_EMULATE_CASE").unwrap_or_else(|_| include_str!("cases.txt").into());
    let cases: Vec<_> =
        table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(Case::parse).collect();
    let mut calls: Vec<_> = cases.iter().flat_map(|case| Call::all(case, &specs)).collect();
    calls.retain(|call| admits("GK_EMULATE", &call.name));

    let is_wide = ["GK_EMULATE", "GK_EMULATE_CASE", "GK_EMULATE_PLAN"].iter().any(|name| env::var_os(name).is_some());
    let is_wide = is_wide && !env::var("GK_EMULATE_PLAN").is_ok_and(|words| words == "sample");
    let all = in_parallel(&calls, |call| Trial::all(call, if is_wide { Schedule::ALL } else { &[] }));
    let all =
        all.into_iter().flatten().filter(|trial| !is_wide || admits("GK_EMULATE_PLAN", &trial.plan.label)).collect();
    let trials = if is_wide { all } else { sample(all) };
    let runs: Vec<_> =
        trials.iter().flat_map(|trial| sizes_for(trial).iter().map(move |&sizes| (trial, sizes))).collect();
    assert!(!runs.is_empty(), "no plan matches");

    println!("running {} plans", runs.len());
    let failed = in_parallel(&runs, |&(trial, sizes)| passes(trial, sizes)).iter().filter(|&&passed| !passed).count();
    assert!(failed == 0, "{failed} of {} plans failed", runs.len());
}

/// Each signal ends 65 rows into a chunk of 192, and the warpgroup that meets that end also has rows of the next signal.
#[test]
fn a_warpgroup_stores_the_rows_that_follow_the_end_of_a_chunk() {
    let (specs, case) =
        (Specs::load(), Case::parse("conv_transpose1d f16 4x128x1600 128x32x4 32 stride=2 padding=1 wgmma"));
    let calls = Call::all(&case, &specs);
    let has_words =
        |trial: &Trial<'_>| ["384x64", "transpose/1", "interleaved"].iter().all(|w| trial.plan.label.contains(w));
    let trial = Trial::all(&calls[0], Schedule::ALL).into_iter().find(has_words).expect("no plan has such tiles");
    assert!(passes(&trial, Sizes::Known));
}
