//! Finds the statements that can share a sweep, and writes their terms over one set of coordinates.

use std::collections::{BTreeSet, HashMap};
use std::slice;

use gk_ir::{Coord, DType, Elem, Expr, Location, Reduction, Stmt, Term, Type, VarId};

use super::algebra::Class;
use crate::passes::draft::{Draft, Rewriter, as_var};
use crate::passes::materialize::holder;
use crate::passes::polynomial::Polynomial;
use crate::passes::simplify::size;

/// The most operations in a term, once its `let`s are inlined.
const LARGEST_TERM: usize = 400;

/// The most reductions in a sweep. Each keeps a total in registers for every point that a thread works on.
const MOST_MEMBERS: usize = 16;

/// Statements at the top of a body that run over the same points.
#[derive(Clone)]
pub struct Group {
    pub at: Location,
    pub coords: Vec<Coord>,
    /// The type of the totals.
    pub ty: Type,
    /// The reductions inside the terms, each once.
    pub inner: Vec<Stmt>,
    pub members: Vec<Member>,
    /// The position of each nested grid that has joined, and its stores.
    pub grids: Vec<(usize, Vec<Stmt>)>,
    /// The members' results, and the variables that follow from them.
    pub late: BTreeSet<VarId>,
    /// The coordinates, and the results of `inner` that move with them.
    pub moving: BTreeSet<VarId>,
    /// The coordinates, and those of the grid.
    pub placed: BTreeSet<VarId>,
}

impl Group {
    /// The coordinate that a range is of.
    pub fn along(&self) -> &Coord {
        &self.coords[self.coords.len() - 1]
    }
}

#[derive(Clone)]
pub struct Member {
    pub position: usize,
    pub result: VarId,
    pub class: Class,
}

