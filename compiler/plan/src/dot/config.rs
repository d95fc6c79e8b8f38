//! An arrangement with a shape of tile, and all that follows from the two.

use super::arranged::Arranged;
use super::arrangement::Arrangement;
use super::loader::Loader;
use super::output::Epilogue;
use super::patch::TransposeWork;
use super::side::{Side, Sides};
use super::warpgroups::WarpgroupLayout;
use crate::point::Finish;
use crate::problem::{NARROW, Problem};
use crate::{Schedule, cdiv, product, round_up};

pub const LINE_BYTES: i64 = 128;

const MOST_STAGES: i64 = 10;

/// The most steps that are unrolled.
const MOST_UNROLLED: i64 = 12;

/// Enough for the barriers of the longest rings.
pub const BARRIER_BYTES: i64 = 512;

/// The shared memory that the driver keeps for each block.
pub const RESERVED_BYTES: i64 = 1024;

/// How much more of the shared memory a lean configuration leaves to the L1 cache.
const LEAN_BYTES: i64 = 64 << 10;

/// The registers that a multiplying thread needs beside its totals.
pub const SPARE_REGISTERS: i64 = 32;

/// The most instructions in a thread's epilogue, unless its tile is as small as is of use.
const MOST_EPILOGUE_WORK: f64 = 2800.0;

#[derive(Clone, Copy)]
pub struct Config<'a> {
    pub sides: &'a Sides<'a>,
    pub rows: &'a Side,
    pub columns: &'a Side,
    pub warpgroups: WarpgroupLayout,
    pub epilogue: Epilogue,
    pub splits: i64,
    /// How many times over the splits fill the card; 0 for no split.
    waves: i64,
    pub stages: i64,
    pub patches: i64,
    /// The side whose operand is loaded once, and stays in shared memory.
    pub stays: Option<usize>,
    /// Whether it leaves more room to the L1 cache than it must.
    pub lean: bool,
}

impl<'a> Config<'a> {
    /// Every configuration that the card can hold.
    pub fn all(sides: &'a Sides<'a>) -> impl Iterator<Item = Self> {
        let schedule = sides.arrangement.schedule;
        let converts = sides.rows.iter().any(|rows| matches!(rows.loader, Loader::Converted(_)));
        let crowded = WarpgroupLayout::CROWDED.iter().filter(move |_| converts && schedule == Schedule::Wgmma);
        WarpgroupLayout::all(schedule).iter().chain(crowded).flat_map(move |&warpgroups| {
            let rows = sides.rows.iter().filter(move |rows| rows.extent == warpgroups.rows());
            let tiles = rows.flat_map(|rows| sides.columns.iter().map(move |columns| (rows, columns)));
            tiles.flat_map(move |(rows, columns)| {
                let plain = Self::plain(sides, rows, columns, warpgroups);
                let leans = [false, true].into_iter().take(1 + usize::from(plain.needs_l1()));
                leans.flat_map(move |lean| {
                    let plain = Self { lean, ..plain };
                    let variants = (0..=2).map(move |waves| plain.split(waves)).chain([plain.all_early()]);
                    variants.filter_map(|config| config?.fit())
                })
            })
        })
    }

    /// With no split, and no shared memory given out yet.
    pub fn plain(sides: &'a Sides<'a>, rows: &'a Side, columns: &'a Side, warpgroups: WarpgroupLayout) -> Self {
        let epilogue = sides
            .output
            .as_ref()
            .map_or(Epilogue::Direct, |output| output.epilogue([rows, columns], warpgroups, output.plainly_early()));
        let (splits, waves, stages, patches, stays, lean) = (1, 0, 0, 0, None, false);
        Self { sides, rows, columns, warpgroups, epilogue, splits, waves, stages, patches, stays, lean }
    }

    pub fn problem(&self) -> &'a Problem<'a> {
        self.sides.arrangement.problem
    }

    /// With all the loads early that can be, if those are more.
    fn all_early(self) -> Option<Self> {
        let output = self.sides.output.as_ref().filter(|output| output.loads.len() > output.plainly_early())?;
        let epilogue = output.epilogue([self.rows, self.columns], self.warpgroups, output.loads.len());
        Self { epilogue, ..self }.split(0)
    }

