//! Timed plans. Each line of `times.tsv` has a call's name, the position of a launch, a plan's label and its microseconds.

use std::fmt::Write;

use gk::grid::{Analysis, Bound};
use gk::plan::costs::Costs;
use gk::plan::{Plan, Planner, Preferences, Target};
use gk_snapshots::Call;

/// A launch, with the times of some of its plans.
pub struct Launch<'a> {
    bound: Bound<'a>,
    analysis: Analysis,
    cuda: Vec<&'a str>,
    preferences: Preferences,
    pub labels: Vec<String>,
    pub times: Vec<f64>,
}

impl Launch<'_> {
    /// The plans that a first call would have, or else with the timed ones for certain and at their plain estimates.
    pub fn plans(&self, costs: &Costs, is_first: bool) -> Vec<Plan> {
        let familiar = if is_first { &[][..] } else { &self.labels };
        let planner = Planner { costs, familiar, ..Planner::new(&self.cuda, &Target::H100, self.preferences) };
        planner.candidates(&self.bound, &self.analysis).plans
    }
}

pub fn launches<'a>(calls: &'a [Call<'a>], table: &str) -> Vec<Launch<'a>> {
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split('\t').collect()).collect();
    let launch = |rows: &[Vec<&str>]| {
        let call = calls.iter().find(|call| call.name == rows[0][0])?;
        let binding = &call.prepared.launches().get(rows[0][1].parse::<usize>().unwrap())?.binding;
        let bound = Bound::new(call.prepared.op(), binding).unwrap();
        let (labels, times) = rows.iter().map(|row| (row[2].to_owned(), row[3].parse::<f64>().unwrap())).unzip();
        let (analysis, cuda) = (Analysis::new(&bound).unwrap(), call.program.cuda().unwrap());
        Some(Launch { bound, analysis, cuda, preferences: call.preferences, labels, times })
    };
    rows.chunk_by(|a, b| a[..2] == b[..2]).filter_map(launch).collect()
}

/// A log does not give a launch's strides. So its tuning run is the last one of its op with the same labels and estimates.
pub fn from_log(calls: &[Call<'_>], log: &str) -> String {
    let timed = |line| {
        let (subject, rest) = str::strip_prefix(line, "gk tune: ")?.split_once(": #")?;
        let (plan, time) = rest.split_once(' ')?.1.split_once(", measured ")?;
        Some((subject, plan, time.strip_suffix(" us")?))
    };
    let lines: Vec<_> = log.lines().map(timed).collect();
    let runs: Vec<Vec<_>> = lines.split(Option::is_none).map(|run| run.iter().flatten().collect()).collect();
    let mut table = String::new();
    for call in calls {
        for (position, plans) in call.plans(&Target::H100, None).iter().enumerate() {
            let logged: Vec<_> =
                plans.iter().map(|plan| format!("{}: estimated {:.1} us", plan.label, plan.cost)).collect();
            let op = format!("{} at ", call.prepared.op().name);
            let is_own = |(subject, plan, _): &&(&str, &str, &str)| {
                subject.starts_with(&op) && logged.iter().any(|own| own == plan)
            };
            for (_, plan, time) in
                runs.iter().rfind(|run| run.len() > 1 && run.iter().all(is_own)).into_iter().flatten()
            {
                writeln!(table, "{}\t{position}\t{}\t{time}", call.name, plan.rsplit_once(": ").unwrap().0).unwrap();
            }
        }
    }
    table
}
