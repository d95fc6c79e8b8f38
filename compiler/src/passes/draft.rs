//! A grid while it is being rewritten, and the state that the passes share.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{
    Access, AccessId, Axis, Coord, Elem, Expr, ExprKind, Grid, GridId, Location, Op, Step, Stmt, Sweep, TensorId, Tune,
    Type, VarId, View, ViewId,
};

use super::materialize::Computation;
use super::{Recipe, Rewrite};

/// A grid whose accesses are the [`Rewriter`]'s, so that statements can be copied from one draft to another.
#[derive(Clone)]
pub struct Draft {
    pub at: Location,
    pub axes: Vec<Axis>,
    pub tunes: Vec<Tune>,
    pub accumulated: Vec<TensorId>,
    pub scans: Vec<VarId>,
    pub sweep: Option<Sweep>,
    pub body: Vec<Stmt>,
}

/// What an access reaches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub view: View,
    pub subscripts: Vec<Expr>,
}

/// Adds grids to an op, and gathers the host steps that run them: those of one form, or of a lowered op.
pub struct Rewriter<'a> {
    pub op: &'a mut Op,
    pub recipe: Recipe,
    /// The form so far.
    pub steps: Vec<Step>,
    pub rewrites: BTreeSet<Rewrite>,
    /// What each scratch tensor so far holds.
    pub computed: Vec<(Computation, TensorId)>,
    /// How many scratch tensors have been started on.
    pub scratches: usize,
    /// The strides that the form requires to be positive.
    pub strides: Vec<Expr>,
    /// The types that it requires to be f32.
    pub singles: BTreeSet<Elem>,
    host: BTreeSet<VarId>,
    /// By access. Equal places have one number, so that equal loads are equal expressions.
    places: Vec<(Location, Place)>,
    numbers: HashMap<Place, AccessId>,
}

/// Gives the expression to put in the place of one, or `None` to go on to those inside it.
pub type Rule<'r, 'a> = &'r mut dyn FnMut(&mut Rewriter<'a>, &Expr) -> Option<Expr>;

impl Draft {
    /// A grid over these coordinates, each with whether it is blocked.
    pub fn new(at: Location, coords: Vec<(Coord, bool)>, body: Vec<Stmt>) -> Self {
        let (blocked, unblocked): (Vec<_>, Vec<_>) = coords.into_iter().partition(|(_, blocked)| *blocked);
        let mut axes: Vec<_> = unblocked.into_iter().map(|(coord, _)| axis(vec![coord], false)).collect();
        axes.extend((!blocked.is_empty()).then(|| axis(blocked.into_iter().map(|(coord, _)| coord).collect(), true)));
        Self { at, axes, tunes: Vec::new(), accumulated: Vec::new(), scans: Vec::new(), sweep: None, body }
    }

    /// Each coordinate, and whether it is blocked.
    pub fn coords(&self) -> Vec<(Coord, bool)> {
        self.axes.iter().flat_map(|axis| axis.coords.iter().map(|coord| (coord.clone(), axis.blocked))).collect()
    }
}

pub fn axis(coords: Vec<Coord>, blocked: bool) -> Axis {
    Axis { coords, blocked, by: None }
}

impl<'a> Rewriter<'a> {
    pub fn new(op: &'a mut Op, host: BTreeSet<VarId>, recipe: Recipe) -> Self {
        let (steps, rewrites, computed, strides, singles, places, numbers) = Default::default();
        Self { op, recipe, steps, rewrites, computed, scratches: 0, strides, singles, host, places, numbers }
    }

    pub fn open(&mut self, grid: &Grid) -> Draft {
        let Grid { at, axes, tunes, accumulated, scans, sweep, mut body, .. } = grid.clone();
        for stmt in &mut body {
            stmt.walk_mut(&mut |inner| {
                inner.exprs_mut().into_iter().for_each(|expr| self.import(expr, grid));
                if let Stmt::Store(_, id, _) = inner {
                    *id = self.import_access(*id, grid);
                }
            });
        }
        Draft { at, axes, tunes, accumulated, scans, sweep, body }
    }

    fn import(&mut self, expr: &mut Expr, grid: &Grid) {
        expr.children_mut().into_iter().for_each(|child| self.import(child, grid));
        if let ExprKind::Load(id, _) = &mut expr.kind {
            *id = self.import_access(*id, grid);
        }
    }

