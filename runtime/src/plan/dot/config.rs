//! An arrangement with a shape of tile, and all that follows from the two.

use super::arrangement::{Arranged, Arrangement};
use super::loader::Loader;
use crate::plan::problem::{NARROW, Problem};
use crate::plan::tiling::{Run, Tiling};
use crate::plan::{Schedule, cdiv, product, round_up};

pub const LINE_BYTES: i64 = 128;

/// The staging memory of one warpgroup.
pub const STAGING_BYTES: i64 = 2 * 64 * LINE_BYTES;

/// Enough for the barriers of the longest rings.
const BARRIER_BYTES: i64 = 512;

/// The shared memory that the driver keeps for each block.
const RESERVED_BYTES: i64 = 1024;

/// The registers that a multiplying thread needs beside its totals.
const SPARE_REGISTERS: i64 = 32;

/// The rows or the columns of a tile, and how their operand is loaded.
pub struct Side {
    pub extent: i64,
    pub chunks: Tiling,
    pub loader: Loader,
    /// The tiles along this side.
    pub tiles: i64,
}

/// An arrangement's sides, at each extent.
pub struct Sides<'a> {
    pub arrangement: &'a Arrangement<'a>,
    rows: Vec<Side>,
    columns: Vec<Side>,
    /// Whether its results can pass through shared memory.
    pub staged: bool,
    pub batches: i64,
    /// The average steps of a tile, and the most.
    pub steps: (f64, i64),
    pub block_sizes: [Vec<i64>; 2],
}

/// How a block's warpgroups divide its rows.
#[derive(Clone, Copy, PartialEq)]
pub struct Crew {
    pub groups: i64,
    pub bands: i64,
    /// Whether each group has tiles of its own.
    pub turns: bool,
    /// The blocks on a multiprocessor.
    pub resident: i64,
}

pub struct Config<'a> {
    pub sides: &'a Sides<'a>,
    pub rows: &'a Side,
    pub columns: &'a Side,
    pub crew: Crew,
    pub splits: i64,
    /// How many times over the splits fill the card; 0 for no split.
    waves: i64,
    pub stages: i64,
    pub patches: i64,
}

impl Crew {
    fn all(schedule: Schedule) -> &'static [Crew] {
        const fn crew(groups: i64, bands: i64, turns: bool, resident: i64) -> Crew {
            Crew { groups, bands, turns, resident }
        }
        const WGMMA: &[Crew] = &[
            crew(1, 1, false, 2),
            crew(2, 1, false, 1),
            crew(2, 1, false, 2),
            crew(3, 1, false, 1),
            crew(2, 2, false, 1),
            crew(3, 2, false, 1),
            crew(2, 1, true, 1),
            crew(2, 2, true, 1),
            crew(2, 3, true, 1),
            crew(2, 4, true, 1),
        ];
        const OTHERS: &[Crew] = &[
            crew(1, 1, false, 3),
            crew(1, 2, false, 2),
            crew(1, 3, false, 2),
            crew(1, 4, false, 2),
            crew(2, 1, false, 2),
            crew(2, 2, false, 1),
            crew(1, 1, false, 1),
            crew(1, 2, false, 1),
        ];
        if schedule == Schedule::Wgmma { WGMMA } else { OTHERS }
    }

    pub fn rows(&self) -> i64 {
        64 * self.bands * if self.turns { 1 } else { self.groups }
    }
}

impl Side {
    fn new(problem: &Problem<'_>, arrangement: &Arrangement<'_>, side: usize, extent: i64) -> Option<Self> {
        let Arrangement { product, schedule, steps, .. } = arrangement;
        let operand = &arrangement.operands[side];
        let with = |size: i64| {
            let chunks = operand.chunks(size)?;
            let loader = Loader::new(problem, product, *schedule, operand, &chunks, steps);
            let split_patch = matches!(loader, Loader::Halo(_)) && side == 1 && size < extent;
            let unusable = split_patch || operand.transposed && matches!(loader, Loader::Computed);
            (!unusable).then(|| Self { extent, tiles: cdiv(chunks.count(), extent / size), chunks, loader })
        };
        // A cut other than the plain one is there for the TMA's sake.
        let sizes = operand.chunk_sizes(extent);
        sizes.into_iter().filter_map(with).find(|side| side.loader.rank() >= operand.wanted_rank)
    }

