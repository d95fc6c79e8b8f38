//! Finds stores that two points are certain to make to one element.

use gk_ir::integer;

use super::accesses::Site;
use super::atoms::Atoms;
use super::place::Running;
use crate::grid::{Bound, GridError};

pub(super) fn check(bound: &Bound<'_>, atoms: &Atoms, store: &Site) -> Result<(), GridError> {
    let coords = &store.place.coords;
    if store.place.facts().next().is_some() || coords.iter().any(|coord| coord.extents.value().is_none()) {
        return Ok(());
    }
    let moving: Vec<_> = coords.iter().filter_map(|coord| Some((coord, column(atoms, store, coord)?))).collect();
    let collides = |(coord, steps): &&(&Running, Vec<i128>)| {
        let mut others = moving.iter().filter(|(other, _)| other.var != coord.var);
        steps.iter().all(|&step| step == 0)
            || others.any(|(other, other_steps)| cancel(coord, steps, other, other_steps))
    };
    match moving.iter().filter(|(coord, _)| coord.is_parallel).find(collides) {
        Some((coord, _)) => Err(GridError::Race {
            at: bound.op.cite(store.at),
            tensor: bound.view_name(store.view).to_owned(),
            coordinate: bound.var_name(coord.var).to_owned(),
        }),
        None => Ok(()),
    }
}

/// How far each subscript moves for one step of a coordinate, if the coordinate can move and they are linear in it.
fn column(atoms: &Atoms, store: &Site, coord: &Running) -> Option<Vec<i128>> {
    let own = coord.value.as_atom()?;
    let mut others = store.subscripts.iter().flat_map(|subscript| subscript.atoms()).filter(|&atom| atom != own);
    let is_linear = others.all(|atom| !atoms.list[atom.0].depends_on.contains(&coord.var));
    is_linear.then(|| store.subscripts.iter().map(|subscript| subscript.coefficient(own)).collect())
}

/// Whether some steps of `a` move the subscripts just as some steps of `b` do, within their extents.
fn cancel(a: &Running, a_column: &[i128], b: &Running, b_column: &[i128]) -> bool {
    let mut pairs = a_column.iter().zip(b_column);
    let Some((&x, &y)) = pairs.clone().find(|&(&x, &y)| x != 0 && y != 0) else { return false };
    let Some(common) = integer::gcd(x as i64, y as i64).map(i128::from) else { return false };
    let (a_steps, b_steps) = (y / common, x / common);
    a_steps.abs() < a.extents.most && b_steps.abs() < b.extents.most && pairs.all(|(x, y)| x * a_steps == y * b_steps)
}
