//! One call of an op, run with one of its launches emulated.

use std::collections::HashSet;
use std::sync::OnceLock;

use gk::call::{GradArgument, Prepared, PreparedLaunch, Program, Value};
use gk::grid::{Analysis, Bound};
use gk::plan::{Plan, Planner, Preferences, Schedule};
use gk::{DType, Device, cpu};
use gk_ir::{Class, Elem, Grad, GradLine, Op, ParamKind, Role, TensorId};
use gk_snapshots::{Line, Specs};

use crate::case::Case;
use crate::compare::{Accuracy, Expected};
use crate::job::{Job, Sizes};
use crate::memory::{Memory, Values};

#[derive(Clone)]
enum Argument {
    Tensor(Memory),
    Other(Value),
}

pub struct Call<'a> {
    pub name: String,
    case: &'a Case,
    program: &'a Program,
    /// One for each parameter.
    arguments: Vec<Argument>,
    accuracy: Accuracy,
    prepared: Prepared,
    expected: OnceLock<Vec<Expected>>,
}

impl<'a> Call<'a> {
    /// The call that a case states, and those for its gradients if it asks for them.
    pub fn all(case: &'a Case, specs: &'a Specs) -> Vec<Self> {
        let derived = case.line.has("derived").then(|| specs.derived(&case.line.op));
        let program = derived.map_or_else(|| specs.get(&case.line.op), |[saving, _]| saving);
        let op = program.op().unwrap();
        let (values, mut tensors) = (case.line.arguments(op), case.tensors.iter());
        let given = values.iter().filter(|value| **value != Value::Omitted).count();
        assert!(given == tensors.len() + case.line.scalars.len(), "{}: the op does not take all of this", case.name);
        let arguments = values.into_iter().map(|value| match value {
            Value::Tensor(_) => Argument::Tensor(tensors.next().unwrap().clone()),
            other => Argument::Other(other),
        });

        let forward = Self::new(case.name.clone(), case, program, arguments.collect(), case.accuracy());
        let mut calls = Vec::new();
        if case.line.has("grad") {
            let Some(Grad::Lines(lines)) = &op.grad else { panic!("{}: the op has no grad lines", case.name) };
            let mut given = HashSet::new();
            let wanted = lines.iter().filter(|line| {
                let are_given = line.inputs.iter().all(|&id| forward.prepared.layout(id).is_some());
                are_given && line.inputs.iter().all(|id| given.insert(id))
            });
            calls.extend(wanted.map(|line| forward.gradient(line, specs.get(&line.op))));
        }
        calls.extend(derived.map(|[_, backward]| forward.derived(backward, specs.get(&case.line.op).op().unwrap())));
        calls.insert(0, forward);
        calls
    }

    /// The call of an op that is derived from `original`, and takes the outputs that this call has beyond that op's.
    fn derived(&self, backward: &'a Program, original: &Op) -> Self {
        let mut upstream = self.run_on_cpu();
        let saved = upstream.split_off(original.outputs.len()).into_iter().map(Argument::Tensor);
        let upstream = upstream.into_iter().map(|output| Memory::random(output.layout, Values::Normal, u64::MAX));
        let arguments = upstream.map(Argument::Tensor).chain(self.arguments.iter().cloned()).chain(saved).collect();
        Self::new(format!("{} backwards", self.name), self.case, backward, arguments, self.accuracy)
    }

    fn new(name: String, case: &'a Case, program: &'a Program, arguments: Vec<Argument>, accuracy: Accuracy) -> Self {
        let values = arguments.iter().map(|argument| match argument {
            Argument::Tensor(memory) => Value::Tensor(memory.layout.clone()),
            Argument::Other(value) => value.clone(),
        });
        let prepared = program.prepare(&values.collect::<Vec<_>>()).unwrap_or_else(|why| panic!("{name}: {why}"));
        Self { name, case, program, arguments, accuracy, prepared, expected: OnceLock::new() }
    }

