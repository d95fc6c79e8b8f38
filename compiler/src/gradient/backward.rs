//! Takes the gradient of a tensor back through the stages or the loop that computed it.

use std::collections::BTreeMap;
use std::rc::Rc;

use gk_ir::{Binary, Expr, ExprKind, TensorId, Type, Unary, VarId};

use super::adjoint::Adjoint;
use super::forward::Forward;
use super::rules::{Flow, Guarded, unless_zero};
use super::signature::gradient_name;
use crate::lower::Unsupported;
use crate::lower::graph::{Graph, element};
use crate::lower::stage::{Carried, Combine, Definition, Loop, Stage};

pub struct Backward<'g, 'a> {
    pub graph: &'g mut Graph<'a>,
    forward: &'g Forward,
    /// By output, the parameter that has its gradient.
    pub upstream: BTreeMap<TensorId, TensorId>,
    /// By tensor, the stages that add to its gradient. Their places are still in the tensor itself.
    pub additions: BTreeMap<TensorId, Vec<Stage>>,
}

impl<'g, 'a> Backward<'g, 'a> {
    pub fn new(graph: &'g mut Graph<'a>, forward: &'g Forward, upstream: BTreeMap<TensorId, TensorId>) -> Self {
        Self { graph, forward, upstream, additions: BTreeMap::new() }
    }

    /// All that loads from the tensor must have been taken back by now. `stores` are the spec's own, if it has any.
    pub fn tensor(&mut self, tensor: TensorId, stores: Option<&Vec<Stage>>) -> Result<(), Unsupported> {
        match (stores, self.graph.definitions.get(&tensor).cloned()) {
            (Some(stages), _) => self.stages(stages),
            (_, Some(Definition::Reduction(stage))) => self.stages(&[stage]),
            (_, Some(Definition::History(repeated))) => self.unwind(&repeated),
            _ => Ok(()),
        }
    }

    pub fn stages(&mut self, stages: &[Stage]) -> Result<(), Unsupported> {
        let is_mirrored = stages.iter().any(|stage| stage.place.view.mirror.is_some());
        let Some(adjoint) = self.adjoint(stages[0].place.view.tensor, is_mirrored)? else { return Ok(()) };
        stages.iter().try_for_each(|stage| self.stage(stage, &adjoint))
    }

    fn stage(&mut self, stage: &Stage, adjoint: &Adjoint) -> Result<(), Unsupported> {
        let mut seed = adjoint.at(self.graph, stage);
        if stage.factors.len() == 2 {
            return self.product(stage, seed);
        }
        if matches!(stage.combine, Combine::Max | Combine::Min) {
            seed = self.share_among_ties(stage, &seed)?;
        }
        // All the terms of a sum have one gradient, so the arithmetic for it is done once.
        let (graph, tensor) = (&mut *self.graph, stage.place.view.tensor);
        let is_sum = matches!(graph.definitions.get(&tensor), Some(Definition::Reduction(_)));
        if is_sum && graph.source(&seed.value).is_none() && !graph.is_recomputed(tensor) {
            seed.value = graph.keep(&gradient_name(graph.op, tensor), stage.at, seed.value)?;
        }
        let flows = self.flows(vec![(stage.factors[0].clone(), seed)], adjoint.has_gaps);
        flows.into_iter().for_each(|flow| self.add(&stage.coords, flow, None));
        Ok(())
    }

    /// With `has_gaps`, a zero among the seeds may stand for a mask, and so must hold back a NaN.
    pub fn flows(&mut self, seeds: Vec<(Expr, Guarded)>, has_gaps: bool) -> Vec<Flow> {
        let sizes = seeds.iter().map(|(_, seed)| Expr::unary(Unary::Abs, seed.value.clone()).cast(Type::FLOAT));
        let gate = if let [(_, only)] = &seeds[..] { Some(only.value.clone()) } else { sizes.reduce(|a, b| a + b) };
        let mut flows = self.graph.flows(seeds, self.forward);
        if let Some(gate) = gate.filter(|_| has_gaps) {
            for Flow { gradient, .. } in flows.iter_mut().filter(|flow| flow.gradient.value != gate) {
                gradient.value = self.graph.value(unless_zero(&gate, gradient.value.clone()));
            }
        }
        flows
    }

    pub fn add(&mut self, coords: &[VarId], Flow { at, place, gradient }: Flow, other: Option<&Expr>) {
        // An absent input's gradient is never used.
        let guards =
            gradient.guards.into_iter().filter(|guard| guard.kind != ExprKind::Present(place.view.tensor)).collect();
        let factors = [gradient.value].into_iter().chain(other.cloned()).collect();
        let stage = Stage { at, coords: coords.into(), guards, place, combine: Combine::Add, factors };
        self.additions.entry(stage.place.view.tensor).or_default().push(stage);
    }

