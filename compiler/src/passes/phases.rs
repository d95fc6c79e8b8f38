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

use gk_ir::{Binary, Coord, Expr, ExprKind, Piece, Step, Stmt, Type, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var, axis};
use super::factors::guards;
use super::polynomial::Polynomial;

/// The parts of a guard, as named above.
struct Guard {
    dot: VarId,
    p: Coord,
    r: Coord,
    d: Polynomial,
    c: Polynomial,
    s: Expr,
}

impl Rewriter<'_> {
    pub fn phases(&mut self, draft: &mut Draft) {
        self.unmask(draft);
        let mut masks = Vec::new();
        while let Some(guard) = self.find_guard(draft) {
            masks.push(self.sort_by_phase(draft, guard));
        }
        // The last tile of a phase can run past the end. `unmask` moves the `dot` out of this again.
        if let Some(inside) = Expr::all(masks) {
            draft.body = vec![Stmt::If(draft.at, inside, std::mem::take(&mut draft.body), Vec::new())];
            self.rewrites.insert(Rewrite::Phases);
        }
    }

    fn find_guard(&self, draft: &Draft) -> Option<Guard> {
        draft.body.iter().filter(|stmt| self.is_product(stmt)).find_map(|stmt| {
            let dot = stmt.declared()?;
            let (site, reduction) = draft.find(dot)?;
            let site = site.inside(reduction);
            let mut all = reduction.term.exprs().into_iter().flat_map(|factor| guards(self, &site, factor).0);
            all.find_map(|guard| self.parse(draft, dot, &reduction.coords, &guard))
        })
    }

    fn parse(&self, draft: &Draft, dot: VarId, summed: &[Coord], guard: &Expr) -> Option<Guard> {
        let ExprKind::Binary(Binary::Eq, a, b) = &guard.kind else { return None };
        let remainder = if b.is_zero() { a } else { Some(b).filter(|_| a.is_zero())? };
        let ExprKind::Binary(Binary::Rem, sum, s) = &remainder.kind else { return None };
        let is_simple =
            |expr: &Expr| expr.ty == Type::Index && self.is_uniform(expr) && Polynomial::of(expr).len() == 1;
        let (sum, used) = (Polynomial::of(sum), self.variables(sum));
        let is_free =
            |coord: &&Coord| used.contains(&coord.var) && coord.extent.as_ref().is_some_and(|e| self.is_uniform(e));
        let p = draft.axes.iter().filter(|axis| axis.blocked).flat_map(|axis| &axis.coords).find(is_free)?.clone();
        let r = summed.iter().find(is_free).filter(|_| is_simple(s))?.clone();

        let (sign, rest) = sum.divide(&Polynomial::of(&self.var(p.var)));
        let (d, c) = rest.times(&sign).divide(&Polynomial::of(&self.var(r.var)));
        let is_linear =
            matches!(sign.as_constant(), Some(1 | -1)) && self.is_uniform(&d.expr()) && self.is_uniform(&c.expr());
        is_linear.then(|| Guard { dot, p, r, d, c, s: (**s).clone() })
    }

    /// Changes the draft's coordinates, and gives the condition that a point is one of the old ones.
    fn sort_by_phase(&mut self, draft: &mut Draft, Guard { dot, p, r, d, c, s }: Guard) -> Expr {
        let (at, stride) = (draft.at, Polynomial::of(&s));
        let is_unit = matches!(d.as_constant(), Some(1 | -1));
        let coprime = Expr::binary(Binary::Eq, Expr::binary(Binary::Gcd, s.clone(), d.expr()), 1.into());
        let conditions =
            [Expr::binary(Binary::Gt, s.clone(), 0.into())].into_iter().chain((!is_unit).then_some(coprime));
        let why =
            if is_unit { "is not positive" } else { "is not positive, or has a factor in common with the taps' step" };
        let message = vec![Piece::Text("the stride ".into()), Piece::Value(s.clone()), Piece::Text(format!(" {why}"))];
        let requirement = Expr::all(conditions).map(|condition| Step::Require(at, condition, message));
        if requirement.as_ref().is_some_and(|requirement| !self.steps.contains(requirement)) {
            self.steps.extend(requirement);
        }
        self.strides.push(s.clone());

        let [a, t, i] = [(r.var, "phase"), (p.var, "step"), (r.var, "step")].map(|(old, word)| {
            let name = format!("{}_{word}", self.op.vars[old.0].name);
            self.op.declare(&name, Type::Index, false)
        });
        let [first, tile, tap] = [a, t, i].map(|id| Polynomial::of(&self.var(id)));
        let offset = d.times(&first).plus(&c);
        let k = Polynomial::apply(Binary::CeilDiv, &offset, &stride);
        let (point, tap) = (stride.times(&tile.plus(&k)).minus(&offset).expr(), first.plus(&stride.times(&tap)).expr());
        let [points, taps] = [&p, &r].map(|coord| coord.extent.clone().unwrap_or(0.into()));

        let tiles = Coord { var: t, extent: Some(Expr::binary(Binary::CeilDiv, points.clone(), s.clone())) };
        let taps = Polynomial::apply(Binary::CeilDiv, &Polynomial::of(&taps).minus(&first), &stride).expr();
        replace(draft.axes.iter_mut().flat_map(|axis| &mut axis.coords), p.var, &tiles);
        draft.change(dot, |stmt| replace(stmt.coords_mut(), r.var, &Coord { var: i, extent: Some(taps.clone()) }));
        let position = draft.axes.iter().take_while(|axis| !axis.blocked).count();
        draft.axes.insert(position, axis(vec![Coord { var: a, extent: Some(s) }], false));

        let values = [(p.var, point.clone()), (r.var, tap)];
        let value_of =
            |expr: &Expr| values.iter().find(|(id, _)| as_var(expr) == Some(*id)).map(|(_, value)| value.clone());
        self.rewrite_body(&mut draft.body, &mut |_, expr| value_of(expr));
        self.rewrite_body(&mut draft.body, &mut |rewriter, expr| divide(rewriter, expr, &stride));
        Expr::binary(Binary::In, point, points)
    }
}

fn replace<'c>(coords: impl IntoIterator<Item = &'c mut Coord>, old: VarId, new: &Coord) {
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
