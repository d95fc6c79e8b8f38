//! Grids that load from a tensor which they change.
//!
//! The checker has shown that a point loads only what no other point stores to. But a schedule may give one point of
//! a grid with reductions to several threads, and a form may cut the grid in pieces, so a load could still come after
//! its own point's store. Such a grid loads from a copy.

use std::collections::BTreeSet;

use gk_ir::{Expr, ExprKind, Role, Step, Stmt, TensorId, View};

use super::graph::{Graph, element};
use crate::passes::draft::{Draft, Place, Rewriter};

impl Graph<'_> {
    pub fn launch_in_place(&mut self, mut draft: Draft) {
        for tensor in self.at_risk(&draft) {
            let copy = self.copy(&draft, tensor);
            redirect(self, &mut draft.body, tensor, copy);
        }
        self.launch(draft);
    }

    fn at_risk(&self, draft: &Draft) -> BTreeSet<TensorId> {
        let (mut stored, mut stores, mut has_scopes) = (BTreeSet::new(), 0, false);
        let (mut in_stores, mut elsewhere) = (BTreeSet::new(), BTreeSet::new());
        let mut note = |stmt: &Stmt| {
            has_scopes |= stmt.is_scope();
            let loaded = if let Stmt::Store(_, id, _) = stmt {
                stored.insert(self.place(*id).view.tensor);
                stores += 1;
                &mut in_stores
            } else {
                &mut elsewhere
            };
            for expr in self.own_exprs(stmt) {
                self.walk(expr, &mut |inner| loaded.extend(self.source(inner).map(|place| place.view.tensor)));
            }
        };
        draft.body.iter().for_each(|stmt| stmt.walk(&mut note));
        match (has_scopes, stores) {
            (false, _) => BTreeSet::new(),
            // Only the thread that makes the one store has any use for what that store loads.
            (true, 1) => &stored & &elsewhere,
            (true, _) => &stored & &(&in_stores | &elsewhere),
        }
    }

    fn copy(&mut self, draft: &Draft, tensor: TensorId) -> TensorId {
        let gk_ir::Tensor { name, elem, dims, .. } = self.op.tensors[tensor.0].clone();
        let coords: Vec<_> = dims.iter().map(|dim| self.along("i", dim.clone())).collect();
        let (copy, points) = (self.scratch(&format!("{name}_before"), elem, dims), self.points(&coords));
        self.op.tensors[copy.0].role = Role::Fresh { like: Some(tensor), fill: None };
        self.steps.push(Step::Allocate(copy));
        let value = self.load(draft.at, element(tensor, points.clone()));
        self.grid(draft.at, &coords, |graph, block| graph.store(block, &element(copy, points), value));
        copy
    }
}

/// Makes each load from one tensor a load from another.
fn redirect(graph: &mut Graph<'_>, body: &mut [Stmt], from: TensorId, to: TensorId) {
    fn rule(rewriter: &mut Rewriter<'_>, expr: &Expr, from: TensorId, to: TensorId) -> Option<Expr> {
        let mut expr = rewriter.rewrite_inside(expr, &mut |rewriter, inner| rule(rewriter, inner, from, to));
        if let ExprKind::Load(id, _) = &mut expr.kind
            && let Place { view, subscripts } = rewriter.place(*id).clone()
            && view.tensor == from
        {
            *id = rewriter.access(rewriter.location(*id), Place { view: View { tensor: to, ..view }, subscripts });
        }
        Some(expr)
    }
    graph.rewrite_body(body, &mut |rewriter, expr| rule(rewriter, expr, from, to));
}
