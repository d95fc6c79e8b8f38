//! Stores that add, and grids that read a tensor which they change.
//!
//! Points run in any order, so a load of such a tensor must be of an element that no other point stores to. It must
//! also come before its own point's store, so that every load gives the value from before the grid.

use std::collections::BTreeSet;

use gk_ir::{Access, AccessId, Coord, Expr, ExprKind, Grid, Stmt, VarId};

use super::Checker;
use crate::diagnostic::Error;
use crate::source::Span;

/// Something round an access.
#[derive(Clone, Copy, PartialEq)]
enum Frame {
    /// A coordinate of a grid.
    Point(VarId),
    /// A coordinate of a loop.
    Turn(VarId),
    /// One side of an `if`, which is numbered in the order written.
    Side(usize, bool),
}

struct Site {
    id: AccessId,
    is_store: bool,
    frames: Vec<Frame>,
}

impl Checker<'_> {
    /// Finds the tensors that the grid accumulates into, and refuses the loads that could see its stores.
    pub fn check_updates(&self, grid: &mut Grid, additions: &[AccessId], spans: &mut Vec<Span>) {
        if additions.is_empty() && grid.rewritten().is_empty() {
            return;
        }
        let stores: Vec<_> = sites(grid).into_iter().filter(|site| site.is_store).collect();
        for tensor in BTreeSet::from_iter(additions.iter().map(|&id| grid.tensor(id))) {
            let own: Vec<_> = stores.iter().filter(|site| grid.tensor(site.id) == tensor).collect();
            let (adding, plain): (Vec<_>, Vec<_>) =
                own.iter().map(|site| site.id).partition(|id| additions.contains(id));
            if self.op.updated.contains(&tensor) && adding.len() == 1 && own.iter().all(|site| site.is_alone(grid)) {
                spans.push(spans[adding[0].0]);
                add_to_old_value(grid, adding[0]);
                continue;
            }
            grid.accumulated.push(tensor);
            let other = (0..grid.accesses.len())
                .find(|&id| grid.tensor(AccessId(id)) == tensor && !adding.contains(&AccessId(id)));
            if let Some(other) = other {
                let verb = if plain.contains(&AccessId(other)) { "stores to" } else { "reads" };
                let name = &self.op.tensors[tensor.0].name;
                let error = Error::new(spans[other], format!("one grid both {verb} `{name}` and adds to it"));
                let error = error.hint("its points run in any order; do this in another grid");
                self.report(error.note(spans[adding[0].0], "added to here"));
            }
        }

        let (sites, rewritten) = (sites(grid), grid.rewritten());
        for (position, load) in sites.iter().enumerate().filter(|(_, site)| !site.is_store) {
            let tensor = grid.tensor(load.id);
            if !rewritten.contains(&tensor) || grid.accumulated.contains(&tensor) {
                continue;
            }
            let stores =
                || sites.iter().enumerate().filter(|(_, site)| site.is_store && grid.tensor(site.id) == tensor);
            // If this point stores to the element too, then no other may.
            let is_own =
                stores().any(|(_, store)| load.frames.starts_with(&store.frames) && self.same(grid, load, store));
            let name = &self.op.tensors[tensor.0].name;
            for (order, store) in stores().filter(|(_, store)| !load.is_apart(grid, store)) {
                let (message, hint) =
                    match load.unshared(grid, store).find(|frame| !is_own || matches!(frame, Frame::Turn(_))) {
                        Some(Frame::Turn(_)) => (
                            format!("this can read an element of `{name}` that another turn of the loop stores to"),
                            "keep the value in a `var`, and store it after the loop",
                        ),
                        Some(_) => (
                            format!("this can read an element of `{name}` that another point stores to"),
                            "points run in any order; copy what is needed to a `scratch` tensor in an earlier grid",
                        ),
                        None if order < position && !load.excludes(store) => (
                            format!("`{name}` is read after this grid has stored to it"),
                            "load it with a `let` above the store, or keep the stored value in one",
                        ),
                        None => continue,
                    };
                self.report(Error::new(spans[load.id.0], message).hint(hint).note(spans[store.id.0], "stored to here"));
                break;
            }
        }
    }

    /// Whether two accesses of one point are sure to reach the same element.
    fn same(&self, grid: &Grid, a: &Site, b: &Site) -> bool {
        self.same_place(grid, &grid.accesses[a.id.0], &grid.accesses[b.id.0])
    }

    fn same_place(&self, grid: &Grid, a: &Access, b: &Access) -> bool {
        a.view == b.view && a.subscripts.iter().zip(&b.subscripts).all(|(a, b)| self.same_value(grid, a, b))
    }

    fn same_value(&self, grid: &Grid, a: &Expr, b: &Expr) -> bool {
        let same_head = match (&a.kind, &b.kind) {
            (ExprKind::Var(id), _) => a == b && !self.op.vars[id.0].mutable,
            (ExprKind::Load(x, _), ExprKind::Load(y, _)) => {
                self.same_place(grid, &grid.accesses[x.0], &grid.accesses[y.0])
            }
            (ExprKind::Unary(x, _), ExprKind::Unary(y, _)) => x == y,
            (ExprKind::Binary(x, ..), ExprKind::Binary(y, ..)) => x == y,
            (ExprKind::Select(..), ExprKind::Select(..)) | (ExprKind::Cast(_), ExprKind::Cast(_)) => a.ty == b.ty,
            _ => a == b,
        };
        let (a, b) = (a.children(), b.children());
        same_head && a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| self.same_value(grid, a, b))
    }
}

