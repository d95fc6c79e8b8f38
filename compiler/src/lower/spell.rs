//! Writes values out as statements, and launches the grids that compute the scratch tensors behind them.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{Coord, Expr, ExprKind, Location, Step, Stmt, TensorId, VarId};

use super::Unsupported;
use super::graph::{Graph, Values, element, held};
use super::stage::{Definition, Loop, Stage};
use crate::passes::draft::{Draft, Place, as_var};

/// A node of more operations than this gets a `let`, even if it has only one use.
const LARGEST_INLINED: usize = 48;

/// Some statements of a grid that is being written, and what stands for each coordinate and node after them.
#[derive(Clone)]
pub struct Block {
    pub at: Location,
    pub body: Vec<Stmt>,
    names: Values,
}

impl Block {
    pub fn new(at: Location) -> Self {
        Self { at, body: Vec::new(), names: Values::new() }
    }

    /// A block that stands at the end of this one.
    pub fn inner(&self) -> Self {
        Self { at: self.at, body: Vec::new(), names: self.names.clone() }
    }

    /// Says what stands for a coordinate, a marker or a node from here on.
    pub fn bind(&mut self, value: &Expr, name: Expr) {
        self.names.extend(as_var(value).map(|id| (id, name)));
    }
}

impl Graph<'_> {
    /// Declares coordinates in the op, for the statements of a block to use.
    pub fn declare(&mut self, block: &mut Block, coords: &[VarId]) -> Vec<Coord> {
        let declare = |&id: &VarId| {
            let (name, ty, extent) =
                (self.coordinate(id).name.clone(), self.at(id).ty, self.coordinate(id).extent.clone());
            let var = self.op.declare(&name, ty, false);
            block.names.insert(id, self.var(var));
            Coord { var, extent }
        };
        coords.iter().map(declare).collect()
    }

    /// Expressions for some values, with the `let`s that they need added to a block. They can run at any point at all,
    /// since each load that may leave its tensor is given an `else`.
    pub fn spell(&mut self, block: &mut Block, values: &[Expr]) -> Vec<Expr> {
        let (mut uses, mut needed) = (HashMap::<VarId, usize>::new(), Vec::new());
        let count = |expr: &Expr, uses: &mut HashMap<_, _>| {
            self.walk(expr, &mut |inner| as_var(inner).into_iter().for_each(|id| *uses.entry(id).or_default() += 1));
        };
        values.iter().for_each(|value| count(value, &mut uses));
        for (id, operation) in self.reach(values).into_iter().rev() {
            if uses.contains_key(&id) && !block.names.contains_key(&id) {
                count(&operation, &mut uses);
                needed.push((id, operation));
            }
        }
        for (id, operation) in needed.into_iter().rev() {
            let (expr, mut size) = (self.spell_operation(block, &operation), 0);
            self.walk(&expr, &mut |_| size += 1);
            let name = self.node(id).and_then(|node| node.name.clone());
            if uses[&id] == 1 && size <= LARGEST_INLINED || as_var(&expr).is_some() {
                block.names.insert(id, expr);
            } else {
                let var = self.op.declare(name.as_deref().unwrap_or("value"), held(&expr.ty), false);
                block.body.push(Stmt::Let(block.at, var, expr));
                block.names.insert(id, self.var(var));
            }
        }
        values.iter().map(|value| self.named(&block.names, value)).collect()
    }

    pub fn spell_one(&mut self, block: &mut Block, value: Expr) -> Expr {
        let value = self.value(value);
        self.spell(block, &[value]).swap_remove(0)
    }

    /// An operation whose operands have been spelled.
    fn spell_operation(&mut self, block: &mut Block, operation: &Expr) -> Expr {
        let place = self.source(operation).cloned();
        if let Some(stage) = place.as_ref().and_then(|place| self.inlined_at(place)) {
            let total = self.total(block, stage);
            return self.spell_one(block, total);
        }
        let may_stray = place.is_some_and(|place| !self.inside(&place).is_empty());
        let expr = self.named(&block.names, operation);
        self.speculative(expr, may_stray)
    }

    /// The stage that gives an element of an inlined tensor. It sums over coordinates of its own.
    fn inlined_at(&mut self, place: &Place) -> Option<Stage> {
        let mut stage = self.inlined.get(&place.view.tensor)?.clone();
        let twins: Vec<_> = stage.summed().iter().map(|&id| self.twin(id)).collect();
        let values = place.subscripts.iter().cloned().chain(self.points(&twins));
        let values = std::mem::replace(&mut stage.coords, twins).into_iter().zip(values).collect();
        self.substitute(stage.values_mut(), values);
        Some(stage)
    }

    fn named(&mut self, names: &Values, expr: &Expr) -> Expr {
        let at = self.op.at;
        self.rewrite(expr, &mut |rewriter, inner| match inner.kind {
            ExprKind::Volume(_) => Some(rewriter.hold(at, "count", inner.clone())),
            _ => names.get(&as_var(inner)?).cloned(),
        })
    }

    fn speculative(&self, mut expr: Expr, may_stray: bool) -> Expr {
        let zero = Expr::int(0, expr.ty.clone());
        match &mut expr.kind {
            ExprKind::Load(id, outside) => {
                *outside = may_stray.then(|| outside.take().unwrap_or(zero.clone().into()));
                let tensor = self.place(*id).view.tensor;
                if self.op.tensors[tensor.0].is_optional() {
                    let ty = zero.ty.clone();
                    return Expr::select(
                        Expr { kind: ExprKind::Present(tensor), ty: gk_ir::Type::BOOL },
                        expr,
                        zero,
                        ty,
                    );
                }
            }
            // The spec's own test for an optional tensor makes the one above needless.
            ExprKind::Select(condition, then, _) => match &then.kind {
                ExprKind::Select(inner, value, _) if inner == condition => *then = value.clone(),
                _ => {}
            },
            _ => {}
        }
        expr
    }

    /// Adds a store to a block.
    pub fn store(&mut self, block: &mut Block, place: &Place, value: Expr) {
        let values: Vec<_> = place.subscripts.iter().cloned().chain([value]).map(|item| self.value(item)).collect();
        let mut subscripts = self.spell(block, &values);
        let value = subscripts.swap_remove(place.subscripts.len());
        let access = self.access(block.at, Place { view: place.view, subscripts });
        block.body.push(Stmt::Store(block.at, access, value));
    }

    /// Declares a `var`, and gives it as a value.
    pub fn variable(&mut self, block: &mut Block, name: &str, first: Expr) -> (VarId, Expr) {
        let first = self.spell_one(block, first);
        let var = self.op.declare(name, held(&first.ty), true);
        block.body.push(Stmt::Let(block.at, var, first));
        (var, self.var(var))
    }

    /// Adds statements that run only where the guards hold.
    pub fn mask(&mut self, block: &mut Block, guards: &[Expr], build: impl FnOnce(&mut Self, &mut Block)) {
        let Some(condition) = Expr::all(guards.iter().cloned()) else { return build(self, block) };
        let (condition, mut inner) = (self.spell_one(block, condition), block.inner());
        build(self, &mut inner);
        block.body.push(Stmt::If(block.at, condition, inner.body, Vec::new()));
    }

    /// Launches a grid with one block over some coordinates.
    pub fn grid(&mut self, at: Location, coords: &[VarId], build: impl FnOnce(&mut Self, &mut Block)) {
        let mut block = Block::new(at);
        let coords = self.declare(&mut block, coords).into_iter().map(|coord| (coord, true)).collect();
        build(self, &mut block);
        self.launch(Draft::new(at, coords, block.body));
    }

    /// Computes those of some tensors that have a definition and are still to be computed.
    pub fn provide(&mut self, tensors: BTreeSet<TensorId>) -> Result<(), Unsupported> {
        for tensor in tensors {
            if let Some(stage) = self.inlined.get(&tensor) {
                self.provide(self.tensors_of(stage.values()))?;
                continue;
            }
            let Some(definition) = self.definitions.get(&tensor).cloned() else { continue };
            let own = match &definition {
                Definition::History(repeated) => repeated.carried.iter().map(|carried| carried.history).collect(),
                _ => vec![tensor],
            };
            if self.provided.contains(&tensor) {
                continue;
            }
            self.provided.extend(&own);
            self.provide(self.operands(&definition))?;
            self.steps.extend(own.into_iter().map(Step::Allocate));
            match definition {
                Definition::Reduction(stage) => self.gather(&[stage], None)?,
                Definition::History(repeated) => self.record(&repeated),
                Definition::Written(drafts) => drafts.into_iter().for_each(|draft| _ = self.launch(draft)),
            }
        }
        Ok(())
    }

    /// Runs a loop, and keeps what its variables hold on the way.
    fn record(&mut self, Loop { at, coords, turn, carried }: &Loop) {
        let points = self.points(coords);
        let entry = |history, position: Expr| element(history, [points.clone(), vec![position]].concat());
        self.grid(*at, coords, |graph, block| {
            let mut variables = Vec::new();
            for one in carried {
                let (var, value) = graph.variable(block, "state", one.first.clone());
                graph.store(block, &entry(one.history, 0.into()), value);
                variables.push(var);
            }
            let mut inner = block.inner();
            let range = graph.declare(&mut inner, &[*turn]);
            // Each new value must see the old values of the others.
            for (one, &var) in carried.iter().zip(&variables) {
                let old = graph.op.declare("before", one.current.ty.clone(), false);
                inner.body.push(Stmt::Let(*at, old, graph.var(var)));
                inner.bind(&one.current, graph.var(old));
            }
            let nexts: Vec<_> = carried.iter().map(|one| one.next.clone()).collect();
            for ((one, var), next) in carried.iter().zip(variables).zip(graph.spell(&mut inner, &nexts)) {
                inner.body.push(Stmt::Assign(*at, var, next));
                graph.store(&mut inner, &entry(one.history, graph.at(*turn) + 1.into()), graph.var(var));
            }
            block.body.push(Stmt::For(*at, range, inner.body));
        });
    }
}
