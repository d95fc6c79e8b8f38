//! Plans a grid's other forms. Each grid of a form is proved and planned like any other, and their kernels are then
//! joined into plans for the one launch, so the tuner and the caches need not know about forms.

use gk_ir::{Dim, Environment, Expr, Form, GridId, Piece, Role, Step, TensorId, Type, VarId};

use crate::costs::Costs;
use crate::grid::{Analysis, Binding, Bound, Host, Layout};
use crate::kernel::{Address, Wiring};
use crate::obstacle::Obstacle;
use crate::{Buffer, Candidates, Fragment, Kernel, Plan, Planner, round_up};

/// A form's scratch tensors may take this many bytes, or else this many times the size of the grid's own tensors.
const SCRATCH: (i64, i64) = (1 << 30, 4);

/// How many plans are offered for each grid but the slowest, and how much less promising each next one counts.
const MINOR_PLANS: (usize, f64) = (4, 0.04);

/// A grid that takes less than this many times a bare launch has nothing to gain from another plan.
const BRIEF: f64 = 1.25;

/// What separates the labels of a form's grids.
const THEN: &str = " | ";

/// The spec's own grids, where a launch stands for two: the bytes of scratch memory between them, and what each is given.
pub fn grids_apart(bound: &Bound<'_>) -> Option<(i64, Vec<(Binding, Wiring)>)> {
    let form = bound.op.forms_of(bound.binding.grid).find(|form| form.name == Form::APART)?;
    Expansion::new(bound, form, 0).ok().map(|expansion| (expansion.bytes, expansion.launches))
}

/// A form at the sizes of one launch.
pub struct Expansion<'e> {
    form: &'e Form,
    parent: &'e Bound<'e>,
    sm: u32,
    lets: Vec<(VarId, i64)>,
    /// Each scratch tensor, with its place in the plan's scratch memory.
    scratch: Vec<(TensorId, Layout, i64)>,
    /// The bytes of them all. What the grids' own plans need comes after.
    bytes: i64,
    launches: Vec<(Binding, Wiring)>,
}

impl<'e> Expansion<'e> {
    pub fn new(parent: &'e Bound<'e>, form: &'e Form, sm: u32) -> Result<Self, Obstacle> {
        let (lets, scratch, launches) = Default::default();
        let mut expansion = Self { form, parent, sm, lets, scratch, bytes: 0, launches };
        form.steps.iter().try_for_each(|step| expansion.step(step))?;
        let tensors = parent.binding.layouts.iter().flatten().map(|layout| layout.byte_count() as i64);
        let most = tensors.fold(0, i64::saturating_add).saturating_mul(SCRATCH.1).max(SCRATCH.0);
        if expansion.bytes > most { Err(Obstacle::Scratch { bytes: expansion.bytes, most }) } else { Ok(expansion) }
    }

