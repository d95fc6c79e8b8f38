//! Turns a grid's statements into one stage for each store.
//!
//! Masks become guards. An extent that differs from point to point becomes its greatest value and a guard. A reduction
//! becomes a load from scratch memory, and so does a variable that a loop carries.

use std::collections::BTreeSet;
use std::rc::Rc;

use gk_ir::{Binary, Coord, Dim, Expr, ExprKind, Location, Reduction, Stmt, TensorId, Term, Type, VarId};

use super::Unsupported;
use super::graph::{Graph, Values, element};
use super::stage::{Carried, Combine, Definition, Loop, Stage};
use crate::passes::draft::{Draft, Place};
use crate::passes::materialize::holder;
use crate::passes::polynomial::Polynomial;
use crate::passes::slice::Site;

/// A store, and those of its coordinates that belong to loops.
pub struct Store {
    pub stage: Stage,
    pub turns: Vec<VarId>,
}

/// What is round a statement.
#[derive(Clone, Default)]
struct Context {
    coords: Vec<VarId>,
    turns: Vec<VarId>,
    guards: Vec<Expr>,
}

struct Flattener<'g, 'a> {
    graph: &'g mut Graph<'a>,
    accumulated: &'g [TensorId],
    values: Values,
    stores: Vec<Store>,
}

impl Graph<'_> {
    /// The stores of a grid, in the order written.
    pub fn flatten(&mut self, draft: &Draft) -> Result<Vec<Store>, Unsupported> {
        let (values, stores) = Default::default();
        let mut flattener = Flattener { graph: self, accumulated: &draft.accumulated, values, stores };
        let coords: Vec<_> = draft.coords().into_iter().map(|(coord, _)| coord).collect();
        let context = flattener.enter(draft.at, &coords, &Context::default())?;
        flattener.block(&draft.body, &context)?;
        Ok(flattener.stores)
    }

    /// The least and the greatest that some index arithmetic can be, as host values.
    pub fn bounds(&self, at: Location, value: &Expr) -> Option<(Polynomial, Polynomial)> {
        self.range(&self.site(at, value), &Polynomial::of(value))
    }

    /// A place where the coordinates of a value are in scope.
    pub fn site(&self, at: Location, value: &Expr) -> Site {
        let coord = |var| (Coord { var, extent: self.coordinate(var).extent.clone() }, true);
        let coords = self.coords_of([value]).into_iter().map(coord).collect();
        Site { at, coords, before: Vec::new(), carried: BTreeSet::new() }
    }

    /// A host value that an extent is never above. Unlike [`Self::bounds`], it needs only one side of a `min`.
    fn greatest(&self, at: Location, extent: &Expr) -> Option<Expr> {
        if let Some((_, most)) = self.bounds(at, extent).filter(|_| extent.ty == Type::Index) {
            return Some(most.expr());
        }
        let greatest = |part: &Expr| self.greatest(at, part);
        match &self.operation(extent).kind {
            ExprKind::Int(literal) if extent.ty == Type::I64 => Some((*literal).into()),
            ExprKind::Binary(Binary::Min, a, b) => greatest(b).or_else(|| greatest(a)),
            ExprKind::Binary(Binary::Max, a, b) | ExprKind::Select(_, a, b) => {
                Some(Expr::binary(Binary::Max, greatest(a)?, greatest(b)?))
            }
            ExprKind::Binary(Binary::Add, a, b) if extent.ty == Type::Index => Some(greatest(a)? + greatest(b)?),
            ExprKind::Binary(Binary::Sub, a, b) if extent.ty == Type::Index => {
                Some(greatest(a)? - self.bounds(at, b)?.0.expr())
            }
            ExprKind::Cast(inner) if [Type::Index, Type::I64].contains(&inner.ty) => greatest(inner),
            _ => None,
        }
    }

    /// One coordinate that runs over the points of several, and what each of those is in terms of it.
    pub fn fuse(&mut self, coords: &[VarId]) -> (VarId, Values) {
        let name: String = coords.iter().map(|&id| self.coordinate(id).name.as_str()).collect();
        let extent = coords.iter().map(|&id| self.count(id)).reduce(|a, b| a * b).unwrap_or(1.into());
        let fused = self.along(&name, Dim::Size(extent));
        let parts = self.unravel(self.at(fused), coords);
        (fused, parts)
    }

    /// The values of some coordinates at a position in their row-major order.
    pub fn unravel(&mut self, mut position: Expr, coords: &[VarId]) -> Values {
        let mut parts = Values::new();
        for &id in coords.iter().skip(1).rev() {
            // An empty extent leaves no position to take apart, but a grid must still not divide by zero.
            let radix = Polynomial::apply(Binary::Max, &Polynomial::of(&self.extent(id)), &1.into()).expr();
            parts.insert(id, self.value(position.clone() % radix.clone()));
            position = self.value(position / radix);
        }
        parts.extend(coords.first().map(|&id| (id, position)));
        parts
    }
}