    fn gradient(&self, line: &GradLine, callee: &'a Program) -> Self {
        let op = self.op();
        let tensor = |id: TensorId| match (&op.tensors[id.0].role, op.outputs.iter().position(|&output| output == id)) {
            (&Role::Upstream(output), _) => {
                self.prepared.layout(output).map(|layout| Memory::random(layout.clone(), Values::Normal, u64::MAX))
            }
            (_, Some(position)) => Some(self.run_on_cpu().swap_remove(position)),
            _ => self.inputs().swap_remove(id.0),
        };
        let arguments = self.prepared.grad_arguments(line, callee.op().unwrap()).unwrap();
        let arguments = arguments.into_iter().map(|argument| match argument {
            GradArgument::Tensor(id) => tensor(id).map_or(Argument::Other(Value::Omitted), Argument::Tensor),
            GradArgument::Value(value) => Argument::Other(value),
        });
        let inputs: Vec<_> = line.inputs.iter().map(|input| &*op.tensors[input.0].name).collect();
        let name = format!("{} d({})", self.name, inputs.join(", "));
        let accuracy = if self.accuracy == Accuracy::Exact { Accuracy::Sum } else { self.accuracy };
        Self::new(name, self.case, callee, arguments.collect(), accuracy)
    }

    fn op(&self) -> &Op {
        self.prepared.op()
    }

    /// By tensor, a copy of each input.
    fn inputs(&self) -> Vec<Option<Memory>> {
        let mut tensors = vec![None; self.op().tensors.len()];
        for (param, argument) in self.op().params.iter().zip(&self.arguments) {
            if let (ParamKind::Tensor(id), Argument::Tensor(memory)) = (&param.kind, argument) {
                tensors[id.0] = Some(memory.clone());
            }
        }
        tensors
    }

    fn run_on_cpu(&self) -> Vec<Memory> {
        let mut tensors = self.inputs();
        let inputs = self.op().params.iter().filter_map(|param| match param.kind {
            ParamKind::Tensor(id) => Some(tensors[id.0].as_mut().map_or(0, Memory::address)),
            _ => None,
        });
        let inputs: Vec<_> = inputs.collect();
        let mut outputs: Vec<_> = self.prepared.outputs().cloned().map(Memory::poisoned).collect();
        let addresses: Vec<_> = outputs.iter_mut().map(Memory::address).collect();
        // SAFETY: each address is that of a copy of our own, with the layout that was prepared.
        unsafe { self.prepared.run(&Device::cpu(), &inputs, &addresses, None) }.unwrap();
        outputs.extend(self.op().updated.iter().filter_map(|id| tensors[id.0].take()));
        outputs
    }

    /// The CPU device's outputs in f64, wherever the op allows it, for `change` of each float input.
    fn run_in_f64(&self, change: fn(f64) -> f64) -> Vec<Memory> {
        let arguments = self.op().params.iter().zip(&self.arguments).map(|pair| match (&pair.0.kind, pair.1) {
            (ParamKind::Tensor(id), Argument::Tensor(memory)) if memory.layout.dtype.is_float() => {
                let dtype = if let Elem::Fixed(dtype) = self.op().tensors[id.0].elem { dtype } else { DType::F64 };
                Argument::Tensor(memory.converted(dtype, change))
            }
            (_, other) => other.clone(),
        });
        Self::new(self.name.clone(), self.case, self.program, arguments.collect(), self.accuracy).run_on_cpu()
    }

    fn expect(&self) -> Vec<Expected> {
        if self.accuracy == Accuracy::Exact || self.only_moves() {
            return self.run_on_cpu().into_iter().map(|values| Expected { values, magnitudes: None }).collect();
        }
        let sums = (self.accuracy == Accuracy::Sum).then(|| self.run_in_f64(f64::abs));
        let sizes = |memory: &Memory| memory.offsets().into_iter().map(|at| memory.float(at).abs()).collect::<Vec<_>>();
        let expected = self.run_in_f64(|value| value).into_iter().enumerate().map(|(i, values)| {
            let magnitudes = values.layout.dtype.is_float().then(|| match &sums {
                Some(sums) => sizes(&sums[i]),
                None => vec![sizes(&values).into_iter().fold(0.0, f64::max); values.offsets().len()],
            });
            Expected { values, magnitudes }
        });
        expected.collect()
    }