    fn host(&self) -> Host<'_> {
        Host { bound: self.parent, more: &self.lets, sm: self.sm }
    }

    fn value(&self, expr: &Expr) -> Result<i64, Obstacle> {
        Ok(self.host().evaluate(expr).map_err(|_| Obstacle::NoSize)?.integer())
    }

    fn step(&mut self, step: &Step) -> Result<(), Obstacle> {
        match step {
            Step::Let(_, var, value) => self.lets.push((*var, self.value(value)?)),
            Step::Require(_, condition, message) if self.value(condition)? == 0 => {
                let text = |piece: &Piece| match piece {
                    Piece::Text(text) => Ok(text.clone()),
                    Piece::Value(value) => self.value(value).map(|value| value.to_string()),
                };
                return Err(Obstacle::Unmet(message.iter().map(text).collect::<Result<_, _>>()?));
            }
            Step::Allocate(id) => self.allocate(*id)?,
            Step::Launch(id) => self.launch(*id)?,
            Step::Require(..) => {}
            Step::Check(..) | Step::Prove(_) | Step::If(..) => unreachable!("no pass puts these in a form"),
        }
        Ok(())
    }

    fn allocate(&mut self, id: TensorId) -> Result<(), Obstacle> {
        let (binding, tensor) = (&self.parent.binding, &self.parent.op.tensors[id.0]);
        let mut shape = Vec::new();
        for dim in &tensor.dims {
            match dim {
                Dim::Size(size) => shape.push(self.value(size)?),
                Dim::Pack(pack) => shape.extend(&binding.packs[pack.0]),
            }
        }
        let like = if let Role::Fresh { like: Some(like), .. } = tensor.role { Some(like) } else { None };
        let like = self.parent.grid.views.iter().position(|view| Some(view.tensor) == like);
        let order = Layout::order_like(like.and_then(|view| binding.layouts[view].as_ref()), shape.len());
        let layout = Layout::dense(tensor.elem.resolve(&binding.types), &shape, &order).ok_or(Obstacle::NoSize)?;
        let end = self.bytes.saturating_add(round_up(layout.byte_count() as i64, 256));
        self.scratch.push((id, layout, std::mem::replace(&mut self.bytes, end)));
        Ok(())
    }

    fn launch(&mut self, id: GridId) -> Result<(), Obstacle> {
        let Bound { op, binding, grid: parent, .. } = self.parent;
        let is_float = |var: &&VarId| op.vars[var.0].ty == Type::FLOAT;
        let (floats, integers): (Vec<_>, Vec<_>) = op.grids[id.0].captures.iter().partition(is_float);
        let integers = integers.into_iter().map(|&var| Some(self.host().variable(var)?.integer()));
        let integers = integers.collect::<Option<_>>().ok_or(Obstacle::NoSize)?;
        let floats =
            floats.into_iter().filter_map(|var| parent.captures.iter().filter(is_float).position(|own| own == var));

        let (mut layouts, mut buffers) = (Vec::new(), Vec::new());
        for view in &op.grids[id.0].views {
            if let Some((_, layout, offset)) = self.scratch.iter().find(|(tensor, ..)| *tensor == view.tensor) {
                layouts.push(Some(layout.clone()));
                buffers.push(Address { buffer: Buffer::Scratch, offset: *offset });
            } else if let Some(position) = parent.views.iter().position(|own| own == view) {
                layouts.push(binding.layouts[position].clone());
                buffers.push(Address { buffer: Buffer::View(gk_ir::ViewId(position)), offset: 0 });
            }
        }
        let wiring = Wiring { views: buffers, scratch: 0, floats: floats.collect() };
        self.launches.push((Binding { grid: id, integers, layouts, ..binding.clone() }, wiring));
        Ok(())
    }

    /// The sizes and strides of the scratch tensors, whatever the order of their dimensions.
    pub fn memory(&self) -> Vec<Vec<(i64, i64)>> {
        let sorted = |(_, layout, _): &(_, Layout, _)| {
            let mut steps: Vec<_> = layout.steps().collect();
            steps.sort_unstable();
            steps
        };
        self.scratch.iter().map(sorted).collect()
    }

    /// A form covers what the grid as written does, which is `covered`, and may be proved to cover more.
    pub fn candidates(&self, planner: &Planner<'_>, covered: &[bool]) -> Result<Candidates, Obstacle> {
        let head = format!("{}: ", self.form.name);
        let familiar = planner.familiar.iter().filter_map(|label| label.strip_prefix(&head));
        let familiar: Vec<Vec<_>> = familiar.map(|labels| labels.split(THEN).collect()).collect();
        let (mut found, mut parts) = (Candidates { covered: covered.into(), ..Candidates::default() }, Vec::new());
        for (position, (binding, wiring)) in self.launches.iter().enumerate() {
            let bound = Bound::new(self.parent.op, binding).map_err(Obstacle::Unproved)?;
            let analysis = Analysis::new(&bound).map_err(Obstacle::Unproved)?;
            let own: Vec<_> = familiar.iter().filter_map(|labels| Some((*labels.get(position)?).to_owned())).collect();
            let promotes = !self.form.singles.is_empty();
            let part = Planner { familiar: &own, promotes, ..*planner }.as_written(&bound, &analysis, f64::INFINITY);
            if part.plans.is_empty() {
                return Err(Obstacle::NoPoints);
            }
            for (address, _) in wiring.views.iter().zip(&part.covered).filter(|(_, covered)| **covered) {
                if let Buffer::View(view) = address.buffer {
                    found.covered[view.0] = true;
                }
            }
            found.slow = found.slow.or(part.slow);
            found
                .ruled_out
                .extend(part.ruled_out.into_iter().filter(|_| bound.grid.statements().iter().any(|s| s.is_dot())));
            let wiring = Wiring { scratch: self.bytes, ..wiring.clone() };
            parts.push(part.plans.into_iter().map(|plan| rewired(plan, binding.grid, &wiring)).collect::<Vec<_>>());
        }
        found.plans = self.combinations(planner.costs, &parts, &familiar);
        Ok(found)
    }

    /// The first plan of every grid; then the same with one grid's plan changed; and the combinations that have run.
    fn combinations(&self, costs: &Costs, parts: &[Vec<Plan>], familiar: &[Vec<&str>]) -> Vec<Plan> {
        let firsts: Vec<_> = parts.iter().map(|plans| &plans[0]).collect();
        let best = self.joined(costs, &firsts);
        let slowest = firsts.iter().map(|plan| plan.cost).fold(0.0, f64::max);
        let mut all = vec![best.clone()];
        for (position, plans) in parts.iter().enumerate() {
            let (count, handicap) = match plans[0].cost {
                cost if cost == slowest => (usize::MAX, 0.0),
                cost if cost < BRIEF * costs.launch => continue,
                _ => MINOR_PLANS,
            };
            for (rank, plan) in plans.iter().enumerate().take(count).skip(1) {
                let mut chosen = firsts.clone();
                chosen[position] = plan;
                // The order is by how likely a change is to be a gain, not by how little it can lose.
                let cost = best.cost * (plan.cost / plans[0].cost + handicap * rank as f64);
                all.push(Plan { cost, ..self.joined(costs, &chosen) });
            }
        }
        for labels in familiar {
            let chosen = parts.iter().zip(labels).map(|(plans, label)| plans.iter().find(|plan| plan.label == *label));
            let plan = chosen.collect::<Option<Vec<_>>>().map(|chosen| self.joined(costs, &chosen));
            all.extend(plan.filter(|plan| all.iter().all(|other| other.label != plan.label)));
        }
        all
    }

    fn joined(&self, costs: &Costs, plans: &[&Plan]) -> Plan {
        let labels: Vec<_> = plans.iter().map(|plan| plan.label.as_str()).collect();
        Plan {
            label: format!("{}: {}", self.form.name, labels.join(THEN)),
            schedule: plans.iter().map(|plan| plan.schedule).fold(crate::Schedule::Point, Ord::max),
            cost: plans.iter().map(|plan| plan.cost).sum::<f64>()
                - (plans.len() - 1) as f64 * (costs.launch - costs.next_launch),
            scratch_bytes: self.bytes as usize + plans.iter().map(|plan| plan.scratch_bytes).max().unwrap_or(0),
            kernels: plans.iter().flat_map(|plan| plan.kernels.clone()).collect(),
        }
    }
}

/// A plan of one of a form's grids, in terms of the launch that the form stands for.
fn rewired(mut plan: Plan, grid: GridId, wiring: &Wiring) -> Plan {
    for Kernel { source, maps, wiring: own, .. } in &mut plan.kernels {
        for fragment in source {
            if let Fragment::Size(size) = fragment {
                size.name = format!("{} in grid {}", size.name, grid.0);
            }
        }
        for map in maps {
            let start = wiring.address(map.buffer);
            (map.buffer, map.offset) = (start.buffer, start.offset + map.offset);
        }
        *own = Some(wiring.clone());
    }
    plan
}
