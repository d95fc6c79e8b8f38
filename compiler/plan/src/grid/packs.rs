//! Replaces each pack by as few plain dimensions as its tensors' layouts allow.

use std::cmp::Reverse;

use gk_ir::{Coord, Dim, Expr, ExprKind, PackId, Reduction, Stmt, Tensor, Type, Unary, VarId, ViewId};

use super::Bound;

/// One dimension of a pack.
struct Dimension {
    size: i64,
    /// Its stride in each of the views that have the pack, and last in row-major order if `position` needs that.
    strides: Vec<i64>,
}

/// The position of a tensor's pack among its declared dimensions, and which pack it is.
pub(super) fn place(tensor: &Tensor) -> Option<(usize, PackId)> {
    tensor.dims.iter().enumerate().find_map(|(start, dim)| match dim {
        Dim::Pack(pack) => Some((start, *pack)),
        Dim::Size(_) => None,
    })
}

/// Rewrites the layouts, coordinates and subscripts of `bound` so that no pack is left in them.
pub(super) fn expand(bound: &mut Bound<'_>) {
    if bound.op.packs.is_empty() {
        return;
    }
    let sizes: Vec<_> = (0..bound.op.packs.len()).map(|pack| simplify(bound, PackId(pack))).collect();
    let Bound { op, grid, var_count, packs, positions, .. } = bound;
    let mut expand_coords = |coords: &mut Vec<Coord>| {
        for coord in std::mem::take(coords) {
            let Type::Pack(pack) = op.vars[coord.var.0].ty else {
                coords.push(coord);
                continue;
            };
            let parts: Vec<_> = (*var_count..).take(sizes[pack.0].len()).map(VarId).collect();
            *var_count += parts.len();
            let extents = sizes[pack.0].iter().map(|&size| Some(index(ExprKind::Int(size))));
            coords.extend(parts.iter().zip(extents).map(|(&var, extent)| Coord { var, extent }));
            packs.push((coord.var, parts));
        }
    };
    grid.axes.iter_mut().for_each(|axis| expand_coords(&mut axis.coords));
    visit_coords(&mut grid.body, &mut expand_coords);

    grid.walk_exprs_mut(&mut |expr| {
        if let ExprKind::Unary(Unary::Position, coords) = &expr.kind
            && let Type::Pack(pack) = coords.ty
            && let Some((_, parts)) = packs.iter().find(|(var, _)| coords.kind == ExprKind::Var(*var))
        {
            let terms =
                parts.iter().zip(&positions[pack.0]).map(|(&part, &step)| index(ExprKind::Var(part)) * step.into());
            *expr = terms.reduce(|a, b| a + b).unwrap_or(0.into());
        }
    });
    for access in &mut grid.accesses {
        for subscript in std::mem::take(&mut access.subscripts) {
            match packs.iter().find(|(var, _)| subscript.kind == ExprKind::Var(*var)) {
                Some((_, parts)) => access.subscripts.extend(parts.iter().map(|&part| index(ExprKind::Var(part)))),
                None => access.subscripts.push(subscript),
            }
        }
    }
}

/// Sorts and merges a pack's dimensions in every view that has it, and gives the sizes that are left.
fn simplify(bound: &mut Bound<'_>, pack: PackId) -> Vec<i64> {
    let sizes = &bound.binding.packs[pack.0];
    let mut holders = Vec::new();
    for (id, (view, tensor)) in bound.grid.views.iter().zip(&mut bound.views).enumerate() {
        let place = place(&bound.op.tensors[view.tensor.0]).filter(|(_, held)| *held == pack);
        if let (Some((start, _)), Some(tensor)) = (place, tensor) {
            holders.push((ViewId(id), start, &mut tensor.layout));
        }
    }

    let is_position =
        |expr: &Expr| matches!(&expr.kind, ExprKind::Unary(Unary::Position, a) if a.ty == Type::Pack(pack));
    let is_numbered = bound.grid.exprs().into_iter().any(|expr| expr.contains(is_position));
    let step = |dim: usize| is_numbered.then(|| crate::product(sizes[dim + 1..].iter().copied()));
    let mut dimensions: Vec<_> = (0..sizes.len())
        .filter(|&dim| sizes[dim] != 1)
        .map(|dim| Dimension {
            size: sizes[dim],
            strides: holders.iter().map(|(_, start, layout)| layout.strides[start + dim]).chain(step(dim)).collect(),
        })
        .collect();
    let is_ordered = bound.grid.statements().iter().any(|stmt| {
        matches!(stmt, Stmt::For(..))
            && stmt.coords().iter().any(|coord| bound.op.vars[coord.var.0].ty == Type::Pack(pack))
    });
    if sizes.contains(&0) {
        dimensions = vec![Dimension { size: 0, strides: vec![1; holders.len() + usize::from(is_numbered)] }];
    } else if !is_ordered && !holders.is_empty() {
        let leader = holders.iter().position(|(view, ..)| bound.grid.stores_to(*view)).unwrap_or(0);
        // A dimension of stride zero has no place in memory, and is least in the way outermost.
        dimensions.sort_by_key(|dim| (dim.strides[leader] != 0, Reverse(dim.strides[leader].unsigned_abs())));
    }
    dimensions.dedup_by(|inner, outer| outer.absorb(inner));

    bound.positions.push(dimensions.iter().flat_map(|dim| dim.strides.get(holders.len())).copied().collect());
    for (holder, (_, start, layout)) in holders.into_iter().enumerate() {
        layout.shape.splice(start..start + sizes.len(), dimensions.iter().map(|dim| dim.size));
        layout.strides.splice(start..start + sizes.len(), dimensions.iter().map(|dim| dim.strides[holder]));
    }
    dimensions.iter().map(|dim| dim.size).collect()
}

impl Dimension {
    /// Merges `inner` into this dimension, if one step of this one is a whole run of `inner` in every view.
    fn absorb(&mut self, inner: &Self) -> bool {
        let mut strides = self.strides.iter().zip(&inner.strides);
        let continues = strides.all(|(&outer, stride)| stride.checked_mul(inner.size) == Some(outer));
        let Some(size) = self.size.checked_mul(inner.size).filter(|_| continues) else { return false };
        *self = Self { size, strides: inner.strides.clone() };
        true
    }
}

fn visit_coords(body: &mut [Stmt], visit: &mut impl FnMut(&mut Vec<Coord>)) {
    for stmt in body {
        match stmt {
            Stmt::If(_, _, then, otherwise) => {
                visit_coords(then, visit);
                visit_coords(otherwise, visit);
            }
            Stmt::For(_, coords, body)
            | Stmt::Grid(_, coords, body)
            | Stmt::Reduce(_, _, Reduction { coords, body, .. }) => {
                visit(coords);
                visit_coords(body, visit);
            }
            Stmt::Let(..) | Stmt::Assign(..) | Stmt::Store(..) => {}
        }
    }
}

fn index(kind: ExprKind) -> Expr {
    Expr { kind, ty: Type::Index }
}
