//! A forward op that also gives the results of its reductions, so that its gradients need not compute them again.
//!
//! Those are a norm's statistics, and the totals that go through a nonlinear epilogue. Pointwise work, and a sum over a
//! window, are cheaper to repeat than to store.

use std::collections::BTreeSet;

use gk_ir::{
    Binary, Coord, DType, Dim, Elem, Expr, GridId, Location, Op, Role, Step, Stmt, Tensor, TensorId, Type, Var, VarId,
};

use super::signature::{unused_name, with_floats};
use super::{Request, derive};
use crate::lower::graph::{Graph, element};
use crate::passes::draft::{Draft, Place};
use crate::passes::materialize::holder;

/// The op with more outputs after its own, which are for [`Request::saved`]. `None` if nothing is worth saving.
pub fn saving(op: &Op, request: &Request) -> Option<Op> {
    let (trial, offers) = with_outputs(op, request, |_| true).filter(|(_, offers)| offers.contains(&Offer::Result))?;
    let outputs: Vec<_> =
        request.outputs.iter().copied().filter(|id| trial.holds_floats(&trial.tensors[id.0].elem)).collect();
    let needed = |given: Vec<usize>| {
        let saved = given.iter().map(|offer| trial.outputs[op.outputs.len() + offer]).collect();
        let derived = derive(&trial, &Request { outputs: outputs.clone(), saved, ..request.clone() }).ok()?;
        let parameters = derived.inputs().skip(outputs.len() + op.inputs().count());
        let read = given.into_iter().zip(parameters).filter(|(_, parameter)| derived.reads(*parameter));
        Some(BTreeSet::from_iter(read.map(|(offer, _)| offer)))
    };
    let results = (0..offers.len()).filter(|&offer| offers[offer] == Offer::Result);
    let alone = needed(results.collect()).filter(|needed| !needed.is_empty())?;
    // A copy is kept only where it stands in for a result.
    let mixed = needed((0..offers.len()).collect()).filter(|mixed| !alone.is_subset(mixed));
    let needed = mixed.unwrap_or(alone);
    Some(with_outputs(op, request, |offer| needed.contains(&offer))?.0)
}

/// What can be saved.
#[derive(Clone, Copy, PartialEq)]
enum Offer {
    /// The results of a reduction.
    Result,
    /// A copy of an output, which the caller may change. That of attention is half the size of the totals behind it.
    Copy,
}

/// The op with an output for each offer whose number `is_wanted`, and all the offers.
fn with_outputs(forward: &Op, request: &Request, is_wanted: impl Fn(usize) -> bool) -> Option<(Op, Vec<Offer>)> {
    let (name, signature) = (format!("{}_saving", forward.name), with_floats(forward, &request.floats));
    let mut op = Op { name, private: true, batch: None, ..signature };
    let mut graph = Graph::new(&mut op, &forward.steps);
    let first = forward.steps.iter().position(Step::launches)?;
    let late =
        forward.steps[first..].iter().filter_map(|step| if let Step::Let(_, id, _) = step { Some(*id) } else { None });
    let mut saver = Saver { graph: &mut graph, is_wanted: &is_wanted, late: late.collect(), offers: Vec::new() };
    saver.steps(forward, &forward.steps, true)?;
    let (offers, mut steps) = (saver.offers, std::mem::take(&mut graph.steps));
    steps.splice(first..first, op.outputs[forward.outputs.len()..].iter().copied().map(Step::Allocate));
    Some((Op { steps, ..op }, offers))
}

struct Saver<'s, 'a> {
    graph: &'s mut Graph<'a>,
    is_wanted: &'s dyn Fn(usize) -> bool,
    /// The host values that are not known by the time that outputs are made.
    late: BTreeSet<VarId>,
    offers: Vec<Offer>,
}

impl Saver<'_, '_> {
    /// `None` for an op that has been lowered, and has lost its scatters.
    fn steps(&mut self, forward: &Op, steps: &[Step], is_sure: bool) -> Option<()> {
        for step in steps {
            match step {
                Step::Launch(GridId(grid)) => {
                    let mut draft = self.graph.open(&forward.grids[*grid]);
                    if is_sure {
                        let (whole, coords) = (draft.clone(), draft.coords().into_iter().map(|(coord, _)| coord));
                        self.block(&whole, &mut draft.body, &Vec::from_iter(coords));
                    }
                    self.graph.launch(draft);
                }
                Step::If(at, condition, then, otherwise) => {
                    let outer = std::mem::take(&mut self.graph.steps);
                    let [then, otherwise] = [then, otherwise]
                        .map(|side| self.steps(forward, side, false).map(|()| std::mem::take(&mut self.graph.steps)));
                    self.graph.steps = [outer, vec![Step::If(*at, condition.clone(), then?, otherwise?)]].concat();
                }
                Step::Prove(_) => return None,
                other => self.graph.steps.push(other.clone()),
            }
        }
        Some(())
    }

