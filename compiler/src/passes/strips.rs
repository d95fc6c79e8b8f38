//! Strip-mining. A coordinate `j` that is used as `j / d` or `j % d` becomes two, with `j = d * high + low`.
//!
//! Subscripts that take a flat index apart, as those of heads, groups, patches and pixel shuffles do, are then affine.

use gk_ir::{Binary, Coord, Expr, ExprKind, Piece, Step, Type, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var};
use super::polynomial::Polynomial;

/// The most coordinates that are cut in one grid.
const MOST_CUTS: usize = 4;

/// A coordinate, and what stands for it.
struct Cut {
    whole: VarId,
    divisor: Polynomial,
    high: Expr,
    low: Expr,
}

impl Rewriter<'_> {
    pub fn strips(&mut self, draft: &mut Draft) {
        self.unmask(draft);
        for _ in 0..MOST_CUTS {
            let Some((coord, divisor)) = self.find_strip(draft) else { return };
            self.cut(draft, coord, divisor);
            self.rewrites.insert(Rewrite::Strips);
        }
    }

    /// A blocked or summed coordinate of a `dot`, and a divisor of it that divides all its others.
    fn find_strip(&self, draft: &Draft) -> Option<(Coord, Expr)> {
        let dots: Vec<_> = draft.body.iter().filter(|stmt| self.is_product(stmt)).collect();
        let blocked = draft.coords().into_iter().filter(|(_, blocked)| *blocked && !dots.is_empty());
        let mut coords = blocked.map(|(coord, _)| coord).chain(dots.iter().flat_map(|dot| dot.coords()).cloned());
        coords.find_map(|coord| {
            coord.extent.as_ref().filter(|extent| self.is_uniform(extent))?;
            let mut divisors = Vec::new();
            self.walk_body(&draft.body, &mut |expr| divisors.extend(divisor_of(expr, coord.var).cloned()));
            divisors.retain(|divisor| self.is_uniform(divisor) && Polynomial::of(divisor).len() == 1);
            divisors.sort();
            divisors.dedup();
            let divides = |a: &Expr, b: &Expr| Polynomial::of(b).divide(&Polynomial::of(a)).1.len() == 0;
            let least = divisors.iter().find(|a| divisors.iter().all(|b| divides(a, b)))?;
            Some((coord, least.clone()))
        })
    }

    fn cut(&mut self, draft: &mut Draft, Coord { var: whole, extent }: Coord, divisor: Expr) {
        let (at, extent) = (draft.at, extent.unwrap_or(0.into()));
        let of_divisor = |operator| Expr::binary(operator, extent.clone(), divisor.clone());
        let text = |text: &str| Piece::Text(text.into());
        let conditions = [
            (Expr::binary(Binary::Gt, divisor.clone(), 0.into()), vec![text(" is not positive")]),
            (
                Expr::binary(Binary::Eq, of_divisor(Binary::Rem), 0.into()),
                vec![text(" does not divide "), Piece::Value(extent.clone())],
            ),
        ];
        let is_positive = matches!(divisor.kind, ExprKind::Int(1..));
        for (condition, why) in conditions.into_iter().skip(is_positive.into()) {
            let message = [text("the divisor "), Piece::Value(divisor.clone())].into_iter().chain(why).collect();
            self.steps.push(Step::Require(at, condition, message));
        }

        let [high, low] = ["high", "low"].map(|part| {
            let name = format!("{}_{part}", self.op.vars[whole.0].name);
            self.op.declare(&name, Type::Index, false)
        });
        let parts = [(high, of_divisor(Binary::Div)), (low, divisor.clone())];
        let parts = parts.map(|(var, extent)| Coord { var, extent: Some(extent) });
        let replace = |coords: &mut Vec<Coord>| {
            if let Some(position) = coords.iter().position(|coord| coord.var == whole) {
                coords.splice(position..=position, parts.clone());
            }
        };
        draft.axes.iter_mut().for_each(|axis| replace(&mut axis.coords));
        for stmt in &mut draft.body {
            if let gk_ir::Stmt::Reduce(_, _, reduction) = stmt {
                replace(&mut reduction.coords);
            }
        }
        let cut = Cut { whole, divisor: Polynomial::of(&divisor), high: self.var(high), low: self.var(low) };
        self.rewrite_body(&mut draft.body, &mut |_, expr| cut.value_of(expr));
    }
}

impl Cut {
    /// The whole coordinate, or a quotient or remainder of it, in terms of its parts.
    fn value_of(&self, expr: &Expr) -> Option<Expr> {
        let joined = |high: &Expr| Polynomial::of(high).times(&self.divisor).plus(&Polynomial::of(&self.low)).expr();
        if as_var(expr) == Some(self.whole) {
            return Some(joined(&self.high));
        }
        let (times, rest) = Polynomial::of(divisor_of(expr, self.whole)?).divide(&self.divisor);
        let ExprKind::Binary(operator, ..) = expr.kind else { return None };
        // Parts nest only under a positive multiple of the divisor, which a square of it is too.
        let is_positive = times.as_constant().is_some_and(|times| times > 0) || times == self.divisor;
        let of_high = || Expr::binary(operator, self.high.clone(), times.expr());
        (rest.len() == 0 && is_positive).then(|| match (operator, times.as_constant()) {
            (Binary::Div, Some(1)) => self.high.clone(),
            (_, Some(1)) => self.low.clone(),
            (Binary::Div, _) => of_high(),
            _ => joined(&of_high()),
        })
    }
}

/// `d`, if the expression is `coord / d` or `coord % d`.
fn divisor_of(expr: &Expr, coord: VarId) -> Option<&Expr> {
    let ExprKind::Binary(Binary::Div | Binary::Rem, dividend, divisor) = &expr.kind else { return None };
    (as_var(dividend) == Some(coord)).then_some(divisor)
}
