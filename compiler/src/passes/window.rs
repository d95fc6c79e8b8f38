//! Finds the sums of coordinates through which alone a value depends on them.
//!
//! A convolution's factor is a function of `p + r`, not of `p` and `r`. Scratch memory that is indexed by that sum holds
//! each value once, where memory indexed by both would hold it once for each tap.

use std::cmp::Reverse;

use gk_ir::{Binary, Dim, Expr, ExprKind, Location, Stmt, Type, VarId};

use super::draft::{Rewriter, as_var};
use super::polynomial::Polynomial;
use super::slice::Site;
use crate::lower::graph::{Graph, Values};

/// How many sums are tried for one value.
const MOST_TRIED: usize = 16;

/// A sum of coordinates, and the one coordinate that has taken its place.
pub struct Window {
    pub coord: VarId,
    pub replaced: Vec<VarId>,
    /// The new coordinate in terms of the old ones.
    pub subscript: Expr,
    pub extent: Expr,
}

impl Rewriter<'_> {
    /// Rewrites statements from a site in terms of its windows, but for those with a coordinate that is `kept`.
    pub fn take_windows(&mut self, site: &Site, body: &mut Vec<Stmt>, kept: &[VarId]) -> Vec<Window> {
        let mut sums = self.sums(site, body);
        sums.retain(|sum| self.variables(&sum.expr()).iter().all(|id| !kept.contains(id)));
        sums.iter().filter_map(|sum| self.take_window(site, sum, body)).collect()
    }

    /// The sums of coordinates in some statements, the longest first.
    fn sums(&self, site: &Site, body: &[Stmt]) -> Vec<Polynomial> {
        let mut sums = Vec::new();
        self.walk_body(body, &mut |expr| {
            let sum = if is_sum(expr) { self.linear_part(site, expr).1 } else { Polynomial::default() };
            if sum.len() > 1 && sums.len() < MOST_TRIED && !sums.contains(&sum) && !sums.contains(&sum.negated()) {
                sums.push(sum);
            }
        });
        sums.sort_by_key(|sum| Reverse(sum.len()));
        sums
    }

    fn take_window(&mut self, site: &Site, sum: &Polynomial, body: &mut Vec<Stmt>) -> Option<Window> {
        let replaced: Vec<_> = self.variables(&sum.expr()).into_iter().filter(|&id| !self.is_host(id)).collect();
        let (least, most) = self.range(site, sum)?;
        let name: String = replaced.iter().map(|id| self.op.vars[id.0].name.as_str()).collect();
        let coord = self.op.declare(&name, Type::Index, false);
        let trial = self.substituted(site, sum, &Polynomial::of(&self.var(coord)), body);
        let left = self.variables_in(&trial);
        if !left.contains(&coord) || replaced.iter().any(|id| left.contains(id)) {
            self.op.vars.pop();
            return None;
        }
        let extent = self.hold(site.at, &format!("{name}_count"), most.minus(&least).plus(&1.into()).expr());
        let least = Polynomial::of(&self.hold(site.at, &format!("{name}_first"), least.expr()));
        *body = self.substituted(site, sum, &Polynomial::of(&self.var(coord)).plus(&least), body);
        Some(Window { coord, replaced, subscript: sum.minus(&least).expr(), extent })
    }

    fn substituted(&mut self, site: &Site, sum: &Polynomial, by: &Polynomial, body: &[Stmt]) -> Vec<Stmt> {
        fn rule(
            rewriter: &mut Rewriter<'_>,
            site: &Site,
            sum: &Polynomial,
            by: &Polynomial,
            expr: &Expr,
        ) -> Option<Expr> {
            let (scale, part) = is_sum(expr).then(|| rewriter.linear_part(site, expr))?;
            let scale = scale.times(&[1, -1].map(Polynomial::from).into_iter().find(|sign| sum.times(sign) == part)?);
            let rest = Polynomial::of(expr).minus(&sum.times(&scale)).expr();
            let rest = rewriter.rewrite(&rest, &mut |rewriter, inner| rule(rewriter, site, sum, by, inner));
            Some(Polynomial::of(&rest).plus(&by.times(&scale)).expr())
        }
        let mut body = body.to_vec();
        self.rewrite_body(&mut body, &mut |rewriter, expr| rule(rewriter, site, sum, by, expr));
        body
    }

    /// The terms that are multiples of a site's coordinates, or functions of its unblocked ones, as a scale and a sum.
    /// With the scale left in, a window would have gaps.
    fn linear_part(&self, site: &Site, expr: &Expr) -> (Polynomial, Polynomial) {
        let part = Polynomial::of(expr).filter(|monomial| {
            match monomial.iter().filter(|atom| !self.is_uniform(atom)).collect::<Vec<_>>()[..] {
                [only] => {
                    as_var(only).is_some_and(|id| site.blocked(id).is_some())
                        || self.follows_from(only, |id| site.blocked(id) == Some(false))
                }
                _ => false,
            }
        });
        part.factored(|atom| self.is_uniform(atom))
    }

    /// Bounds on a function of a site's coordinates that the host can compute.
    pub fn range(&self, site: &Site, value: &Polynomial) -> Option<(Polynomial, Polynomial)> {
        let (mut least, mut most) = <(Polynomial, Polynomial)>::default();
        for (monomial, coefficient) in value.terms() {
            let (uniform, varying): (Vec<_>, Vec<_>) = monomial.into_iter().partition(|atom| self.is_uniform(atom));
            let (low, high) = match &varying[..] {
                [] => (1.into(), 1.into()),
                [atom] => self.range_of_atom(site, atom)?,
                _ => return None,
            };
            let scale = Polynomial::from_iter([(uniform, coefficient)]);
            let (low, high) = sorted(low.times(&scale), high.times(&scale), &scale);
            (least, most) = (least.plus(&low), most.plus(&high));
        }
        Some((least, most))
    }

    fn range_of_atom(&self, site: &Site, atom: &Expr) -> Option<(Polynomial, Polynomial)> {
        let range = |expr: &Expr| self.range(site, &Polynomial::of(expr));
        match &atom.kind {
            ExprKind::Var(id) => {
                let (coord, _) = site.coords.iter().find(|(coord, _)| coord.var == *id)?;
                Some((0.into(), range(coord.extent.as_ref()?)?.1.minus(&1.into())))
            }
            ExprKind::Binary(operator @ (Binary::Div | Binary::CeilDiv), a, b) if self.is_uniform(b) => {
                let ((low, high), divisor) = (range(a)?, Polynomial::of(b));
                let [low, high] = [low, high].map(|end| Polynomial::apply(*operator, &end, &divisor));
                Some(sorted(low, high, &if self.strides.contains(b) { 1.into() } else { divisor }))
            }
            ExprKind::Binary(Binary::Rem, _, b) if self.is_uniform(b) => {
                let end =
                    |operator, by: i64| Polynomial::apply(operator, &0.into(), &Polynomial::of(b).plus(&by.into()));
                Some((end(Binary::Min, 1), end(Binary::Max, -1)))
            }
            ExprKind::Binary(operator @ (Binary::Min | Binary::Max), a, b) => {
                let (a, b) = (range(a)?, range(b)?);
                Some((Polynomial::apply(*operator, &a.0, &b.0), Polynomial::apply(*operator, &a.1, &b.1)))
            }
            _ => None,
        }
    }
}

