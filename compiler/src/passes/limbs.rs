//! Multiplies f32 factors on the tensor cores, with no loss of accuracy.
//!
//! An f32 is exactly the sum of three bf16 *limbs*, each 256 times smaller than the last. Of the nine products of two
//! factors' limbs, the three smallest are below f32's precision. A grid ahead stores each factor's side of the other six,
//! end to end along one summed coordinate, and the `dot` runs over all of that.
//!
//! An infinity or a NaN goes only into the product of the first limbs. In any other it could meet a limb that is zero.

use std::collections::BTreeSet;

use gk_ir::{Binary, Coord, DType, Elem, Expr, ExprKind, Piece, Reduction, Step, Stmt, Term, Type, Unary, VarId, View};

use super::Rewrite;
use super::draft::{Draft, Place, Rewriter};
use super::materialize::{Dimension, holder};
use super::slice::Site;

/// The limbs in each product, the smallest product first. `None` is the first limb with its infinities and NaN.
const PRODUCTS: [[Option<usize>; 2]; 6] =
    [[Some(2), Some(0)], [Some(1), Some(1)], [Some(0), Some(2)], [Some(1), Some(0)], [Some(0), Some(1)], [None, None]];

/// The greatest bf16. A greater f32 would round to infinity.
const GREATEST: f64 = 3.389_531_389_251_535_5e38;

/// The tensor cores truncate their sums. In a shorter `dot`, that error would be greater than the rounding of FMAs.
const FEWEST_TERMS: i64 = 64;

const F32: Type = Type::Value(Elem::Fixed(DType::F32));
const BF16: Elem = Elem::Fixed(DType::BF16);

/// A factor, as the statements of a grid over its own dimensions.
struct Factor {
    dimensions: Vec<Dimension>,
    body: Vec<Stmt>,
    value: Expr,
}

