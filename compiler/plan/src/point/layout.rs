//! One choice for the point schedule, worked out: its tilings, its teams and the footprints of its accesses.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::scopes::turns;
use super::shape::{Choice, FILL, FLAT, REPACK, STEPS, Shape, TEAM, TILES, WARP};
use crate::footprint::{Footprint, Tile};
use crate::linear::{Linear, Slot};
use crate::problem::{NARROW, Problem};
use crate::tiling::{Run, Tiling};
use crate::{cdiv, power_of_two, product};

/// The most points that a thread visits between fetches, and the most instructions that those may unroll to.
const MOST_POINTS: i64 = 512;
const MOST_LANES: i64 = 64;
const MOST_WORK: f64 = 3000.0;

/// The most copies of loads and stores in a kernel. Each visit of the body has one of each.
const MOST_ACCESSES: i64 = 2048;

pub struct Layout {
    pub points: Tiling,
    pub team: i64,
    /// How far apart the threads of a team are.
    pub across: i64,
    pub threads: i64,
    pub splits: i64,
    /// The [`FILL`] that led to the splits.
    pub fill: i64,
    pub repacked: bool,
    /// The coordinates that the threads of a team, which is then a warp, take turns along after the stages.
    pub dealt: Vec<Slot>,
    /// The bytes that a thread shares with its team for each of its points.
    pub value_bytes: i64,
    /// Each stage, and last the rest of the body.
    pub phases: Vec<Phase>,
}

pub struct Phase {
    pub steps: Tiling,
    /// How many steps a tile is expected to take.
    pub count: i64,
    pub accesses: Vec<Access>,
}

pub struct Access {
    pub site: usize,
    pub footprint: Option<Footprint>,
    /// Its offset in whichever memory it reads, or a guess at how that moves; `None` if tensors decide it.
    pub address: Option<Linear>,
    /// How many times a thread's visits reach it between fetches.
    pub visits: f64,
    /// The share of those that have to work out an address, rather than add a constant to another's.
    pub novelty: f64,
}

impl Layout {
    pub fn new(problem: &Problem<'_>, shape: &Shape, choice: &Choice) -> Option<Self> {
        let knobs = &choice.0;
        let boxes = |order: &[Slot], tiles: &[i64]| {
            let run = |(i, &slot): (usize, &Slot)| {
                let tile = tiles.get(i).copied().filter(|_| problem.is_fixed(slot)).unwrap_or(1);
                Run::single(problem.axis(slot), tile)
            };
            Tiling(order.iter().enumerate().map(run).collect())
        };
        let points = match knobs[FLAT] {
            1 => boxes(&shape.order, &knobs[TILES..STEPS]),
            tile => Tiling(vec![Run { tile, axes: shape.order.iter().map(|&slot| problem.axis(slot)).collect() }]),
        };
        let (lanes, repacked, deals) = (points.size(), knobs[REPACK] == 1, knobs[WARP] == 1);
        let (team, dealt) = if deals { (32, shape.dealt.clone()) } else { (knobs[TEAM], Vec::new()) };
        if deals && (lanes > 1 || knobs[TEAM] > 1 || knobs[FILL] > 0) {
            return None;
        }
        let work = if deals { shape.dealt_work } else { shape.work };
        let plain = lanes == 1 && knobs[STEPS..].iter().all(|&tile| tile == 1);
        let is_bulky = |visits: i64, work: f64| {
            !plain && (visits as f64 * work > MOST_WORK || visits * problem.sites.len() as i64 > MOST_ACCESSES)
        };
        // Each stage has a copy of the body for each lane.
        if lanes > MOST_LANES || is_bulky(lanes, work) || is_bulky(lanes * (shape.stages.len() as i64 + 1), 0.0) {
            return None;
        }
        let mut phases = Vec::new();
        for stage in &shape.stages {
            let steps = boxes(&stage.order, &knobs[STEPS..]);
            let visits = lanes * steps.size();
            if visits > MOST_POINTS || is_bulky(visits, stage.work) {
                return None;
            }
            phases.push(Phase::new(problem, shape, repacked, &points, steps, Some(stage.scope), &[]));
        }
        let steps = phases.iter().map(|phase| phase.count).max().unwrap_or(1);
        if team > power_of_two(steps) && !deals {
            return None;
        }
        phases.push(Phase::new(problem, shape, repacked, &points, Tiling::default(), None, &dealt));

        // Neighbouring threads should be neighbours in memory.
        let neighbours = if shape.runs_across { points.0.first().map_or(1, Run::count) } else { 1 };
        let across = if team > 1 && !deals { power_of_two(neighbours).min(32).min(1024 / team) } else { 1 };
        // Blocks start at a fixed rate, so those whose threads do little need more of them.
        let footprints = phases.iter().flat_map(|phase| &phase.accesses).flat_map(|access| &access.footprint);
        let is_light = shape.stages.is_empty() && footprints.map(Footprint::elements).sum::<i64>() <= 48;
        let threads = (across * team).max(if is_light { 256 } else { 128 });
        let wanted = knobs[FILL] * i64::from(problem.target.multiprocessors);
        let splits = (wanted / points.count().saturating_mul(team)).min(steps / (2 * team)).max(1);
        let value_bytes = problem.totals_size().1.max(8);
        let layout =
            Self { points, team, across, threads, splits, fill: knobs[FILL], repacked, dealt, value_bytes, phases };
        let fits =
            layout.shared_bytes() <= 48 << 10 && (splits == 1 || product([splits, problem.points(0)]) < NARROW / 8);
        fits.then_some(layout)
    }