    fn import_access(&mut self, id: AccessId, grid: &Grid) -> AccessId {
        let Access { at, view, mut subscripts } = grid.accesses[id.0].clone();
        subscripts.iter_mut().for_each(|subscript| self.import(subscript, grid));
        self.access(at, Place { view: grid.views[view.0], subscripts })
    }

    pub fn finish(self) -> (Vec<Step>, BTreeSet<Rewrite>) {
        (self.steps, self.rewrites)
    }

    pub fn place(&self, id: AccessId) -> &Place {
        &self.places[id.0].1
    }

    pub fn location(&self, id: AccessId) -> Location {
        self.places[id.0].0
    }

    pub fn access(&mut self, at: Location, place: Place) -> AccessId {
        *self.numbers.entry(place).or_insert_with_key(|place| {
            self.places.push((at, place.clone()));
            AccessId(self.places.len() - 1)
        })
    }

    pub fn var(&self, id: VarId) -> Expr {
        Expr::var(id, self.op.vars[id.0].ty.clone())
    }

    pub fn is_mutable(&self, id: VarId) -> bool {
        self.op.vars[id.0].mutable
    }

    pub fn is_host(&self, id: VarId) -> bool {
        self.host.contains(&id)
    }

    /// Names a host integer, unless it is a name or a literal already.
    pub fn hold(&mut self, at: Location, name: &str, value: Expr) -> Expr {
        if matches!(value.kind, ExprKind::Var(_) | ExprKind::Int(_)) {
            return value;
        }
        let id = self.op.declare(name, Type::Index, false);
        self.host.insert(id);
        self.steps.push(Step::Let(at, id, value));
        self.var(id)
    }

    /// Calls `visit` on an expression and on all inside it, subscripts too.
    pub fn walk(&self, expr: &Expr, visit: &mut dyn FnMut(&Expr)) {
        expr.walk(&mut |inner| {
            visit(inner);
            if let ExprKind::Load(id, _) = inner.kind {
                self.place(id).subscripts.iter().for_each(|subscript| self.walk(subscript, visit));
            }
        });
    }

    /// The same for each expression in some statements, at any depth.
    pub fn walk_body(&self, body: &[Stmt], visit: &mut dyn FnMut(&Expr)) {
        for stmt in body {
            stmt.walk(&mut |inner| self.own_exprs(inner).into_iter().for_each(|expr| self.walk(expr, visit)));
        }
    }

    /// The expressions directly in a statement, a store's subscripts too.
    pub fn own_exprs<'s>(&'s self, stmt: &'s Stmt) -> Vec<&'s Expr> {
        let subscripts = if let Stmt::Store(_, id, _) = stmt { &self.place(*id).subscripts[..] } else { &[] };
        stmt.exprs().into_iter().chain(subscripts).collect()
    }

    pub fn variables(&self, expr: &Expr) -> BTreeSet<VarId> {
        let mut found = BTreeSet::new();
        self.walk(expr, &mut |inner| found.extend(as_var(inner)));
        found
    }

    pub fn variables_in(&self, body: &[Stmt]) -> BTreeSet<VarId> {
        let mut found = BTreeSet::new();
        self.walk_body(body, &mut |inner| found.extend(as_var(inner)));
        found
    }

    /// Whether an expression reads no tensor, and no variable but the host's and those `allowed`.
    pub fn follows_from(&self, expr: &Expr, allowed: impl Fn(VarId) -> bool) -> bool {
        let mut follows = true;
        expr.walk(&mut |inner| match inner.kind {
            ExprKind::Var(id) => follows &= self.is_host(id) || allowed(id),
            ExprKind::Load(..) => follows = false,
            _ => follows &= [Type::Index, Type::BOOL].contains(&inner.ty),
        });
        follows
    }

    /// Whether the host can compute an integer.
    pub fn is_uniform(&self, expr: &Expr) -> bool {
        self.follows_from(expr, |_| false)
    }

    /// Applies a rule from the top of an expression down, through subscripts too.
    pub fn rewrite(&mut self, expr: &Expr, rule: Rule<'_, 'a>) -> Expr {
        rule(self, expr).unwrap_or_else(|| self.rewrite_inside(expr, rule))
    }

