//! The part of the forward op that gradients flow through.

use std::collections::{BTreeMap, BTreeSet};

use gk_ir::{Binary, DType, Elem, Expr, Grid, Step, TensorId, Type, View};

use super::Request;
use crate::lower::Unsupported;
use crate::lower::flatten::Store;
use crate::lower::graph::{Graph, element};
use crate::lower::solve::Pivot;
use crate::lower::stage::{Combine, Definition, Stage};
use crate::passes::draft::Place;

#[derive(Default)]
pub struct Forward {
    /// The stores of the spec, by tensor. Each is guarded so that it counts only where nothing overwrites it.
    pub stores: BTreeMap<TensorId, Vec<Stage>>,
    /// The tensors that depend on a wanted input.
    pub active: BTreeSet<TensorId>,
    /// Those of them that the outputs depend on, each after those that it is computed from. A loop is listed once.
    pub order: Vec<TensorId>,
    /// By tensor in the order, those that it is computed from.
    pub operands: BTreeMap<TensorId, BTreeSet<TensorId>>,
    /// By value, a load of it from a saved output.
    pub results: BTreeMap<Expr, Expr>,
    seen: BTreeSet<TensorId>,
}

impl Forward {
    /// `saved` has the parameter for each output that is given.
    pub fn new(
        graph: &mut Graph<'_>,
        grids: &[Grid],
        request: &Request,
        saved: &BTreeMap<TensorId, TensorId>,
    ) -> Result<Self, Unsupported> {
        let drafts: Vec<_> = grids.iter().map(|grid| graph.open(grid)).collect();
        let (mut reached, mut read) = (BTreeSet::from_iter(request.inputs.clone()), BTreeSet::new());
        let (mut parts, mut reused) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (grid, draft) in grids.iter().zip(&drafts) {
            for tensor in BTreeSet::from_iter(grid.stores().into_iter().map(|id| grid.tensor(id))) {
                let part = graph.part(draft, |other| other == tensor);
                let operands = graph.loaded(&part);
                if !operands.is_disjoint(&reached) && graph.op.holds_floats(&graph.op.tensors[tensor.0].elem) {
                    reached.insert(tensor);
                }
                reused.extend(read.contains(&tensor).then_some((tensor, grid.at)));
                read.extend(operands);
                parts.entry(tensor).or_default().push(part);
            }
        }
        graph.definitions.extend(parts.into_iter().map(|(tensor, parts)| (tensor, Definition::Written(parts))));
        let needed = graph.ancestors(request.outputs.iter().copied().filter(|id| reached.contains(id)).collect());
        if let Some((tensor, at)) = reused.into_iter().find(|(tensor, _)| needed.contains(tensor)) {
            let reason = format!("`{}` is stored to after a grid has read it", graph.op.tensors[tensor.0].name);
            return Err(Unsupported::new(at, reason, "declare another `scratch` tensor for the new values"));
        }

        let mut stores = BTreeMap::<_, Vec<_>>::new();
        for draft in &drafts {
            let is_wanted =
                |tensor| reached.contains(&tensor) && needed.contains(&tensor) || saved.contains_key(&tensor);
            let part = graph.part(draft, is_wanted);
            for store in graph.flatten(&part)? {
                stores.entry(store.stage.place.view.tensor).or_default().push(store);
            }
        }
        let mut forward = Self { active: request.inputs.iter().copied().collect(), ..Self::default() };
        for (tensor, stores) in stores {
            forward.stores.insert(tensor, lasting(graph, &stores)?);
        }
        request.outputs.iter().for_each(|&output| forward.visit(graph, output));
        forward.drop_cancelled(graph);
        inline_nested_products(graph);
        saved.iter().for_each(|(&output, &parameter)| _ = forward.reuse(graph, output, parameter));
        Ok(forward)
    }