    pub fn stage_bytes(&self) -> i64 {
        if self.patch_bytes() > 0 { 0 } else { self.extent * LINE_BYTES }
    }

    pub fn patch_bytes(&self) -> i64 {
        let Loader::Halo(patch) = &self.loader else { return 0 };
        self.extent / self.chunks.size() * round_up(patch.lines, 8) * LINE_BYTES
    }

    /// The registers in which each of `threads` threads keeps its part of the addresses.
    fn registers(&self, operand: &Arranged, depth: i64, threads: i64) -> i64 {
        let (Loader::Gather(width), Some(memory)) = (&self.loader, &operand.memory) else { return 0 };
        let parts = if operand.transposed { self.extent / depth } else { cdiv(self.extent * depth / width, threads) };
        let moves =
            |run: &Run| memory.guards().filter(|(_, dim)| run.axes.iter().any(|a| dim.index.has(a.slot))).count();
        parts * (2 + self.chunks.0.iter().map(moves).sum::<usize>() as i64)
    }
}

impl<'a> Sides<'a> {
    pub fn new(problem: &Problem<'_>, arrangement: &'a Arrangement<'a>) -> Self {
        let columns = [16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 256];
        Self::with(problem, arrangement, &[64, 128, 192, 256, 384], &columns)
    }

    /// With just enough extents to judge the arrangement by.
    pub fn sample(problem: &Problem<'_>, arrangement: &'a Arrangement<'a>) -> Self {
        Self::with(problem, arrangement, &[64, 128], &[64, 192])
    }

    fn with(problem: &Problem<'_>, arrangement: &'a Arrangement<'a>, rows: &[i64], columns: &[i64]) -> Self {
        let list = |side: usize, extents: &[i64]| {
            let mut sides: Vec<Side> =
                extents.iter().filter_map(|&e| Side::new(problem, arrangement, side, e)).collect();
            // Once one tile holds the whole side, a larger one is only waste.
            sides.truncate(sides.iter().position(|side| side.tiles == 1).map_or(sides.len(), |i| i + 1));
            sides
        };
        let (rows, columns) = (list(0, rows), list(1, columns));
        let staged = rows.first().zip(columns.first()).is_some_and(|(r, c)| super::epilogue::can_stage(problem, r, c));
        let varying = arrangement.steps.0.iter().flat_map(|run| &run.axes).filter(|axis| axis.given.is_some());
        let share: f64 = varying.map(|axis| 1.0 - 0.5 / axis.extent as f64).product();
        let wanted = problem.block_sizes();
        let block_sizes = [&rows, &columns].map(|sides| {
            let slot = sides.first().map(|side| side.chunks.0[0].first());
            wanted
                .iter()
                .find(|(slots, _)| slot.is_some_and(|s| slots.contains(&s)))
                .map_or(Vec::new(), |w| w.1.clone())
        });
        let batches = product(arrangement.product.batch.iter().map(|&slot| problem.extent(slot)));
        let steps = (arrangement.steps.count() as f64 * share, arrangement.steps.count());
        Self { arrangement, rows, columns, staged, batches, steps, block_sizes }
    }
}

impl<'a> Config<'a> {
    /// Every configuration that the card can hold.
    pub fn all(problem: &'a Problem<'_>, sides: &'a Sides<'a>) -> impl Iterator<Item = Self> {
        Crew::all(sides.arrangement.schedule).iter().flat_map(move |&crew| {
            let rows = sides.rows.iter().filter(move |rows| rows.extent == crew.rows());
            let tiles = rows.flat_map(|rows| sides.columns.iter().map(move |columns| (rows, columns)));
            tiles.flat_map(move |(rows, columns)| {
                let unsplit = move || Self { sides, rows, columns, crew, splits: 1, waves: 0, stages: 0, patches: 0 };
                (0..=2).filter_map(move |waves| unsplit().split(problem, waves)?.fit(problem))
            })
        })
    }

