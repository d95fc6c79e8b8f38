//! The gradient of a tensor, its *adjoint*, from the stages that add to it.

use gk_ir::{Binary, Coord, Dim, Expr, ExprKind, Reduction, Role, Step, Stmt, TensorId, Term, Type, Unary, VarId};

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
    /// Whether a zero in it may stand for a guard that it has lost.
    pub has_gaps: bool,
}

/// What a stage adds to an element, if each of its subscripts is a coordinate of its own.
struct Part {
    /// The conditions on the element.
    guards: Vec<Expr>,
    /// The terms, with the coordinates and the guards that are left.
    terms: Option<Stage>,
}

enum Source {
    /// The caller's tensor, or scratch memory that is zero where nothing was added.
    Stored(TensorId),
    Computed(Expr),
}

impl Adjoint {
    pub fn at(&self, graph: &mut Graph<'_>, stage: &Stage) -> Guarded {
        let mut guards = self.guards.clone();
        let values: Values = self.element.iter().copied().zip(stage.place.subscripts.clone()).collect();
        graph.substitute(&mut guards, values.clone());
        let value = match self.source {
            Source::Stored(tensor) => graph.load(stage.at, moved(&stage.place, tensor)),
            Source::Computed(ref value) => {
                let mut value = value.clone();
                graph.substitute([&mut value], values);
                value
            }
        };
        let mut guards: Vec<_> = guards.iter().flat_map(|guard| graph.conjuncts(guard)).collect();
        guards.retain(|guard| stage.coords.iter().all(|&id| *guard != has_points(graph, id)));
        Guarded { guards: stage.guards.clone(), value }.under(&guards)
    }
}

impl Backward<'_, '_> {
    /// `None` if no gradient has reached the tensor. One that is stored to through a mirror must be in memory.
    pub fn adjoint(&mut self, tensor: TensorId, is_mirrored: bool) -> Result<Option<Adjoint>, Unsupported> {
        if let Some(&upstream) = self.upstream.get(&tensor) {
            let (element, guards) = Default::default();
            return Ok(Some(Adjoint { element, guards, source: Source::Stored(upstream), has_gaps: false }));
        }
        let Some(stages) = self.additions.get(&tensor).cloned() else { return Ok(None) };
        let gk_ir::Tensor { elem, dims, role, .. } = self.graph.op.tensors[tensor.0].clone();
        let along = |(subscript, dim): (_, &Dim)| self.graph.along_like(subscript, dim.clone());
        let element: Vec<_> = stages[0].place.subscripts.iter().zip(&dims).map(along).collect();
        let is_mirrored = is_mirrored || stages.iter().any(|stage| stage.place.view.mirror.is_some());

        let name = gradient_name(self.graph.op, tensor);
        let parts: Vec<_> = stages.iter().map(|stage| self.by_element(stage, &element)).collect();
        if !is_mirrored && parts.iter().all(|part| part.terms.is_some()) {
            return self.summed(tensor, &name, element, parts);
        }
        let guards = if is_mirrored { Vec::new() } else { shared(parts.iter().map(|part| &part.guards[..])) };
        let scratch = self.graph.scratch(&name, holder(&Type::Value(elem)), dims);
        if let Role::Fresh { like, .. } = role {
            self.graph.op.tensors[scratch.0].role = Role::Fresh { like, fill: None };
        }
        self.graph.steps.push(Step::Allocate(scratch));
        self.scatter(tensor, scratch)?;
        Ok(Some(Adjoint { element, guards, source: Source::Stored(scratch), has_gaps: true }))
    }