impl Rewriter<'_> {
    /// Replaces a `dot` by one of limbs, if its factors can be f32.
    pub fn limbs(&mut self, draft: &mut Draft, dot: VarId) -> Option<()> {
        let (site, reduction) = draft.find(dot)?;
        let (site, Reduction { coords, term, .. }) = (site.inside(reduction), reduction.clone());
        let elems = self.elements(&site, &term)?;
        let in_windows = self.in_any_window(&site, &term);
        let is_free = |coord: &&Coord| {
            !in_windows.contains(&coord.var) && coord.extent.as_ref().is_some_and(|e| self.is_uniform(e))
        };
        let along = coords.iter().rfind(is_free)?.clone();
        let [left, right] = [0, 1].map(|side| self.factor(&site, term.exprs()[side], along.var, &in_windows));
        let (left, right, at, extent) = (left?, right?, site.at, along.extent.clone()?);

        let extents = coords.iter().flat_map(|coord| &coord.extent).filter(|extent| self.is_uniform(extent));
        let is_long = Expr::binary(Binary::Ge, extents.cloned().reduce(|a, b| a * b)?, FEWEST_TERMS.into());
        self.steps.push(Step::Require(
            at,
            is_long,
            vec![Piece::Text(format!("the `dot` has fewer than {FEWEST_TERMS} terms"))],
        ));
        let longer = Coord { var: along.var, extent: Some(extent.clone() * (PRODUCTS.len() as i64).into()) };
        let [left, right] =
            [(0, left), (1, right)].map(|(side, factor)| self.store_limbs(&site, factor, side, &along, &longer));

        let (total, result) = (self.op.declare("total", F32, false), self.var(dot));
        let coords = coords.into_iter().map(|coord| if coord == along { longer.clone() } else { coord }).collect();
        let position = draft.body.iter().position(|stmt| stmt.declared() == Some(dot))?;
        let sum = Stmt::Reduce(at, total, Reduction { coords, body: Vec::new(), term: Term::Dot(left, right) });
        draft.body.splice(
            position..=position,
            [sum, Stmt::Let(at, dot, self.var(total).cast(Type::Value(holder(&result.ty))))],
        );
        self.singles.extend(elems);
        self.rewrites.insert(Rewrite::Limbs);
        Some(())
    }

    /// The float types that a term is loaded from and rounded to, unless one of them cannot be f32.
    fn elements(&self, site: &Site, term: &Term) -> Option<BTreeSet<Elem>> {
        let mut found = BTreeSet::new();
        for factor in term.exprs() {
            let mut note = |expr: &Expr| match (&expr.kind, &expr.ty) {
                (ExprKind::Load(id, _), _) => {
                    found.extend([self.op.tensors[self.place(*id).view.tensor.0].elem.clone()])
                }
                (_, Type::Value(elem)) if std::ptr::eq(expr, factor) || matches!(expr.kind, ExprKind::Cast(_)) => {
                    found.extend([elem.clone()])
                }
                _ => {}
            };
            self.walk_body(&self.slice(&site.before, factor).0, &mut note);
            self.walk(factor, &mut note);
        }
        found.retain(|elem| !matches!(elem, Elem::Fixed(dtype) if !dtype.is_float()));
        found.iter().all(|elem| !matches!(elem, Elem::Fixed(dtype) if *dtype != DType::F32)).then_some(found)
    }

    /// The coordinates that share a subscript with another which tiles can span.
    fn in_any_window(&self, site: &Site, term: &Term) -> BTreeSet<VarId> {
        let mut found = BTreeSet::new();
        let mut note = |expr: &Expr| {
            let ExprKind::Load(id, _) = expr.kind else { return };
            for subscript in &self.place(id).subscripts {
                let (_, mut used) = self.slice(&site.before, subscript);
                used.retain(|&id| site.blocked(id) == Some(true));
                found.extend(used.iter().filter(|_| used.len() > 1));
            }
        };
        for factor in term.exprs() {
            self.walk_body(&self.slice(&site.before, factor).0, &mut note);
            self.walk(factor, &mut note);
        }
        found
    }

    /// A factor's dimensions are in the order of its source's subscripts. But the last that no window slides along is
    /// innermost, since a loader cannot shift a tile along its lines.
    fn factor(&mut self, site: &Site, value: &Expr, along: VarId, in_windows: &BTreeSet<VarId>) -> Option<Factor> {
        let (mut dimensions, body, value) = self.apart(site, value, &[along])?;
        dimensions.iter().find(|dimension| dimension.replaced == [along])?;
        let mut order = Vec::new();
        let mut note = |expr: &Expr| {
            if let ExprKind::Load(id, _) = expr.kind {
                let used: Vec<_> =
                    self.place(id).subscripts.iter().flat_map(|subscript| self.variables(subscript)).collect();
                order = std::cmp::max_by_key(used, std::mem::take(&mut order), Vec::len);
            }
        };
        self.walk_body(&body, &mut note);
        self.walk(&value, &mut note);
        let is_blocked = |dimension: &Dimension| dimension.coord.1;
        dimensions
            .sort_by_key(|dimension| (is_blocked(dimension), order.iter().position(|id| *id == dimension.coord.0.var)));
        let is_still = |dimension: &Dimension| {
            is_blocked(dimension) && dimension.replaced.iter().all(|id| !in_windows.contains(id))
        };
        let innermost = dimensions.remove(dimensions.iter().rposition(is_still)?);
        dimensions.push(innermost);
        Some(Factor { dimensions, body, value })
    }

    /// Launches a grid that stores one side of each product, and gives the load of that.
    fn store_limbs(
        &mut self,
        site: &Site,
        Factor { dimensions, mut body, value }: Factor,
        side: usize,
        along: &Coord,
        longer: &Coord,
    ) -> Expr {
        let (at, coords) = (site.at, Vec::from_iter(dimensions.iter().map(|dimension| dimension.coord.clone())));
        let shape: Vec<_> =
            coords.iter().map(|(coord, _)| if coord == along { longer } else { coord }.clone()).collect();
        let view = View { tensor: self.allocate("limbs", &BF16, &shape, None), mirror: None };
        let mut name = |name: &str, value: Expr| {
            let id = self.op.declare(name, F32, false);
            body.push(Stmt::Let(at, id, value));
            Expr::var(id, F32)
        };
        let (number, rounded) = (|value| Expr::float(value, F32), |value: Expr| value.cast(Type::Value(BF16)));
        let whole = name("whole", value.cast(F32));
        let is_finite = Expr::binary(Binary::Lt, Expr::unary(Unary::Abs, whole.clone()), number(f64::INFINITY));
        let finite = name("finite", Expr::select(is_finite.clone(), whole.clone(), number(0.0), F32));
        let held =
            Expr::binary(Binary::Min, Expr::binary(Binary::Max, finite.clone(), number(-GREATEST)), number(GREATEST));
        let first = name("first", rounded(held));
        let rest = name("rest", finite - first.clone());
        let second = name("second", rounded(rest.clone()));
        let limbs = [first.clone(), second.clone(), name("third", rest - second)];

        for (position, product) in (0..).zip(PRODUCTS) {
            let offset = along.extent.iter().filter(|_| position > 0).map(|extent| extent.clone() * position.into());
            let shifted = offset.fold(self.var(along.var), |own, offset| own + offset);
            let subscripts =
                coords.iter().map(|(coord, _)| if coord == along { shifted.clone() } else { self.var(coord.var) });
            let place = Place { view, subscripts: subscripts.collect() };
            let main = || Expr::select(is_finite.clone(), first.clone(), whole.clone(), F32);
            body.push(Stmt::Store(
                at,
                self.access(at, place),
                product[side].map_or_else(main, |limb| limbs[limb].clone()),
            ));
        }
        self.split(Draft::new(at, coords, body));
        let subscripts = dimensions.into_iter().map(|dimension| dimension.subscript).collect();
        Expr { kind: ExprKind::Load(self.access(at, Place { view, subscripts }), Some(number(0.0).into())), ty: F32 }
    }
}
