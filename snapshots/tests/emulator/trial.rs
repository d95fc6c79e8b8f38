//! The plans that could be run, and a sample of them that uses every part of the device library.

use std::collections::HashSet;

use gk::plan::{Plan, Schedule};

use crate::call::Call;

/// One plan for one launch of a call.
pub struct Trial<'a> {
    pub call: &'a Call<'a>,
    pub launch: usize,
    pub plan: Plan,
    is_first: bool,
}

impl<'a> Trial<'a> {
    /// The call's own plans, and those from forcing each of `schedules`.
    pub fn all(call: &'a Call<'a>, schedules: &[Schedule]) -> Vec<Self> {
        let trials = call.plans(schedules).into_iter().enumerate().flat_map(|(launch, plans)| {
            plans.into_iter().enumerate().map(move |(rank, plan)| Self { call, launch, plan, is_first: rank == 0 })
        });
        trials.collect()
    }

    pub fn name(&self) -> String {
        format!("{}, launch {}: {}", self.call.name, self.launch, self.plan.label)
    }

    /// What it does that another plan might not, each thing with its schedule.
    fn features(&self) -> HashSet<(Schedule, String)> {
        // Tile sizes count as one, and so do the coordinates in words like `q:4`.
        let words = self.plan.label.split([' ', ',', '+']).filter(|word| !word.contains(':'));
        let mut features: HashSet<_> = words.map(|word| word.replace(|c: char| c.is_ascii_digit(), "")).collect();
        for kernel in &self.plan.kernels {
            let source = kernel.render(|_| false).0;
            features.extend(source.lines().skip_while(|line| !line.contains("struct Plan")).flat_map(features_of));
        }
        features.into_iter().map(|feature| (self.plan.schedule, feature)).collect()
    }
}

/// For a line of a plan's constants: whether its number is 0, 1 or more; or else the parts of the library that it names.
fn features_of(line: &str) -> Vec<String> {
    let Some((declared, value)) = line.trim_end_matches(';').split_once(" = ") else { return Vec::new() };
    let member = declared.rsplit(' ').next().unwrap();
    match value.parse::<i64>() {
        Ok(number) => vec![format!("{member} {}", number.min(2))],
        Err(_) => {
            let names =
                value.split(|c: char| !c.is_alphanumeric()).filter(|name| name.starts_with(char::is_alphabetic));
            names.collect::<HashSet<_>>().into_iter().map(|name| format!("{member} {name}")).collect()
        }
    }
}

/// Each launch's first plan, and then the cheapest of those with the most features that none so far has.
pub fn sample(trials: Vec<Trial<'_>>) -> Vec<Trial<'_>> {
    let (mut chosen, mut rest): (Vec<_>, Vec<_>) = trials.into_iter().partition(|trial| trial.is_first);
    // A long form takes a minute to build, and has no feature that a short one lacks.
    rest.retain(|trial| trial.plan.kernels.len() <= 3);
    rest.sort_by(|a, b| b.plan.cost.total_cmp(&a.plan.cost));
    let mut rest: Vec<_> = rest.into_iter().map(|trial| (trial.features(), trial)).collect();
    let mut seen: HashSet<_> = chosen.iter().flat_map(Trial::features).collect();
    loop {
        rest.iter_mut().for_each(|(features, _)| features.retain(|feature| !seen.contains(feature)));
        let news = rest.iter().map(|(features, _)| features.len()).enumerate();
        let Some((best, 1..)) = news.max_by_key(|&(_, count)| count) else { return chosen };
        let (features, trial) = rest.remove(best);
        seen.extend(features);
        chosen.push(trial);
    }
}
