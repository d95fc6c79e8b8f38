//! Takes the gradient of a tensor back through the stages or the loop that computed it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gk_ir::{Binary, Expr, ExprKind, TensorId, Type, Unary, VarId};

use super::adjoint::Adjoint;
use super::rules::{Flow, Guarded, unless_zero};
use super::signature::gradient_name;
use crate::lower::Unsupported;
use crate::lower::graph::{FIRST_MARKER, Graph, element};
use crate::lower::stage::{Carried, Combine, Definition, Loop, Stage};
use crate::passes::materialize::holder;

pub struct Backward<'g, 'a> {
    pub graph: &'g mut Graph<'a>,
    active: &'g BTreeSet<TensorId>,
    /// By output, the parameter that has its gradient.
    pub upstream: BTreeMap<TensorId, TensorId>,
    /// By tensor, the stages that add to its gradient. Their places are still in the tensor itself.
    pub additions: BTreeMap<TensorId, Vec<Stage>>,
}

impl<'g, 'a> Backward<'g, 'a> {
    pub fn new(
        graph: &'g mut Graph<'a>,
        active: &'g BTreeSet<TensorId>,
        upstream: BTreeMap<TensorId, TensorId>,
    ) -> Self {
        Self { graph, active, upstream, additions: BTreeMap::new() }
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

    fn stages(&mut self, stages: &[Stage]) -> Result<(), Unsupported> {
        let is_mirrored = stages.iter().any(|stage| stage.place.view.mirror.is_some());
        let Some(adjoint) = self.adjoint(stages[0].place.view.tensor, is_mirrored)? else { return Ok(()) };
        stages.iter().try_for_each(|stage| self.stage(stage, &adjoint))
    }

    fn stage(&mut self, stage: &Stage, adjoint: &Adjoint) -> Result<(), Unsupported> {
        let mut seed = adjoint.at(self.graph, stage);
        if let [left, right] = &stage.factors[..] {
            // PyTorch too multiplies a product's gradient in the type of its factors, as the tensor cores need.
            let [stored, other, own] = [left, right, &seed.value].map(|factor| self.graph.storage(factor));
            if let Some(elem) = stored.filter(|elem| other.as_ref() == Some(elem) && own.as_ref() != Some(elem)) {
                seed.value = self.graph.value(seed.value.cast(Type::Value(elem)));
            }
            seed = self.with_result_guards(stage, seed);
            // A computed gradient is worked out once for the products of both factors.
            if self.graph.source(&seed.value).is_none() {
                seed.value = self.graph.keep("dproduct", stage.at, seed.value)?;
            }
            return [(left, right), (right, left)]
                .into_iter()
                .try_for_each(|(own, other)| self.factor(stage, own, other, &seed));
        }
        if matches!(stage.combine, Combine::Max | Combine::Min) {
            seed = self.share_among_ties(stage, &seed)?;
        }
        let flows = self.flows(vec![(stage.factors[0].clone(), seed)], adjoint.has_gaps());
        flows.into_iter().for_each(|flow| self.add(&stage.coords, flow, None));
        Ok(())
    }

    /// A guard on single results of a `dot`, as after a ReLU, can hold back no element of a factor. It becomes a zero in
    /// the gradient, so that the products need not test it.
    fn with_result_guards(&mut self, stage: &Stage, Guarded { guards, value }: Guarded) -> Guarded {
        let graph = &mut *self.graph;
        let result = graph.coords_of(&stage.place.subscripts);
        let factors: Vec<_> = stage.factors.iter().map(|factor| graph.coords_of([factor])).collect();
        let (own, guards): (Vec<_>, Vec<_>) = guards.into_iter().partition(|guard| {
            let used = graph.coords_of([guard]);
            used.is_subset(&result) && !factors.iter().any(|factor| used.is_subset(factor))
        });
        Guarded { guards, value: graph.guarded(own, value) }
    }

    /// With `has_gaps`, a zero among the seeds may stand for a mask, and so must hold back a NaN.
    fn flows(&mut self, seeds: Vec<(Expr, Guarded)>, has_gaps: bool) -> Vec<Flow> {
        let sizes = seeds.iter().map(|(_, seed)| Expr::unary(Unary::Abs, seed.value.clone()).cast(Type::FLOAT));
        let gate = if let [(_, only)] = &seeds[..] { Some(only.value.clone()) } else { sizes.reduce(|a, b| a + b) };
        let mut flows = self.graph.flows(seeds, self.active);
        if let Some(gate) = gate.filter(|_| has_gaps) {
            for Flow { gradient, .. } in flows.iter_mut().filter(|flow| flow.gradient.value != gate) {
                gradient.value = self.graph.value(unless_zero(&gate, gradient.value.clone()));
            }
        }
        flows
    }

    fn add(&mut self, coords: &[VarId], Flow { at, place, gradient }: Flow, other: Option<&Expr>) {
        // An absent input's gradient is never used.
        let guards =
            gradient.guards.into_iter().filter(|guard| guard.kind != ExprKind::Present(place.view.tensor)).collect();
        let factors = [gradient.value].into_iter().chain(other.cloned()).collect();
        let stage = Stage { at, coords: coords.into(), guards, place, combine: Combine::Add, factors };
        self.additions.entry(stage.place.view.tensor).or_default().push(stage);
    }

    /// The gradient of one factor of a `dot` is a `dot` with the other.
    fn factor(&mut self, stage: &Stage, own: &Expr, other: &Expr, seed: &Guarded) -> Result<(), Unsupported> {
        let marker = Expr::var(VarId(FIRST_MARKER), own.ty.clone());
        let flows = self.flows(vec![(own.clone(), Guarded { value: marker.clone(), ..seed.clone() })], false);
        if flows.iter().all(|flow| flow.gradient.value == marker) {
            for mut flow in flows {
                flow.gradient.value = seed.value.clone();
                self.add(&stage.coords, flow, Some(other));
            }
            return Ok(());
        }
        // The factor is computed, so its own gradient is summed first, as if it were a tensor.
        let coords = Vec::from_iter(self.graph.coords_of([own]));
        let dims = self.graph.shape(stage.at, &coords)?;
        let place = element(self.graph.scratch("factor", holder(&own.ty), dims), self.graph.points(&coords));
        self.add(&stage.coords, Flow { at: stage.at, place: place.clone(), gradient: seed.clone() }, Some(other));
        let (guards, factors) = (Vec::new(), vec![own.clone()]);
        self.stages(&[Stage { at: stage.at, coords, guards, place, combine: Combine::Store, factors }])
    }

    /// The terms that equal a maximum or a minimum get equal parts of its gradient.
    fn share_among_ties(&mut self, stage: &Stage, seed: &Guarded) -> Result<Guarded, Unsupported> {
        let graph = &mut *self.graph;
        let mut own = Stage { coords: stage.coords[stage.place.subscripts.len()..].into(), ..stage.clone() };
        // Two kernels may round the same arithmetic differently, so terms that have any are compared from memory.
        let rounds = |(_, operation): &(VarId, Expr)| match operation.kind {
            ExprKind::Unary(Unary::Neg | Unary::Abs, _) | ExprKind::Binary(Binary::Min | Binary::Max, ..) => false,
            ExprKind::Unary(..) | ExprKind::Binary(..) => graph.op.is_float(&operation.ty),
            _ => false,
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
        let carried: Vec<_> = carried.iter().filter(|one| self.active.contains(&one.history)).collect();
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
