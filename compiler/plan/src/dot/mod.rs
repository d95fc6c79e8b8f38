//! The schedules for a grid whose work is one `dot`, or several that share a factor: fma, mma and wgmma. See `dot/tile.cuh`.
//!
//! An [`Arrangement`] says how the operands lie in memory and how coordinates become rows, columns and steps. The best
//! few are each tried with every shape of tile.
//!
//! The `dot`s of a sweep take its turns for their columns. Either each tile then folds its results into parts that a last
//! kernel merges, or, if the sweep makes factors of them, a block walks through the turns as a [`chain`].

mod arranged;
mod arrangement;
mod band;
mod bundle;
mod chain;
mod config;
mod convert;
mod cost;
mod epilogue;
mod gate;
mod loader;
mod output;
mod padding;
mod patch;
mod product;
mod side;
mod source;
mod stack;
mod tma;
mod traffic;
mod transform;
mod warpgroups;
mod work;

use std::collections::HashSet;

use gk_ir::DType;

use super::obstacle::Obstacle;
use super::problem::Problem;
use super::variety::varied;
use super::{Candidates, Preferences, Schedule};
use arrangement::Arrangement;
use config::Config;
pub use product::Product;
use side::{Side, Sides};

/// How many arrangements are tried with every shape of tile.
const ARRANGEMENTS: usize = 10;

/// The schedules, fastest first.
const SCHEDULES: [Schedule; 3] = [Schedule::Wgmma, Schedule::Mma, Schedule::Fma];

/// Adds the plans of the fastest schedule that applies, or of the one that is asked for.
pub fn plan(problem: &Problem<'_>, preferences: Preferences, familiar: &[String], found: &mut Candidates) {
    let flat = problem.flattened();
    let planned = match (&flat, problem.totals()) {
        (Some(flat), Some(sweep)) if chain::has_products(flat, sweep) => {
            chain::plan(flat, preferences, familiar, found)
        }
        _ => plan_product(flat.as_ref().unwrap_or(problem), preferences, familiar, found),
    };
    if let Err(why) = planned {
        found.ruled_out.extend(SCHEDULES.map(|schedule| (schedule.name().to_owned(), why.clone())));
    }
}

/// The fastest schedule for a type, or the one that is asked for.
fn choose(problem: &Problem<'_>, dtype: DType, preferences: Preferences, found: &mut Candidates) -> Schedule {
    let obstacle = |schedule: Schedule| obstacle(schedule, dtype, problem.target.sm, preferences.tf32);
    let forced = preferences.schedule.filter(|&schedule| obstacle(schedule).is_none());
    let mut chosen = None;
    for schedule in SCHEDULES {
        let unwanted = forced.is_some_and(|forced| forced != schedule).then_some(Obstacle::NotAskedFor);
        match obstacle(schedule).or(unwanted) {
            Some(why) => found.ruled_out.push((schedule.name().to_owned(), why)),
            None => chosen = chosen.or(Some(schedule)),
        }
    }
    chosen.unwrap_or(Schedule::Point)
}

fn plan_product(
    problem: &Problem<'_>,
    preferences: Preferences,
    familiar: &[String],
    found: &mut Candidates,
) -> Result<(), Obstacle> {
    let product = Product::new(problem)?;
    let schedule = choose(problem, product.dtype, preferences, found);
    if schedule == Schedule::Point {
        return Ok(());
    }

    // A bundle or a band trades work for width, which only the tensor cores can afford.
    let is_plain =
        product.scopes.len() == 1 && problem.sweep.is_none() && product.gate.is_none() && product.dtype.is_float();
    let mut widened = Vec::new();
    if schedule != Schedule::Fma && is_plain {
        widened.extend(bundle::all(problem, &product).into_iter().chain(band::reading(problem, &product)));
    }
    let transformed = transform::reading(problem, &product).filter(|_| schedule == Schedule::Wgmma);
    let own = transformed.iter().chain([&product]).map(|product| (problem, product));
    let readings = widened.iter().map(|(problem, product)| (problem, product)).chain(own);
    let plain = readings.flat_map(|(problem, product)| Arrangement::all(problem, product, schedule));
    let all = plain.flat_map(|plain| plain.with_summed_halo().into_iter().chain([plain]));
    let arrangements = best(all.filter(|one| problem.sought.is_none_or(|label| one.could_have(label))), familiar);
    let sides: Vec<_> = arrangements.iter().map(|arrangement| Sides::new(arrangement, familiar.is_empty())).collect();
    let configs = sides.iter().flat_map(Config::all).map(|config| (cost::estimate(&config), config)).collect();
    let configs = varied(configs, familiar, Config::label, Config::likeness);
    if let Some((_, best)) = configs.first().filter(|_| schedule == Schedule::Wgmma) {
        for (side, Side { chunks, .. }) in [best.rows, best.columns].into_iter().enumerate() {
            found.ruled_out.extend(best.sides.arrangement.ruled_out(side, chunks));
        }
    }
    found.plans.extend(configs.into_iter().map(|(cost, config)| config.plan(cost)));
    Ok(())
}

/// Why a schedule cannot multiply this type on this card.
fn obstacle(schedule: Schedule, dtype: DType, sm: u32, tf32: bool) -> Option<Obstacle> {
    match schedule {
        Schedule::Point => None,
        Schedule::Fma => (!dtype.is_float()).then_some(Obstacle::Integers),
        _ if dtype == DType::F64 => Some(Obstacle::F64),
        _ if dtype == DType::F32 && !tf32 => Some(Obstacle::F32),
        Schedule::Mma => (sm < 80).then_some(Obstacle::NeedsSm80),
        Schedule::Wgmma => (sm != 90).then_some(Obstacle::NeedsSm90),
    }
}

fn best<'p>(arrangements: impl Iterator<Item = Arrangement<'p>>, familiar: &[String]) -> Vec<Arrangement<'p>> {
    let rate = |arrangement: Arrangement<'p>| {
        let sides = Sides::sample(&arrangement);
        let rated = Config::all(&sides).map(|config| (cost::estimate(&config), config));
        let best = rated.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(cost, config)| (cost, config.family()))?;
        Some((best, arrangement))
    };
    let mut rated: Vec<_> = arrangements.filter_map(rate).collect();
    rated.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
    let mut seen = HashSet::new();
    rated.retain(|((_, family), _)| seen.insert(family.clone()));
    let most = if familiar.is_empty() { ARRANGEMENTS } else { 2 };
    let is_familiar = |family: &str| familiar.iter().any(|label| label.contains(family));
    let kept = rated.into_iter().enumerate().filter(|(rank, ((_, family), _))| *rank < most || is_familiar(family));
    kept.map(|(_, (_, arrangement))| arrangement).collect()
}
