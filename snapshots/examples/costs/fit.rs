//! Coordinate descent on the logarithms of the numbers.

use gk::plan::costs::{Costs, H100};
use rayon::prelude::*;

use crate::times::Launch;

/// The factors by which each round tries to change a number.
const STEPS: [f64; 3] = [1.3, 1.12, 1.05];

/// What it costs to change a number by a factor of e. The times say little of some, which this keeps where they are.
const INERTIA: f64 = 1e-4;

/// How much an error that all of a launch's plans share counts. It changes no choice among them, but does one among forms.
const LEVEL: f64 = 0.2;

/// How many plans quick tuning times at most.
const TIMED: usize = 12;

pub fn refine(launches: &[Launch<'_>]) -> Costs {
    let (mut costs, mut least) = (H100, loss(launches, &H100));
    report(launches, &costs);
    for step in STEPS {
        for position in 0..costs.numbers().len() {
            for factor in [step, 1.0 / step] {
                let mut trial = costs.clone();
                let number = trial.numbers().swap_remove(position).1;
                *number = format!("{:.2e}", *number * factor).parse().unwrap();
                let loss = loss(launches, &trial);
                if loss < least {
                    (costs, least) = (trial, loss);
                    break;
                }
            }
        }
        report(launches, &costs);
    }
    costs
}

fn loss(launches: &[Launch<'_>], costs: &Costs) -> f64 {
    let moved = costs
        .clone()
        .numbers()
        .into_iter()
        .zip({ H100 }.numbers())
        .map(|(new, old)| (*new.1 / *old.1).ln().powi(2))
        .sum::<f64>();
    mean(launches.par_iter().map(|launch| error(launch, costs)).collect()) + INERTIA * moved
}

/// The variance of the logarithms of estimates over times, and a share of their squared mean.
fn error(launch: &Launch<'_>, costs: &Costs) -> f64 {
    let plans = launch.plans(costs, false);
    let ratio =
        |(label, time): (&String, &f64)| Some((plans.iter().find(|plan| plan.label == *label)?.cost / time).ln());
    let ratios: Vec<_> = launch.labels.iter().zip(&launch.times).filter_map(ratio).collect();
    let level = mean(ratios.clone());
    mean(ratios.iter().map(|ratio| (ratio - level).powi(2)).collect()) + LEVEL * level * level
}

/// Prints how far behind the fastest timed plan a call would be, with tuning off and with quick tuning.
fn report(launches: &[Launch<'_>], costs: &Costs) {
    let behind = |launch: &Launch<'_>| {
        let time = |label: &String| Some(launch.times[launch.labels.iter().position(|own| own == label)?]);
        let (plans, best) = (launch.plans(costs, true), launch.times.iter().copied().fold(f64::INFINITY, f64::min));
        let first = plans.iter().find_map(|plan| time(&plan.label));
        let tuned = plans.iter().take(TIMED).filter_map(|plan| time(&plan.label)).reduce(f64::min).or(first);
        [first, tuned].map(|time| time.map_or(0.0, |time| (time / best).ln()))
    };
    let all: Vec<_> = launches.par_iter().map(behind).collect();
    let [untuned, tuned] = [0, 1].map(|which| 100.0 * mean(all.iter().map(|pair| pair[which]).collect()).exp_m1());
    let worst = 100.0 * all.iter().map(|pair| pair[1]).fold(0.0, f64::max).exp_m1();
    let loss = loss(launches, costs);
    println!(
        "{} launches, loss {loss:.5}: {untuned:.1}% behind untuned, {tuned:.2}% tuned, {worst:.1}% at worst",
        all.len()
    );
}

fn mean(values: Vec<f64>) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}