impl Flattener<'_, '_> {
    fn value(&mut self, expr: &Expr) -> Expr {
        self.graph.value_with(expr, &self.values)
    }

    fn enter(&mut self, at: Location, coords: &[Coord], outer: &Context) -> Result<Context, Unsupported> {
        let mut context = outer.clone();
        for Coord { var, extent } in coords {
            let gk_ir::Var { name, ty, .. } = self.graph.op.vars[var.0].clone();
            let extent = extent.as_ref().map(|extent| self.value(extent));
            let dim = match (&extent, ty) {
                (_, Type::Pack(pack)) => Dim::Pack(pack),
                (Some(extent), _) if *extent != 1.into() && self.graph.is_uniform(extent) => Dim::Size(extent.clone()),
                (Some(extent), _) if *extent != 1.into() => {
                    let message = format!("only a tensor says how far `{name}` runs");
                    let hint = "put a size above it, as in `min(length, N)`";
                    Dim::Size(self.graph.greatest(at, extent).ok_or_else(|| Unsupported::new(at, message, hint))?)
                }
                _ => {
                    self.values.insert(*var, 0.into());
                    continue;
                }
            };
            let id = self.graph.along(&name, dim);
            self.values.insert(*var, self.graph.at(id));
            context.coords.push(id);
            // Each side of a `min` is a guard of its own, which may use fewer coordinates than the whole.
            let mut limits = Vec::from_iter(extent);
            while let Some(limit) = limits.pop() {
                let guard = self.graph.value(Expr::binary(Binary::Lt, self.graph.at(id), limit.clone()));
                match limit.kind {
                    ExprKind::Binary(Binary::Min, a, b) if !guard.is_literal() => limits.extend([*a, *b]),
                    _ => context.guards.extend(self.graph.conjuncts(&guard)),
                }
            }
        }
        Ok(context)
    }

    fn block(&mut self, body: &[Stmt], context: &Context) -> Result<(), Unsupported> {
        body.iter().try_for_each(|stmt| self.statement(stmt, context))
    }

    fn statement(&mut self, stmt: &Stmt, context: &Context) -> Result<(), Unsupported> {
        match stmt {
            Stmt::Let(_, id, value) | Stmt::Assign(_, id, value) => {
                let (name, value) = (self.graph.op.vars[id.0].name.clone(), self.value(value));
                self.graph.name(&value, &name);
                self.values.insert(*id, value);
            }
            Stmt::Store(at, id, value) => {
                let Place { view, subscripts } = self.graph.place(*id).clone();
                let place = Place { view, subscripts: subscripts.iter().map(|item| self.value(item)).collect() };
                let combine = if self.accumulated.contains(&view.tensor) { Combine::Add } else { Combine::Store };
                let Context { coords, turns, guards } = context.clone();
                let stage = Stage { at: *at, coords, guards, place, combine, factors: vec![self.value(value)] };
                let stage = self.with_its_sum(stage);
                self.stores.push(Store { stage, turns });
            }
            Stmt::If(_, condition, then, otherwise) => {
                let (condition, assigned) = (self.value(condition), Stmt::assigned_outside(std::slice::from_ref(stmt)));
                let before: Vec<_> = assigned.iter().map(|id| (*id, self.values[id].clone())).collect();
                self.side(&condition, then, context)?;
                let chosen: Vec<_> = before.into_iter().flat_map(|(id, old)| self.values.insert(id, old)).collect();
                self.side(&!condition.clone(), otherwise, context)?;
                for (id, chosen) in assigned.into_iter().zip(chosen) {
                    let ty = self.graph.op.vars[id.0].ty.clone();
                    let value = self.graph.value(Expr::select(condition.clone(), chosen, self.values[&id].clone(), ty));
                    self.values.insert(id, value);
                }
            }
            Stmt::Grid(at, coords, body) => {
                let inner = self.enter(*at, coords, context)?;
                self.block(body, &inner)?;
            }
            Stmt::For(at, coords, body) => self.repeat(*at, coords, body, context)?,
            Stmt::Reduce(at, id, Reduction { coords, body, term }) => {
                let inner = self.enter(*at, coords, context)?;
                self.block(body, &inner)?;
                let stage = Stage {
                    at: *at,
                    coords: inner.coords[context.coords.len()..].into(),
                    guards: inner.guards[context.guards.len()..].into(),
                    place: element(TensorId(0), Vec::new()),
                    combine: match term {
                        Term::Sum(_) | Term::Dot(..) => Combine::Add,
                        Term::Max(_) => Combine::Max,
                        Term::Min(_) => Combine::Min,
                    },
                    factors: term.exprs().into_iter().map(|factor| self.value(factor)).collect(),
                };
                let name = self.graph.op.vars[id.0].name.clone();
                let value = self.graph.reduce(&name, stage)?;
                self.values.insert(*id, value);
            }
        }
        Ok(())
    }

