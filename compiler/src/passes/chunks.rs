//! Makes a `scan` parallel, by cutting it into chunks. Several steps together are one step of the same kind, so:
//!
//! 1. A grid finds the step that each chunk amounts to.
//! 2. A shorter scan of those steps finds the value that each chunk starts from. It can be cut up in turn.
//! 3. A grid runs each chunk from that value, with its stores.
//!
//! A scan that is not cut is left to a team of threads, which does those three things in one kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use gk_ir::{
    Binary, Coord, Expr, ExprKind, Form, GridId, Location, Op, Recurrence, Regrouped, Stmt, Type, Unary, VarId,
};

use super::Recipe;
use super::draft::{Draft, Place, Rewriter, as_var};
use super::polynomial::Polynomial;
use super::slice::stores;

/// The turns of a chunk. One thread holds all that they load.
const LENGTH: i64 = 16;

/// A form cuts up to this many scans, one after another.
const MOST_LEVELS: usize = 3;

/// How each of a scan's variables changes.
type Kinds = BTreeMap<VarId, Recurrence>;

/// Adds a form for each number of levels, if a grid has a scan at the top of its body.
pub fn add_forms(op: &mut Op, of: GridId) -> Option<()> {
    let grid = op.grids[of.0].clone();
    let (_, _, body) = find_scan(&grid.body, &grid.scans).filter(|_| grid.rewritten().is_empty())?;
    let kind = |id| Some((id, Recurrence::of(id, body, &grid.accesses, op)?));
    let kinds = Stmt::assigned_outside(body).into_iter().map(kind).collect::<Option<Kinds>>()?;
    for levels in usize::from(!have_one_type(op, &kinds))..=if kinds.is_empty() { 1 } else { MOST_LEVELS } {
        let mut rewriter = Rewriter::new(op, grid.captures.iter().copied().collect(), Recipe::default());
        let draft = rewriter.open(&grid);
        if !rewriter.can_spill(3 * levels * kinds.len(), &draft.coords()) {
            break;
        }
        rewriter.chunked(&draft, &kinds, levels)?;
        let (steps, _) = rewriter.finish();
        op.forms.push(Form {
            of,
            name: if levels == 0 { "team".into() } else { format!("chunks{levels}") },
            steps,
            singles: Vec::new(),
        });
    }
    Some(())
}

fn have_one_type(op: &Op, kinds: &Kinds) -> bool {
    let mut types = kinds.keys().map(|id| &op.vars[id.0].ty);
    types.next().is_some_and(|first| types.all(|ty| ty == first))
}

/// The position, the coordinate and the body of the first scan.
fn find_scan<'s>(body: &'s [Stmt], scans: &[VarId]) -> Option<(usize, &'s Coord, &'s [Stmt])> {
    body.iter().enumerate().find_map(|(position, stmt)| match stmt {
        Stmt::For(_, coords, body) if scans.contains(&coords[0].var) => Some((position, &coords[0], &body[..])),
        _ => None,
    })
}