    fn split(mut self, waves: i64) -> Option<Self> {
        let Arrangement { problem, product, .. } = self.sides.arrangement;
        if waves > 0 {
            let (places, steps) = (self.places(), self.sides.steps.1);
            let splits = (waves * places / self.tiles()).clamp(1, cdiv(steps, 2));
            (self.splits, self.waves, self.epilogue) = (cdiv(steps, cdiv(steps, splits)), waves, Epilogue::Split);
            let is_whole =
                self.patch_bytes() > 0 || product.scopes.len() > 1 || problem.sweep.is_some() || product.has_zeros;
            if self.splits == 1 || is_whole || self.warpgroups.is_ping_pong() && waves == 1 {
                return None;
            }
        }
        let elements = self.scratch_bytes() / product.dtype.size() as i64;
        let finishes = problem.whole.is_none_or(|whole| Finish::applies(whole, self.columns.tiles));
        ((!problem.narrow || elements < NARROW) && finishes).then_some(self)
    }

    /// Whether it has loads that hold lines of the L1 cache while they wait, which limits how many can.
    fn needs_l1(&self) -> bool {
        let widest = self.sides.arrangement.product.depth() / 8;
        let needs = |side: &Side| {
            matches!(side.loader, Loader::RegisterTransposed(..))
                || matches!(side.loader, Loader::Gather(width) if width < widest)
        };
        self.is_wgmma() && (needs(self.rows) || needs(self.columns))
    }

    /// With its shared memory given out, if the card can hold it.
    fn fit(self) -> Option<Self> {
        // The threads that write or change a patch cannot also load the other operand.
        let clashes = |own: &Side, other: &Side| {
            let is_busy = other.loader.copy().is_none() && !matches!(own.loader, Loader::Halo(..));
            own.patch_bytes() > 0 && (other.patch_bytes() > 0 || is_busy)
        };
        let clashes = clashes(self.rows, self.columns) || clashes(self.columns, self.rows);
        // While one group adds a step to its totals, another must have the tensor cores.
        let idles = self.promotes() && self.warpgroups.is_ping_pong();
        if clashes || idles || !self.has_registers() || self.is_bulky() {
            return None;
        }
        let fitted = self.with_rings()?;
        // Where the TMA's patches are all that is loaded for each tile, stages and the L1 cache need no memory.
        if fitted.stage_bytes() == 0 && self.transpose_work(self.rows).or(self.transpose_work(self.columns)).is_none() {
            return (!self.lean).then(|| fitted.with_whole_tiles().unwrap_or(fitted));
        }
        Some(fitted)
    }

    /// The same with its results staged a tile at a time, if the patches can spare the memory.
    fn with_whole_tiles(self) -> Option<Self> {
        let Epilogue::Staged { early: 0, .. } = self.epilogue else { return None };
        let output = self.sides.output.as_ref()?;
        let whole = Self { epilogue: output.staged(self.columns, self.warpgroups, 0, true)?, ..self }.with_rings()?;
        (whole.stays == self.stays && whole.patches >= self.patches.min(3)).then_some(whole)
    }

    /// Gives the rings as much shared memory as is of use.
    fn with_rings(mut self) -> Option<Self> {
        let (target, wgmma) = (self.problem().target, self.is_wgmma());
        let all = i64::from(target.shared_per_multiprocessor) - if self.lean { LEAN_BYTES } else { 0 };
        let share = (all / self.warpgroups.resident - RESERVED_BYTES).min(target.shared_per_block.into());
        let room = share - if wgmma { self.staging_bytes() + BARRIER_BYTES } else { 0 };
        self.stays = self.could_stay();
        // A large operand is worth its room only if it is used many times.
        let is_worth = self.staying_bytes() <= 32 << 10 || self.tiles() >= 2 * self.places();
        if !is_worth || self.staying_bytes() + 4 * self.stage_bytes() + 2 * self.patch_bytes() > room {
            self.stays = None;
        }
        let (room, stage, patch) = (room - self.staying_bytes(), self.stage_bytes(), self.patch_bytes());
        if patch > 0 {
            // The fewer steps a patch lasts, the more the patches need the room.
            let stages = self.sides.arrangement.taps().saturating_mul(2).clamp(4, 6);
            self.patches = ((room - stages * stage) / patch).clamp(2, 4);
        }
        let (room, most) = (room - self.patches * patch, if wgmma { MOST_STAGES } else { 4 });
        self.stages = room.checked_div(stage).map_or(most, |stages| stages.min(most));
        (self.stages >= if wgmma { 3 } else { 2 } && self.staging_bytes() <= share).then_some(self)
    }

    /// Whether to let the multiplies run dry after each patch, so that its place is free sooner. With two places,
    /// one patch at a time would be on its way, and a few taps end before it arrives.
    pub fn drains(&self) -> bool {
        self.patches == 2 && self.sides.arrangement.taps() <= 4
    }