    fn side(&mut self, condition: &Expr, body: &[Stmt], outer: &Context) -> Result<(), Unsupported> {
        let (mut context, condition) = (outer.clone(), self.graph.value(condition.clone()));
        context.guards.extend(self.graph.conjuncts(&condition));
        self.block(body, &context)
    }

    /// Adding a sum is adding each of its terms, which needs no scratch memory.
    fn with_its_sum(&mut self, mut stage: Stage) -> Stage {
        let Some(place) = self.graph.source(&stage.factors[0]).filter(|_| stage.combine == Combine::Add) else {
            return stage;
        };
        let Some(Definition::Reduction(sum)) = self.graph.definitions.get(&place.view.tensor) else { return stage };
        if sum.combine != Combine::Add {
            return stage;
        }
        let (mut sum, subscripts) = (sum.clone(), place.subscripts.clone());
        stage.coords.extend(&sum.coords[subscripts.len()..]);
        let values = sum.coords.iter().copied().zip(subscripts).collect();
        self.graph.substitute(sum.values_mut(), values);
        stage.guards.extend(sum.guards);
        Stage { factors: sum.factors, ..stage }
    }

    fn repeat(&mut self, at: Location, coords: &[Coord], body: &[Stmt], outer: &Context) -> Result<(), Unsupported> {
        let (mut context, variables) = (self.enter(at, coords, outer)?, Stmt::assigned_outside(body));
        let own = context.coords.split_off(outer.coords.len());
        if variables.is_empty() || own.is_empty() {
            context.coords.extend(&own);
            context.turns.extend(own);
            return self.block(body, &context);
        }
        if coords.iter().any(|coord| coord.extent.is_none()) {
            return Err(Unsupported::new(
                at,
                "this loop over a pack changes a `var`",
                "use a reduction, such as `sum`",
            ));
        }
        let (turn, parts) = if let [only] = own[..] { (only, Values::new()) } else { self.graph.fuse(&own) };
        for Coord { var, .. } in coords {
            let value = self.graph.value_with(&self.values[var], &parts);
            self.values.insert(*var, value);
        }
        self.graph.substitute(&mut context.guards, parts);
        context.coords.push(turn);
        context.turns.push(turn);

        let (length, mut carried) = (self.graph.count(turn), Vec::new());
        let dims = [self.graph.shape(at, &outer.coords)?, vec![Dim::Size(length.clone() + 1.into())]].concat();
        for id in &variables {
            let gk_ir::Var { name, ty, .. } = self.graph.op.vars[id.0].clone();
            let history = self.graph.scratch(&format!("{name}_history"), holder(&ty), dims.clone());
            let current = self.graph.load(at, element(history, self.graph.points(&context.coords)));
            let first = self.graph.storable(self.values[id].clone());
            self.values.insert(*id, self.graph.restored(current.clone(), &ty));
            carried.push(Carried { history, next: current.clone(), current, first });
        }
        self.block(body, &context)?;
        let runs = Expr::all(context.guards.split_off(outer.guards.len())).unwrap_or(Expr::int(1, Type::BOOL));
        for (id, Carried { history, current, next, .. }) in variables.iter().zip(&mut carried) {
            let changed = self.graph.storable(self.values[id].clone());
            *next = self.graph.value(Expr::select(runs.clone(), changed, current.clone(), current.ty.clone()));
            let end = [self.graph.points(&outer.coords), vec![length.clone()]].concat();
            let (last, ty) = (self.graph.load(at, element(*history, end)), self.graph.op.vars[id.0].ty.clone());
            self.values.insert(*id, self.graph.restored(last, &ty));
        }
        self.define(Loop { at, coords: outer.coords.clone(), turn, carried })
    }

    fn define(&mut self, repeated: Loop) -> Result<(), Unsupported> {
        let histories: BTreeSet<_> = repeated.carried.iter().map(|carried| carried.history).collect();
        let others = &self.graph.tensors_of(repeated.values()) - &histories;
        if !self.graph.ancestors(others).is_disjoint(&histories) {
            let message = "this loop changes a `var` by a reduction or an inner loop that uses that `var`";
            let hint = "join nested loops as `for i in M, j in N`, and keep reductions apart from what a loop carries";
            return Err(Unsupported::new(repeated.at, message, hint));
        }
        let definition = Definition::History(Rc::new(repeated));
        self.graph.definitions.extend(histories.into_iter().map(|history| (history, definition.clone())));
        Ok(())
    }
}
