//! Turns extents and conditions into the first and the last point that count, from which a tile can tell whether it has
//! all, some or none of its terms.

use std::collections::BTreeSet;
use std::slice;

use gk_ir::{Binary, DType, Dim, Elem, Expr, ExprKind, Stmt, Type, Unary, VarId};

use super::group::Group;
use crate::passes::draft::{Draft, Rewriter, as_var};
use crate::passes::factors::margins;
use crate::passes::polynomial::Polynomial;
use crate::passes::slice::Site;

/// The values of a coordinate from the greatest of `firsts` up to the least of `ends`.
#[derive(Clone, Default)]
pub struct Range {
    pub firsts: Vec<Expr>,
    pub ends: Vec<Expr>,
}

impl Range {
    /// Its two ends, for a coordinate of this extent.
    pub fn ends(&self, extent: &Expr) -> [Expr; 2] {
        let fold = |operator, ends: &[Expr], last: Expr| {
            ends.iter().cloned().fold(last, |all, end| Expr::binary(operator, all, end))
        };
        [fold(Binary::Max, &self.firsts, 0.into()), fold(Binary::Min, &self.ends, extent.clone())]
    }
}

impl Rewriter<'_> {
    /// Gives a group's coordinate an extent that the host knows, and tells the range of it that the spec has.
    pub(super) fn level(&mut self, draft: &Draft, group: &mut Group) -> Option<Range> {
        let [coord] = &group.coords[..] else { return self.is_rectangular(&group.coords).then(Range::default) };
        let (along, Some(extent)) = (coord.var, coord.extent.clone()) else { return Some(Range::default()) };
        let mut site =
            Site { at: group.at, coords: draft.coords(), before: draft.body.clone(), carried: BTreeSet::new() };
        let most = self.greatest(&site, &extent)?;
        site.coords.push((gk_ir::Coord { var: along, extent: Some(most.clone()) }, true));
        let mut range = Range::default();
        match self.skew(&site, group, along) {
            Some((before, most)) => {
                group.coords[0].extent = Some(most);
                self.narrow(&mut range, group, &Expr::binary(Binary::In, before, extent))?;
            }
            None if most == extent => {}
            None => {
                group.coords[0].extent = Some(most);
                range.ends.push(extent);
            }
        }
        Some(range)
    }

    /// A bound on an integer that the host can compute.
    pub(in crate::passes) fn greatest(&self, site: &Site, value: &Expr) -> Option<Expr> {
        let is_named = |stmt: &&Stmt| stmt.declared().is_some() && stmt.declared() == as_var(value);
        match (&value.kind, site.before.iter().find(is_named)) {
            _ if self.is_uniform(value) => Some(value.clone()),
            (_, Some(Stmt::Let(_, _, named))) => self.greatest(site, named),
            (ExprKind::Binary(Binary::Min, a, b), _) if self.is_uniform(a) != self.is_uniform(b) => {
                Some(if self.is_uniform(a) { (**a).clone() } else { (**b).clone() })
            }
            (ExprKind::Binary(Binary::Min, a, b), _) => [a, b]
                .into_iter()
                .filter_map(|side| self.greatest(site, side))
                .reduce(|a, b| Expr::binary(Binary::Min, a, b)),
            (ExprKind::Select(_, a, b), _) => {
                let [a, b] = [self.greatest(site, a)?, self.greatest(site, b)?];
                Some(Polynomial::apply(Binary::Max, &Polynomial::of(&a), &Polynomial::of(&b)).expr())
            }
            _ => Some(self.range(site, &Polynomial::of(value))?.1.expr()),
        }
    }

    /// If a `dot` loads at `row + j` or `row - j`, makes that sum the coordinate, so that the rows of a tile share what
    /// they load. It gives the old coordinate in terms of the new one, and the new extent.
    fn skew(&mut self, site: &Site, group: &mut Group, along: VarId) -> Option<(Expr, Expr)> {
        let (coord, mut found) = (Polynomial::of(&self.var(along)), None);
        let products: Vec<_> = group.inner.iter().filter(|stmt| self.is_product(stmt)).cloned().collect();
        self.walk_body(&products, &mut |expr| {
            let ExprKind::Load(id, outside) = &expr.kind else { return };
            let (place, is_guarded) = (self.place(*id), outside.is_some());
            for (subscript, dim) in place.subscripts.iter().zip(&self.op.tensors[place.view.tensor.0].dims) {
                let (sign, rest) = Polynomial::of(subscript).divide(&coord);
                let used = self.variables(&rest.expr());
                let has_rows = used.iter().any(|&id| site.blocked(id) == Some(true)) && !used.contains(&along);
                if let (Some(1 | -1), true, Dim::Size(size)) = (sign.as_constant(), has_rows, dim) {
                    found.get_or_insert((Polynomial::of(subscript), sign, rest, (!is_guarded).then(|| size.clone())));
                }
            }
        });
        let (subscript, sign, rest, size) = found.filter(|_| group.grids.is_empty())?;
        // A load with no `else` is proved to stay inside its tensor.
        let (least, extent) = match size.filter(|size| self.is_uniform(size)) {
            Some(size) if group.members.iter().all(|member| member.class.guards.is_empty()) => (0.into(), size),
            _ => self
                .range(site, &subscript)
                .map(|(least, most)| (least.clone(), most.minus(&least).plus(&1.into()).expr()))?,
        };
        let before = coord.plus(&least).minus(&rest).times(&sign).expr();
        fn rule(rewriter: &mut Rewriter<'_>, expr: &Expr, along: VarId, before: &Expr) -> Option<Expr> {
            if expr.ty != Type::Index || !rewriter.variables(expr).contains(&along) {
                return None;
            }
            let inside = rewriter.rewrite_inside(expr, &mut |rewriter, inner| rule(rewriter, inner, along, before));
            Some(if as_var(expr).is_some() { before.clone() } else { Polynomial::of(&inside).expr() })
        }
        let mut rule = |rewriter: &mut Rewriter<'_>, expr: &Expr| rule(rewriter, expr, along, &before);
        group.inner.iter_mut().for_each(|stmt| self.rewrite_body(slice::from_mut(stmt), &mut rule));
        for class in group.members.iter_mut().map(|member| &mut member.class) {
            let exprs = class.guards.iter_mut().chain([&mut class.value]).chain(&mut class.second);
            exprs.for_each(|expr| *expr = self.rewrite(expr, &mut rule));
        }
        Some((before, extent))
    }

    /// Adds a condition to a range of the last coordinate, if it is the same as one.
    pub(super) fn narrow(&self, range: &mut Range, group: &Group, condition: &Expr) -> Option<()> {
        let ([.., coord], ExprKind::Binary(operator, a, b)) = (&group.coords[..], &condition.kind) else { return None };
        let along = Some(self.var(coord.var)).filter(|along| along.ty == Type::Index)?;
        let (a, b) = (self.side_of_range(a, group)?, self.side_of_range(b, group)?);
        let margins = match (&a.kind, operator) {
            (ExprKind::Unary(Unary::Abs, a), Binary::Lt | Binary::Le) => {
                [margins(*operator, a, &b)?, margins(*operator, &-(**a).clone(), &b)?].concat()
            }
            _ => margins(*operator, &a, &b)?,
        };
        let mut narrowed = range.clone();
        for margin in margins {
            let (sign, rest) = margin.divide(&Polynomial::of(&along));
            let used = self.variables(&rest.expr());
            let is_inner = group.inner.iter().any(|stmt| stmt.declared().is_some_and(|id| used.contains(&id)));
            match sign.as_constant().filter(|_| used.is_disjoint(&group.moving) && !is_inner)? {
                1 => narrowed.firsts.push(rest.negated().expr()),
                -1 => narrowed.ends.push(rest.plus(&1.into()).expr()),
                _ => return None,
            }
        }
        *range = narrowed;
        Some(())
    }

    /// One side of a comparison of integers, as an `int` on which a little more arithmetic cannot overflow.
    fn side_of_range(&self, side: &Expr, group: &Group) -> Option<Expr> {
        let side = match &side.kind {
            _ if side.ty == Type::Index => side.clone(),
            _ if side.ty != Type::Value(Elem::Fixed(DType::I64)) => return None,
            ExprKind::Cast(index) if index.ty == Type::Index => (**index).clone(),
            _ => side.clone().cast(Type::Index),
        };
        if self.follows_from(&side, |id| group.placed.contains(&id)) {
            return Some(side);
        }
        let clamped = Expr::binary(Binary::Min, Expr::binary(Binary::Max, side, (-FARTHEST).into()), FARTHEST.into());
        self.variables(&clamped).is_disjoint(&group.moving).then_some(clamped)
    }
}

/// An integer that a tensor gives can be any number. Within this, no arithmetic on it can overflow.
const FARTHEST: i64 = 1 << 61;
