//! Lets a `dot` whose results have the taps of a window, as a filter's gradient has, store them with the taps outermost.
//!
//! A tile has one or a few taps and many channels. If the output has its taps innermost, each result is then a store of its
//! own. It costs less to store whole lines to scratch memory, which a second grid transposes.

use gk_ir::{Binary, Coord, Expr, ExprKind, Piece, Step, Stmt, VarId, View};

use super::Rewrite;
use super::draft::{Draft, Place, Rewriter, as_var};

/// The fewest results for each tap that are worth a second grid.
const FEWEST: i64 = 64 * 64;

impl Rewriter<'_> {
    /// Launches the `dot`, and leaves the draft to copy its results. It applies if those are only stored.
    pub fn reorder(&mut self, draft: &mut Draft) -> Option<()> {
        let ([dot], coords) = (<[VarId; 1]>::try_from(self.main_dots(draft, &[])).ok()?, draft.coords());
        let (taps, slides) = self.taps(draft, dot)?;
        let uses = |stmt: &Stmt| self.own_exprs(stmt).into_iter().any(|expr| self.variables(expr).contains(&dot));
        let mut users = Vec::new();
        draft.body.iter().for_each(|stmt| stmt.walk(&mut |inner| users.extend(uses(inner).then(|| inner.clone()))));
        let [Stmt::Store(at, output, value)] = <[Stmt; 1]>::try_from(users).ok()? else { return None };
        let mut body = self.needed(&draft.body, &mut [dot].into(), false);
        let is_plain = body.iter().all(|stmt| stmt.declared().is_some_and(|id| !self.is_mutable(id)));
        let is_free = |subscript: &Expr| !self.variables(subscript).contains(&dot);
        if as_var(&value) != Some(dot)
            || !is_plain
            || !self.place(output).subscripts.iter().all(is_free)
            || !self.can_spill(1, &coords)
        {
            return None;
        }
        let others = coords.iter().filter(|(coord, _)| !taps.contains(&coord.var));
        let count = others.flat_map(|(coord, _)| coord.extent.clone()).reduce(|a, b| a * b)?;
        let pays = Expr::binary(Binary::And, slides, Expr::binary(Binary::Ge, count, FEWEST.into()));
        self.steps.push(Step::Require(at, pays, vec![Piece::Text("the results are few, or have no taps".into())]));
        self.rewrites.insert(Rewrite::Reordered);

        let mut order: Vec<_> = coords.into_iter().map(|(coord, _)| coord).collect();
        order.sort_by_key(|coord| !taps.contains(&coord.var));
        let elem = self.op.tensors[self.place(output).view.tensor.0].elem.clone();
        let view = View { tensor: self.allocate("totals", &elem, &order, None), mirror: None };
        let access =
            self.access(at, Place { view, subscripts: order.iter().map(|coord| self.var(coord.var)).collect() });
        let load = Expr { kind: ExprKind::Load(access, None), ty: value.ty.clone() };
        body.push(Stmt::Store(at, access, value));
        self.split(Draft { body, ..draft.clone() });
        draft.change(dot, |stmt| *stmt = Stmt::Let(at, dot, load.clone()));
        Some(())
    }

    /// The blocked coordinates that share a subscript of a plain factor with a summed one, and the condition that they are
    /// the taps of those windows: there are several, and none is longer than its partner.
    fn taps(&self, draft: &Draft, dot: VarId) -> Option<(Vec<VarId>, Expr)> {
        let (site, reduction) = draft.find(dot)?;
        let (site, mut taps, mut conditions) = (site.inside(reduction), Vec::<Coord>::new(), Vec::new());
        for factor in reduction.term.exprs() {
            let ExprKind::Load(id, _) = self.plain(&site, factor)?.kind else { return None };
            for used in self.place(id).subscripts.iter().map(|subscript| self.variables(subscript)) {
                let tap = draft.coords().into_iter().find(|(coord, blocked)| *blocked && used.contains(&coord.var));
                let summed = reduction.coords.iter().find(|coord| used.contains(&coord.var));
                if let Some(((tap, _), summed)) = tap.zip(summed) {
                    let [few, many] = [&tap, summed].map(|coord| coord.extent.clone().filter(|e| self.is_uniform(e)));
                    conditions.push(Expr::binary(Binary::Le, few?, many?));
                    taps.push(tap);
                }
            }
        }
        let count = taps.iter().flat_map(|tap| tap.extent.clone()).reduce(|a, b| a * b)?;
        let several = Expr::binary(Binary::Gt, count, 1.into());
        Some((taps.into_iter().map(|tap| tap.var).collect(), Expr::all(conditions.into_iter().chain([several]))?))
    }
}
