//! The benchmark's layers, as calls that can be planned with no GPU.

use std::env;

use gk::call::{GradArgument, Prepared, Program, Value};
use gk::grid::{Analysis, Bound};
use gk::plan::{Plan, Planner, Preferences, Schedule, Target};
use gk_ir::{Grad, Role};

use crate::{Line, Specs};

/// One call of an op.
pub struct Call<'a> {
    /// Its family and name in the benchmark.
    pub name: String,
    /// The op.
    pub program: &'a Program,
    /// Its launches.
    pub prepared: Prepared,
    /// The caller's say in planning.
    pub preferences: Preferences,
}

impl Call<'_> {
    /// The candidates for each launch.
    pub fn plans(&self, target: &Target, schedule: Option<Schedule>) -> Vec<Vec<Plan>> {
        let cuda = self.program.cuda().unwrap();
        let planner = Planner::new(&cuda, target, Preferences { schedule, ..self.preferences });
        let plans = self.prepared.launches().iter().map(|launch| {
            let bound = Bound::new(self.prepared.op(), &launch.binding).unwrap();
            planner.candidates(&bound, &Analysis::new(&bound).unwrap()).plans
        });
        plans.collect()
    }
}

/// The calls in `layers.txt`, or those whose name has each word of `GK_LAYERS`.
pub fn calls(specs: &Specs) -> Vec<Call<'_>> {
    let mut calls = Vec::new();
    for text in
        include_str!("../tests/plans/layers.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (name, line) = text.split_once(' ').map(|(name, rest)| (name, Line::parse(rest))).unwrap();
        let (program, preferences) = (specs.get(&line.op), line.preferences);
        let op = program.op().unwrap();
        let forward = program.prepare(&line.arguments(op)).unwrap();
        if line.has("derived") {
            let [saving, program] = specs.derived(&line.op);
            let forward = saving.prepare(&line.arguments(op)).unwrap();
            let outputs: Vec<_> = forward.outputs().cloned().map(Value::Tensor).collect();
            let (upstream, saved) = outputs.split_at(op.outputs.len());
            let prepared = program.prepare(&[upstream, &line.arguments(op), saved].concat()).unwrap();
            let saving = Call { name: format!("{name} saving"), program: saving, prepared: forward, preferences };
            calls.extend((!saved.is_empty()).then_some(saving));
            calls.push(Call { name: name.into(), program, prepared, preferences });
            continue;
        }
        let grads = if let (true, Some(Grad::Lines(lines))) = (line.has("grad"), &op.grad) { &lines[..] } else { &[] };
        let mut backward = Vec::new();
        for grad in grads.iter().filter(|grad| grad.inputs.len() == 1 && forward.layout(grad.inputs[0]).is_some()) {
            let program = specs.get(&grad.op);
            let value = |argument| match argument {
                GradArgument::Value(value) => value,
                GradArgument::Tensor(id) => {
                    let id = if let Role::Upstream(output) = op.tensors[id.0].role { output } else { id };
                    forward.layout(id).cloned().map_or(Value::Omitted, Value::Tensor)
                }
            };
            let arguments = forward.grad_arguments(grad, program.op().unwrap()).unwrap();
            let prepared = program.prepare(&arguments.into_iter().map(value).collect::<Vec<_>>()).unwrap();
            let inputs: Vec<_> = grad.inputs.iter().map(|input| &*op.tensors[input.0].name).collect();
            let name = format!("{name} d({})", inputs.join(", "));
            backward.push(Call { name, program, prepared, preferences });
        }
        calls.push(Call { name: name.into(), program, prepared: forward, preferences });
        calls.extend(backward);
    }
    let words = env::var("GK_LAYERS").unwrap_or_default();
    calls.retain(|call| words.split_whitespace().all(|word| call.name.contains(word)));
    calls
}