    /// Whether to unroll the steps, which are then too short to hide a loop, and have no stages to wait for.
    pub fn unrolls(&self) -> bool {
        self.stage_bytes() == 0 && self.sides.arrangement.slices() <= 2 && self.sides.steps.1 <= MOST_UNROLLED
    }

    /// How a side's patches are transposed in registers, if they are.
    pub fn transpose_work(&self, side: &Side) -> Option<TransposeWork> {
        let Loader::RegisterTransposed(_, transpose) = &side.loader else { return None };
        let has_room = self.warpgroups.groups <= 2 && self.warpgroups.resident == 1 && self.total_registers() <= 128;
        Some(transpose.shared(side.patch_lines(), if has_room { 108 } else { 72 }))
    }

    /// Whether its epilogue, which is unrolled, would keep the assembler busy for seconds.
    fn is_bulky(&self) -> bool {
        let results = self.warpgroups.m_tiles * self.columns.extent / 2;
        results > 32 && results as f64 * self.sides.arrangement.product.result_work > MOST_EPILOGUE_WORK
    }

    fn has_registers(&self) -> bool {
        let loading = self.loader_registers();
        if !self.is_wgmma() {
            return self.total_registers() + 2 * SPARE_REGISTERS + loading <= self.even_registers();
        }
        let (loader, group) = self.shared_registers().unwrap_or((self.even_registers(), self.even_registers()));
        let repairing = if self.repairs() { SPARE_REGISTERS / 2 } else { 0 };
        // The assembler wants each instruction to fit the registers that the kernel starts with.
        self.columns.width() / 2 + SPARE_REGISTERS <= self.even_registers()
            && self.total_registers() + SPARE_REGISTERS + repairing <= group
            && (!self.gathers() || loading + SPARE_REGISTERS <= loader)
    }

    /// Whether a multiplying thread has so few registers to spare that it may spill some.
    pub fn is_cramped(&self) -> bool {
        let registers = self.shared_registers().map_or(self.even_registers(), |(_, group)| group);
        // A fold keeps the terms of one row beside the tile's totals.
        let folding = if self.problem().sweep.is_some() { self.columns.extent / 4 } else { 0 };
        // Many accesses run on part of a panel at a time, but the assembler starts early on the next part's loads.
        let loading = self.excess_accesses() * self.columns.extent.min(64) / 8;
        self.total_registers() + folding + loading + SPARE_REGISTERS + 8 > registers
    }

    fn total_registers(&self) -> i64 {
        let totals = self.warpgroups.m_tiles * self.columns.width() / 2 * (1 + i64::from(self.promotes()));
        totals * self.sides.arrangement.product.total_size() / 4
    }

    /// Whether zeros meet elements that are no terms of a total. See `dot/repair.cuh`.
    pub fn repairs(&self) -> bool {
        let overruns = |side: &Side| side.loader.patch().is_some_and(|patch| patch.overruns);
        self.sides.arrangement.product.has_zeros || overruns(self.rows) || overruns(self.columns)
    }

    pub fn promotes(&self) -> bool {
        self.problem().promotes && self.is_wgmma()
    }

    fn loader_registers(&self) -> i64 {
        let of = |side: &Side, which: usize| match self.transpose_work(side) {
            Some(transpose_work) => transpose_work.registers,
            None => side.registers(self.sides.arrangement, which, self.loading_threads()),
        };
        of(self.rows, 0) + of(self.columns, 1)
    }

    /// The registers that each thread can have. A multiprocessor's four quarters each hold whole warps.
    fn even_registers(&self) -> i64 {
        let loading_warps = if self.gathers() || self.changes_patches() { 4 } else { 1 };
        let warps = 4 * self.warpgroups.groups + if self.is_wgmma() { loading_warps } else { 0 };
        (512 / cdiv(warps * self.warpgroups.resident, 4) / 8 * 8).min(255)
    }

    /// The registers of a loading and of a multiplying thread, if the second needs more than an even share.
    pub fn shared_registers(&self) -> Option<(i64, i64)> {
        let tight = self.total_registers() + 2 * SPARE_REGISTERS > self.even_registers();
        let loader = if self.gathers() {
            round_up(self.loader_registers() + 40, 8).max(72)
        } else if self.transforms() {
            88
        } else if self.changes_patches() {
            56
        } else {
            40
        };
        let group = (self.even_registers() * (self.warpgroups.groups + 1) - loader) / self.warpgroups.groups / 8 * 8;
        (self.is_wgmma() && self.warpgroups.resident == 1 && tight && group > self.even_registers())
            .then_some((loader, group))
    }

    pub fn is_wgmma(&self) -> bool {
        self.sides.arrangement.schedule == Schedule::Wgmma
    }