    fn only_moves(&self) -> bool {
        self.op().types.iter().any(|param| param.class == Class::Any)
    }

    fn analyse(&self, launch: &PreparedLaunch) -> (Bound<'_>, Analysis) {
        let bound = Bound::new(self.op(), &launch.binding).unwrap_or_else(|why| panic!("{}: {why}", self.name));
        let mut analysis = Analysis::new(&bound).unwrap_or_else(|why| panic!("{}: {why}", self.name));
        analysis.narrow &= !self.case.line.has("wide");
        if self.case.line.has("checked") {
            let loads = analysis.accesses.iter_mut().filter(|access| !access.is_store);
            loads.flat_map(|load| &mut load.indices).for_each(|index| index.range = None);
        }
        (bound, analysis)
    }

    /// The plans for each launch: those that the case would get, and then any more from forcing each of `schedules`.
    pub fn plans(&self, schedules: &[Schedule]) -> Vec<Vec<Plan>> {
        let (cuda, Line { target, preferences, .. }) = (self.program.cuda().unwrap(), &self.case.line);
        let plans = self.prepared.launches().iter().map(|launch| {
            let (bound, analysis) = self.analyse(launch);
            let forced = schedules.iter().map(|&schedule| Preferences { schedule: Some(schedule), ..*preferences });
            let all = [*preferences].into_iter().chain(forced);
            let plans = all
                .flat_map(|preferences| Planner::new(&cuda, target, preferences).candidates(&bound, &analysis).plans);
            let mut labels = HashSet::new();
            plans.filter(|plan| labels.insert(plan.label.clone())).collect()
        });
        plans.collect()
    }

    /// Runs the call, with `plan` for the launch at position `emulated` and the CPU device for any others.
    pub fn check(&self, emulated: usize, plan: &Plan, sizes: Sizes) -> Result<(), String> {
        let mut tensors = self.inputs();
        for fresh in self.prepared.fresh() {
            let memory = tensors[fresh.tensor.0].insert(Memory::poisoned(fresh.layout.clone()));
            let is_covered = fresh.first_launch.map(|first| &self.prepared.launches()[first]).is_some_and(|launch| {
                let covered = self.analyse(launch).1.covered;
                launch.tensors.iter().zip(covered).any(|(&tensor, covered)| covered && tensor == fresh.tensor)
            });
            if !is_covered {
                memory.fill(&fresh.fill);
            }
        }

        let job = Job::build(plan, &self.case.line.target, sizes)?;
        for (position, launch) in self.prepared.launches().iter().enumerate() {
            let (bound, analysis) = self.analyse(launch);
            if position == emulated {
                let views = launch.tensors.iter().zip(&bound.views);
                let views: Vec<_> = views.map(|(id, view)| view.as_ref().map(|view| (id.0, view.offset))).collect();
                job.run(&mut tensors, &views, &launch.floats).map_err(|why| job.cite(&why))?;
            } else {
                let addresses = launch.tensors.iter().map(|id| tensors[id.0].as_mut().map_or(0, Memory::address));
                let addresses: Vec<_> = addresses.collect();
                // SAFETY: each address is that of a copy of our own, with the layout that was bound.
                unsafe { cpu::Executable::new(&bound, &analysis).run(&addresses, &launch.floats, false) }.unwrap();
            }
        }
        self.compare(&tensors).map_err(|why| job.cite(&why))
    }

    fn compare(&self, tensors: &[Option<Memory>]) -> Result<(), String> {
        let inputs = self.inputs();
        for TensorId(id) in self.op().inputs().filter(|id| !self.op().updated.contains(id)) {
            if inputs[id].as_ref().map(Memory::bytes) != tensors[id].as_ref().map(Memory::bytes) {
                return Err(format!("the input `{}` was changed", self.op().tensors[id].name));
            }
        }
        self.op().results().zip(self.expected.get_or_init(|| self.expect())).try_for_each(|(id, expected)| {
            let outcome = expected.check(
                tensors[id.0].as_ref().unwrap(),
                self.accuracy,
                self.case.line.preferences.tf32,
                self.only_moves(),
            );
            outcome.map_err(|why| format!("`{}` {why}", self.op().tensors[id.0].name))
        })
    }
}
