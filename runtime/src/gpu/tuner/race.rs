//! Times plans in rounds, so that a drifting clock treats them alike, and drops the hopeless early.

use crate::gpu::Tuning;

/// The rounds that every plan runs, time permitting, so that one disturbed sample cannot drop it.
const QUALIFYING_ROUNDS: usize = 3;

/// The median time of each of `count` plans. `round` times the plans that it is given, in microseconds, once each.
pub(super) fn race<E>(
    count: usize,
    tuning: Tuning,
    mut round: impl FnMut(&[usize]) -> Result<Vec<f64>, E>,
) -> Result<Vec<f64>, E> {
    let (rounds, mut budget) = if tuning == Tuning::Full { (41, 1e6) } else { (15, 1e5) };
    let mut samples = vec![Vec::<f64>::new(); count];
    let mut running: Vec<_> = (0..count).collect();
    for done in 1..=rounds {
        for (plan, time) in running.iter().zip(round(&running)?) {
            samples[*plan].push(time);
            samples[*plan].sort_by(f64::total_cmp);
            budget -= time;
        }
        if done >= QUALIFYING_ROUNDS {
            let best = running.iter().map(|plan| median(&samples[*plan])).fold(f64::INFINITY, f64::min);
            running.retain(|plan| samples[*plan][0] <= 1.1 * best + 1.0);
        }
        if running.len() < 2 || budget <= 0.0 {
            break;
        }
    }
    Ok(samples.iter().map(|sorted| median(sorted)).collect())
}

/// Of two middle samples it takes the lower, since noise only adds.
fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The medians, and how often each plan ran.
    fn run(times: &[f64], noise: impl Fn(usize, usize) -> f64) -> (Vec<f64>, Vec<usize>) {
        let mut runs = vec![0; times.len()];
        let medians = race(times.len(), Tuning::Fast, |plans| {
            plans.iter().for_each(|plan| runs[*plan] += 1);
            Ok::<_, ()>(plans.iter().map(|&plan| times[plan] + noise(plan, runs[plan])).collect())
        });
        (medians.unwrap(), runs)
    }

    #[test]
    fn close_plans_run_on_while_slow_ones_are_dropped() {
        assert_eq!(run(&[21.0, 20.0, 50.0], |_, _| 0.0), (vec![21.0, 20.0, 50.0], vec![15, 15, 3]));
    }

    #[test]
    fn disturbed_samples_do_not_cost_the_best_plan_its_win() {
        let (medians, _) = run(&[21.0, 20.0], |plan, run| if plan == 1 && run <= 2 { 500.0 } else { 0.0 });
        assert_eq!(medians, [21.0, 20.0]);
    }

    #[test]
    fn long_kernels_run_few_times() {
        assert_eq!(run(&[80e3, 81e3], |_, _| 0.0).1, [1, 1]);
    }
}
