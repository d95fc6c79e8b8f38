//! Turns a sum whose terms are guarded by `(p + d * r + c) % s == 0` into one dense sum for each phase.
//!
//! Only every `s`th tap `r` counts, and which ones depends on `p % s`. So the points `p` are sorted by their first tap
//! `a`, which becomes an unblocked coordinate:
//!
//! ```text
//! r = a + s * i                  a in s, i in cdiv(R - a, s)
//! p = s * (t + k) - d * a - c    t in cdiv(P, s), k = cdiv(d * a + c, s)
//! ```
//!
//! The guarded sum is then `s * (t + k + d * i)`, so the guard always holds and a division by `s` is affine. Every `p`
//! has exactly one `a` if `d` and `s` have no common factor, which the form requires.
//!
//! With fewer taps than phases, some points have no terms at all. The `sparse` form first stores at every point what an
//! empty sum gives, in whole lines of memory, and then runs only the phases that have taps.
//!
//! Where only the summed coordinate has the coefficient 1, as in `(r + c) % s == 0` for any `c`, the coordinates in `c`
//! are unblocked instead, and the sum takes every `s`th `r` from `s * cdiv(c, s) - c` on.

use std::collections::BTreeSet;

use gk_ir::{Binary, Coord, Expr, ExprKind, Piece, Step, Stmt, Type, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var, axis};
use super::factors::guards;
use super::polynomial::Polynomial;

/// A condition `sum % s == 0` on the terms of a `dot`, and a summed coordinate `r` in it.
pub struct Guard {
    pub dot: VarId,
    sum: Polynomial,
    pub s: Expr,
    pub r: Coord,
}

/// The other parts of a guard's sum, as named above.
enum Parts {
    Sorted { p: Coord, d: Polynomial, c: Polynomial },
    Unblocked { c: Polynomial },
}

impl Guard {
    /// How many values `r` has at every `s`th from `first` on.
    fn steps_from(&self, first: &Polynomial) -> Expr {
        let taps = Polynomial::of(&self.r.extent.clone().unwrap_or(0.into()));
        Polynomial::apply(Binary::CeilDiv, &taps.minus(first), &Polynomial::of(&self.s)).expr()
    }
}

