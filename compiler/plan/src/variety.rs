//! Orders a schedule's plans so that the first few, which are all that quick tuning times, are not all alike.

use std::collections::HashSet;

/// How many plans a schedule offers at most.
const MOST_PLANS: usize = 32;

/// How many it offers beside familiar ones, if there are any.
const FRESH_PLANS: usize = 4;

/// The best of some choices with their costs, one for each label, and those whose labels are `familiar`. Each that is
/// like some already taken counts as slower by the share `likeness`, so that the first few differ in the ways that the
/// cost model is least sure of.
pub fn varied<T>(
    mut choices: Vec<(f64, T)>,
    familiar: &[String],
    label: impl Fn(&T) -> String,
    likeness: impl Fn(&T, &T) -> f64,
) -> Vec<(f64, T)> {
    choices.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut taken, mut labels) = (Vec::new(), HashSet::new());
    let mut is_wanted = |label: String| familiar.contains(&label) && labels.insert(label);
    taken.extend(choices.extract_if(.., |(_, choice)| !familiar.is_empty() && is_wanted(label(choice))));
    let most = if familiar.is_empty() { MOST_PLANS } else { taken.len() + FRESH_PLANS };
    choices.truncate(8 * MOST_PLANS);
    while taken.len() < most {
        let Some(best) = (0..choices.len()).min_by(|&a, &b| choices[a].0.total_cmp(&choices[b].0)) else { break };
        let (cost, choice) = choices.swap_remove(best);
        if labels.insert(label(&choice)) {
            choices.iter_mut().for_each(|(cost, other)| *cost *= 1.0 + likeness(&choice, other));
            taken.push((cost, choice));
        }
    }
    taken
}
