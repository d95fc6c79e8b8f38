//! Computes ahead the costly arithmetic that many points would each repeat, such as a channel's inverse deviation.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gk_ir::{Binary, Expr, ExprKind, Stmt, Type, Unary, VarId};

use super::Rewrite;
use super::draft::{Draft, Rewriter, as_var};

type Coords = BTreeSet<VarId>;

/// What a grid's body computes from its coordinates, the host's values and loads alone.
#[derive(Default)]
struct Survey {
    /// The coordinates that tiles span.
    blocked: Coords,
    /// The coordinates that each such variable depends on.
    uses: HashMap<VarId, Coords>,
    lets: Vec<Stmt>,
    /// The largest floats that ignore a blocked coordinate, by the coordinates that they do use.
    invariants: BTreeMap<Coords, Vec<Expr>>,
}

impl Rewriter<'_> {
    /// Gives the invariants that use the same coordinates one grid, if any of them is costly.
    pub fn hoist_invariants(&mut self, draft: &mut Draft) {
        let (coords, mut survey) = (draft.coords(), Survey::default());
        for (coord, blocked) in &coords {
            survey.uses.insert(coord.var, [coord.var].into());
            survey.blocked.extend((*blocked && coord.extent != Some(1.into())).then_some(coord.var));
        }
        self.survey(&draft.body, &mut survey);
        let mut loads = HashMap::new();
        for (used, mut values) in survey.invariants {
            let own: Vec<_> = coords.iter().filter(|(coord, _)| used.contains(&coord.var)).cloned().collect();
            let does = |value: &Expr, what| has_operation(&self.slice(&survey.lets, value).0, value, what);
            values.retain(|value| does(value, |kind| matches!(kind, ExprKind::Unary(..) | ExprKind::Binary(..))));
            let is_fixed = own.iter().flat_map(|(coord, _)| &coord.extent).all(|extent| self.is_uniform(extent));
            if !is_fixed || !self.can_spill(values.len(), &own) || !values.iter().any(|value| does(value, is_costly)) {
                continue;
            }
            let mut body = survey.lets.clone();
            for value in values {
                let id = as_var(&value).unwrap_or_else(|| {
                    let id = self.op.declare("invariant", value.ty.clone(), false);
                    body.push(Stmt::Let(draft.at, id, value.clone()));
                    id
                });
                let (store, load) = self.spill(draft.at, id, &own);
                body.push(store);
                loads.insert(value, load);
            }
            let mut ahead = Draft::new(draft.at, own, body);
            self.prune(&mut ahead);
            self.speculate(&mut ahead.body);
            self.launch(ahead);
        }
        if !loads.is_empty() {
            self.rewrite_body(&mut draft.body, &mut |_, expr| loads.get(expr).cloned());
            self.prune(draft);
            self.rewrites.insert(Rewrite::Invariants);
        }
    }

    /// Looks inside masks and branches, but not inside loops and reductions.
    fn survey(&self, body: &[Stmt], survey: &mut Survey) {
        for stmt in body.iter().filter(|stmt| !stmt.is_scope()) {
            if let Stmt::Let(_, id, value) = stmt
                && let Some(used) = self.coords_of(value, survey).filter(|_| !self.is_mutable(*id))
                && !used.is_superset(&survey.blocked)
            {
                survey.uses.insert(*id, used);
                survey.lets.push(stmt.clone());
                continue;
            }
            stmt.exprs().into_iter().for_each(|expr| self.find_invariants(expr, survey));
            stmt.blocks().into_iter().for_each(|block| self.survey(block, survey));
        }
    }

    fn find_invariants(&self, expr: &Expr, survey: &mut Survey) {
        let is_float = matches!(&expr.ty, Type::Value(elem) if self.op.holds_floats(elem));
        match self.coords_of(expr, survey) {
            // What uses no coordinate, each thread computes only once.
            Some(used) if used.is_empty() => {}
            Some(used) if is_float && !used.is_superset(&survey.blocked) => {
                let values = survey.invariants.entry(used).or_default();
                values.extend((!values.contains(expr)).then(|| expr.clone()));
            }
            _ => expr.children().into_iter().for_each(|child| self.find_invariants(child, survey)),
        }
    }

    /// `None` if the expression needs a variable that the survey does not have.
    fn coords_of(&self, expr: &Expr, survey: &Survey) -> Option<Coords> {
        let own = self.variables(expr).into_iter().filter(|&id| !self.is_host(id));
        let uses: Option<Vec<_>> = own.map(|id| survey.uses.get(&id)).collect();
        Some(uses?.into_iter().flatten().copied().collect())
    }
}

/// Whether a value, or a statement that it needs, has such an operation on anything but indices.
fn has_operation(before: &[Stmt], value: &Expr, is_wanted: fn(&ExprKind) -> bool) -> bool {
    let mut found = false;
    for expr in before.iter().flat_map(Stmt::exprs).chain([value]) {
        expr.walk(&mut |inner| found |= ![Type::Index, Type::BOOL].contains(&inner.ty) && is_wanted(&inner.kind));
    }
    found
}

/// Whether an operation takes more instructions than loading its result would.
fn is_costly(kind: &ExprKind) -> bool {
    match kind {
        ExprKind::Unary(operator, _) => {
            ![Unary::Neg, Unary::Abs, Unary::Floor, Unary::Ceil, Unary::Round].contains(operator)
        }
        kind => matches!(kind, ExprKind::Binary(Binary::Div | Binary::Pow | Binary::RandomBits, ..)),
    }
}
