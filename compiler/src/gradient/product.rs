//! The gradient of one factor of a `dot` is a `dot` with the other.

use gk_ir::{Expr, Role, TensorId, Type, VarId};

use super::backward::Backward;
use super::rules::{Flow, Guarded};
use crate::lower::Unsupported;
use crate::lower::graph::{FIRST_MARKER, Graph, element};
use crate::lower::stage::{Combine, Stage};
use crate::passes::materialize::holder;

impl Backward<'_, '_> {
    pub fn product(&mut self, stage: &Stage, mut seed: Guarded) -> Result<(), Unsupported> {
        let (graph, left, right) = (&mut *self.graph, &stage.factors[0], &stage.factors[1]);
        // PyTorch too multiplies a product's gradient in the type of its factors, as the tensor cores need.
        let [stored, other, own] = [left, right, &seed.value].map(|factor| graph.storage(factor));
        if let Some(elem) = stored.filter(|elem| other.as_ref() == Some(elem) && own.as_ref() != Some(elem)) {
            seed.value = graph.value(seed.value.cast(Type::Value(elem)));
        }
        seed = with_result_guards(graph, stage, seed);
        // A computed gradient is worked out once for the products of both factors, if the results are ever in memory.
        if graph.source(&seed.value).is_none() && !graph.is_recomputed(stage.place.view.tensor) {
            seed.value = graph.keep("dproduct", stage.at, seed.value)?;
        }
        [(left, right), (right, left)].into_iter().try_for_each(|(own, other)| self.factor(stage, own, other, &seed))
    }

    fn factor(&mut self, stage: &Stage, own: &Expr, other: &Expr, seed: &Guarded) -> Result<(), Unsupported> {
        let (at, marker) = (stage.at, Expr::var(VarId(FIRST_MARKER), own.ty.clone()));
        let flows = self.flows(vec![(own.clone(), Guarded { value: marker.clone(), ..seed.clone() })], false);
        if flows.iter().all(|flow| flow.gradient.value == marker) {
            for mut flow in flows {
                flow.gradient.value = seed.value.clone();
                self.add(&stage.coords, flow, Some(other));
            }
            return Ok(());
        }
        // The factor is computed, so its own gradient is summed first, as if it were a tensor.
        let graph = &mut *self.graph;
        let is_recomputed = graph.tensors_of([own]).into_iter().any(|tensor| graph.is_recomputed(tensor));
        let (own, windows) = if is_recomputed { (own.clone(), [].into()) } else { graph.in_windows(at, own) };
        let (coords, like) = layout(graph, &own);
        let dims = graph.shape(at, &coords)?;
        let tensor = graph.scratch("factor", holder(&own.ty), dims);
        graph.op.tensors[tensor.0].role = Role::Fresh { like, fill: None };
        let subscript = |&id: &VarId| windows.get(&id).cloned().unwrap_or(graph.at(id));
        let reached = element(tensor, coords.iter().map(subscript).collect());
        let (place, guards, factors) = (element(tensor, graph.points(&coords)), Vec::new(), vec![own]);
        let stored = Stage { at, coords, guards, place, combine: Combine::Store, factors };
        if is_recomputed {
            graph.inlined.insert(tensor, stored.clone());
        }
        self.add(&stage.coords, Flow { at, place: reached, gradient: seed.clone() }, Some(other));
        self.stages(&[stored])
    }
}

/// A guard on single results of a `dot`, as after a ReLU, can hold back no element of a factor. It becomes a zero in the
/// gradient, so that the products need not test it. One that only keeps a load of the gradient in range costs nothing.
fn with_result_guards(graph: &mut Graph<'_>, stage: &Stage, Guarded { guards, value }: Guarded) -> Guarded {
    let result = graph.coords_of(&stage.place.subscripts);
    let factors: Vec<_> = stage.factors.iter().map(|factor| graph.coords_of([factor])).collect();
    let inside = graph.source(&value).cloned().map_or(Vec::new(), |place| graph.inside(&place));
    let (own, guards): (Vec<_>, Vec<_>) = guards.into_iter().partition(|guard| {
        let used = graph.coords_of([guard]);
        used.is_subset(&result) && !factors.iter().any(|factor| used.is_subset(factor)) && !inside.contains(guard)
    });
    // The range of a product that is never in memory is of use to the schedules.
    match graph.is_recomputed(stage.place.view.tensor) {
        true => Guarded { guards: [guards, own].concat(), value },
        false => Guarded { guards, value: graph.guarded(own, value) },
    }
}

/// The coordinates of a value, in the order of an input that it loads with one in each subscript, and that input.
fn layout(graph: &Graph<'_>, value: &Expr) -> (Vec<VarId>, Option<TensorId>) {
    let all = graph.coords_of([value]);
    let like = graph.reach([value]).into_iter().find_map(|(_, operation)| {
        let place = graph.source(&operation)?;
        let order: Vec<_> = place.subscripts.iter().flat_map(|subscript| graph.coords_of([subscript])).collect();
        let is_input = graph.op.tensors[place.view.tensor.0].role == Role::Input { optional: false };
        let is_whole = order.len() == place.subscripts.len() && order.len() == all.len();
        (is_input && is_whole && all.iter().all(|id| order.contains(id))).then_some((order, Some(place.view.tensor)))
    });
    like.unwrap_or((all.into_iter().collect(), None))
}