    /// If an output holds a reduction's results, makes each load of those one from its parameter. If it holds what is
    /// computed from a `dot`, notes it among the `results`.
    fn reuse(&mut self, graph: &mut Graph<'_>, output: TensorId, parameter: TensorId) -> Option<()> {
        let [stage @ Stage { combine: Combine::Store, .. }] = &self.stores.get(&output)?[..] else { return None };
        stage.guards.is_empty().then_some(())?;
        let (value, load) = (&stage.factors[0], graph.load(stage.at, moved(&stage.place, parameter)));
        let is_product = |tensor| matches!(graph.definitions.get(&tensor), Some(Definition::Reduction(sum)) if sum.factors.len() == 2);
        if graph.tensors_of([value]).into_iter().any(is_product) {
            self.results.insert(value.clone(), load.clone());
        }
        let Place { view: View { tensor, .. }, subscripts } = graph.source(value)?.clone();
        let Definition::Reduction(reduction) = graph.definitions.get(&tensor)? else { return None };
        let coords: Vec<_> =
            subscripts.iter().map(|subscript| graph.as_coordinate(subscript)).collect::<Option<_>>()?;
        // Ties are found by equality, which another kernel's rounding would upset.
        let finds_ties = reduction.combine != Combine::Add && self.active.contains(&tensor);
        let is_exact = graph.op.tensors[output.0].elem == graph.op.tensors[tensor.0].elem;
        if finds_ties || !is_exact || coords != stage.coords {
            return None;
        }
        let (place, factors) = (element(tensor, subscripts), vec![load]);
        graph.inlined.insert(tensor, Stage { place, factors, combine: Combine::Add, ..stage.clone() });
        Some(())
    }

    fn visit(&mut self, graph: &Graph<'_>, tensor: TensorId) {
        if !self.seen.insert(tensor) {
            return;
        }
        let mut own = vec![tensor];
        let operands = match (self.stores.get(&tensor), graph.definitions.get(&tensor)) {
            (Some(stages), _) => graph.tensors_of(stages.iter().flat_map(Stage::values)),
            (None, None | Some(Definition::Written(_))) => return,
            (None, Some(definition)) => {
                if let Definition::History(repeated) = definition {
                    own = repeated.carried.iter().map(|carried| carried.history).collect();
                    self.seen.extend(&own);
                }
                graph.operands(definition)
            }
        };
        operands.iter().for_each(|&operand| self.visit(graph, operand));
        own.retain(|id| graph.op.holds_floats(&graph.op.tensors[id.0].elem));
        if !own.is_empty() && !operands.is_disjoint(&self.active) {
            self.order.push(tensor);
            self.operands.insert(tensor, operands);
            self.active.extend(own);
        }
    }
}

/// A `dot` that moves with a reduction round it, as attention's scores do, can have far more results than any of the op's
/// tensors has elements. The forward op keeps none of them, and so nor does its gradient.
fn inline_nested_products(graph: &mut Graph<'_>) {
    let mut nested = BTreeMap::new();
    for definition in graph.definitions.values() {
        let Definition::Reduction(outer) = definition else { continue };
        for (_, operation) in graph.reach(outer.values()) {
            if let Some(place) = graph.source(&operation)
                && let Some(Definition::Reduction(inner)) = graph.definitions.get(&place.view.tensor)
                && inner.factors.len() == 2
                && graph.depends_on(&operation, outer.summed())
            {
                nested.insert(place.view.tensor, inner.clone());
            }
        }
    }
    graph.inlined.extend(nested);
}

