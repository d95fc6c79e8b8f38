//! Reads a sweep as inner and outer matrix products.

use gk_ir::{Combine, DType, ExprKind, Reduction, Stmt, Sweep, Term, Total, Type};

use crate::dot::product::{Operand, Product, exact_type, plain_load, regular_stores};
use crate::linear::Slot;
use crate::obstacle::Obstacle;
use crate::problem::{NARROW, Problem};

pub struct Products<'p> {
    /// The grid, and the grid whose points are its turns.
    pub whole: &'p Problem<'p>,
    pub flat: &'p Problem<'p>,
    pub dtype: DType,
    /// The sweep's last coordinate, and its others. A tile passes along the first once for each point of those.
    pub along: Slot,
    pub passes: Vec<Slot>,
    /// Each has the rows for its first operand.
    pub inner: Vec<Product>,
    /// Each with its position among the totals.
    pub outer: Vec<(usize, Product)>,
    /// Whether only some turns count, and whether that differs from row to row.
    pub has_range: bool,
    pub is_ranged: bool,
}

/// The blocked coordinates that a total's second factor uses, and no other part of the sweep does.
pub fn columns(flat: &Problem<'_>, sweep: &Sweep, total: &Total) -> Vec<Slot> {
    let firsts = sweep.totals.iter().map(|total| &total.factors[0]);
    let others = firsts.chain(&sweep.rate).chain(sweep.range.iter().flatten());
    let others: Vec<_> = others.flat_map(|expr| flat.dependencies(expr)).collect();
    let (own, blocked) = (flat.dependencies(&total.factors[1]), flat.blocked());
    flat.moving(0)
        .into_iter()
        .filter(|slot| blocked.contains(slot) && own.contains(slot) && !others.contains(slot))
        .collect()
}

impl<'p> Products<'p> {
    pub fn new(flat: &'p Problem<'p>) -> Result<Self, Obstacle> {
        let (Some(whole), Some(sweep), &[along, ref passes @ ..]) = (flat.whole, flat.totals(), &flat.swept()[..])
        else {
            return Err(Obstacle::TurnsNotColumns);
        };
        let is_last = flat.scopes[0].slots.last() == Some(&along);
        if !is_last && sweep.range.is_some() || passes.iter().any(|&slot| flat.steers(slot)) {
            return Err(Obstacle::TurnsNotColumns);
        }
        if whole.sweep.is_some_and(|scope| whole.points(scope) >= NARROW) {
            return Err(Obstacle::ChainTooLarge);
        }
        let mut inner = Vec::new();
        for (scope, info) in flat.scopes.iter().enumerate().filter(|(_, info)| info.at_top) {
            let Some(Stmt::Reduce(_, _, Reduction { term: Term::Dot(left, right), .. })) = info.stmt else { continue };
            let mut product = Product::of_one(flat, scope, [left, right])?;
            let turns = product.operands.iter().position(|operand| operand.outer.contains(&along));
            let stays =
                |turns: &usize| flat.dependencies([right, left][*turns]).iter().all(|slot| !passes.contains(slot));
            product.operands.swap(turns.filter(stays).ok_or(Obstacle::TurnsNotColumns)?, 1);
            product.operands[1].outer = vec![along];
            // A coordinate that fills tiles by itself is easier to load without the others.
            let (rows, fills) = (&mut product.operands[0].outer, |extent: i64| extent % 128 == 0 || extent > 1024);
            if let Some(&long) = rows.iter().find(|&&slot| fills(flat.extent(slot))) {
                *rows = vec![long];
            }
            inner.push(product);
        }
        let first = inner.first().ok_or(Obstacle::NoDot)?;
        let (dtype, rows) = (first.dtype, first.operands[0].outer.clone());

        let mut outer = Vec::new();
        for (position, total) in sweep.totals.iter().enumerate().filter(|(_, total)| total.factors.len() == 2) {
            let first = match (&total.rounded, total.how) {
                (Some(Type::Value(elem)), _) => Some(elem.resolve(&flat.bound.types)),
                (_, Combine::Sum) => exact_type(flat, &total.factors[0]),
                _ => None,
            };
            let memory = plain_load(whole, &total.factors[1]).and_then(|site| site.strided.clone());
            if first.or(flat.dtype(&total.factors[0].ty)) != Some(dtype)
                || memory.as_ref().is_none_or(|m| m.dtype != dtype)
            {
                return Err(Obstacle::ChainFactors);
            }
            if flat.dependencies(&total.factors[1]).iter().any(|slot| rows.contains(slot)) {
                return Err(Obstacle::UnlikeChain);
            }
            let operands = [(rows.clone(), None), (columns(flat, sweep, total), memory)]
                .map(|(outer, memory)| Operand { outer, memory, ..Operand::default() });
            let is_batch = |slot: &Slot| operands.iter().all(|operand| !operand.outer.contains(slot));
            let (batch, stores) = (
                whole.moving(0).into_iter().filter(is_batch).collect(),
                regular_stores(whole, false).unwrap_or_default(),
            );
            outer.push((position, Product { batch, summed: vec![along], operands, stores, ..inner[0].clone() }));
        }
        let has_sides = |product: &Product| product.dtype == dtype && product.operands[0].outer == rows;
        let is_alike = |(_, product): &(_, Product)| product.operands[1].outer == outer[0].1.operands[1].outer;
        if !inner.iter().all(has_sides) || !outer.iter().all(is_alike) || flat.has_stores() {
            return Err(Obstacle::UnlikeChain);
        }
        let is_ranged =
            sweep.range.iter().flatten().flat_map(|end| flat.dependencies(end)).any(|slot| rows.contains(&slot));
        let (passes, has_range) = (passes.into(), sweep.range.is_some());
        Ok(Self { whole, flat, dtype, along, passes, inner, outer, has_range, is_ranged })
    }

    /// The sites of the outer products' second factors.
    pub fn second_factors(&self) -> Vec<usize> {
        let factors =
            self.flat.totals().into_iter().flat_map(|sweep| &sweep.totals).flat_map(|total| total.factors.get(1));
        let site = |factor| if let ExprKind::Load(id, _) = self.flat.resolve(factor).kind { Some(id.0) } else { None };
        factors.filter_map(site).collect()
    }
}
