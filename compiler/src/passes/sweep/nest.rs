//! Joins nested grids to the grid round them.

use std::collections::BTreeSet;

use gk_ir::{Binary, Coord, Expr, Piece, Step, Stmt, TensorId};

use crate::passes::draft::{Draft, Rewriter, axis};
use crate::passes::slice::stores;

impl Rewriter<'_> {
    /// The draft with the coordinates of its nested grid, if that has a `dot` with another inside it. Stores outside the
    /// nested grid are left to its first point, so the steps given require that it has one.
    pub(super) fn with_nested_product(&mut self, draft: &Draft) -> Option<(Draft, Vec<Step>)> {
        let is_chain = |stmt: &Stmt| {
            self.is_product(stmt) && stmt.blocks().into_iter().flatten().any(|s| s.contains(|s| self.is_product(s)))
        };
        let position = draft.body.iter().position(|stmt| matches!(stmt, Stmt::Grid(..)) && stmt.contains(is_chain))?;
        let Stmt::Grid(at, coords, inner) = &draft.body[position] else { return None };
        if !self.is_rectangular(coords) || !self.stores_apart(&draft.body, position) {
            return None;
        }
        let each =
            |test: &dyn Fn(&Coord) -> Option<Expr>| Expr::all(coords.iter().map(test).collect::<Option<Vec<_>>>()?);
        let is_first = each(&|coord| Some(Expr::binary(Binary::Eq, self.var(coord.var), 0.into())))?;
        let has_points = each(&|coord| Some(Expr::binary(Binary::Gt, coord.extent.clone()?, 0.into())))?;
        let (mut body, mut conditions) = (Vec::new(), Vec::new());
        for (index, stmt) in draft.body.iter().enumerate() {
            if index == position {
                body.extend_from_slice(inner);
            } else if !stores(stmt) {
                body.push(stmt.clone());
            } else if Stmt::assigned_outside(std::slice::from_ref(stmt)).is_empty() {
                body.push(Stmt::If(stmt.location(), is_first.clone(), vec![stmt.clone()], Vec::new()));
                conditions =
                    vec![Step::Require(*at, has_points.clone(), vec![Piece::Text("a nested grid is empty".into())])];
            } else {
                return None;
            }
        }
        let axes = draft.axes.iter().cloned().chain([axis(coords.clone(), true)]).collect();
        let mut joined = Draft { axes, body, ..draft.clone() };
        self.unmask(&mut joined);
        Some((joined, conditions))
    }

    /// A flat grid for each nested one that can be, and one for the other stores.
    pub(super) fn unnested(&self, draft: Draft) -> Vec<Draft> {
        let (mut pieces, mut kept) = (Vec::new(), Vec::new());
        for (position, stmt) in draft.body.iter().enumerate() {
            let only_stores = |stmt: &Stmt| Stmt::assigned_outside(std::slice::from_ref(stmt)).is_empty();
            match stmt {
                Stmt::Grid(_, coords, inner)
                    if self.is_rectangular(coords)
                        && self.stores_apart(&draft.body, position)
                        && draft.body[..position].iter().filter(|stmt| stores(stmt)).all(only_stores) =>
                {
                    let before = draft.body[..position].iter().filter(|stmt| !stores(stmt));
                    let all = draft.coords().into_iter().chain(coords.iter().map(|coord| (coord.clone(), true)));
                    let flat = Draft::new(draft.at, all.collect(), before.chain(inner).cloned().collect());
                    pieces.push(Draft { scans: draft.scans.clone(), ..flat });
                }
                _ => kept.push(stmt.clone()),
            }
        }
        pieces.extend(kept.iter().any(stores).then_some(Draft { body: kept, ..draft }));
        pieces
    }

    pub(crate) fn is_rectangular(&self, coords: &[Coord]) -> bool {
        coords.iter().flat_map(|coord| &coord.extent).all(|extent| self.is_uniform(extent))
    }

    /// Whether no other statement of a body stores to the tensors that this one does, so that their order is free.
    pub(super) fn stores_apart(&self, body: &[Stmt], position: usize) -> bool {
        let own = self.stored(&body[position]);
        body.iter().enumerate().all(|(other, stmt)| other == position || self.stored(stmt).is_disjoint(&own))
    }

    pub(crate) fn stored(&self, stmt: &Stmt) -> BTreeSet<TensorId> {
        let mut tensors = BTreeSet::new();
        stmt.walk(&mut |inner| {
            if let Stmt::Store(_, id, _) = inner {
                tensors.insert(self.place(*id).view.tensor);
            }
        });
        tensors
    }
}