    /// Rewrites the expressions inside one, and leaves that one's own operation.
    pub fn rewrite_inside(&mut self, expr: &Expr, rule: Rule<'_, 'a>) -> Expr {
        let mut expr = expr.clone();
        expr.children_mut().into_iter().for_each(|child| *child = self.rewrite(child, rule));
        if let ExprKind::Load(id, _) = &mut expr.kind {
            *id = self.rewrite_access(*id, rule);
        }
        expr
    }

    fn rewrite_access(&mut self, id: AccessId, rule: Rule<'_, 'a>) -> AccessId {
        let (at, Place { view, subscripts }) = self.places[id.0].clone();
        let subscripts = subscripts.iter().map(|subscript| self.rewrite(subscript, rule)).collect();
        self.access(at, Place { view, subscripts })
    }

    /// Rewrites the expressions directly in a statement.
    pub fn rewrite_statement(&mut self, stmt: &mut Stmt, rule: Rule<'_, 'a>) {
        stmt.exprs_mut().into_iter().for_each(|expr| *expr = self.rewrite(expr, rule));
        if let Stmt::Store(_, id, _) = stmt {
            *id = self.rewrite_access(*id, rule);
        }
    }

    pub fn rewrite_body(&mut self, body: &mut [Stmt], rule: Rule<'_, 'a>) {
        body.iter_mut().for_each(|stmt| stmt.walk_mut(&mut |inner| self.rewrite_statement(inner, rule)));
    }

    /// Gives each load an `else`, so that the statements can run where a mask would have kept them from it.
    pub fn speculate(&mut self, body: &mut [Stmt]) {
        fn guarded(rewriter: &mut Rewriter<'_>, expr: &Expr) -> Option<Expr> {
            let ExprKind::Load(id, None) = expr.kind else { return None };
            let kind = ExprKind::Load(id, Some(Expr::int(0, expr.ty.clone()).into()));
            Some(rewriter.rewrite_inside(&Expr { kind, ty: expr.ty.clone() }, &mut guarded))
        }
        self.rewrite_body(body, &mut guarded);
    }

    /// Adds a draft to the op as a grid, and its launch to the form.
    pub fn launch(&mut self, Draft { at, mut axes, tunes, accumulated, scans, sweep, mut body }: Draft) -> &mut Grid {
        if axes.is_empty() {
            let var = self.op.declare("once", Type::Index, false);
            axes.push(axis(vec![Coord { var, extent: Some(1.into()) }], false));
        }
        let (captures, views, regrouped, accesses) = Default::default();
        let mut grid =
            Grid { at, axes, tunes, captures, views, accumulated, scans, regrouped, sweep, accesses, body: Vec::new() };
        for stmt in &mut body {
            stmt.walk_mut(&mut |inner| {
                inner.exprs_mut().into_iter().for_each(|expr| self.export(expr, &mut grid));
                if let Stmt::Store(_, id, _) = inner {
                    *id = self.export_access(*id, &mut grid);
                }
            });
        }
        grid.body = body;
        grid.find_captures();
        self.steps.push(Step::Launch(GridId(self.op.grids.len())));
        self.op.grids.push_mut(grid)
    }

    /// Gives each load an access of its own in the grid.
    fn export(&self, expr: &mut Expr, grid: &mut Grid) {
        expr.children_mut().into_iter().for_each(|child| self.export(child, grid));
        match &mut expr.kind {
            ExprKind::Load(id, _) => *id = self.export_access(*id, grid),
            ExprKind::Present(tensor) if grid.views.iter().all(|view| view.tensor != *tensor) => {
                let view = self.places.iter().map(|(_, place)| place.view).find(|view| view.tensor == *tensor);
                grid.views.push(view.unwrap_or(View { tensor: *tensor, mirror: None }));
            }
            _ => {}
        }
    }

    fn export_access(&self, id: AccessId, grid: &mut Grid) -> AccessId {
        let (at, Place { view, mut subscripts }) = self.places[id.0].clone();
        subscripts.iter_mut().for_each(|subscript| self.export(subscript, grid));
        let position = grid.views.iter().position(|known| *known == view).unwrap_or_else(|| {
            grid.views.push(view);
            grid.views.len() - 1
        });
        grid.accesses.push(Access { at, view: ViewId(position), subscripts });
        AccessId(grid.accesses.len() - 1)
    }
}

pub fn as_var(expr: &Expr) -> Option<VarId> {
    if let ExprKind::Var(id) = expr.kind { Some(id) } else { None }
}