    /// The terms that equal a maximum or a minimum get equal parts of its gradient.
    fn share_among_ties(&mut self, stage: &Stage, seed: &Guarded) -> Result<Guarded, Unsupported> {
        let graph = &mut *self.graph;
        let mut own = Stage { coords: stage.summed().into(), ..stage.clone() };
        // Two kernels may round the same arithmetic differently, so terms that have any are compared from memory.
        let rounds = |(_, operation): &(VarId, Expr)| match operation.kind {
            ExprKind::Unary(Unary::Neg | Unary::Abs, _) | ExprKind::Binary(Binary::Min | Binary::Max, ..) => false,
            ExprKind::Unary(..) | ExprKind::Binary(..) => graph.op.is_float(&operation.ty),
            _ => graph.source(operation).is_some_and(|place| graph.is_recomputed(place.view.tensor)),
        };
        if graph.reach(&own.factors).iter().any(rounds) {
            own.factors = vec![graph.keep("terms", own.at, own.term())?];
        }
        let extreme = graph.reduce("extreme", own.clone())?;
        let (is_tie, one) = (graph.value(Expr::binary(Binary::Eq, own.term(), extreme)), Expr::int(1, own.term().ty));
        own.guards.push(is_tie.clone());
        let ties = graph.reduce("ties", Stage { combine: Combine::Add, factors: vec![one], ..own })?;
        Ok(Guarded { value: graph.value(seed.value.clone() / ties), ..seed.under(&[is_tie]) })
    }

    /// The gradients of a loop's variables are carried by another loop, which runs from the last turn to the first.
    fn unwind(&mut self, Loop { at, coords, turn, carried }: &Loop) -> Result<(), Unsupported> {
        let carried: Vec<_> = carried.iter().filter(|one| self.forward.active.contains(&one.history)).collect();
        let (length, back, points) = (self.graph.count(*turn), self.graph.twin(*turn), self.graph.points(coords));
        let [mirrored, turn_of_back] =
            [*turn, back].map(|id| self.graph.value(length.clone() - 1.into() - self.graph.at(id)));
        let entry = |tensor, position: &Expr| element(tensor, [points.clone(), vec![position.clone()]].concat());

        let (mut reversed, mut seeds, mut first_seeds) = (Vec::new(), Vec::new(), Vec::new());
        for Carried { history, first, next, .. } in &carried {
            let adjoint = self.adjoint(*history, false)?;
            let graph = &mut *self.graph;
            let [last, each] = [&length, &turn_of_back].map(|position| {
                let (place, guards, factors) = (entry(*history, position), Vec::new(), Vec::new());
                let stage = Stage { at: *at, coords: Vec::new(), guards, place, combine: Combine::Store, factors };
                let gradient = adjoint.as_ref().map(|adjoint| adjoint.at(graph, &stage));
                gradient
                    .map_or(Expr::int(0, next.ty.clone()), |gradient| graph.guarded(gradient.guards, gradient.value))
            });
            let (name, gk_ir::Tensor { elem, dims, .. }) =
                (gradient_name(graph.op, *history), graph.op.tensors[history.0].clone());
            let history = graph.scratch(&name, elem, dims);
            let [current, after_turn, before_all] =
                [&graph.at(back), &mirrored, &length].map(|position| graph.load(*at, entry(history, position)));
            seeds.push((next.clone(), Guarded { guards: Vec::new(), value: after_turn }));
            first_seeds.push((first.clone(), Guarded { guards: Vec::new(), value: before_all }));
            reversed.push(Carried { history, current, first: last, next: each });
        }

        let inside = [coords.clone(), vec![*turn]].concat();
        for flow in self.flows(seeds, true) {
            let Some(position) = carried.iter().position(|one| one.history == flow.place.view.tensor) else {
                self.add(&inside, flow, None);
                continue;
            };
            let mut value = self.graph.guarded(flow.gradient.guards, flow.gradient.value);
            self.graph.substitute([&mut value], [(*turn, turn_of_back.clone())].into());
            reversed[position].next = self.graph.value(reversed[position].next.clone() + value);
        }
        self.flows(first_seeds, true).into_iter().for_each(|flow| self.add(coords, flow, None));
        let histories: Vec<_> = reversed.iter().map(|one| one.history).collect();
        let definition =
            Definition::History(Rc::new(Loop { at: *at, coords: coords.clone(), turn: back, carried: reversed }));
        self.graph.definitions.extend(histories.into_iter().map(|history| (history, definition.clone())));
        Ok(())
    }
}
