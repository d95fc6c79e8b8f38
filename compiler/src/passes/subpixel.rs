//! Makes the [phases](super::phases) of a guarded sum the columns of one `dot`, so that neighbouring points are stored together.
//!
//! Every phase gets as many taps, by going past the ends of `r`. With one `k` for them all, and enough more `t` to make up for
//! that, they also read the same inputs, and `a` can be blocked. The form `subpixel-last` does this only for the last guard, and so
//! wastes fewer terms.

use gk_ir::{Binary, Coord, Dim, Expr, ExprKind, Piece, Step, Stmt, Term, Type, VarId};

use super::Rewrite;
use super::draft::{Draft, Place, Rewriter, axis};
use super::phases::{Guard, add_unblocked, replace};
use super::polynomial::Polynomial;

impl Rewriter<'_> {
    /// Changes the draft's coordinates. It gives the phase's, and the condition that a point is one of the old ones.
    pub fn align_phases(
        &mut self,
        draft: &mut Draft,
        guard: Guard,
        p: Coord,
        d: Polynomial,
        c: Polynomial,
    ) -> (Coord, Expr) {
        self.require_coprime(draft, &guard.s, &d);
        let (taps, s) = (guard.r.extent.clone().unwrap_or(0.into()), guard.s.clone());
        let count = Expr::binary(Binary::CeilDiv, taps.clone(), s.clone());
        // Where there is room, some of the added taps come first, so that each `t` starts at a multiple of `s`.
        let (wanted, room) = (c.times(&(-1).into()).expr() % s.clone(), count.clone() * s.clone() - taps.clone());
        let lead = Expr::select(Expr::binary(Binary::Le, wanted.clone(), room), wanted, 0.into(), Type::Index);
        let lead = Polynomial::of(&self.hold(draft.at, "lead", lead));

        let (a, t) = (self.declare_part(&guard.r, "phase"), self.declare_part(&p, "step"));
        let [first, tile, stride] = [&self.var(a), &self.var(t), &s].map(Polynomial::of);
        let c = c.minus(&d.times(&lead));
        let (points, last) = (p.extent.unwrap_or(0.into()), d.times(&stride.minus(&1.into())).plus(&c));
        let [least, most] = [Binary::Min, Binary::Max].map(|end| Polynomial::apply(end, &c, &last));
        let k = self.hold(draft.at, "first", Polynomial::apply(Binary::CeilDiv, &least, &stride).expr());
        let end = Polynomial::apply(Binary::CeilDiv, &Polynomial::of(&points).plus(&most), &stride);
        let point = stride.times(&tile.plus(&Polynomial::of(&k))).minus(&d.times(&first).plus(&c)).expr();

        let tiles = Coord { var: t, extent: Some(end.minus(&Polynomial::of(&k)).expr()) };
        replace(draft.axes.iter_mut().flat_map(|axis| &mut axis.coords), p.var, &tiles);
        let phase = Coord { var: a, extent: Some(s.clone()) };
        add_unblocked(draft, phase.clone());
        let tap = self.take_steps(draft, &guard, &first.minus(&lead), count, Some((p.var, point.clone())));
        if self.keep_out(draft, guard.dot, &tap, &taps).is_none() {
            let divides = Expr::binary(Binary::Eq, taps.clone() % s, 0.into());
            let why = vec![Piece::Text("the stride does not divide ".into()), Piece::Value(taps)];
            self.steps.push(Step::Require(draft.at, divides, why));
        }
        (phase, Expr::binary(Binary::In, point, points))
    }

    /// Makes columns of aligned phases. This comes last, since another guard would take a blocked phase for its `p`.
    pub fn block_phases(&mut self, draft: &mut Draft, phases: Vec<Coord>) {
        let Some(count) = phases.iter().flat_map(|phase| phase.extent.clone()).reduce(|a, b| a * b) else { return };
        let why = vec![Piece::Text("there is only one phase".into())];
        self.steps.push(Step::Require(draft.at, Expr::binary(Binary::Gt, count, 1.into()), why));
        draft.axes.retain(|axis| !phases.contains(&axis.coords[0]));
        draft.axes.push(axis(phases, true));
        self.rewrites.insert(Rewrite::Subpixel);
    }

    /// For each subscript of a load, the condition that it is inside the tensor.
    pub fn bounds(&self, load: &Expr) -> Vec<Expr> {
        let ExprKind::Load(id, _) = load.kind else { return Vec::new() };
        let Place { view, subscripts } = self.place(id);
        let bound = |(subscript, dim): (&Expr, &Dim)| match dim {
            Dim::Size(size) => Some(Expr::binary(Binary::In, subscript.clone(), size.clone())),
            Dim::Pack(_) => None,
        };
        subscripts.iter().zip(&self.op.tensors[view.tensor.0].dims).map_while(bound).collect()
    }

    /// Makes both factors of a `dot` zero unless `tap in taps`, if one is a load that this keeps inside its tensor.
    fn keep_out(&mut self, draft: &mut Draft, dot: VarId, tap: &Expr, taps: &Expr) -> Option<()> {
        let (site, reduction) = draft.find(dot)?;
        let (site, mut reduction) = (site.inside(reduction), reduction.clone());
        let (inside, factors) = (Expr::binary(Binary::In, tap.clone(), taps.clone()), reduction.term.exprs());
        let (side, ExprKind::Load(id, _)) = factors.iter().enumerate().find_map(|(side, factor)| {
            self.plain(&site, factor).filter(|load| self.bounds(load).contains(&inside)).map(|load| (side, load.kind))
        })?
        else {
            return None;
        };
        let (other, zero) = (factors[1 - side].clone(), Expr::int(0, factors[side].ty.clone()));
        let load = Expr { kind: ExprKind::Load(id, Some(zero.clone().into())), ty: zero.ty.clone() };
        let other = Expr::select(inside, other, zero, load.ty.clone());
        reduction.term = if side == 0 { Term::Dot(load, other) } else { Term::Dot(other, load) };
        let mut stmt = [Stmt::Reduce(site.at, dot, reduction)];
        self.speculate(&mut stmt);
        draft.change(dot, |old| *old = stmt[0].clone());
        Some(())
    }
}

/// The outermost conditions of a factor that is otherwise zero, if they are among `bounds`, and what is inside them.
pub fn within<'e>(mut factor: &'e Expr, bounds: &[Expr]) -> Option<(Expr, &'e Expr)> {
    let mut kept = Vec::new();
    while let ExprKind::Select(condition, inner, zero) = &factor.kind
        && zero.is_zero()
        && bounds.contains(condition)
    {
        kept.push((**condition).clone());
        factor = inner;
    }
    Some((Expr::all(kept)?, factor))
}
