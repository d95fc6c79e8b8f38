//! Reads a grid's `dot`s as a matrix product.

use gk_ir::{DType, Expr, ExprKind, Reduction, Stmt, Term, Type};

use super::bundle::Bundle;
use super::gate::Gate;
use super::padding::unguarded;
use super::transform::Transform;
use crate::grid::Condition;
use crate::linear::Slot;
use crate::obstacle::Obstacle;
use crate::problem::{Problem, Site};
use crate::repack::Repack;
use crate::strided::Strided;
use crate::work;

#[derive(Clone)]
pub struct Product {
    /// The scope of each `dot`. All but the first have an operand among another's [`Operand::stacked`].
    pub scopes: Vec<usize>,
    /// The type in which the operands are multiplied.
    pub dtype: DType,
    /// The coordinates that are neither rows nor columns.
    pub batch: Vec<Slot>,
    pub summed: Vec<Slot>,
    /// In the order written.
    pub operands: [Operand; 2],
    /// The site and the elements of each of the grid's stores, if they lie alike and each point that is inside a tensor
    /// and passes the gate makes them. Otherwise it is empty.
    pub stores: Vec<(usize, Strided)>,
    pub gate: Option<Gate>,
    pub bundle: Option<Bundle>,
    /// Whether an operand has zeros where the spec has no terms. See `gk::repair`.
    pub has_zeros: bool,
    /// The bytes that the grid moves besides its operands.
    pub other_bytes: f64,
    /// The instructions that compute one term's factors, those that each result goes through, and those of its loops.
    pub term_work: f64,
    pub result_work: f64,
    pub loop_work: f64,
}

#[derive(Clone, Default)]
pub struct Operand {
    /// The blocked coordinates that only this operand uses.
    pub outer: Vec<Slot>,
    /// Its elements, if it is a plain affine load that gives zero outside its tensor.
    pub memory: Option<Strided>,
    /// The same factor of the grid's other `dot`s, in terms of this one's summed coordinates.
    pub stacked: Vec<Strided>,
    /// The copy that `memory` is, if only a copy has those elements.
    pub copy: Option<Repack>,
    /// What makes the operand of `memory`, if it is not that itself.
    pub transform: Option<Transform>,
    /// The sites of the loads that it is computed from, if it has no `memory` and needs nothing else.
    pub loads: Vec<usize>,
}

impl Product {
    /// The product, or why the grid is not one.
    pub fn new(problem: &Problem<'_>) -> Result<Self, Obstacle> {
        let mut tops = problem.scopes.iter().enumerate().filter_map(|(scope, info)| match info.stmt {
            Some(Stmt::Reduce(_, _, Reduction { term: Term::Dot(left, right), .. })) if info.at_top => {
                Some((scope, [left, right]))
            }
            _ => None,
        });
        let (scope, exprs) = tops.next().ok_or(Obstacle::NoDot)?;
        let stacked: Vec<_> = tops.collect();
        let can_repair = stacked.is_empty() && problem.sweep.is_none();
        let read = |scope, exprs| {
            let unguarded = unguarded(problem, exprs).filter(|(_, has_zeros)| can_repair || !has_zeros);
            let (exprs, has_zeros) = unguarded.unwrap_or((exprs, false));
            Self::of_one(problem, scope, exprs).map(|one| Self { has_zeros: has_zeros && one.dtype.is_float(), ..one })
        };
        let mut product = read(scope, exprs)?;
        for (scope, exprs) in stacked {
            product.stack(problem, &read(scope, exprs)?)?;
        }
        let others =
            problem.live_sites().filter(|(_, site)| site.scopes.first().is_none_or(|s| !product.scopes.contains(s)));
        product.other_bytes = others.map(|(_, site)| problem.bytes(site)).sum();
        let is_loop = |scope| !product.scopes.contains(&scope) && problem.sweep != Some(scope);
        product.loop_work = work::of_loops(problem, 0, is_loop);
        if problem.sweep.is_some() {
            product.result_work = problem.turn_work();
            let swept = problem.swept();
            let has_turns = |operand: &Operand| !swept.is_empty() && operand.outer == swept;
            product.operands.iter().any(has_turns).then_some(()).ok_or(Obstacle::TurnsNotColumns)?;
        } else if let Some(gate) = Gate::new(problem, &product) {
            (product.gate, product.stores) = (Some(gate), regular_stores(problem, true).unwrap_or_default());
        }
        Ok(product)
    }

