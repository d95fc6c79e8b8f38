//! If-conversion of the stores after a `dot`. A tile leaves in whole lines only if every point of it stores.

use std::mem;

use gk_ir::{AccessId, Dim, Expr, ExprKind, Role, Stmt, TensorId};

use super::Rewrite;
use super::draft::{Draft, Place, Rewriter, as_var};
use super::factors::opposite;
use super::polynomial::Polynomial;

/// One side of an `if`: its `let`s, and then what it stores where.
type Side = (Vec<Stmt>, Vec<(AccessId, Expr)>);

impl Rewriter<'_> {
    pub fn unconditional_stores(&mut self, draft: &mut Draft) {
        if !draft.body.iter().any(|stmt| self.is_product(stmt)) {
            return;
        }
        for stmt in mem::take(&mut draft.body) {
            let converted = self.converted(draft, &stmt).or_else(|| self.separated(&stmt));
            self.rewrites.extend(converted.is_some().then_some(Rewrite::Plain));
            draft.body.extend(converted.unwrap_or(vec![stmt]));
        }
    }

    /// Turns `if c { y[i] = a; } else { y[i] = b; }` into `y[i] = if c { a } else { b };`. A side that leaves an element
    /// alone can store what the element holds already, if that is known.
    fn converted(&mut self, draft: &Draft, stmt: &Stmt) -> Option<Vec<Stmt>> {
        let Stmt::If(at, condition, then, otherwise) = stmt else { return None };
        let ((mut body, first), (lets, second)) = (self.side(then)?, self.side(otherwise)?);
        body.extend(lets);
        self.speculate(&mut body);
        let only_second = second.iter().filter(|(id, _)| first.iter().all(|(other, _)| other != id));
        for (id, stored) in first.iter().chain(only_second) {
            let [a, b] = [&first, &second].map(|side| match side.iter().find(|(other, _)| other == id) {
                Some((_, value)) => Some(value.clone()),
                None => Some(Expr { ty: stored.ty.clone(), ..self.untouched(draft, *id)? }),
            });
            body.push(Stmt::Store(*at, *id, Expr::select(condition.clone(), a?, b?, stored.ty.clone())));
        }
        (!matches!(condition.kind, ExprKind::Present(_))).then_some(body)
    }

    /// Gives the two sides of a comparison a mask each. The planner sees through a mask that only keeps a store in range.
    fn separated(&self, stmt: &Stmt) -> Option<Vec<Stmt>> {
        let Stmt::If(at, condition, then, otherwise) = stmt else { return None };
        self.side(then).and(self.side(otherwise)).filter(|(_, stores)| !stores.is_empty())?;
        let masks = [(condition.clone(), then), (opposite(condition)?, otherwise)];
        Some(masks.map(|(condition, body)| Stmt::If(*at, condition, body.clone(), Vec::new())).into())
    }

    /// `None` unless the statements are constants, and stores to different tensors.
    fn side(&self, body: &[Stmt]) -> Option<Side> {
        let (mut lets, mut stores) = Side::default();
        let tensor = |id: AccessId| self.place(id).view.tensor;
        for stmt in body {
            match stmt {
                Stmt::Let(_, id, _) if !self.is_mutable(*id) => lets.push(stmt.clone()),
                Stmt::Store(_, id, value) if stores.iter().all(|(other, _)| tensor(*other) != tensor(*id)) => {
                    stores.push((*id, value.clone()));
                }
                _ => return None,
            }
        }
        Some((lets, stores))
    }

    /// The fill of a store's tensor, if each point has an element of its own there that nothing else stores to.
    fn untouched(&self, draft: &Draft, id: AccessId) -> Option<Expr> {
        let Place { view, subscripts } = self.place(id);
        let (tensor, mut coords) = (&self.op.tensors[view.tensor.0], draft.coords());
        for (subscript, dim) in subscripts.iter().zip(&tensor.dims) {
            let (coord, _) = coords.remove(coords.iter().position(|(coord, _)| Some(coord.var) == as_var(subscript))?);
            if let (Dim::Size(size), Some(extent)) = (dim, &coord.extent) {
                (Polynomial::of(size) == Polynomial::of(extent)).then_some(())?;
            }
        }
        let Role::Fresh { fill, .. } = &tensor.role else { return None };
        (coords.is_empty() && self.store_count(view.tensor) == 1).then(|| fill.clone().unwrap_or(0.into()))
    }

    /// How many stores to a tensor the spec has.
    fn store_count(&self, tensor: TensorId) -> usize {
        let count = |grid: &gk_ir::Grid| {
            let reaches = |id: &AccessId| grid.views[grid.accesses[id.0].view.0].tensor == tensor;
            grid.statements().into_iter().filter(|stmt| matches!(stmt, Stmt::Store(_, id, _) if reaches(id))).count()
        };
        self.op.written_grids().into_iter().map(|grid| count(&self.op.grids[grid.0])).sum()
    }
}