    fn split(mut self, problem: &Problem<'_>, waves: i64) -> Option<Self> {
        if waves > 0 {
            let (places, steps) = (i64::from(problem.target.multiprocessors) * self.crew.resident, self.sides.steps.1);
            let splits = (waves * places / self.tiles()).clamp(1, cdiv(steps, 2));
            (self.splits, self.waves) = (cdiv(steps, cdiv(steps, splits)), waves);
            if self.splits == 1 || self.patch_bytes() > 0 || self.crew.turns && waves == 1 {
                return None;
            }
        }
        let elements = self.scratch_bytes() / self.sides.arrangement.product.dtype.size() as i64;
        (!problem.narrow || elements < NARROW).then_some(self)
    }

    /// Gives the rings as much shared memory as is of use.
    fn fit(mut self, problem: &Problem<'_>) -> Option<Self> {
        let (target, wgmma) = (problem.target, self.is_wgmma());
        let share = i64::from(target.shared_per_multiprocessor) / self.crew.resident - RESERVED_BYTES;
        let room = share.min(target.shared_per_block.into());
        if self.rows.patch_bytes() > 0 && self.columns.patch_bytes() > 0 || !self.has_registers() {
            return None;
        }
        let room = room - if wgmma { self.staging_bytes() + BARRIER_BYTES } else { 0 };
        if self.patch_bytes() > 0 {
            self.patches = ((room - 6 * self.stage_bytes()) / self.patch_bytes()).clamp(2, 4);
        }
        self.stages = ((room - self.patches * self.patch_bytes()) / self.stage_bytes()).min(if wgmma { 10 } else { 4 });
        (self.stages >= if wgmma { 3 } else { 2 }).then_some(self)
    }

    fn has_registers(&self) -> bool {
        let loading = self.loader_registers();
        if !self.is_wgmma() {
            return self.total_registers() + 2 * SPARE_REGISTERS + loading <= self.even_registers();
        }
        let (loader, group) = self.shared_registers().unwrap_or((self.even_registers(), self.even_registers()));
        self.total_registers() + SPARE_REGISTERS <= group && (!self.gathers() || loading + SPARE_REGISTERS <= loader)
    }

    fn total_registers(&self) -> i64 {
        self.crew.bands * self.columns.extent / 2 * self.sides.arrangement.product.dtype.acc().size() as i64 / 4
    }

    fn loader_registers(&self) -> i64 {
        let Arrangement { product, operands, .. } = self.sides.arrangement;
        let of = |side: &Side, operand| side.registers(operand, product.depth(), self.loading_threads());
        of(self.rows, &operands[0]) + of(self.columns, &operands[1])
    }

    /// The registers that each thread can have. A multiprocessor's four quarters each hold whole warps.
    fn even_registers(&self) -> i64 {
        let threads = 128 * self.crew.groups + if self.is_wgmma() { 32 } else { 0 };
        (512 / cdiv(threads / 32 * self.crew.resident, 4) / 8 * 8).min(255)
    }

    /// The registers of a loading and of a multiplying thread, if the second needs more than an even share.
    pub fn shared_registers(&self) -> Option<(i64, i64)> {
        let tight = self.total_registers() + 2 * SPARE_REGISTERS > self.even_registers();
        let loader = if self.gathers() { round_up(self.loader_registers() + 40, 8).max(72) } else { 40 };
        let group = (self.even_registers() * (self.crew.groups + 1) - loader) / self.crew.groups / 8 * 8;
        (self.is_wgmma() && self.crew.resident == 1 && tight && group > self.even_registers())
            .then_some((loader, group))
    }

    pub fn is_wgmma(&self) -> bool {
        self.sides.arrangement.schedule == Schedule::Wgmma
    }

    /// Whether threads, rather than the TMA alone, do the loading.
    pub fn gathers(&self) -> bool {
        self.rows.loader.copy().is_none() || self.columns.loader.copy().is_none()
    }