impl Rewriter<'_> {
    fn chunked(&mut self, draft: &Draft, kinds: &Kinds, levels: usize) -> Option<()> {
        let (position, turn, body) = find_scan(&draft.body, &draft.scans)?;
        let (at, before, after) =
            (draft.body[position].location(), &draft.body[..position], &draft.body[position + 1..]);
        let turns = turn.extent.clone().filter(|extent| self.is_uniform(extent))?;
        if before.iter().any(stores) || !self.has_own_elements(turn.var, body, after) {
            return None;
        }
        if levels == 0 {
            return self.for_a_team(draft.clone(), position, kinds);
        }

        // Even a scan with no turns has one chunk, for what comes after it.
        let count = Expr::binary(Binary::Max, Expr::binary(Binary::CeilDiv, turns.clone(), LENGTH.into()), 1.into());
        let count = self.hold(at, "chunks", count);
        let [chunk, offset] = ["chunk", "offset"].map(|name| self.op.declare(name, Type::Index, false));
        let (chunk_var, offset_var) = (self.var(chunk), self.var(offset));
        let place = Polynomial::of(&chunk_var).times(&LENGTH.into()).plus(&Polynomial::of(&offset_var)).expr();
        let inside = Expr::binary(Binary::In, self.var(turn.var), turns);
        let one_chunk = |body: Vec<Stmt>| {
            let turn = vec![Stmt::Let(at, turn.var, place.clone()), Stmt::If(at, inside.clone(), body, Vec::new())];
            Stmt::For(at, vec![Coord { var: offset, extent: Some(LENGTH.into()) }], turn)
        };
        let chunks = Coord { var: chunk, extent: Some(count.clone()) };
        let coords = [draft.coords(), vec![(chunks.clone(), true)]].concat();

        let mut steps = self.needed(body, &mut kinds.keys().copied().collect(), false);
        let (mut starts, mut totals, mut joined, mut resumed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (&id, &kind) in kinds {
            let (value, (store_total, total)) = (self.var(id), self.spill(at, id, &coords));
            let number = |number| Expr::int(number, value.ty.clone());
            let join = |operator, a: &Expr, b: &Expr| Expr::binary(operator, a.clone(), b.clone());
            // Taking the first value in again does not change an extreme, so those start from it.
            let (start, next) = match kind {
                Recurrence::Sum => (number(0), join(Binary::Add, &value, &total)),
                Recurrence::Product => (number(1), join(Binary::Mul, &value, &total)),
                Recurrence::Max => (value.clone(), join(Binary::Max, &value, &total)),
                Recurrence::Min => (value.clone(), join(Binary::Min, &value, &total)),
                Recurrence::Affine => {
                    let mut slopes = Slopes { rewriter: self, of: BTreeMap::new(), dependent: [id].into() };
                    let slope = slopes.variable(id);
                    steps = slopes.block(&steps);
                    let (store_slope, factor) = self.spill(at, slope, &coords);
                    starts.push(Stmt::Let(at, slope, number(1)));
                    totals.push(store_slope);
                    // A chunk that starts afresh must not take in an infinity from before it.
                    let next = join(Binary::Add, &join(Binary::Mul, &factor, &value), &total);
                    (number(0), Expr::select(join(Binary::Eq, &factor, &number(0)), total, next, value.ty.clone()))
                }
            };
            let (store_start, first) = self.spill(at, id, &coords);
            starts.push(Stmt::Assign(at, id, start));
            totals.push(store_total);
            joined.extend([store_start, Stmt::Assign(at, id, next)]);
            resumed.push(Stmt::Assign(at, id, first));
        }

        if !kinds.is_empty() {
            self.split(Draft::new(draft.at, coords.clone(), [before, &starts, &[one_chunk(steps)], &totals].concat()));
            let body = [before, &[Stmt::For(at, vec![chunks], joined)]].concat();
            let shorter = Draft { scans: vec![chunk], ..Draft::new(draft.at, draft.coords(), body) };
            if levels > 1 || have_one_type(self.op, kinds) {
                self.chunked(&shorter, kinds, levels - 1)?;
            } else {
                self.split(shorter);
            }
        }
        let is_last = Expr::binary(Binary::Eq, chunk_var, Polynomial::of(&count).minus(&1.into()).expr());
        let rest = [one_chunk(body.into()), Stmt::If(at, is_last, after.into(), Vec::new())];
        self.split(Draft::new(draft.at, coords, [before, &resumed, &rest].concat()));
        Some(())
    }

    /// Launches the draft with the slopes and the note that a team needs to share the scan at this position.
    fn for_a_team(&mut self, mut draft: Draft, position: usize, kinds: &Kinds) -> Option<()> {
        let Stmt::For(at, coords, mut body) = draft.body.remove(position) else { return None };
        let (mut carried, mut starts) = (Vec::new(), Vec::new());
        for (&id, &kind) in kinds {
            carried.push((id, kind));
            if kind == Recurrence::Affine {
                let mut slopes = Slopes { rewriter: self, of: BTreeMap::new(), dependent: [id].into() };
                let slope = slopes.variable(id);
                body = slopes.block(&body);
                carried.push((slope, Recurrence::Product));
                starts.push(Stmt::Let(at, slope, Expr::int(1, self.op.vars[id.0].ty.clone())));
            }
        }
        let body = self.needed(&body, &mut carried.iter().map(|(id, _)| *id).collect(), true);
        let regrouped = Regrouped { turn: coords[0].var, carried };
        draft.body.splice(position..position, starts.into_iter().chain([Stmt::For(at, coords, body)]));
        self.launch(draft).regrouped = Some(regrouped);
        Some(())
    }

    /// Whether no two turns can store to one element, and nothing after them to one of theirs.
    fn has_own_elements(&self, turn: VarId, body: &[Stmt], after: &[Stmt]) -> bool {
        let mut changing = BTreeSet::from([turn]);
        let mut places = [Vec::new(), Vec::new()];
        for (block, places) in [body, after].into_iter().zip(&mut places) {
            block.iter().for_each(|stmt| {
                stmt.walk(&mut |inner| match inner {
                    Stmt::Store(_, id, _) => places.push(self.place(*id)),
                    Stmt::Assign(_, id, _) => _ = changing.insert(*id),
                    _ => changing.extend(inner.declared().into_iter().chain(inner.coords().iter().map(|own| own.var))),
                });
            });
        }
        let moves_with_turn = |subscript: &Expr| {
            let subscript = self.inlined(subscript, body);
            let (step, rest) = Polynomial::of(&subscript).divide(&Polynomial::of(&self.var(turn)));
            step.as_constant().is_some_and(|step| step != 0) && self.variables(&rest.expr()).is_disjoint(&changing)
        };
        let [inside, later] = places;
        inside.iter().all(|place| {
            let is_apart = |other: &&Place| other.view.tensor != place.view.tensor;
            place.subscripts.iter().any(moves_with_turn)
                && inside.iter().all(|other| other == place || is_apart(other))
                && later.iter().all(is_apart)
        })
    }

    /// What a subscript stands for, if it is a name that a `let` at the top of the body gives.
    fn inlined(&self, subscript: &Expr, body: &[Stmt]) -> Expr {
        let named = body.iter().find_map(|stmt| match stmt {
            Stmt::Let(_, id, value) if as_var(subscript) == Some(*id) && !self.is_mutable(*id) => Some(value),
            _ => None,
        });
        named.unwrap_or(subscript).clone()
    }
}