    /// Adds stores to statements that run once for each point of `coords`.
    fn block(&mut self, draft: &Draft, body: &mut Vec<Stmt>, coords: &[Coord]) {
        let is_known =
            |extent: &Expr| self.graph.is_uniform(extent) && self.graph.variables(extent).is_disjoint(&self.late);
        let packs = coords.iter().filter(|coord| coord.extent.is_none()).count();
        if packs > 1 || !coords.iter().flat_map(|coord| &coord.extent).all(is_known) {
            return;
        }
        let mut added = Vec::new();
        let beside = body.iter().find_map(|stmt| self.like_its_output(draft, body, stmt));
        for stmt in body.iter() {
            match stmt {
                &Stmt::Reduce(at, result, _) if self.can_save(draft, result) => {
                    let Var { name, ty, .. } = self.graph.op.vars[result.0].clone();
                    let (tensor, subscripts) = beside.clone().unwrap_or_else(|| self.row_major(coords));
                    let tensor = Tensor { name: format!("{name}s"), elem: holder(&ty), ..tensor };
                    added.extend(self.offer(Offer::Result, at, (tensor, subscripts), self.graph.var(result)));
                }
                Stmt::Store(at, _, value) if self.graph.op.is_float(&value.ty) => {
                    let copy = self.like_its_output(draft, body, stmt);
                    added.extend(copy.and_then(|copy| self.offer(Offer::Copy, *at, copy, value.clone())));
                }
                _ => {}
            }
        }
        for stmt in body.iter_mut() {
            if let Stmt::Grid(_, own, inner) = stmt {
                self.block(draft, inner, &[coords, own].concat());
            }
        }
        body.extend(added);
    }

    /// Makes an output and gives the store to it, if it is wanted.
    fn offer(&mut self, offer: Offer, at: Location, (tensor, subscripts): Target, value: Expr) -> Option<Stmt> {
        self.offers.push(offer);
        (self.is_wanted)(self.offers.len() - 1).then_some(())?;
        let op = &mut *self.graph.op;
        op.tensors.push(Tensor { name: unused_name(op, tensor.name), ..tensor });
        let output = *op.outputs.push_mut(TensorId(op.tensors.len() - 1));
        Some(Stmt::Store(at, self.graph.access(at, element(output, subscripts)), value))
    }

    fn can_save(&self, draft: &Draft, result: VarId) -> bool {
        let is_float = self.graph.op.is_float(&self.graph.op.vars[result.0].ty);
        is_float && self.graph.unused_coords(draft, result).is_empty() && !self.is_window(draft, result)
    }

    /// Whether a reduction is no `dot`, and each of its coordinates shares a subscript with one from outside it.
    fn is_window(&self, draft: &Draft, result: VarId) -> bool {
        let Some((outside, reduction)) = draft.find(result) else { return false };
        let (inside, mut sliding) = (outside.clone().inside(reduction), BTreeSet::new());
        let whole = Stmt::Reduce(outside.at, result, reduction.clone());
        self.graph.walk_body(std::slice::from_ref(&whole), &mut |expr| {
            for subscript in self.graph.source(expr).iter().flat_map(|place| &place.subscripts) {
                let (_, used) = self.graph.slice(&inside.before, subscript);
                if used.iter().any(|&id| outside.blocked(id).is_some()) {
                    sliding.extend(used);
                }
            }
        });
        !whole.is_dot() && reduction.coords.iter().all(|coord| sliding.contains(&coord.var))
    }

    /// A tensor like the output that a statement of a body stores to, if no load and no `var` has a say in where it stores.
    fn like_its_output(&self, draft: &Draft, body: &[Stmt], stmt: &Stmt) -> Option<Target> {
        let Stmt::Store(_, id, _) = stmt else { return None };
        let (Place { view, subscripts }, op) = (self.graph.place(*id), &self.graph.op);
        let (needed, _) =
            self.graph.slice(&[&draft.body, body].concat(), &Expr::all(subscripts.clone()).unwrap_or(0.into()));
        let mut is_fixed = body.chunks(1).all(|stmt| Stmt::assigned_outside(stmt).is_empty());
        let mut note = |expr: &Expr| is_fixed &= self.graph.source(expr).is_none();
        self.graph.walk_body(&needed, &mut note);
        subscripts.iter().for_each(|subscript| self.graph.walk(subscript, &mut note));
        let is_plain = op.outputs.contains(&view.tensor) && view.mirror.is_none() && draft.accumulated.is_empty();
        (is_fixed && is_plain).then(|| (op.tensors[view.tensor.0].clone(), subscripts.clone()))
    }

    fn row_major(&self, coords: &[Coord]) -> Target {
        let dim = |coord: &Coord| match (&coord.extent, &self.graph.op.vars[coord.var.0].ty) {
            (_, Type::Pack(pack)) => Dim::Pack(*pack),
            (Some(extent), _) if self.graph.is_size(extent) => Dim::Size(extent.clone()),
            (extent, _) => Dim::Size(Expr::binary(Binary::Max, extent.clone().unwrap_or(0.into()), 0.into())),
        };
        let (dims, role) = (coords.iter().map(dim).collect(), Role::Fresh { like: None, fill: None });
        let tensor = Tensor { name: String::new(), elem: Elem::Fixed(DType::F32), dims, role };
        (tensor, coords.iter().map(|coord| self.graph.var(coord.var)).collect())
    }
}

/// A tensor to make, and the subscripts at which a point stores to it.
type Target = (Tensor, Vec<Expr>);
