//! The gradient of a tensor, its *adjoint*, from the stages that add to it.

use gk_ir::{Binary, Coord, Expr, Reduction, Step, Stmt, TensorId, Term, Type, VarId};

use super::backward::Backward;
use super::forward::moved;
use super::rules::{Guarded, shared};
use super::signature::gradient_name;
use crate::lower::Unsupported;
use crate::lower::graph::{Graph, Values};
use crate::lower::spell::Block;
use crate::lower::stage::Stage;
use crate::passes::draft::{Draft, Place};
use crate::passes::materialize::holder;

/// The gradient of each element of a tensor.
pub struct Adjoint {
    /// The coordinates that stand for an element.
    element: Vec<VarId>,
    guards: Vec<Expr>,
    source: Source,
}

enum Source {
    /// The caller's tensor.
    Upstream(TensorId),
    /// Scratch memory, which is zero where nothing was added.
    Scattered(TensorId),
    Computed(Expr),
}

impl Adjoint {
    pub fn at(&self, graph: &mut Graph<'_>, stage: &Stage) -> Guarded {
        let mut guards = self.guards.clone();
        let values: Values = self.element.iter().copied().zip(stage.place.subscripts.clone()).collect();
        graph.substitute(&mut guards, values.clone());
        let value = match self.source {
            Source::Upstream(tensor) | Source::Scattered(tensor) => graph.load(stage.at, moved(&stage.place, tensor)),
            Source::Computed(ref value) => {
                let mut value = value.clone();
                graph.substitute([&mut value], values);
                value
            }
        };
        let guards: Vec<_> = guards.iter().flat_map(|guard| graph.conjuncts(guard)).collect();
        Guarded { guards: stage.guards.clone(), value }.under(&guards)
    }

    /// Whether a zero in it may stand for a guard that it has lost.
    pub fn has_gaps(&self) -> bool {
        matches!(self.source, Source::Scattered(_))
    }
}

impl Backward<'_, '_> {
    /// `None` if no gradient has reached the tensor. One that is stored to through a mirror must be in memory.
    pub fn adjoint(&mut self, tensor: TensorId, is_mirrored: bool) -> Result<Option<Adjoint>, Unsupported> {
        if let Some(&upstream) = self.upstream.get(&tensor) {
            return Ok(Some(Adjoint { element: Vec::new(), guards: Vec::new(), source: Source::Upstream(upstream) }));
        }
        let Some(stages) = self.additions.get(&tensor).cloned() else { return Ok(None) };
        let gk_ir::Tensor { elem, dims, .. } = self.graph.op.tensors[tensor.0].clone();
        let element: Vec<_> = dims.iter().map(|dim| self.graph.along("at", dim.clone())).collect();
        let is_mirrored = is_mirrored || stages.iter().any(|stage| stage.place.view.mirror.is_some());

        let (parts, are_whole): (Vec<_>, Vec<_>) = stages.iter().map(|stage| self.by_element(stage, &element)).unzip();
        if !is_mirrored && are_whole.into_iter().all(|is_whole| is_whole) {
            let adjoint = |Guarded { guards, value }| Adjoint { element, guards, source: Source::Computed(value) };
            return Ok(self.graph.merged(parts).map(adjoint));
        }
        let guards = if is_mirrored { Vec::new() } else { shared(parts.iter().map(|part| &part.guards[..])) };
        let name = gradient_name(self.graph.op, tensor);
        let scratch = self.graph.scratch(&name, holder(&Type::Value(elem)), dims);
        self.graph.steps.push(Step::Allocate(scratch));
        self.scatter(tensor, scratch)?;
        Ok(Some(Adjoint { element, guards, source: Source::Scattered(scratch) }))
    }

    /// What a stage adds to an element, and whether that is the whole of it, as it is if each of its points has an
    /// element of its own. Otherwise only the guards mean anything.
    fn by_element(&mut self, stage: &Stage, element: &[VarId]) -> (Guarded, bool) {
        let graph = &mut *self.graph;
        let (mut values, mut guards) = (Values::new(), Vec::new());
        for (subscript, &id) in stage.place.subscripts.iter().zip(element) {
            if let Some(coord) = graph.as_coordinate(subscript).filter(|coord| !values.contains_key(coord)) {
                values.insert(coord, graph.at(id));
                let extent = graph.coordinate(coord).extent.clone();
                guards.extend(extent.map(|extent| Expr::binary(Binary::In, graph.at(id), extent)));
            }
        }
        let is_whole = values.len() == element.len() && values.len() == stage.coords.len();
        let is_known = |guard: &&Expr| graph.coords_of([*guard]).iter().all(|id| values.contains_key(id));
        guards.extend(stage.guards.iter().filter(is_known).cloned());
        let mut value = graph.value(stage.term());
        graph.substitute(guards.iter_mut().chain([&mut value]), values);
        (Guarded { guards: guards.iter().flat_map(|guard| graph.conjuncts(guard)).collect(), value }, is_whole)
    }

    /// Launches one grid that adds all of a tensor's gradient into `target`.
    pub fn scatter(&mut self, tensor: TensorId, target: TensorId) -> Result<(), Unsupported> {
        let Some(stages) = self.additions.remove(&tensor) else { return Ok(()) };
        let graph = &mut *self.graph;
        graph.provide(graph.tensors_of(stages.iter().flat_map(Stage::values)))?;
        let split = |stage: &Stage| {
            let used = graph.coords_of(stage.guards.iter().chain(&stage.place.subscripts));
            stage.coords.iter().copied().partition(|id| stage.factors.len() == 1 || used.contains(id))
        };
        let coords: Vec<(Vec<_>, Vec<_>)> = stages.iter().map(split).collect();
        let (outer, mut block) = (shared(coords.iter().map(|(own, _)| &own[..])), Block::new(stages[0].at));
        let axes = graph.declare(&mut block, &outer).into_iter().map(|coord| (coord, true)).collect();
        for (stage, (mut own, summed)) in stages.iter().zip(coords) {
            own.retain(|id| !outer.contains(id));
            let mut inner = block.inner();
            inner.at = stage.at;
            let own = graph.declare(&mut inner, &own);
            let place = moved(&stage.place, target);
            graph.mask(&mut inner, &stage.guards, |graph, block| add(graph, block, &place, &stage.factors, &summed));
            block.body.extend(if own.is_empty() { inner.body } else { vec![Stmt::Grid(stage.at, own, inner.body)] });
        }
        graph.launch(Draft { accumulated: vec![target], ..Draft::new(block.at, axes, block.body) });
        Ok(())
    }
}

fn add(graph: &mut Graph<'_>, block: &mut Block, place: &Place, factors: &[Expr], summed: &[VarId]) {
    let [left, _] = factors else { return graph.store(block, place, factors[0].clone()) };
    let mut inner = block.inner();
    let mut coords = graph.declare(&mut inner, summed);
    if coords.is_empty() {
        coords.push(Coord { var: graph.op.declare("once", Type::Index, false), extent: Some(1.into()) });
    }
    let (total, factors) = (graph.op.declare("total", left.ty.clone(), false), graph.spell(&mut inner, factors));
    let term = Term::Dot(factors[0].clone(), factors[1].clone());
    block.body.push(Stmt::Reduce(block.at, total, Reduction { coords, body: inner.body, term }));
    graph.store(block, place, graph.var(total));
}