    /// The layout that merges the parts of a split reduction, and runs the rest of the body: a team for each point.
    pub fn finishing(problem: &Problem<'_>, shape: &Shape, splits: i64, repacked: bool) -> Self {
        let points = Tiling::untiled(shape.order.iter().map(|&slot| problem.axis(slot)));
        // Many small parts are a matter of latency, so a large team reads them, a sector of each at a time.
        let size = problem.totals_size().1.max(4);
        let is_long = splits > 256 && size <= 16;
        let across = power_of_two(points.count()).min(if is_long { 32 / power_of_two(size) } else { 8 });
        let team = if is_long { power_of_two(splits / 8).min(512 / across) } else { power_of_two(splits / 4).min(32) };
        let stage = Phase { steps: Tiling::default(), count: 1, accesses: Vec::new() };
        let phases = vec![stage, Phase::new(problem, shape, repacked, &points, Tiling::default(), None, &[])];
        let (threads, value_bytes) = ((team * across).max(128), problem.totals_size().1.max(8));
        Self { points, team, across, threads, splits, fill: 0, repacked, dealt: Vec::new(), value_bytes, phases }
    }

    /// Whether teams span warps.
    fn shares(&self) -> bool {
        self.across * self.team > self.across.max(32)
    }

    pub fn shared_bytes(&self) -> i64 {
        if self.shares() { self.value_bytes * self.points.size() * self.threads } else { 0 }
    }

    pub fn blocks(&self) -> i64 {
        cdiv(self.points.count(), self.threads / self.team).saturating_mul(self.splits)
    }

    /// How far two layouts agree in the ways that matter most, for [`crate::variety::varied`].
    pub fn likeness(&self, other: &Self) -> f64 {
        let ways = |layout: &Self| {
            let (lanes, inner) = (layout.points.size(), layout.points.0.first().map_or(1, |run| run.tile));
            [lanes * layout.phases[0].steps.size(), inner, lanes * 1024 + inner, layout.team * layout.splits]
        };
        0.01 * ways(self).into_iter().zip(ways(other)).filter(|(a, b)| a == b).count() as f64
    }

