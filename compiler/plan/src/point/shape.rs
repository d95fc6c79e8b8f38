//! What the point schedule can choose for a grid.

use gk_ir::Stmt;

use super::scopes::{self, Scopes};
use crate::linear::Slot;
use crate::power_of_two;
use crate::problem::{Problem, Site};
use crate::repack::Repack;
use crate::strided::Strided;
use crate::work;

/// The longest tile or step along one coordinate.
const SHORT: i64 = 16;

/// How many coordinates, from the innermost, a thread's tile or a step can span.
const TILED: usize = 5;

pub struct Shape {
    /// The grid's coordinates, in the order of the memory that matters most.
    pub order: Vec<Slot>,
    pub stages: Vec<Stage>,
    /// The scopes that are unrolled.
    pub unrolled: Vec<usize>,
    /// Whether that memory runs along the grid's coordinates, rather than along a stage's.
    pub runs_across: bool,
    /// Small tensors that threads could read side by side from a copy, by site.
    pub repacks: Vec<(usize, Repack)>,
    /// The arithmetic of one point outside the stages, in instructions.
    pub work: f64,
    /// The coordinates of other reductions that a warp's threads can take turns along, and each thread's `work` then.
    pub dealt: Vec<Slot>,
    pub dealt_work: f64,
    /// The part of `work` in each `let` at the top, and the coordinates that it depends on. Other points share it.
    pub lets: Vec<(f64, Vec<Slot>)>,
    /// The bytes that must move to or from memory.
    pub bytes: f64,
    pub block_sizes: Vec<i64>,
    /// The values that each place of a [`Choice`] can have.
    options: Vec<Vec<i64>>,
}

/// A reduction, scan or nested grid that a team of threads walks through.
pub struct Stage {
    pub scope: usize,
    /// Its coordinates, in memory order.
    pub order: Vec<Slot>,
    /// The arithmetic of one of its points.
    pub work: f64,
}

/// A value for each knob: the constants below, then a tile for each of the grid's coordinates, then one for each of a
/// step's. All stages take the same step.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Choice(pub Vec<i64>);

/// The points of a tile that runs across all the coordinates, or 1 for a box.
pub const FLAT: usize = 0;
/// The threads in a team.
pub const TEAM: usize = 1;
/// The threads to give each multiprocessor by splitting the reduction, or 0 for no split.
pub const FILL: usize = 2;
/// 1 to read the copies in [`Shape::repacks`].
pub const REPACK: usize = 3;
/// 1 to give each point a warp, which shares the coordinates in [`Shape::dealt`].
pub const WARP: usize = 4;
pub const TILES: usize = 5;
pub const STEPS: usize = TILES + TILED;

impl Shape {
    pub fn new(problem: &Problem<'_>) -> Self {
        let Scopes { stages, unrolled, work, dealt, dealt_work } = scopes::classify(problem);
        let heaviest = |scope: Option<usize>| {
            let within = |site: &&Site| scope.is_none_or(|scope| site.scopes.first() == Some(&scope));
            let sites = problem.live_sites().map(|(_, site)| site).filter(within);
            // Scattered stores cost more than scattered loads, which the L1 cache gathers.
            let weight = |site: &Site| problem.bytes(site) * if site.is_store { 8.0 } else { 1.0 };
            sites.filter(|site| site.strided.is_some()).max_by(|a, b| weight(a).total_cmp(&weight(b)))?.strided.as_ref()
        };
        let lead = heaviest(None);
        let order = memory_order(problem, 0, lead);
        let stages: Vec<_> = stages
            .into_iter()
            .map(|(scope, work)| Stage { scope, order: memory_order(problem, scope, heaviest(Some(scope))), work })
            .collect();
        let distance = |order: &[Slot]| order.first().map_or(i64::MAX, |&slot| distance(lead, slot));
        // A step can take all of a short coordinate, as it does the channels of a group.
        let is_short = |slot: &&Slot| problem.is_fixed(**slot) && problem.extent(**slot) <= SHORT;
        let runs_across = stages.iter().all(|stage| {
            let short = stage.order.first().filter(is_short).filter(|_| stage.order.len() > 1);
            distance(&order) < distance(&stage.order[usize::from(short.is_some())..])
        });

        // A tensor that several sites read comes from memory once.
        let mut bytes = vec![0.0f64; problem.bound.views.len()];
        problem.live_sites().for_each(|(_, site)| bytes[site.view.0] = bytes[site.view.0].max(problem.bytes(site)));
        let bytes = bytes.iter().sum();
        let repacks = order.first().map_or(Vec::new(), |&slot| repacks(problem, slot, bytes));
        let block_sizes = problem.block_sizes().into_iter().fold(Vec::new(), |all: Vec<i64>, (_, sizes)| {
            let times = |&a: &i64| sizes.iter().map(move |&b| a.saturating_mul(b));
            if all.is_empty() { sizes.clone() } else { all.iter().flat_map(times).take(4096).collect() }
        });
        let lets = problem.bound.grid.body.iter().filter_map(|stmt| match stmt {
            Stmt::Let(_, var, value) => {
                Some((work::of(value), problem.slots_of(&problem.analysis.dependencies[var.0])))
            }
            _ => None,
        });
        let lets = lets.collect();
        let options = Vec::new();
        let mut shape = Self {
            order,
            stages,
            unrolled,
            runs_across,
            repacks,
            work,
            dealt,
            dealt_work,
            lets,
            bytes,
            block_sizes,
            options,
        };
        shape.options = shape.list_options(problem);
        shape
    }