    pub fn loading_threads(&self) -> i64 {
        if self.is_wgmma() { 128 } else { 128 * self.crew.groups }
    }

    pub fn threads(&self) -> i64 {
        let loaders = if self.gathers() || self.shared_registers().is_some() { 128 } else { 32 };
        128 * self.crew.groups + if self.is_wgmma() { loaders } else { 0 }
    }

    /// The tiles of results.
    pub fn tiles(&self) -> i64 {
        product([self.rows.tiles, self.columns.tiles, self.sides.batches])
    }

    /// How many 32-byte slices of a step can be other than zero.
    pub fn slices(&self) -> i64 {
        let arrangement = self.sides.arrangement;
        let points = arrangement.steps.tiled().next().map_or(1, Run::points);
        cdiv(points, arrangement.product.depth() / 4).min(4)
    }

    pub fn stage_bytes(&self) -> i64 {
        self.rows.stage_bytes() + self.columns.stage_bytes()
    }

    pub fn patch_bytes(&self) -> i64 {
        self.rows.patch_bytes() + self.columns.patch_bytes()
    }

    pub fn is_staged(&self) -> bool {
        self.sides.staged && self.splits == 1
    }

    fn staging_bytes(&self) -> i64 {
        if self.is_staged() { self.crew.groups * STAGING_BYTES } else { 0 }
    }

    pub fn shared_bytes(&self) -> i64 {
        let rings = self.stages * self.stage_bytes() + self.patches * self.patch_bytes();
        if self.is_wgmma() { rings + self.staging_bytes() + BARRIER_BYTES } else { rings.max(self.staging_bytes()) }
    }

    /// The scratch memory of the repacked operands, which comes first.
    pub fn copy_bytes(&self) -> i64 {
        self.sides.arrangement.operands.iter().flat_map(|operand| &operand.repack).map(|repack| repack.bytes()).sum()
    }

    pub fn partial_bytes(&self) -> i64 {
        let size = self.sides.arrangement.product.dtype.acc().size() as i64;
        if self.splits > 1 { self.splits * self.tiles() * self.rows.extent * self.columns.extent * size } else { 0 }
    }

    pub fn scratch_bytes(&self) -> i64 {
        self.copy_bytes() + self.partial_bytes()
    }

    /// Names the arrangement.
    pub fn family(&self) -> String {
        let arrangement = self.sides.arrangement;
        let side = |side: &Side, operand: &Arranged| {
            let repack = if operand.repack.is_some() { "repack+" } else { "" };
            let cut = side.chunks.0.iter().filter(|run| run.tile == 1).count();
            let cut = if cut > 0 && side.patch_bytes() == 0 { format!("/{cut}") } else { String::new() };
            format!("{repack}{}{}{cut}", side.loader.name(), if operand.transposed { "^T" } else { "" })
        };
        let [rows, columns] = &arrangement.operands;
        let swapped = if rows.first { "" } else { " swapped" };
        let run = arrangement.steps.tiled().next().map_or(0, |run| run.axes.len());
        format!("{},{}{swapped} sum{run}", side(self.rows, rows), side(self.columns, columns))
    }

    pub fn label(&self) -> String {
        let Crew { groups, turns, resident, .. } = self.crew;
        let crew = format!("{groups}{}x{resident}", if turns { "t" } else { "g" });
        let end = match self.waves {
            0 if self.is_staged() => "staged".into(),
            0 => "direct".into(),
            waves => format!("split{waves}"),
        };
        let schedule = self.sides.arrangement.schedule.name();
        format!("{schedule} {}x{} {crew} {} {end}", self.rows.extent, self.columns.extent, self.family())
    }

    /// How far two configurations agree in the ways that matter most, for [`crate::plan::variety::varied`].
    pub fn likeness(&self, other: &Self) -> f64 {
        let same =
            [std::ptr::eq(self.sides, other.sides), self.crew == other.crew, self.splits > 1 && other.splits > 1];
        0.015 * same.into_iter().map(f64::from).sum::<f64>()
    }
}
