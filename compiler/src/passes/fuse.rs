//! Joins a grid that stores a `dot`'s results in scratch memory to the next one, if all that does is to reduce them.
//!
//! The joined grid has the `dot` inside its reductions, where a sweep can fold each tile without storing it. The two grids
//! remain as its form [`Form::APART`], which the CPU device runs and the other passes rewrite too.

use std::collections::{BTreeSet, HashMap};
use std::slice;

use gk_ir::{Coord, Dim, Expr, ExprKind, Form, Grid, GridId, Op, Role, Step, Stmt, TensorId, Type, VarId};

use super::Recipe;
use super::draft::{Draft, Rewriter, as_var};
use super::slice::stores;

/// Puts a joined grid in the place of each pair that can be one.
pub fn fuse(op: &mut Op) {
    let launch =
        |(position, step): (usize, &Step)| if let Step::Launch(id) = step { Some((position, *id)) } else { None };
    let launches: Vec<_> = op.steps.iter().enumerate().filter_map(launch).collect();
    for pair in launches.windows(2).rev() {
        let [(start, first), (end, second)] = [pair[0], pair[1]];
        let is_quiet = |step: &Step| matches!(step, Step::Let(..) | Step::Require(..) | Step::Allocate(_));
        if op.steps.get(end) != Some(&Step::Launch(second)) || !op.steps[start + 1..end].iter().all(is_quiet) {
            continue;
        }
        let Some(scratch) = link(op, first, second) else { continue };
        let Some(joined) = join(op, first, second, scratch) else { continue };
        let steps = vec![Step::Allocate(scratch), Step::Launch(first), Step::Launch(second)];
        op.forms.push(Form { of: joined, name: Form::APART.into(), steps, singles: Vec::new() });
        op.steps[end] = Step::Launch(joined);
        op.steps.remove(start);
    }
    let moved: Vec<_> = op.forms.iter().map(|form| form.steps[0].clone()).collect();
    op.steps.retain(|step| !moved.contains(step));
}

/// The scratch tensor that alone ties two grids together, and that no other grid uses.
fn link(op: &Op, first: GridId, second: GridId) -> Option<TensorId> {
    let [a, b] = [first, second].map(|id| &op.grids[id.0]);
    let used = |grid: &Grid| -> BTreeSet<_> { grid.views.iter().map(|view| view.tensor).collect() };
    let stored = |grid: &Grid| -> BTreeSet<_> { grid.stores().into_iter().map(|id| grid.tensor(id)).collect() };
    let [scratch] = Vec::from_iter(&stored(a) & &used(b))[..] else { return None };
    let users = op.grids.iter().filter(|grid| used(grid).contains(&scratch)).count();
    let is_private =
        matches!(op.tensors[scratch.0].role, Role::Fresh { .. }) && !op.outputs.contains(&scratch) && users == 2;
    let is_plain = |grid: &Grid| {
        grid.rewritten().is_empty() && grid.tunes.is_empty() && grid.views.iter().all(|v| v.mirror.is_none())
    };
    let is_free = stored(b).is_disjoint(&used(a)) && is_plain(a) && is_plain(b);
    (is_private && is_free && op.steps.contains(&Step::Allocate(scratch))).then_some(scratch)
}

fn join(op: &mut Op, first: GridId, second: GridId, scratch: TensorId) -> Option<GridId> {
    let ([a, b], declared) = ([first, second].map(|id| op.grids[id.0].clone()), op.vars.len());
    let mut rewriter = Rewriter::new(op, a.captures.iter().chain(&b.captures).copied().collect(), Recipe::default());
    let (producer, consumer) = (rewriter.open(&a), rewriter.open(&b));
    let Some(joined) = rewriter.fused(producer, consumer, scratch) else {
        op.vars.truncate(declared);
        return None;
    };
    rewriter.launch(joined);
    // The form is planned from what a launch of the joined grid knows.
    let grid = op.grids.last_mut()?;
    grid.captures = Vec::from_iter(BTreeSet::from_iter(a.captures.iter().chain(&b.captures).copied()));
    let missing: Vec<_> = a.views.iter().chain(&b.views).filter(|view| view.tensor != scratch).collect();
    for view in missing {
        if !grid.views.contains(view) {
            grid.views.push(*view);
        }
    }
    Some(GridId(op.grids.len() - 1))
}

/// A grid that stores one value to each element of a scratch tensor.
struct Producer {
    /// The coordinate of each of the tensor's dimensions.
    coords: Vec<Coord>,
    /// The body without that store.
    body: Vec<Stmt>,
    value: Expr,
}

