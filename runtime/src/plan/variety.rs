//! Orders a schedule's plans so that the first few, which are all that quick tuning times, are not all alike.

use std::collections::HashSet;

/// How many plans a schedule offers at most.
const MOST_PLANS: usize = 32;

/// The best of some choices with their costs, one for each label. Each that is like some already taken counts as slower
/// by the share `likeness`, so that the first few differ in the ways that the cost model is least sure of.
pub fn varied<T>(
    mut choices: Vec<(f64, T)>,
    label: impl Fn(&T) -> String,
    likeness: impl Fn(&T, &T) -> f64,
) -> Vec<(f64, T)> {
    choices.sort_by(|a, b| a.0.total_cmp(&b.0));
    choices.truncate(8 * MOST_PLANS);
    let (mut taken, mut labels) = (Vec::new(), HashSet::new());
    while taken.len() < MOST_PLANS {
        let Some(best) = (0..choices.len()).min_by(|&a, &b| choices[a].0.total_cmp(&choices[b].0)) else { break };
        let (cost, choice) = choices.swap_remove(best);
        if labels.insert(label(&choice)) {
            choices.iter_mut().for_each(|(cost, other)| *cost *= 1.0 + likeness(&choice, other));
            taken.push((cost, choice));
        }
    }
    taken
}
