//! Program slices: the statements that a value needs, and the coordinates that it depends on.

use std::collections::{BTreeSet, HashMap};

use gk_ir::{Coord, Expr, Location, Reduction, Stmt, TensorId, Term, Type, VarId};

use super::draft::{Draft, Rewriter, as_var};

/// A place in a draft.
#[derive(Clone)]
pub struct Site {
    pub at: Location,
    /// The coordinates in scope, outermost first, each with whether tiles can span it.
    pub coords: Vec<(Coord, bool)>,
    /// The statements that have run by then, with the masks and scopes round the place left out.
    pub before: Vec<Stmt>,
    /// The `var`s that a loop round the place carries from one turn to the next.
    pub carried: BTreeSet<VarId>,
}

impl Draft {
    /// The reduction that declares `result`, and the place of that statement.
    pub fn find(&self, result: VarId) -> Option<(Site, &Reduction)> {
        let (site, Stmt::Reduce(_, _, reduction)) = self.declaration(result)? else { return None };
        Some((site, reduction))
    }

    /// The statement that declares `result`, and its place.
    pub fn declaration(&self, result: VarId) -> Option<(Site, &Stmt)> {
        let mut site = Site { at: self.at, coords: self.coords(), before: Vec::new(), carried: BTreeSet::new() };
        let mut block = &self.body;
        loop {
            let holds = |stmt: &Stmt| stmt.contains(|inner| inner.declared() == Some(result));
            let position = block.iter().position(holds)?;
            let stmt = &block[position];
            site.before.extend_from_slice(&block[..position]);
            match stmt {
                _ if stmt.declared() == Some(result) => return Some((Site { at: stmt.location(), ..site }, stmt)),
                Stmt::For(_, _, body) => site.carried.extend(Stmt::assigned_outside(body)),
                _ => {}
            }
            site.coords.extend(stmt.coords().iter().map(|coord| (coord.clone(), true)));
            block = stmt.blocks().into_iter().find(|inner| inner.iter().any(holds))?;
        }
    }

    /// Changes the statement that declares `result`.
    pub fn change(&mut self, result: VarId, mut change: impl FnMut(&mut Stmt)) {
        for stmt in &mut self.body {
            stmt.walk_mut(&mut |inner| {
                if inner.declared() == Some(result) {
                    change(inner);
                }
            });
        }
    }

    /// The result of each reduction, in the order written.
    pub fn reductions(&self) -> Vec<VarId> {
        let mut found = Vec::new();
        for stmt in &self.body {
            stmt.walk(&mut |inner| found.extend(inner.declared().filter(|_| matches!(inner, Stmt::Reduce(..)))));
        }
        found
    }
}

impl Site {
    /// The place just after a reduction that stands here.
    pub fn after(mut self, result: VarId, reduction: &Reduction) -> Self {
        self.before.push(Stmt::Reduce(self.at, result, reduction.clone()));
        self
    }

    /// The place of the term of a reduction that stands here.
    pub fn inside(mut self, reduction: &Reduction) -> Self {
        self.coords.extend(reduction.coords.iter().map(|coord| (coord.clone(), true)));
        self.before.extend_from_slice(&reduction.body);
        self
    }

    /// Whether this is one of the coordinates, and if so whether it is blocked.
    pub fn blocked(&self, id: VarId) -> Option<bool> {
        self.coords.iter().find(|(coord, _)| coord.var == id).map(|(_, blocked)| *blocked)
    }
}

pub fn stores(stmt: &Stmt) -> bool {
    stmt.contains(|inner| matches!(inner, Stmt::Store(..)))
}