/// The stores to one tensor, each guarded by the condition that no later one overwrites it.
fn lasting(graph: &mut Graph<'_>, stores: &[Store]) -> Result<Vec<Stage>, Unsupported> {
    let (mut stages, mut last_stores) = (Vec::new(), None);
    for (position, store) in stores.iter().enumerate() {
        let later: Vec<_> =
            stores[position + 1..].iter().filter(|other| other.stage.combine == Combine::Store).collect();
        if overwrites_itself(graph, store) || later.iter().any(|other| interleave(graph, store, other)) {
            let name = &graph.op.tensors[store.stage.place.view.tensor.0].name;
            let reason = format!("one turn of this loop may overwrite what another has stored to `{name}`");
            return Err(Unsupported::new(
                store.stage.at,
                reason,
                "keep the value in a `var`, and store it after the loop",
            ));
        }
        let mut stage = store.stage.clone();
        let conditions = match later.iter().map(|other| overwrites(&other.stage, &stage)).collect::<Option<Vec<_>>>() {
            Some(conditions) => conditions.into_iter().map(|condition| !condition).collect(),
            None => {
                let tensor = match last_stores {
                    Some(tensor) => tensor,
                    None => *last_stores.insert(number_last_stores(graph, stores)?),
                };
                let last = graph.load(stage.at, moved(&stage.place, tensor));
                vec![Expr::binary(Binary::Le, last.clone(), Expr::int(position as i64, last.ty))]
            }
        };
        for condition in conditions {
            let condition = graph.value(condition);
            stage.guards.extend(graph.conjuncts(&condition));
        }
        stages.push(stage);
    }
    Ok(stages)
}

fn overwrites_itself(graph: &mut Graph<'_>, Store { stage, turns }: &Store) -> bool {
    if stage.combine != Combine::Store || turns.is_empty() {
        return false;
    }
    let dims = graph.op.tensors[stage.place.view.tensor.0].dims.clone();
    let element: Vec<_> = dims.into_iter().map(|dim| graph.along("at", dim)).collect();
    !graph.solve(&Stage { coords: turns.clone(), ..stage.clone() }, &element, Pivot::Outermost).stage.coords.is_empty()
}

/// Whether two stores in one loop may reach an element in different turns.
fn interleave(graph: &Graph<'_>, a: &Store, b: &Store) -> bool {
    let pairs = || a.stage.place.subscripts.iter().zip(&b.stage.place.subscripts);
    let is_shared = |turn| pairs().any(|(x, y)| x == y && *x == graph.at(turn));
    a.turns.iter().any(|&turn| b.turns.contains(&turn) && !is_shared(turn))
}

/// When a later store reaches the same element, if the two belong to one point. No other point of their grid may.
fn overwrites(later: &Stage, earlier: &Stage) -> Option<Expr> {
    let pairs = later.place.subscripts.iter().zip(&earlier.place.subscripts).filter(|(a, b)| a != b);
    let equal = pairs.map(|(a, b)| (a.ty == Type::Index).then(|| Expr::binary(Binary::Eq, a.clone(), b.clone())));
    let conditions = later.guards.iter().cloned().map(Some).chain(equal).collect::<Option<Vec<_>>>()?;
    let is_one_point = later.coords == earlier.coords && later.place.view == earlier.place.view;
    is_one_point.then(|| Expr::all(conditions).unwrap_or(Expr::int(1, Type::BOOL)))
}

/// A tensor that has, for each element, the position among `stores` of the last that overwrote it.
fn number_last_stores(graph: &mut Graph<'_>, stores: &[Store]) -> Result<TensorId, Unsupported> {
    let dims = graph.op.tensors[stores[0].stage.place.view.tensor.0].dims.clone();
    let tensor = graph.scratch("last_store", Elem::Fixed(DType::I32), dims);
    graph.steps.push(Step::Allocate(tensor));
    for (position, Store { stage, .. }) in stores.iter().enumerate().skip(1) {
        if stage.combine == Combine::Store {
            graph.provide(graph.tensors_of(stage.guards.iter().chain(&stage.place.subscripts)))?;
            let guards = [stage.guards.clone(), graph.inside(&stage.place)].concat();
            let number = Expr::int(position as i64, Type::Value(Elem::Fixed(DType::I32)));
            graph.grid(stage.at, &stage.coords, |graph, block| {
                graph.mask(block, &guards, |graph, block| graph.store(block, &moved(&stage.place, tensor), number));
            });
        }
    }
    Ok(tensor)
}

/// The same element of another tensor.
pub fn moved(place: &Place, tensor: TensorId) -> Place {
    Place { view: View { tensor, ..place.view }, subscripts: place.subscripts.clone() }
}