    /// Whether threads, rather than the TMA alone, do the loading.
    pub fn gathers(&self) -> bool {
        self.rows.loader.copy().is_none() || self.columns.loader.copy().is_none()
    }

    fn transforms(&self) -> bool {
        [self.rows, self.columns].iter().any(|side| matches!(side.loader, Loader::Transformed(..)))
    }

    /// Whether threads change the patches that the TMA has copied.
    fn changes_patches(&self) -> bool {
        self.transforms()
            || [self.rows, self.columns].iter().any(|side| matches!(side.loader, Loader::TmaTransposed(..)))
    }

    pub fn loading_threads(&self) -> i64 {
        if self.is_wgmma() { 128 } else { 128 * self.warpgroups.groups }
    }

    pub fn threads(&self) -> i64 {
        let loaders =
            if self.gathers() || self.changes_patches() || self.shared_registers().is_some() { 128 } else { 32 };
        128 * self.warpgroups.groups + if self.is_wgmma() { loaders } else { 0 }
    }

    /// The tiles of results.
    pub fn tiles(&self) -> i64 {
        product([self.rows.tiles, self.columns.tiles, self.sides.batches])
    }

    /// The steps of a side's operand that stay in shared memory.
    pub fn staying_steps(&self, side: usize) -> i64 {
        if self.stays == Some(side) { self.sides.steps.1 } else { 0 }
    }

    fn staying_bytes(&self) -> i64 {
        self.stays.map_or(0, |side| {
            self.sides.steps.1.saturating_mul([self.rows, self.columns][side].stage_bytes()).min(1 << 30)
        })
    }

    pub fn stage_bytes(&self) -> i64 {
        let sides = [self.rows, self.columns].into_iter().enumerate();
        sides.filter(|(side, _)| self.stays != Some(*side)).map(|(_, side)| side.stage_bytes()).sum()
    }

    pub fn patch_bytes(&self) -> i64 {
        self.rows.patch_bytes() + self.columns.patch_bytes()
    }

    fn staging_bytes(&self) -> i64 {
        self.warpgroups.groups * self.epilogue.staging_bytes()
    }

    pub fn shared_bytes(&self) -> i64 {
        let rings = self.stages * self.stage_bytes() + self.patches * self.patch_bytes() + self.staying_bytes();
        if self.is_wgmma() { rings + self.staging_bytes() + BARRIER_BYTES } else { rings.max(self.staging_bytes()) }
    }

    /// The scratch memory of the repacked operands, which comes first.
    pub fn copy_bytes(&self) -> i64 {
        self.sides.arrangement.operands.iter().flat_map(Arranged::repacks).map(|repack| repack.bytes()).sum()
    }

    pub fn partial_bytes(&self) -> i64 {
        let size = self.sides.arrangement.product.total_size();
        if self.splits > 1 { self.splits * self.tiles() * self.rows.extent * self.columns.extent * size } else { 0 }
    }

    pub fn scratch_bytes(&self) -> i64 {
        self.copy_bytes() + self.partial_bytes()
    }

    /// Names the arrangement.
    pub fn family(&self) -> String {
        self.sides.arrangement.name([self.rows, self.columns].map(|side| side.loader.name()))
    }

    pub fn label(&self) -> String {
        let WarpgroupLayout { groups, resident, .. } = self.warpgroups;
        let warpgroups = format!("{groups}{}x{resident}", if self.warpgroups.is_ping_pong() { "p" } else { "c" });
        let waves = if self.waves > 0 { self.waves.to_string() } else { String::new() };
        let is_early = self.sides.output.as_ref().is_some_and(|output| self.epilogue.early() > output.plainly_early());
        let ways = [(self.lean, "lean "), (self.problem().sweep.is_some(), "fold "), (is_early, "early ")];
        let ways: String = ways.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        let end = format!("{ways}{}{waves}", self.epilogue.name());
        let schedule = self.sides.arrangement.schedule.name();
        format!("{schedule} {}x{} {warpgroups} {} {end}", self.rows.extent, self.columns.extent, self.family())
    }

    /// How far two configurations agree in the ways that matter most, for [`crate::variety::varied`].
    pub fn likeness(&self, other: &Self) -> f64 {
        let loader = |config: &Self| [config.columns, config.rows][config.lighter()].loader.name();
        let same = [
            std::ptr::eq(self.sides, other.sides),
            loader(self) == loader(other),
            self.warpgroups == other.warpgroups,
            self.splits > 1 && other.splits > 1,
        ];
        0.012 * same.into_iter().map(f64::from).sum::<f64>()
    }
}