impl Rewriter<'_> {
    /// Drops the statements that no store needs.
    pub fn prune(&self, draft: &mut Draft) {
        draft.body = self.needed(&draft.body, &mut BTreeSet::new(), true);
    }

    /// The part of a draft that stores to some of its tensors.
    pub fn part(&self, draft: &Draft, is_kept: impl Fn(TensorId) -> bool) -> Draft {
        let mut part = draft.clone();
        let is_dropped = |stmt: &Stmt| matches!(stmt, Stmt::Store(_, id, _) if !is_kept(self.place(*id).view.tensor));
        part.body.retain(|stmt| !is_dropped(stmt));
        for stmt in &mut part.body {
            stmt.walk_mut(&mut |inner| {
                inner.blocks_mut().into_iter().for_each(|block| block.retain(|s| !is_dropped(s)))
            });
        }
        part.accumulated.retain(|&tensor| is_kept(tensor));
        self.prune(&mut part);
        part
    }

    /// The statements that a value needs, and every variable that they or the value use.
    pub fn slice(&self, before: &[Stmt], value: &Expr) -> (Vec<Stmt>, BTreeSet<VarId>) {
        let mut live = self.variables(value);
        (self.needed(before, &mut live, false), live)
    }

    /// The statements that bear on the `live` variables, or `with_stores` on any store. What they use becomes live.
    pub fn needed(&self, body: &[Stmt], live: &mut BTreeSet<VarId>, with_stores: bool) -> Vec<Stmt> {
        let mut kept = Vec::new();
        for stmt in body.iter().rev() {
            let is_needed = match stmt {
                Stmt::Let(_, id, _) | Stmt::Assign(_, id, _) | Stmt::Reduce(_, id, _) => live.contains(id),
                _ => {
                    with_stores && stores(stmt)
                        || stmt.contains(|inner| matches!(inner, Stmt::Assign(_, id, _) if live.contains(id)))
                }
            };
            if !is_needed {
                continue;
            }
            live.extend(self.own_exprs(stmt).into_iter().flat_map(|expr| self.variables(expr)));
            if let Stmt::For(_, _, body) = stmt {
                // A later turn can need whatever an earlier one assigns.
                live.extend(Stmt::assigned_outside(body));
            }
            let mut stmt = stmt.clone();
            stmt.blocks_mut().into_iter().for_each(|block| *block = self.needed(block, live, with_stores));
            kept.push(stmt);
        }
        kept.reverse();
        kept
    }

    /// The coordinates round a reduction that it does not depend on, though they have more than one value.
    pub fn unused_coords(&self, draft: &Draft, result: VarId) -> Vec<VarId> {
        let Some((site, reduction)) = draft.find(result) else { return Vec::new() };
        let site = site.after(result, reduction);
        let (_, live) = self.slice(&site.before, &self.var(result));
        let moving = site.coords.iter().filter(|(coord, _)| coord.extent != Some(1.into()));
        moving.map(|(coord, _)| coord.var).filter(|id| !live.contains(id)).collect()
    }

    /// Whether a statement is a `dot` that can be of floats, which is what the fast schedules multiply.
    pub fn is_product(&self, stmt: &Stmt) -> bool {
        let Stmt::Reduce(_, _, Reduction { term: Term::Dot(left, _), .. }) = stmt else { return false };
        let floats =
            self.op.types.iter().map(|ty| gk_ir::DType::ALL.iter().rfind(|d| d.size() <= 4 && ty.class.accepts(**d)));
        let floats: Vec<_> = floats.flatten().copied().collect();
        matches!(&left.ty, Type::Value(elem) if elem.resolve(&floats).is_float())
    }

    /// A computation with its own variables renumbered and its lines forgotten, so that two copies of it are equal.
    pub fn canonical(&mut self, coords: &[Coord], body: &[Stmt], value: &Expr) -> Stmt {
        let nowhere = Location { file: 0, line: 0 };
        let reduction = Reduction { coords: coords.into(), body: body.into(), term: Term::Sum(value.clone()) };
        let (mut whole, mut numbers) = (Stmt::Reduce(nowhere, VarId(usize::MAX), reduction), HashMap::new());
        let mut renumber = |id: &mut VarId| {
            let next = VarId(usize::MAX - numbers.len());
            *id = *numbers.entry(*id).or_insert(next);
        };
        whole.walk_mut(&mut |stmt| {
            stmt.coords_mut().iter_mut().for_each(|coord| renumber(&mut coord.var));
            match stmt {
                Stmt::Let(at, id, _) | Stmt::Assign(at, id, _) | Stmt::Reduce(at, id, _) => {
                    renumber(id);
                    *at = nowhere;
                }
                Stmt::Store(at, ..) | Stmt::If(at, ..) | Stmt::For(at, ..) | Stmt::Grid(at, ..) => *at = nowhere,
            }
        });
        let mut rename = |_: &mut Self, expr: &Expr| Some(Expr::var(*numbers.get(&as_var(expr)?)?, expr.ty.clone()));
        self.rewrite_body(std::slice::from_mut(&mut whole), &mut rename);
        whole
    }
}