impl Site {
    /// The coordinates round both accesses that they do not both have as the subscript of one dimension.
    fn unshared<'s>(&'s self, grid: &'s Grid, other: &'s Self) -> impl Iterator<Item = Frame> + 's {
        let (a, b) = (&grid.accesses[self.id.0], &grid.accesses[other.id.0]);
        let is_shared = move |id: VarId| {
            a.view == b.view
                && a.subscripts.iter().zip(&b.subscripts).any(|(a, b)| a == b && a.kind == ExprKind::Var(id))
        };
        let common = self.frames.iter().zip(&other.frames).take_while(|(a, b)| a == b).map(|(frame, _)| *frame);
        common.filter(move |frame| matches!(*frame, Frame::Point(id) | Frame::Turn(id) if !is_shared(id)))
    }

    /// Whether no two of its points or turns reach one element, and its subscripts load nothing.
    fn is_alone(&self, grid: &Grid) -> bool {
        let loads = |subscript: &Expr| subscript.contains(|inner| matches!(inner.kind, ExprKind::Load(..)));
        self.unshared(grid, self).next().is_none() && !grid.accesses[self.id.0].subscripts.iter().any(loads)
    }

    /// Whether the two have different literals in some dimension.
    fn is_apart(&self, grid: &Grid, other: &Self) -> bool {
        let mut pairs = grid.accesses[self.id.0].subscripts.iter().zip(&grid.accesses[other.id.0].subscripts);
        pairs.any(|(a, b)| a.is_literal() && b.is_literal() && a != b)
    }

    /// Whether the two are on opposite sides of an `if`.
    fn excludes(&self, other: &Self) -> bool {
        let parting = self.frames.iter().zip(&other.frames).find(|(a, b)| a != b);
        matches!(parting, Some((Frame::Side(a, _), Frame::Side(b, _))) if a == b)
    }
}

/// Turns `x[i] += value` into `x[i] = x[i] + value`.
fn add_to_old_value(grid: &mut Grid, store: AccessId) {
    let load = AccessId(grid.accesses.len());
    grid.accesses.push(grid.accesses[store.0].clone());
    for stmt in &mut grid.body {
        stmt.walk_mut(&mut |inner| match inner {
            Stmt::Store(_, id, value) if *id == store => {
                *value = Expr { kind: ExprKind::Load(load, None), ty: value.ty.clone() } + value.clone();
            }
            _ => {}
        });
    }
}

/// Every access, in the order in which a point makes them.
fn sites(grid: &Grid) -> Vec<Site> {
    let mut walk = Walk { grid, frames: Vec::new(), branches: 0, sites: Vec::new() };
    walk.enter(grid.coords(), Frame::Point);
    walk.block(&grid.body);
    walk.sites
}

struct Walk<'g> {
    grid: &'g Grid,
    frames: Vec<Frame>,
    branches: usize,
    sites: Vec<Site>,
}

impl Walk<'_> {
    fn enter<'c>(&mut self, coords: impl IntoIterator<Item = &'c Coord>, frame: fn(VarId) -> Frame) {
        let moving = coords.into_iter().filter(|coord| coord.extent != Some(1.into()));
        self.frames.extend(moving.map(|coord| frame(coord.var)));
    }

    fn block(&mut self, body: &[Stmt]) {
        let depth = self.frames.len();
        for stmt in body {
            stmt.exprs().into_iter().for_each(|expr| self.expr(expr));
            self.branches += 1;
            let branch = self.branches;
            for (side, block) in stmt.blocks().into_iter().enumerate() {
                match stmt {
                    Stmt::If(..) => self.frames.push(Frame::Side(branch, side == 0)),
                    Stmt::For(..) => self.enter(stmt.coords(), Frame::Turn),
                    Stmt::Grid(..) => self.enter(stmt.coords(), Frame::Point),
                    _ => {}
                }
                self.block(block);
                self.frames.truncate(depth);
            }
            if let Stmt::Store(_, id, _) = stmt {
                self.access(*id, true);
            }
        }
    }

    fn expr(&mut self, expr: &Expr) {
        expr.walk(&mut |inner| {
            if let ExprKind::Load(id, _) = inner.kind {
                self.access(id, false);
            }
        });
    }

    fn access(&mut self, id: AccessId, is_store: bool) {
        self.grid.accesses[id.0].subscripts.iter().for_each(|subscript| self.expr(subscript));
        self.sites.push(Site { id, is_store, frames: self.frames.clone() });
    }
}