impl Rewriter<'_> {
    pub fn phases(&mut self, draft: &mut Draft) {
        self.unmask(draft);
        let (empty, mut masks, mut gaps) =
            (self.without_terms(draft).filter(|_| self.recipe.sparse), Vec::new(), Vec::new());
        let mut columns = Vec::new();
        while let Some((guard, parts, left)) = self.find_guard(draft) {
            match parts {
                Parts::Sorted { p, d, c } if left <= self.recipe.subpixel => {
                    self.rewrites.extend((masks.len() > columns.len()).then_some(Rewrite::Last));
                    let (phase, mask) = self.align_phases(draft, guard, p, d, c);
                    columns.push(phase);
                    masks.push(mask);
                }
                Parts::Sorted { p, d, c } => {
                    let taps = guard.r.extent.clone().filter(|_| empty.is_some());
                    gaps.extend(taps.clone().map(|taps| Expr::binary(Binary::Lt, taps, guard.s.clone())));
                    let phases =
                        taps.into_iter().fold(guard.s.clone(), |all, taps| Expr::binary(Binary::Min, all, taps));
                    masks.push(self.sort_by_phase(draft, guard, p, phases, d, c));
                }
                Parts::Unblocked { c } => self.skip_terms(draft, guard, c),
            }
            self.rewrites.insert(Rewrite::Phases);
        }
        if let Some((empty, has_gaps)) = empty.zip(gaps.into_iter().reduce(|a, b| Expr::binary(Binary::Or, a, b))) {
            self.steps.push(Step::Require(draft.at, has_gaps, vec![Piece::Text("every phase has taps".into())]));
            self.rewrites.insert(Rewrite::Sparse);
            self.launch(empty);
        }
        self.block_phases(draft, columns);
        // The last tile of a phase can run past the end. `unmask` moves the `dot` out of this again.
        if let Some(inside) = Expr::all(masks) {
            draft.body = vec![Stmt::If(draft.at, inside, std::mem::take(&mut draft.body), Vec::new())];
        }
    }

    /// The draft with zero in the place of its only reduction, if which elements it stores to does not depend on that.
    fn without_terms(&self, draft: &Draft) -> Option<Draft> {
        let ([dot], mut empty) = (<[VarId; 1]>::try_from(draft.reductions()).ok()?, draft.clone());
        let coords: Vec<_> = draft.coords().into_iter().map(|(coord, _)| coord.var).collect();
        let is_fixed = |expr: &Expr| self.follows_from(expr, |id| coords.contains(&id));
        let may_move = |stmt: &Stmt| match stmt {
            Stmt::Store(_, id, _) => !self.place(*id).subscripts.iter().all(is_fixed),
            Stmt::If(_, condition, ..) => !is_fixed(condition),
            _ => matches!(stmt, Stmt::For(..) | Stmt::Grid(..)),
        };
        let zero = Expr::int(0, self.op.vars[dot.0].ty.clone());
        empty.change(dot, |stmt| *stmt = Stmt::Let(stmt.location(), dot, zero.clone()));
        self.prune(&mut empty);
        (!empty.body.iter().any(|stmt| stmt.contains(may_move))).then_some(empty)
    }

    /// The first guard, and how many its `dot` has.
    fn find_guard(&self, draft: &Draft) -> Option<(Guard, Parts, usize)> {
        draft.body.iter().filter(|stmt| self.is_product(stmt)).find_map(|stmt| {
            let dot = stmt.declared()?;
            let (site, reduction) = draft.find(dot)?;
            let site = site.inside(reduction);
            let all = reduction.term.exprs().into_iter().flat_map(|factor| guards(self, &site, factor).0);
            let all: Vec<_> = all.filter_map(|guard| self.parse(dot, &reduction.coords, &guard)).collect();
            let count = all.iter().map(|guard| guard.r.var).collect::<BTreeSet<_>>().len();
            all.into_iter().find_map(|guard| {
                let parts = self.sorted(draft, &guard).or_else(|| self.unblocked(draft, &guard))?;
                Some((guard, parts, count))
            })
        })
    }

    fn parse(&self, dot: VarId, summed: &[Coord], guard: &Expr) -> Option<Guard> {
        let ExprKind::Binary(Binary::Eq, a, b) = &guard.kind else { return None };
        let remainder = if b.is_zero() { a } else { Some(b).filter(|_| a.is_zero())? };
        let ExprKind::Binary(Binary::Rem, sum, s) = &remainder.kind else { return None };
        let (is_simple, sum) = (s.ty == Type::Index && self.is_uniform(s), Polynomial::of(sum));
        let r = summed.iter().find(|coord| self.is_free_in(coord, &sum))?.clone();
        (is_simple && Polynomial::of(s).len() == 1).then(|| Guard { dot, sum, s: (**s).clone(), r })
    }

    fn is_free_in(&self, coord: &Coord, sum: &Polynomial) -> bool {
        self.variables(&sum.expr()).contains(&coord.var) && coord.extent.as_ref().is_some_and(|e| self.is_uniform(e))
    }

    /// What a sum has beside a coordinate, once that has the coefficient 1, if its coefficient is 1 or -1.
    fn beside(&self, coord: &Coord, sum: &Polynomial) -> Option<Polynomial> {
        let (sign, rest) = sum.divide(&Polynomial::of(&self.var(coord.var)));
        matches!(sign.as_constant(), Some(1 | -1)).then(|| rest.times(&sign))
    }

    fn sorted(&self, draft: &Draft, Guard { sum, r, .. }: &Guard) -> Option<Parts> {
        let mut blocked = draft.axes.iter().filter(|axis| axis.blocked).flat_map(|axis| &axis.coords);
        let p = blocked.find(|coord| self.is_free_in(coord, sum))?.clone();
        let (d, c) = self.beside(&p, sum)?.divide(&Polynomial::of(&self.var(r.var)));
        (self.is_uniform(&d.expr()) && self.is_uniform(&c.expr())).then_some(Parts::Sorted { p, d, c })
    }

    fn unblocked(&self, draft: &Draft, Guard { sum, r, .. }: &Guard) -> Option<Parts> {
        let (c, coords) = (self.beside(r, sum)?, draft.coords());
        let is_outer = |id| coords.iter().any(|(coord, _)| coord.var == id);
        self.follows_from(&c.expr(), is_outer).then_some(Parts::Unblocked { c })
    }

    fn skip_terms(&mut self, draft: &mut Draft, guard: Guard, c: Polynomial) {
        self.require_coprime(draft, &guard.s, &1.into());
        let (stride, used) = (Polynomial::of(&guard.s), self.variables(&c.expr()));
        let blocked = draft.axes.iter_mut().filter(|axis| axis.blocked);
        let moved: Vec<_> =
            blocked.flat_map(|axis| axis.coords.extract_if(.., |coord| used.contains(&coord.var))).collect();
        draft.axes.retain(|axis| !axis.coords.is_empty());
        moved.into_iter().for_each(|coord| add_unblocked(draft, coord));
        let first = stride.times(&Polynomial::apply(Binary::CeilDiv, &c, &stride)).minus(&c);
        self.take_steps(draft, &guard, &first, guard.steps_from(&first), None);
    }

    pub fn require_coprime(&mut self, draft: &Draft, s: &Expr, d: &Polynomial) {
        let is_unit = matches!(d.as_constant(), Some(1 | -1));
        let coprime = Expr::binary(Binary::Eq, Expr::binary(Binary::Gcd, s.clone(), d.expr()), 1.into());
        let conditions =
            [Expr::binary(Binary::Gt, s.clone(), 0.into())].into_iter().chain((!is_unit).then_some(coprime));
        let why =
            if is_unit { "is not positive" } else { "is not positive, or has a factor in common with the taps' step" };
        let message = vec![Piece::Text("the stride ".into()), Piece::Value(s.clone()), Piece::Text(format!(" {why}"))];
        let requirement = Expr::all(conditions).map(|condition| Step::Require(draft.at, condition, message));
        if requirement.as_ref().is_some_and(|requirement| !self.steps.contains(requirement)) {
            self.steps.extend(requirement);
        }
        self.strides.push(s.clone());
    }

    pub fn declare_part(&mut self, of: &Coord, word: &str) -> VarId {
        let name = format!("{}_{word}", self.op.vars[of.var.0].name);
        self.op.declare(&name, Type::Index, false)
    }

    /// Makes the sum take `count` values of `r`, every `s`th from `first` on. `also` is another coordinate that has a
    /// new value. It gives the value of `r`.
    pub fn take_steps(
        &mut self,
        draft: &mut Draft,
        guard: &Guard,
        first: &Polynomial,
        count: Expr,
        also: Option<(VarId, Expr)>,
    ) -> Expr {
        let (Guard { dot, r, s, .. }, i) = (guard, self.declare_part(&guard.r, "step"));
        let (stride, extent) = (Polynomial::of(s), Some(count));
        draft.change(*dot, |stmt| replace(stmt.coords_mut(), r.var, &Coord { var: i, extent: extent.clone() }));

        let tap = first.plus(&stride.times(&Polynomial::of(&self.var(i)))).expr();
        let values = Vec::from_iter(also.into_iter().chain([(r.var, tap.clone())]));
        let value_of =
            |expr: &Expr| values.iter().find(|(id, _)| as_var(expr) == Some(*id)).map(|(_, value)| value.clone());
        self.rewrite_body(&mut draft.body, &mut |_, expr| value_of(expr));
        self.rewrite_body(&mut draft.body, &mut |rewriter, expr| divide(rewriter, expr, &stride));
        tap
    }

    /// Changes the draft's coordinates, and gives the condition that a point is one of the old ones.
    fn sort_by_phase(
        &mut self,
        draft: &mut Draft,
        guard: Guard,
        p: Coord,
        phases: Expr,
        d: Polynomial,
        c: Polynomial,
    ) -> Expr {
        self.require_coprime(draft, &guard.s, &d);
        let (a, t) = (self.declare_part(&guard.r, "phase"), self.declare_part(&p, "step"));
        let [first, tile, stride] = [&self.var(a), &self.var(t), &guard.s].map(Polynomial::of);
        let offset = d.times(&first).plus(&c);
        let k = Polynomial::apply(Binary::CeilDiv, &offset, &stride);
        let (point, points) = (stride.times(&tile.plus(&k)).minus(&offset).expr(), p.extent.unwrap_or(0.into()));

        let tiles = Coord { var: t, extent: Some(Expr::binary(Binary::CeilDiv, points.clone(), guard.s.clone())) };
        replace(draft.axes.iter_mut().flat_map(|axis| &mut axis.coords), p.var, &tiles);
        add_unblocked(draft, Coord { var: a, extent: Some(phases) });
        self.take_steps(draft, &guard, &first, guard.steps_from(&first), Some((p.var, point.clone())));
        Expr::binary(Binary::In, point, points)
    }
}

pub fn add_unblocked(draft: &mut Draft, coord: Coord) {
    let position = draft.axes.iter().take_while(|axis| !axis.blocked).count();
    draft.axes.insert(position, axis(vec![coord], false));
}

pub fn replace<'c>(coords: impl IntoIterator<Item = &'c mut Coord>, old: VarId, new: &Coord) {
    coords.into_iter().filter(|coord| coord.var == old).for_each(|coord| *coord = new.clone());
}

/// Takes the multiples of a positive stride out of each quotient and remainder by it.
fn divide(rewriter: &mut Rewriter<'_>, expr: &Expr, stride: &Polynomial) -> Option<Expr> {
    let ExprKind::Binary(operator @ (Binary::Div | Binary::Rem), a, b) = &expr.kind else { return None };
    if expr.ty != Type::Index || Polynomial::of(b) != *stride {
        return None;
    }
    let a = rewriter.rewrite(a, &mut |rewriter, inner| divide(rewriter, inner, stride));
    let (quotient, rest) = Polynomial::of(&a).divide(stride);
    let rest = if rest.len() == 0 { rest } else { Polynomial::apply(*operator, &rest, stride) };
    Some(if *operator == Binary::Div { quotient.plus(&rest) } else { rest }.expr())
}