impl Rewriter<'_> {
    fn fused(&mut self, first: Draft, mut second: Draft, scratch: TensorId) -> Option<Draft> {
        let producer = self.producer(first, scratch)?;
        let (outer, mut nested) = (second.coords(), None);
        for stmt in &mut second.body {
            let loads = self.loads_of(stmt, scratch);
            let Some(load) = loads.first() else { continue };
            let (Stmt::Reduce(at, _, reduction), ExprKind::Load(id, _)) = (stmt, &load.kind) else { return None };
            // The load must give each point of the two sets of coordinates an element of its own.
            let mut free: Vec<_> = outer.iter().map(|(coord, _)| coord).chain(&reduction.coords).collect();
            let mut names = HashMap::new();
            for (subscript, own) in self.place(*id).subscripts.iter().zip(&producer.coords) {
                let is_it = |coord: &&Coord| Some(coord.var) == as_var(subscript) && coord.extent == own.extent;
                names.insert(own.var, free.remove(free.iter().position(is_it)?).var);
            }
            if free.iter().any(|coord| coord.extent != Some(1.into())) || loads.iter().any(|other| other != load) {
                return None;
            }
            if nested.is_none() && producer.body.iter().any(stores) {
                let is_inner = |own: &&Coord| reduction.coords.iter().any(|coord| coord.var == names[&own.var]);
                let mut inner: Vec<_> = producer.coords.iter().filter(is_inner).cloned().collect();
                inner.sort_by_key(|own| reduction.coords.iter().position(|coord| coord.var == names[&own.var]));
                let body = self.needed(&producer.body, &mut BTreeSet::new(), true);
                nested = Some(self.renamed(vec![Stmt::Grid(*at, inner, body)], names.clone()));
            }
            let (mut body, _) = self.slice(&producer.body, &producer.value);
            let value = self.op.declare(&self.op.tensors[scratch.0].name.clone(), producer.value.ty.clone(), false);
            body.push(Stmt::Let(*at, value, producer.value.clone()));
            let body = self.renamed(body, names);
            let value = self.var(body.last()?.declared()?);
            let mut rule = |_: &mut Self, expr: &Expr| (expr == load).then(|| value.clone());
            self.rewrite_body(&mut reduction.body, &mut rule);
            reduction.term.exprs_mut().into_iter().for_each(|term| *term = self.rewrite(term, &mut rule));
            reduction.body.splice(..0, body);
        }
        second.body.splice(..0, nested.into_iter().flatten());
        Some(second)
    }

    fn producer(&mut self, mut draft: Draft, scratch: TensorId) -> Option<Producer> {
        self.simplify(&mut draft);
        let is_it = |stmt: &mut Stmt| matches!(stmt, Stmt::Store(_, id, _) if self.place(*id).view.tensor == scratch);
        let own: Vec<_> = draft.body.extract_if(.., is_it).collect();
        let [Stmt::Store(_, id, value)] = &own[..] else { return None };
        let is_straight =
            |stmt: &Stmt| matches!(stmt, Stmt::Store(..)) || stmt.declared().is_some_and(|id| !self.is_mutable(id));
        if !draft.body.iter().all(is_straight) || !draft.body.iter().any(|stmt| self.is_product(stmt)) {
            return None;
        }
        let (tensor, mut free, mut coords) = (&self.op.tensors[scratch.0], draft.coords(), Vec::new());
        for (subscript, dim) in self.place(*id).subscripts.iter().zip(&tensor.dims) {
            let Dim::Size(size) = dim else { return None };
            let is_it = |(coord, _): &(Coord, bool)| {
                Some(coord.var) == as_var(subscript) && coord.extent.as_ref() == Some(size)
            };
            coords.push(free.remove(free.iter().position(is_it)?).0);
        }
        let value = value.clone().cast(Type::Value(tensor.elem.clone()));
        (free.is_empty() && self.op.holds_floats(&tensor.elem)).then_some(Producer { coords, body: draft.body, value })
    }

    fn loads_of(&self, stmt: &Stmt, tensor: TensorId) -> Vec<Expr> {
        let mut found = Vec::new();
        self.walk_body(slice::from_ref(stmt), &mut |expr| {
            if matches!(expr.kind, ExprKind::Load(id, _) if self.place(id).view.tensor == tensor) {
                found.push(expr.clone());
            }
        });
        found
    }

    /// Statements with new variables for those that they declare, and with some others renamed.
    pub(crate) fn renamed(&mut self, mut body: Vec<Stmt>, mut names: HashMap<VarId, VarId>) -> Vec<Stmt> {
        let mut renew = |op: &mut Op, id: &mut VarId| {
            op.vars.push(op.vars[id.0].clone());
            names.insert(std::mem::replace(id, VarId(op.vars.len() - 1)), *id);
        };
        for stmt in &mut body {
            stmt.walk_mut(&mut |inner| {
                inner.coords_mut().iter_mut().for_each(|coord| renew(self.op, &mut coord.var));
                if let Stmt::Let(_, id, _) | Stmt::Reduce(_, id, _) = inner {
                    renew(self.op, id);
                }
            });
        }
        for stmt in &mut body {
            stmt.walk_mut(&mut |inner| {
                if let Stmt::Assign(_, id, _) = inner {
                    *id = names[id];
                }
            });
        }
        self.rewrite_body(&mut body, &mut |_, expr| Some(Expr::var(*names.get(&as_var(expr)?)?, expr.ty.clone())));
        body
    }
}
