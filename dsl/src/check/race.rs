//! Finds the stores that are certain to collide. A launch, which knows the extents, finds more.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{AccessId, Coord, Expr, ExprKind, Grid, Stmt, Var, VarId};

/// Each unconditional store that ignores a grid coordinate whose extent is a literal above 1, with that coordinate.
pub fn ignored_coordinates(grid: &Grid, vars: &[Var]) -> Vec<(AccessId, VarId)> {
    let mut search = Search { grid, vars, sources: HashMap::new(), found: Vec::new() };
    search.block(&BTreeSet::new(), &grid.coords().collect::<Vec<_>>(), &grid.body);
    search.found
}

struct Search<'a> {
    grid: &'a Grid,
    vars: &'a [Var],
    /// By variable, the coordinates that it may depend on.
    sources: HashMap<VarId, BTreeSet<VarId>>,
    found: Vec<(AccessId, VarId)>,
}

impl Search<'_> {
    /// `outer` are the coordinates that certainly run this grid more than once.
    fn block(&mut self, outer: &BTreeSet<VarId>, coords: &[&Coord], body: &[Stmt]) {
        let extents = self.sources_of(coords.iter().filter_map(|coord| coord.extent.as_ref()));
        let mut repeats = outer - &extents;
        for coord in coords.iter().filter(|coord| matches!(coord.extent, Some(Expr { kind: ExprKind::Int(2..), .. }))) {
            repeats.insert(coord.var);
            self.sources.insert(coord.var, [coord.var].into());
        }
        for stmt in body {
            match stmt {
                Stmt::Let(_, id, value) if !self.vars[id.0].mutable => {
                    self.sources.insert(*id, self.sources_of([value]));
                }
                Stmt::Let(_, id, _) | Stmt::Reduce(_, id, _) => {
                    self.sources.insert(*id, repeats.clone());
                }
                Stmt::Store(_, id, _) if self.grid.accumulated.contains(&self.grid.tensor(*id)) => {}
                Stmt::Store(_, id, _) => {
                    let used = self.sources_of(&self.grid.accesses[id.0].subscripts);
                    self.found.extend(repeats.difference(&used).next().map(|coord| (*id, *coord)));
                }
                Stmt::Grid(_, coords, body) => self.block(&repeats, &coords.iter().collect::<Vec<_>>(), body),
                Stmt::Assign(..) | Stmt::If(..) | Stmt::For(..) => {}
            }
        }
    }

    fn sources_of<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> BTreeSet<VarId> {
        let mut sources = BTreeSet::new();
        for expr in exprs {
            expr.walk(&mut |inner| match inner.kind {
                ExprKind::Var(id) => sources.extend(self.sources.get(&id).into_iter().flatten()),
                ExprKind::Load(id, _) => sources.extend(self.sources_of(&self.grid.accesses[id.0].subscripts[..])),
                _ => {}
            });
        }
        sources
    }
}
