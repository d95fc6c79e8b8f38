//! Plans a sweep whose `dot`s make the factors of other `dot`s, as attention's do. See `dot/chain.cuh`.
//!
//! Each product is arranged, and its operands are loaded, as those of any `dot` are. The inner ones have the sweep's turns
//! for their columns, and the outer ones sum over them.

mod config;
mod products;
mod source;

use gk_ir::Sweep;

use super::arrangement::Arrangement;
use super::loader::Loader;
use super::product::Product;
use super::side::Side;
use super::{SCHEDULES, choose};
use crate::obstacle::Obstacle;
use crate::problem::Problem;
use crate::variety::varied;
use crate::{Candidates, Preferences, Schedule};
use config::{ChainConfig, Shapes};
use products::Products;

/// The products of a chain, each in its best arrangement.
pub struct Chain<'p> {
    products: &'p Products<'p>,
    schedule: Schedule,
    inner: Vec<Arrangement<'p>>,
    outer: Vec<Arrangement<'p>>,
    /// The scratch memory of the repacked operands.
    copy_bytes: i64,
}

/// Whether one of the totals is a `dot` with columns of its own.
pub fn has_products(flat: &Problem<'_>, sweep: &Sweep) -> bool {
    let is_product =
        |total: &gk_ir::Total| total.factors.len() == 2 && !products::columns(flat, sweep, total).is_empty();
    sweep.totals.iter().any(is_product)
}

pub fn plan(
    flat: &Problem<'_>,
    preferences: Preferences,
    familiar: &[String],
    found: &mut Candidates,
) -> Result<(), Obstacle> {
    let products = Products::new(flat)?;
    let fastest = choose(flat, products.dtype, preferences, found);
    // A chain on wgmma needs 16-bit factors, and operands that the TMA can load.
    let schedules = SCHEDULES.into_iter().filter(|&schedule| schedule <= fastest);
    let mut schedules = schedules.filter(|&schedule| schedule != Schedule::Wgmma || products.dtype.size() == 2);
    let Some(chain) = schedules.find_map(|schedule| Chain::new(&products, schedule)) else {
        return if fastest == Schedule::Point { Ok(()) } else { Err(Obstacle::ChainFactors) };
    };
    let shapes = Shapes::all(&chain);
    let configs: Vec<_> = shapes.iter().flat_map(ChainConfig::all).map(|config| (config.estimate(), config)).collect();
    if configs.is_empty() {
        return Err(Obstacle::ChainTooLarge);
    }
    let configs = varied(configs, familiar, ChainConfig::label, ChainConfig::likeness);
    found.plans.extend(configs.into_iter().map(|(cost, config)| config.plan(cost)));
    Ok(())
}

impl<'p> Chain<'p> {
    fn new(products: &'p Products<'p>, schedule: Schedule) -> Option<Self> {
        let inner = products.inner.iter().map(|product| best(products.flat, product, schedule, 0));
        let outer = products.outer.iter().map(|(_, product)| best(products.whole, product, schedule, 1));
        let (mut inner, mut outer): (Vec<_>, Vec<_>) = (inner.collect::<Option<_>>()?, outer.collect::<Option<_>>()?);
        let mut copy_bytes = 0;
        let operands = inner.iter_mut().chain(&mut outer).flat_map(|arrangement| &mut arrangement.operands);
        operands.for_each(|operand| operand.place_copies(&mut copy_bytes));
        Some(Self { products, schedule, inner, outer, copy_bytes })
    }
}

/// The arrangement with the best loaders for its sides from `first` on.
fn best<'p>(
    problem: &'p Problem<'p>,
    product: &'p Product,
    schedule: Schedule,
    first: usize,
) -> Option<Arrangement<'p>> {
    let rate = |arrangement: &Arrangement<'_>| {
        let (mut effort, mut work) = (4, arrangement.steps.count());
        for (position, operand) in arrangement.operands.iter().enumerate().skip(first) {
            let side = side(arrangement, position, 64)?;
            let packets = if let Loader::Gather(width) = side.loader { product.depth() / 8 / width } else { 1 };
            effort += packets + 2 * i64::from(operand.repack.is_some());
            work = work.saturating_mul(side.tiles);
        }
        Some(work.saturating_mul(effort))
    };
    let upright = Arrangement::all(problem, product, schedule).into_iter().filter(|found| found.operands[0].first);
    upright.filter_map(|found| Some((rate(&found)?, found))).min_by_key(|(rating, _)| *rating).map(|(_, found)| found)
}

/// A side, if a chain can use its loader.
fn side(arrangement: &Arrangement<'_>, position: usize, extent: i64) -> Option<Side> {
    Side::new(arrangement, position, extent).filter(|side| match side.loader {
        Loader::Box(_) | Loader::Window(_) => true,
        Loader::Gather(_) => arrangement.schedule != Schedule::Wgmma,
        _ => false,
    })
}