/// Adds the statements that find `a`, where a scan's steps amount to `a * h + b`.
struct Slopes<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    /// By variable, the one that holds its coefficient of `h`.
    of: BTreeMap<VarId, VarId>,
    /// The variables that depend on `h` at this point.
    dependent: BTreeSet<VarId>,
}

impl Slopes<'_, '_> {
    fn variable(&mut self, id: VarId) -> VarId {
        let gk_ir::Var { name, ty, .. } = self.rewriter.op.vars[id.0].clone();
        let is_mutable = self.rewriter.is_mutable(id);
        *self.of.entry(id).or_insert_with(|| self.rewriter.op.declare(&format!("{name}_slope"), ty, is_mutable))
    }

    fn block(&mut self, body: &[Stmt]) -> Vec<Stmt> {
        body.iter().flat_map(|stmt| self.statement(stmt)).collect()
    }

    fn statement(&mut self, stmt: &Stmt) -> Vec<Stmt> {
        let (make, at, id, value): (fn(Location, VarId, Expr) -> Stmt, _, _, _) = match stmt {
            Stmt::Let(at, id, value) => (Stmt::Let, at, *id, value),
            Stmt::Assign(at, id, value) if self.of.contains_key(id) => (Stmt::Assign, at, *id, value),
            Stmt::If(at, condition, then, otherwise) => {
                let before = self.dependent.clone();
                let then = self.block(then);
                let after = std::mem::replace(&mut self.dependent, before);
                let otherwise = self.block(otherwise);
                self.dependent.extend(after);
                return vec![Stmt::If(*at, condition.clone(), then, otherwise)];
            }
            _ => return slice::from_ref(stmt).into(),
        };
        let slope = self.slope(value);
        let _ = if slope.is_some() { self.dependent.insert(id) } else { self.dependent.remove(&id) };
        if slope.is_none() && !self.rewriter.is_mutable(id) {
            return vec![stmt.clone()];
        }
        vec![make(*at, self.variable(id), slope.unwrap_or(Expr::int(0, value.ty.clone()))), stmt.clone()]
    }

    /// `None` for a value that is free of `h`. [`Recurrence::of`] has seen to it that no other operation meets `h`.
    fn slope(&self, expr: &Expr) -> Option<Expr> {
        let zero = || Expr::int(0, expr.ty.clone());
        let kind = match &expr.kind {
            ExprKind::Var(id) => ExprKind::Var(*self.of.get(id).filter(|_| self.dependent.contains(id))?),
            ExprKind::Cast(a) => ExprKind::Cast(self.slope(a)?.into()),
            ExprKind::Unary(Unary::Neg, a) => ExprKind::Unary(Unary::Neg, self.slope(a)?.into()),
            ExprKind::Binary(_, a, b) | ExprKind::Select(_, a, b) => {
                let slopes = [self.slope(a), self.slope(b)];
                let is_product = matches!(expr.kind, ExprKind::Binary(Binary::Mul | Binary::Div, ..));
                let mut changed = Some(expr.clone()).filter(|_| slopes.iter().any(Option::is_some))?;
                for (operand, slope) in changed.children_mut().into_iter().rev().zip(slopes.into_iter().rev()) {
                    *operand = slope.unwrap_or_else(|| if is_product { operand.clone() } else { zero() });
                }
                changed.kind
            }
            _ => return None,
        };
        Some(Expr { kind, ty: expr.ty.clone() })
    }
}