impl Graph<'_> {
    /// A value in terms of its windows, and the coordinate of each in terms of those that it replaces.
    pub fn in_windows(&mut self, at: Location, value: &Expr) -> (Expr, Values) {
        let (site, mut value, mut windows) = (self.site(at, value), value.clone(), Values::new());
        let lets = |graph: &Self, value: &Expr| -> Vec<_> {
            graph.reach([value]).into_iter().map(|(id, operation)| Stmt::Let(at, id, operation)).collect()
        };
        for sum in self.sums(&site, &lets(self, &value)) {
            let Some((least, most)) = self.range(&site, &sum) else { continue };
            let replaced = Vec::from_iter(self.coords_of([&sum.expr()]));
            let name: String = replaced.iter().map(|&id| self.coordinate(id).name.as_str()).collect();
            let coord = self.along(&name, Dim::Size(most.minus(&least).plus(&1.into()).expr()));
            let (by, body, mut values) =
                (Polynomial::of(&self.at(coord)).plus(&least), lets(self, &value), Values::new());
            for stmt in self.substituted(&site, &sum, &by, &body) {
                let operation = self.value_with(stmt.exprs()[0], &values);
                values.extend(stmt.declared().map(|id| (id, operation)));
            }
            let trial = self.value_with(&value, &values);
            if !self.depends_on(&trial, &replaced) {
                value = trial;
                windows.insert(coord, sum.minus(&least).expr());
            }
        }
        (value, windows)
    }
}

fn is_sum(expr: &Expr) -> bool {
    expr.ty == Type::Index && matches!(expr.kind, ExprKind::Binary(Binary::Add | Binary::Sub, ..))
}

/// The ends of a range, least first, after it was multiplied or divided by `scale`.
fn sorted(a: Polynomial, b: Polynomial, scale: &Polynomial) -> (Polynomial, Polynomial) {
    match scale.as_constant() {
        Some(0..) => (a, b),
        Some(_) => (b, a),
        None => (Polynomial::apply(Binary::Min, &a, &b), Polynomial::apply(Binary::Max, &a, &b)),
    }
}