    fn by_element(&mut self, stage: &Stage, element: &[VarId]) -> Part {
        let graph = &mut *self.graph;
        let (mut values, mut guards) = (Values::new(), Vec::new());
        for (subscript, &id) in stage.place.subscripts.iter().zip(element) {
            if let Some(coord) = graph.as_coordinate(subscript).filter(|coord| !values.contains_key(coord)) {
                values.insert(coord, graph.at(id));
                let extent = graph.coordinate(coord).extent.clone();
                guards.extend(extent.map(|extent| Expr::binary(Binary::In, graph.at(id), extent)));
            }
        }
        let (mut terms, is_plain) = (stage.clone(), values.len() == element.len());
        terms.coords.retain(|id| !values.contains_key(id));
        guards.extend(
            terms.guards.extract_if(.., |guard| graph.coords_of([&*guard]).iter().all(|id| values.contains_key(id))),
        );
        graph.substitute(guards.iter_mut().chain(terms.values_mut()), values);
        Part {
            guards: guards.iter().flat_map(|guard| graph.conjuncts(guard)).collect(),
            terms: is_plain.then_some(terms),
        }
    }

    /// The gradient as a value. Each part that has coordinates left is a reduction.
    fn summed(
        &mut self,
        tensor: TensorId,
        name: &str,
        element: Vec<VarId>,
        parts: Vec<Part>,
    ) -> Result<Option<Adjoint>, Unsupported> {
        let (graph, mut gradients, mut has_gaps) = (&mut *self.graph, Vec::new(), false);
        let is_recomputed = graph.is_recomputed(tensor);
        for (mut guards, mut terms) in parts.into_iter().filter_map(|part| Some((part.guards, part.terms?))) {
            let mut value = graph.value(terms.term());
            if !terms.coords.is_empty() {
                has_gaps |= !terms.guards.is_empty();
                let may_be_empty =
                    terms.coords.iter().filter(|&&id| !matches!(graph.extent(id).kind, ExprKind::Int(1..)));
                guards.extend(may_be_empty.map(|&id| has_points(graph, id)));
                let constants = take_constants(graph, &mut terms);
                value = graph.reduce(name, terms)?;
                if is_recomputed {
                    graph.inline(&value);
                }
                value =
                    constants.into_iter().fold(value, |all, (operator, c)| graph.value(Expr::binary(operator, all, c)));
            }
            gradients.push(Guarded { guards, value });
        }
        let adjoint =
            |Guarded { guards, value }| Adjoint { element, guards, source: Source::Computed(value), has_gaps };
        Ok(graph.merged(gradients).map(adjoint))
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

fn has_points(graph: &Graph<'_>, coord: VarId) -> Expr {
    Expr::binary(Binary::Gt, graph.extent(coord), 0.into())
}

/// Takes out of a sum the factors and divisors that are the same for all its terms. A sum with guards keeps them, since it
/// may have no terms, and they may then be infinite.
fn take_constants(graph: &mut Graph<'_>, sum: &mut Stage) -> Vec<(Binary, Expr)> {
    let ([term], true) = (&mut sum.factors[..], sum.guards.is_empty()) else { return Vec::new() };
    let mut factors = Vec::new();
    while graph.depends_on(term, &sum.coords) {
        *term = match graph.operation(term).kind.clone() {
            ExprKind::Binary(Binary::Mul, a, b) if !graph.depends_on(&a, &sum.coords) => {
                factors.push((Binary::Mul, *a));
                *b
            }
            ExprKind::Binary(operator @ (Binary::Mul | Binary::Div), a, b) if graph.depends_on(&a, &sum.coords) => {
                factors.push((operator, *b));
                *a
            }
            ExprKind::Unary(Unary::Neg, a) => {
                factors.push((Binary::Mul, Expr::int(-1, a.ty.clone())));
                *a
            }
            _ => break,
        };
    }
    let (moving, constants): (Vec<_>, Vec<_>) =
        factors.into_iter().rev().partition(|(_, factor)| graph.depends_on(factor, &sum.coords));
    *term = moving
        .into_iter()
        .fold(term.clone(), |all, (operator, factor)| graph.value(Expr::binary(operator, all, factor)));
    constants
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
