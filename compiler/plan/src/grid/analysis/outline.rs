//! What a grid's text says before any value is known.

use gk_ir::{AccessId, Coord, Expr, ExprKind, Reduction, Stmt, VarId};

use crate::grid::{AccessMap, Analysis, Bound, Condition, Extent};

/// The analysis of a grid in which nothing runs. A pass then fills in each part that it reaches.
pub(super) fn nothing_runs(bound: &Bound<'_>) -> Analysis {
    let never = AccessMap { is_store: false, condition: Condition::Never, inside: Vec::new(), indices: Vec::new() };
    let found = Analysis {
        extents: vec![None; bound.var_count],
        dependencies: Vec::new(),
        accesses: vec![never; bound.grid.accesses.len()],
        narrow: true,
        covered: vec![false; bound.views.len()],
    };
    let mut outline = Outline { bound, inside: Vec::new(), found };
    bound.grid.coords().for_each(|coord| outline.declare(coord));
    outline.body(&bound.grid.body);
    outline.found
}

struct Outline<'a> {
    bound: &'a Bound<'a>,
    inside: Vec<VarId>,
    found: Analysis,
}

impl Outline<'_> {
    fn body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(_, _, value) | Stmt::Assign(_, _, value) => self.expr(value),
                Stmt::Store(_, access, value) => {
                    self.access(*access, true);
                    self.expr(value);
                }
                Stmt::If(_, condition, then, otherwise) => {
                    self.expr(condition);
                    self.body(then);
                    self.body(otherwise);
                }
                Stmt::For(_, coords, body) | Stmt::Grid(_, coords, body) => self.nest(coords, body, &[]),
                Stmt::Reduce(_, _, Reduction { coords, body, term }) => self.nest(coords, body, &term.exprs()),
            }
        }
    }

    fn nest(&mut self, coords: &[Coord], body: &[Stmt], terms: &[&Expr]) {
        coords.iter().for_each(|coord| self.declare(coord));
        coords.iter().flat_map(|coord| &coord.extent).for_each(|extent| self.expr(extent));
        let outside = self.inside.len();
        self.inside.extend(coords.iter().map(|coord| coord.var));
        self.body(body);
        terms.iter().for_each(|term| self.expr(term));
        self.inside.truncate(outside);
    }

    fn declare(&mut self, coord: &Coord) {
        self.found.extents[coord.var.0] = Some(Extent { most: 0, fixed: true, depends_on: Vec::new() });
    }

    fn expr(&mut self, expr: &Expr) {
        expr.walk(&mut |inner| {
            if let ExprKind::Load(access, _) = inner.kind {
                self.access(access, false);
            }
        });
    }

    fn access(&mut self, access: AccessId, is_store: bool) {
        let map = &mut self.found.accesses[access.0];
        map.is_store = is_store;
        map.inside.clone_from(&self.inside);
        self.bound.grid.accesses[access.0].subscripts.iter().for_each(|subscript| self.expr(subscript));
    }
}
