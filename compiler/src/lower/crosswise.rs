//! Takes the sums of a tensor's rows and those of its columns in one pass, as the two gradients of an outer product need.
//!
//! A point takes a band of rows. It has a total for each of them, and stores each column's sum over the band. A second
//! grid adds up the bands:
//!
//! ```text
//! grid block band in cdiv(M, 2) {
//!     a[2 * band] = sum j in N { x[2 * band, j] };
//!     a[2 * band + 1] = sum j in N { x[2 * band + 1, j] };
//!     grid block j in N { parts[band, j] = x[2 * band, j] + x[2 * band + 1, j]; }
//! }
//! grid block j in N { b[j] = sum band in cdiv(M, 2) { parts[band, j] }; }
//! ```

use std::collections::HashMap;

use gk_ir::{Binary, Coord, Dim, Expr, ExprKind, Reduction, Step, Stmt, Term, Type, VarId};

use super::graph::{Graph, element};
use crate::passes::draft::Draft;
use crate::passes::materialize::holder;
use crate::passes::slice::stores;

/// The rows in a band. The parts then add an eighth to the bytes of a 16-bit tensor, and a sweep can hold all the totals.
const BAND: i64 = 16;

impl Graph<'_> {
    /// The two grids, and the condition under which they are the faster.
    pub(super) fn crosswise(&mut self, rows: &Draft, columns: &Draft) -> Option<(Expr, [Draft; 2])> {
        let (&[Stmt::Reduce(_, _, along)], &[Stmt::Reduce(at, result, down)]) =
            (&self.top_reductions(rows)?[..], &self.top_reductions(columns)?[..])
        else {
            return None;
        };
        let only = |draft: &Draft| <[_; 1]>::try_from(draft.coords()).ok().map(|[(coord, _)]| coord);
        let (row, column, Term::Sum(term)) = (only(rows)?, only(columns)?, &down.term) else { return None };
        let crosses = |sum: &Reduction, coord: &Coord| self.have_same_points(&sum.coords, std::slice::from_ref(coord));
        let stands_alone = columns.body.first()?.declared() == Some(*result);
        if !crosses(along, &column) || !crosses(down, &row) || !matches!(along.term, Term::Sum(_)) || !stands_alone {
            return None;
        }
        let (at, height, width) = (*at, row.extent?, column.extent.clone()?);
        let bands = Expr::binary(Binary::CeilDiv, height.clone(), BAND.into());
        let [band, again, across] = [("band", &bands), ("band", &bands), ("column", &width)].map(|(name, extent)| {
            Coord { var: self.op.declare(name, Type::Index, false), extent: Some(extent.clone()) }
        });
        let dims = [bands, width].map(|size| Dim::Size(Expr::binary(Binary::Max, size, 0.into())));
        let parts = self.scratch("parts", holder(&term.ty), dims.into());
        self.steps.push(Step::Allocate(parts));

        let (mut body, mut inner, mut terms) = (Vec::new(), Vec::new(), Vec::new());
        for offset in 0..BAND {
            let (own, value) =
                (self.op.declare("row", Type::Index, false), self.op.declare("term", term.ty.clone(), false));
            let is_inside = Expr::binary(Binary::In, self.var(own), height.clone());
            body.push(Stmt::Let(at, own, self.var(band.var) * BAND.into() + offset.into()));
            let masked =
                |stmt: Stmt| if stores(&stmt) { Stmt::If(at, is_inside.clone(), vec![stmt], Vec::new()) } else { stmt };
            body.extend(self.renamed(rows.body.clone(), [(row.var, own)].into()).into_iter().map(masked));

            let counted = Expr::select(is_inside, term.clone(), Expr::int(0, term.ty.clone()), term.ty.clone());
            let names: HashMap<VarId, _> = [(down.coords[0].var, own), (column.var, across.var)].into();
            inner.extend(self.renamed([&down.body[..], &[Stmt::Let(at, value, counted)]].concat(), names));
            terms.push(self.var(inner.last()?.declared()?));
        }
        while terms.len() > 1 {
            terms = terms.chunks(2).map(|pair| pair[0].clone() + pair[1].clone()).collect();
        }
        let [stored, loaded] = [[&band, &across], [&again, &column]].map(|coords| {
            let place = element(parts, coords.map(|coord| self.var(coord.var)).into());
            self.access(at, place)
        });
        inner.push(Stmt::Store(at, stored, terms.pop()?));
        body.push(Stmt::Grid(at, vec![across], inner));
        self.speculate(&mut body);

        let (mut finish, part) = (columns.clone(), Expr { kind: ExprKind::Load(loaded, None), ty: term.ty.clone() });
        finish.body[0] =
            Stmt::Reduce(at, *result, Reduction { coords: vec![again], body: Vec::new(), term: Term::Sum(part) });
        Some((Expr::binary(Binary::Ge, height, BAND.into()), [Draft::new(rows.at, vec![(band, true)], body), finish]))
    }
}