    pub fn of_one(problem: &Problem<'_>, scope: usize, exprs: [&Expr; 2]) -> Result<Self, Obstacle> {
        let total = problem.dtype(&exprs[0].ty).unwrap_or(DType::I64);
        if problem.points(scope) == 0 {
            return Err(Obstacle::EmptySum);
        }
        let types = exprs.map(|expr| exact_type(problem, expr).unwrap_or(total));
        let dtype = if types[0] == types[1] { types[0] } else { total };
        if !total.is_float() {
            check_integers(problem, scope, dtype, total)?;
        }

        let uses = exprs.map(|expr| problem.dependencies(expr));
        let blocked = [problem.blocked(), problem.swept()].concat();
        let only = |side: usize, slot: &Slot| {
            blocked.contains(slot)
                && !problem.steers(*slot)
                && uses[side].contains(slot)
                && !uses[1 - side].contains(slot)
        };
        let operands = [0, 1].map(|side| {
            let memory = plain_load(problem, exprs[side]).and_then(|site| site.strided.clone());
            let memory = memory.filter(|memory| memory.dtype == dtype);
            let mut loads = problem.sources(exprs[side]).filter(|_| memory.is_none()).unwrap_or_default();
            loads.retain(|&site| problem.sites[site].condition != Condition::Never);
            let outer = problem.moving(0).into_iter().filter(|slot| only(side, slot)).collect();
            Operand { outer, memory, loads, ..Operand::default() }
        });
        Ok(Self {
            scopes: vec![scope],
            dtype,
            batch: problem.moving(0).into_iter().filter(|slot| !only(0, slot) && !only(1, slot)).collect(),
            summed: problem.moving(scope),
            operands,
            stores: regular_stores(problem, false).unwrap_or_default(),
            gate: None,
            bundle: None,
            has_zeros: false,
            other_bytes: 0.0,
            term_work: work::of_scope(problem, scope) + work::of_loops(problem, scope, |_| true),
            result_work: work::of_scope(problem, 0),
            loop_work: 0.0,
        })
    }

    /// The scope of the first `dot`, whose summed coordinates stand for those of all.
    pub fn scope(&self) -> usize {
        self.scopes[0]
    }

    /// The spec's coordinate that a slot of the rows or columns runs through.
    pub fn coordinate(&self, slot: Slot) -> Slot {
        self.bundle.as_ref().map_or(slot, |bundle| bundle.narrow(slot))
    }

    /// The bytes of one total.
    pub fn total_size(&self) -> i64 {
        self.dtype.size().max(4) as i64
    }

    /// The summed elements in one step.
    pub fn depth(&self) -> i64 {
        128 / self.dtype.size() as i64
    }
}

/// The tensor cores multiply 8-bit integers, and add them in 32 bits.
fn check_integers(problem: &Problem<'_>, scope: usize, dtype: DType, total: DType) -> Result<(), Obstacle> {
    let greatest: i64 = match dtype {
        _ if problem.sweep.is_some() => return Err(Obstacle::Integers),
        DType::I8 => 128,
        DType::U8 => 255,
        _ => return Err(Obstacle::WideIntegers),
    };
    let fits = problem.points(scope).saturating_mul(greatest * greatest) <= i32::MAX.into();
    if fits || total.size() <= 4 { Ok(()) } else { Err(Obstacle::WideTotal) }
}

/// The most stores that go through shared memory. The results of all of them wait in registers.
const MOST_STORES: usize = 4;

pub fn regular_stores(problem: &Problem<'_>, is_gated: bool) -> Option<Vec<(usize, Strided)>> {
    let regular = |(id, site): (usize, &Site)| {
        let is_sure = is_gated || site.condition != Condition::Sometimes;
        let is_regular = site.scopes.is_empty() && is_sure && problem.stores_alone(site);
        Some((id, site.strided.clone().filter(|_| is_regular)?))
    };
    let stores = problem.live_sites().filter(|(_, site)| site.is_store).take(MOST_STORES + 1);
    let stores: Vec<_> = stores.map(regular).collect::<Option<_>>()?;
    (stores.len() <= MOST_STORES && stores.iter().all(|(_, store)| store.steps_like(&stores[0].1))).then_some(stores)
}

/// An operand without the casts that only widen an integer.
pub fn narrowed<'e>(problem: &'e Problem<'_>, expr: &'e Expr) -> &'e Expr {
    let expr = problem.resolve(expr);
    let width = |expr: &Expr| problem.dtype(&expr.ty).map_or(Some(8), |ty| ty.is_integer().then_some(ty.size()));
    match &expr.kind {
        ExprKind::Cast(inner) if width(inner).is_some() && width(inner) < width(expr) => narrowed(problem, inner),
        _ => expr,
    }
}

/// A type narrower than an operand's own that holds its values exactly.
pub fn exact_type(problem: &Problem<'_>, expr: &Expr) -> Option<DType> {
    let expr = narrowed(problem, expr);
    match (&expr.kind, &expr.ty) {
        (ExprKind::Load(id, fallback), _) if fallback.as_ref().is_none_or(|value| value.is_zero()) => {
            Some(problem.bound.views[problem.sites[id.0].view.0].as_ref()?.layout.dtype)
        }
        (ExprKind::Cast(_), Type::Value(elem)) => Some(elem.resolve(&problem.bound.types)),
        _ => None,
    }
}

pub fn plain_load<'p>(problem: &'p Problem<'_>, expr: &Expr) -> Option<&'p Site> {
    let ExprKind::Load(id, fallback) = &narrowed(problem, expr).kind else { return None };
    let site = &problem.sites[id.0];
    (site.condition == Condition::Always && fallback.as_ref().is_none_or(|value| value.is_zero())).then_some(site)
}
