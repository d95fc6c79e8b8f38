//! A factor that is arithmetic on one load. The TMA copies that load's patch, and loading threads then do the arithmetic in
//! shared memory, once for each element and not for each tap. See `dot/transformed.cuh`.

use gk_ir::{Expr, ExprKind, Reduction, Stmt, Term, Type};

use super::product::Product;
use crate::code::{Code, cpp};
use crate::footprint::{Footprint, Tile};
use crate::linear::Slot;
use crate::problem::Problem;
use crate::tiling::Run;

/// The most expressions that are looked at. The walk meets a `let` once for each of its uses.
const LARGEST: usize = 256;

/// The elements that a thread transforms at once.
const LANES: i64 = 8;

/// The sites of the load that is copied, and of the factor's other loads.
#[derive(Clone)]
pub struct Transform {
    pub site: usize,
    others: Vec<usize>,
}

/// The product with its computed operand as a transformed load, if it is one.
pub fn reading(problem: &Problem<'_>, product: &Product) -> Option<Product> {
    let Some(Stmt::Reduce(_, _, Reduction { term: Term::Dot(left, right), .. })) = problem.scopes[product.scope()].stmt
    else {
        return None;
    };
    let side = product.operands.iter().position(|operand| operand.memory.is_none())?;
    let (mut loads, mut integers) = (Vec::new(), Vec::new());
    leaves(problem, [left, right][side], &mut loads, &mut integers, &mut { LARGEST })?;
    let used = problem.dependencies([left, right][side]);
    let moves = |slot: &&Slot| product.summed.contains(slot) || product.operands[side].outer.contains(slot);
    let uses_all = |site: &usize| {
        let memory = problem.sites[*site].strided.as_ref();
        memory.is_some_and(|memory| used.iter().filter(moves).all(|&slot| memory.address().has(slot)))
    };
    let site = loads.remove(loads.iter().position(uses_all)?);
    let memory = problem.sites[site].strided.clone().filter(|memory| memory.dtype == product.dtype)?;

    // Where a row and a tap share a subscript, the factor must depend on them only through that.
    let windows = memory.dims.iter().filter(|dim| dim.index.terms.iter().any(|term| product.summed.contains(&term.0)));
    let windows =
        windows.filter(|dim| dim.index.terms.iter().any(|term| product.operands[side].outer.contains(&term.0)));
    let windowed: Vec<_> = windows.flat_map(|dim| &dim.index.terms).map(|term| term.0).collect();
    let subscripts: Vec<_> = problem.bound.grid.accesses[site].subscripts.iter().map(|e| problem.resolve(e)).collect();
    let is_free = |expr: &Expr| problem.dependencies(expr).iter().all(|slot| !windowed.contains(slot));
    let is_steady = |site: &usize| {
        problem.sites[*site].strided.is_some() && problem.bound.grid.accesses[*site].subscripts.iter().all(is_free)
    };
    let fits = product.dtype.size() == 2
        && product.scopes.len() == 1
        && loads.iter().all(is_steady)
        && integers.into_iter().all(|integer| is_free(integer) || subscripts.contains(&integer));
    let mut product = product.clone();
    (product.operands[side].memory, product.operands[side].transform) =
        (Some(memory), Some(Transform { site, others: loads }));
    fits.then_some(product)
}

/// Adds the loads and the largest integers in a value, unless it uses the result of a loop.
fn leaves<'e>(
    problem: &'e Problem<'_>,
    expr: &'e Expr,
    loads: &mut Vec<usize>,
    integers: &mut Vec<&'e Expr>,
    steps: &mut usize,
) -> Option<()> {
    *steps = steps.checked_sub(1)?;
    let expr = problem.resolve(expr);
    match expr.kind {
        _ if expr.ty == Type::Index => return problem.reads_nothing(expr).then(|| integers.push(expr)),
        ExprKind::Var(var) if !problem.bound.grid.captures.contains(&var) => return None,
        ExprKind::Load(id, _) if !loads.contains(&id.0) && problem.live_sites().any(|(site, _)| site == id.0) => {
            loads.push(id.0)
        }
        _ => {}
    }
    expr.children().into_iter().try_for_each(|child| leaves(problem, child, loads, integers, steps))
}

impl Transform {
    /// The footprints of the other loads, as a list of C++ types, if a step of this run is made of whole packets.
    pub fn footprints(&self, problem: &Problem<'_>, summed: &Run) -> Option<Vec<Code>> {
        let [axis] = summed.axes[..] else { return None };
        let run = Run::single(axis, LANES);
        let tile = Tile { runs: vec![&run], loops: Vec::new() };
        let footprint =
            |&id: &usize| Some(Footprint::new(problem, id, problem.sites[id].strided.as_ref()?, &tile)?.code());
        let own = cpp!("Landed", self.site, axis.slot);
        self.others.iter().map(footprint).chain([run.is_exact().then_some(own)]).collect()
    }
}