    pub fn label(&self, problem: &Problem<'_>) -> String {
        let tiles = |tiling: &Tiling| -> String {
            let name = |run: &Run| if run.axes.len() > 1 { "flat" } else { problem.slots[run.first()].name.as_str() };
            tiling.tiled().map(|run| format!(" {}:{}", name(run), run.tile)).collect()
        };
        let mut label = format!("point{}", tiles(&self.points));
        // Writing to a string cannot fail.
        if let [stage, _, ..] = &self.phases[..] {
            let _ = write!(label, " team {}{}", self.team, tiles(&stage.steps));
        }
        if self.splits > 1 {
            let _ = write!(label, " split {}", self.fill);
        }
        label + if self.dealt.is_empty() { "" } else { " warp" } + if self.repacked { " repack" } else { "" }
    }
}

impl Phase {
    /// The accesses of a stage, or with `None` those outside all stages.
    pub fn new(
        problem: &Problem<'_>,
        shape: &Shape,
        repacked: bool,
        points: &Tiling,
        steps: Tiling,
        stage: Option<usize>,
        dealt: &[Slot],
    ) -> Self {
        let mut accesses = Vec::new();
        for (id, site) in problem.live_sites() {
            let own = site.scopes.first().copied().filter(|&scope| shape.stages.iter().any(|s| s.scope == scope));
            if own != stage {
                continue;
            }
            let loops = &site.scopes[usize::from(own.is_some())..];
            let copy = shape.repacks.iter().find(|(site, _)| repacked && *site == id).map(|(_, repack)| &repack.to);
            let memory = copy.or(site.memory());
            let tile = Tile {
                runs: points.tiled().chain(steps.tiled()).collect(),
                loops: loops.iter().flat_map(|&scope| problem.scopes[scope].slots.iter().copied()).collect(),
            };
            let in_registers = loops.iter().all(|scope| shape.unrolled.contains(scope) && problem.points(*scope) > 0);
            let footprint = memory.filter(|_| in_registers).and_then(|m| Footprint::new(problem, id, m, &tile));
            let address = if footprint.is_some() { memory } else { site.strided.as_ref() }.map(|m| m.address());
            let (guess, crooked) = if site.strided.is_some() { (None, None) } else { guess_address(problem, id) };
            let novelty = crooked.map_or(1.0, |slots| points.points_along(&slots) as f64 / points.size() as f64);
            let rounds: f64 = loops.iter().map(|&scope| turns(problem, scope, dealt)).product();
            // In a stage, the points of a tile that load one element do so together.
            let lanes = match (&footprint, own, loops) {
                (None, Some(_), []) => {
                    let subscripts = problem.bound.grid.accesses[id].subscripts.iter();
                    points.points_along(
                        &subscripts.flat_map(|subscript| problem.dependencies(subscript)).collect::<Vec<_>>(),
                    )
                }
                _ => points.size(),
            };
            let visits = rounds * (lanes * steps.size()) as f64;
            accesses.push(Access { site: id, footprint, address: address.or(guess), novelty, visits });
        }
        Self { count: stage.map_or(1, |scope| problem.expected(scope, steps.count())), steps, accesses }
    }
}

/// For an access that is not affine: an address in which each such subscript moves by one with each of its coordinates,
/// unless tensors decide it; and those coordinates.
fn guess_address(problem: &Problem<'_>, site: usize) -> (Option<Linear>, Option<Vec<Slot>>) {
    let (access, map) = (&problem.bound.grid.accesses[site], &problem.analysis.accesses[site]);
    let Some(view) = &problem.bound.views[access.view.0] else { return (None, None) };
    let (mut address, mut crooked, mut is_known) = (Linear::default(), Vec::new(), true);
    for ((subscript, index), &stride) in access.subscripts.iter().zip(&map.indices).zip(&view.layout.strides) {
        let slots = BTreeSet::from_iter(problem.dependencies(subscript));
        address = slots.iter().fold(address, |sum, &slot| sum.plus(stride.clamp(-1 << 40, 1 << 40), &Linear::of(slot)));
        let reads_nothing = problem.reads_nothing(subscript);
        if index.affine.as_ref().is_none_or(|affine| affine.shift.is_some() && !reads_nothing) {
            is_known &= reads_nothing;
            crooked.extend(slots);
        }
    }
    (is_known.then_some(address), Some(crooked))
}