impl Rewriter<'_> {
    /// The first group that gains by a sweep: it has several members or a `dot` inside, or it can run ahead of a nested
    /// grid.
    pub(super) fn find_group(&mut self, draft: &Draft) -> Option<Group> {
        let mut seen = BTreeSet::new();
        for (position, stmt) in draft.body.iter().enumerate() {
            let Stmt::Reduce(at, result, Reduction { coords, .. }) = stmt else { continue };
            let ty = self.op.vars[result.0].ty.clone();
            if !self.op.is_float(&ty) || seen.contains(&position) {
                continue;
            }
            let (inner, members, grids, late) = Default::default();
            let moving: BTreeSet<_> = coords.iter().map(|coord| coord.var).collect();
            let placed = draft.coords().iter().map(|(coord, _)| coord.var).chain(moving.clone()).collect();
            let mut group = Group { at: *at, coords: coords.clone(), ty, inner, members, grids, late, moving, placed };
            (0..draft.body.len()).for_each(|position| self.consider(draft, position, &mut group));
            let has_product = self.has_product(&group);
            let is_followed = draft.body[position..].iter().any(|stmt| matches!(stmt, Stmt::Grid(..)));
            if !group.members.is_empty() && (has_product || is_followed || group.members.len() + group.grids.len() > 1)
            {
                return Some(group);
            }
            seen.extend(group.members.iter().map(|member| member.position));
        }
        None
    }

    pub(super) fn has_product(&self, group: &Group) -> bool {
        group.inner.iter().any(|stmt| self.is_product(stmt))
    }

    fn consider(&mut self, draft: &Draft, position: usize, group: &mut Group) {
        let stmt = &draft.body[position];
        if self.have_same_points(stmt.coords(), &group.coords) && !self.needs_a_var(draft, position) {
            let mut joined = group.clone();
            if self.join(draft, position, &mut joined).is_some() {
                *group = joined;
                return group.late.extend(stmt.declared());
            }
        }
        if !self.variables_in(slice::from_ref(stmt)).is_disjoint(&group.late) {
            group.late.extend(stmt.declared());
        }
    }

    pub(crate) fn have_same_points(&self, a: &[Coord], b: &[Coord]) -> bool {
        let points = |coord: &Coord| (self.op.vars[coord.var.0].ty.clone(), coord.extent.as_ref().map(Polynomial::of));
        a.iter().map(points).eq(b.iter().map(points))
    }

    /// Whether a statement uses a `var` from outside it, even by way of others. It cannot be moved, then.
    fn needs_a_var(&self, draft: &Draft, position: usize) -> bool {
        let mut live = self.variables_in(&draft.body[position..=position]);
        let needed = self.needed(&draft.body[..position], &mut live, false);
        needed.iter().any(|stmt| stmt.declared().is_none_or(|id| self.is_mutable(id)))
    }

    fn join(&mut self, draft: &Draft, position: usize, group: &mut Group) -> Option<()> {
        let stmt = &draft.body[position];
        let shared = group.coords.iter().map(|coord| self.var(coord.var));
        let mut values: HashMap<_, _> = stmt.coords().iter().map(|coord| coord.var).zip(shared).collect();
        match stmt {
            Stmt::Reduce(_, result, Reduction { body, term, .. }) => {
                let has_product = body.iter().any(|stmt| self.is_product(stmt));
                if group.members.len() == MOST_MEMBERS || !has_product && self.has_rows_and_columns(draft, *result) {
                    return None;
                }
                group.ty = self.wider(&group.ty, &self.op.vars[result.0].ty)?;
                self.inline(body, &mut values, group)?;
                let mut term = term.clone();
                for factor in term.exprs_mut() {
                    *factor = self.substitute(factor, &values)?;
                }
                let class = self.classify(group, term)?;
                group.members.push(Member { position, result: *result, class });
            }
            Stmt::Grid(_, coords, body) if self.is_rectangular(coords) && self.stores_apart(&draft.body, position) => {
                let stores = self.inline(body, &mut values, group)?;
                self.variables_in(&stores).is_disjoint(&group.late).then_some(())?;
                group.grids.push((position, stores));
            }
            _ => return None,
        }
        Some(())
    }

    /// Of two types, one that holds every float of both.
    pub(super) fn wider(&self, a: &Type, b: &Type) -> Option<Type> {
        let holds =
            |wide: &Type, narrow: &Type| holder(wide) == holder(narrow) || holder(narrow) == Elem::Fixed(DType::F32);
        let both_float = self.op.is_float(a) && self.op.is_float(b);
        [(a, b), (b, a)]
            .into_iter()
            .find(|(wide, narrow)| both_float && holds(wide, narrow))
            .map(|(wide, _)| wide.clone())
    }

    /// Whether this is a `dot` whose factors each have a coordinate of their own. It has faster schedules than a sweep's.
    fn has_rows_and_columns(&self, draft: &Draft, result: VarId) -> bool {
        let Some((site, reduction @ Reduction { term: Term::Dot(left, right), .. })) = draft.find(result) else {
            return false;
        };
        let (coords, site) = (site.coords.clone(), site.inside(reduction));
        let [left, right] = [left, right].map(|factor| self.slice(&site.before, factor).1);
        [&left - &right, &right - &left].iter().all(|own| coords.iter().any(|(coord, _)| own.contains(&coord.var)))
    }

    /// Notes the value of each `let`, moves each reduction to the group, and gives the stores.
    fn inline(&mut self, body: &[Stmt], values: &mut HashMap<VarId, Expr>, group: &mut Group) -> Option<Vec<Stmt>> {
        let mut stores = Vec::new();
        for stmt in body {
            let mut stmt = stmt.clone();
            self.rewrite_body(slice::from_mut(&mut stmt), &mut |_, expr| values.get(&as_var(expr)?).cloned());
            match stmt {
                Stmt::Let(_, id, value) if !self.is_mutable(id) && size(&value) <= LARGEST_TERM => {
                    values.insert(id, value);
                }
                Stmt::Reduce(_, id, _) => {
                    let shared = self.share(stmt, group)?;
                    values.insert(id, Expr::var(shared, self.op.vars[shared.0].ty.clone()));
                }
                Stmt::Store(..) => stores.push(stmt),
                _ => return None,
            }
        }
        Some(stores)
    }

    fn substitute(&mut self, expr: &Expr, values: &HashMap<VarId, Expr>) -> Option<Expr> {
        Some(self.rewrite(expr, &mut |_, inner| values.get(&as_var(inner)?).cloned()))
            .filter(|e| size(e) <= LARGEST_TERM)
    }

    /// The result of the group's own copy of a reduction.
    fn share(&mut self, stmt: Stmt, group: &mut Group) -> Option<VarId> {
        let used = self.variables_in(slice::from_ref(&stmt));
        let is_bounded = self.has_bounded_loops(slice::from_ref(&stmt), &BTreeSet::new());
        (used.is_disjoint(&group.late) && is_bounded).then_some(())?;
        let mut canonical = |stmt: &Stmt| self.canonical(&[], slice::from_ref(stmt), &0.into());
        let own = canonical(&stmt);
        if let Some(same) = group.inner.iter().find(|other| canonical(other) == own) {
            return same.declared();
        }
        group.moving.extend(stmt.declared().filter(|_| !used.is_disjoint(&group.moving)));
        group.inner.push(stmt);
        group.inner.last()?.declared()
    }
}