    fn list_options(&self, problem: &Problem<'_>) -> Vec<Vec<i64>> {
        let when = |applies: bool, values: &[i64]| values[..if applies { values.len() } else { 1 }].to_vec();
        let tiles = |order: &[Slot], i: usize| match order.get(i) {
            Some(&slot) if problem.is_fixed(slot) && !problem.steers(slot) => {
                let extent = problem.extent(slot);
                let is_window = self.order.contains(&slot) && slides(problem, slot);
                let suits = |&tile: &i64| match tile {
                    1 | 2 | 4 | 8 | 16 => tile <= power_of_two(extent),
                    // A tile that divides the extent needs no test for its edge. The even ones are near enough to a
                    // power of two or to their odd part, except that a longer tile of points reads less of a window twice.
                    _ => tile == extent || extent % tile == 0 && (tile % 2 == 1 || tile > 8 && is_window),
                };
                (1..=SHORT).filter(suits).collect()
            }
            _ => vec![1],
        };
        let can_flatten = self.order.len() > 1 && self.order.iter().all(|&slot| !problem.steers(slot));
        let reduces =
            |scope| problem.sweep == Some(scope) || matches!(problem.scopes[scope].stmt, Some(Stmt::Reduce(..)));
        let splits = matches!(&self.stages[..], [only] if reduces(only.scope));
        let mut options = vec![
            when(can_flatten, &[1, 2, 4, 8, 16]),
            when(!self.stages.is_empty(), &[1, 2, 4, 8, 16, 32, 64, 128, 256, 512]),
            when(splits, &[0, 512, 1024, 2048]),
            when(!self.repacks.is_empty(), &[0, 1]),
            when(!self.dealt.is_empty(), &[0, 1]),
        ];
        options.extend((0..TILED).map(|i| tiles(&self.order, i)));
        let steps = self.stages.first().map_or(&[][..], |stage| &stage.order);
        options.extend((0..TILED).map(|i| tiles(steps, i)));
        options
    }

    /// Where the search starts: the plainest choice, and the same with wide tiles, a team, a split or a warp.
    pub fn seeds(&self) -> Vec<Choice> {
        let plain = Choice(self.options.iter().map(|values| values[0]).collect());
        let with = |settings: &[(usize, i64)]| {
            let mut choice = plain.clone();
            for &(knob, wanted) in settings {
                choice.0[knob] = self.options[knob].iter().copied().rfind(|&v| v <= wanted).unwrap_or(choice.0[knob]);
            }
            choice
        };
        let along = if self.runs_across { TILES } else { STEPS };
        vec![
            with(&[]),
            with(&[(FLAT, 8)]),
            with(&[(TILES, 4), (TILES + 1, 4), (STEPS, 8), (REPACK, 1)]),
            with(&[(TILES, 2), (TILES + 2, 8)]),
            with(&[(along, 8), (TEAM, 32)]),
            with(&[(along, 8), (TEAM, 32), (FILL, 1024)]),
            with(&[(STEPS, 8), (TEAM, 8), (FILL, 1024)]),
            with(&[(WARP, 1)]),
        ]
    }

    /// The choices that differ from this one in one knob.
    pub fn neighbours(&self, choice: &Choice) -> Vec<Choice> {
        let changed = |knob: usize, value: i64| {
            let mut next = choice.clone();
            next.0[knob] = value;
            next
        };
        let knobs = self.options.iter().enumerate();
        knobs.flat_map(|(knob, values)| values.iter().map(move |&value| changed(knob, value))).collect()
    }
}

/// How far one step of a coordinate moves in memory; very far if it does not move there.
fn distance(memory: Option<&Strided>, slot: Slot) -> i64 {
    memory.map(|memory| memory.address().coefficient(slot).abs()).filter(|&step| step > 0).unwrap_or(i64::MAX)
}

/// Whether a coordinate shares a subscript with another that takes the same steps.
fn slides(problem: &Problem<'_>, slot: Slot) -> bool {
    let dims = problem.live_sites().flat_map(|(_, site)| &site.strided).flat_map(|memory| &memory.dims);
    dims.map(|dim| &dim.index).any(|index| {
        index.terms.iter().any(|&(other, step)| other != slot && step.abs() == index.coefficient(slot).abs())
    })
}

fn memory_order(problem: &Problem<'_>, scope: usize, memory: Option<&Strided>) -> Vec<Slot> {
    let mut order = problem.moving(scope);
    order.sort_by_key(|&slot| (!problem.is_fixed(slot), problem.is_phase(slot), distance(memory, slot)));
    order
}

/// Copies of the small tensors that neighbouring threads, which differ in `slot`, would read far apart.
fn repacks(problem: &Problem<'_>, slot: Slot, bytes: f64) -> Vec<(usize, Repack)> {
    let (mut repacks, mut start) = (Vec::new(), 0);
    for (id, site) in problem.live_sites().filter(|(_, site)| !site.is_store && problem.bytes(site) * 8.0 < bytes) {
        let memory = site.strided.as_ref().filter(|&memory| (2..i64::MAX).contains(&distance(Some(memory), slot)));
        let repack = memory.and_then(|memory| Repack::new(problem, memory, slot));
        if let Some(repack) = repack.filter(|repack| start + repack.bytes() <= problem.room_for_copies()) {
            let size = repack.bytes();
            repacks.push((id, repack.at(start)));
            start += size;
        }
    }
    repacks
}
