//! Sums over the elements of a strided factor, rather than over all the points that might reach one.
//!
//! The weight's gradient of a transposed convolution is such a sum. Over `h` it is a plain `dot`:
//!
//! ```text
//! dot p in P { dy[p], if (p - r) % s == 0 { x[(p - r) / s] else 0 } else { 0 } }
//! dot h in H { dy[s * h + r] else 0, x[h] }
//! ```

use gk_ir::{Binary, Dim, Expr, ExprKind, VarId};

use super::graph::Graph;
use super::stage::Stage;
use crate::passes::polynomial::Polynomial;

/// A subscript `(sign * coord + rest) / stride`, of a factor that is zero unless that is exact and less than `size`.
struct Quotient {
    coord: VarId,
    sign: Polynomial,
    rest: Polynomial,
    stride: Expr,
    size: Expr,
}

impl Graph<'_> {
    /// Rewrites the stages that have such a factor. It gives the condition that they are right and have no more terms.
    pub(super) fn sum_over_quotients(&mut self, stages: &mut [Stage]) -> Option<Expr> {
        let mut conditions = Vec::new();
        for stage in stages.iter_mut().filter(|stage| stage.factors.len() == 2) {
            while let Some(Quotient { coord, sign, rest, stride, size }) = self.quotient(stage) {
                let (extent, name) = (self.extent(coord), format!("{}_step", self.coordinate(coord).name));
                let step = self.along(&name, Dim::Size(size.clone()));
                let point = Polynomial::of(&(stride.clone() * self.at(step))).minus(&rest).times(&sign).expr();
                stage.coords.iter_mut().filter(|id| **id == coord).for_each(|id| *id = step);
                self.substitute(stage.values_mut(), [(coord, point.clone())].into());
                stage.guards.push(self.value(Expr::binary(Binary::In, point, extent.clone())));
                conditions.extend([Expr::binary(Binary::Gt, stride, 0.into()), Expr::binary(Binary::Le, size, extent)]);
            }
        }
        Expr::all(conditions)
    }

    fn quotient(&self, stage: &Stage) -> Option<Quotient> {
        let kept = self.coords_of(&stage.place.subscripts);
        stage.factors.iter().find_map(|factor| {
            let (guards, load) = self.guarded_load(factor)?;
            let place = self.source(load)?;
            place.subscripts.iter().zip(&self.op.tensors[place.view.tensor.0].dims).find_map(|(subscript, dim)| {
                let (ExprKind::Binary(Binary::Div, dividend, stride), Dim::Size(size)) = (&subscript.kind, dim) else {
                    return None;
                };
                let (dividend, stride) = ((**dividend).clone(), (**stride).clone());
                let is_exact = Expr::binary(Binary::Eq, dividend.clone() % stride.clone(), 0.into());
                if !guards.contains(&is_exact) || !self.is_uniform(&stride) || Polynomial::of(&stride).len() != 1 {
                    return None;
                }
                stage.coords.iter().filter(|id| !kept.contains(id)).find_map(|&coord| {
                    let (sign, rest) = Polynomial::of(&dividend).divide(&Polynomial::of(&self.at(coord)));
                    let is_unit =
                        matches!(sign.as_constant(), Some(1 | -1)) && !self.depends_on(&rest.expr(), &[coord]);
                    is_unit.then(|| Quotient { coord, sign, rest, stride: stride.clone(), size: size.clone() })
                })
            })
        })
    }

    /// The conditions without which a factor is zero, and the load inside them, if that is zero outside its tensor.
    fn guarded_load<'e>(&'e self, mut value: &'e Expr) -> Option<(Vec<Expr>, &'e Expr)> {
        let mut guards = Vec::new();
        loop {
            value = match &self.operation(value).kind {
                ExprKind::Cast(inner) => inner,
                ExprKind::Select(condition, inner, zero) if zero.is_zero() => {
                    guards.extend(self.conjuncts(condition));
                    inner
                }
                ExprKind::Load(_, outside) if outside.as_ref().is_none_or(|zero| zero.is_zero()) => {
                    return Some((guards, value));
                }
                _ => return None,
            };
        }
    }
}
