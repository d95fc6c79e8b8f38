//! An arrangement with a shape of tile, and all that follows from the two.

use super::arrangement::{Arranged, Arrangement};
use super::bundle::Bundle;
use super::output::Exit;
use super::side::{Side, Sides};
use crate::plan::problem::{NARROW, Problem};
use crate::plan::tiling::Run;
use crate::plan::{Schedule, cdiv, product, round_up};

pub const LINE_BYTES: i64 = 128;

/// Enough for the barriers of the longest rings.
const BARRIER_BYTES: i64 = 512;

/// The shared memory that the driver keeps for each block.
const RESERVED_BYTES: i64 = 1024;

/// The registers that a multiplying thread needs beside its totals.
const SPARE_REGISTERS: i64 = 32;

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
    pub exit: Exit,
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

impl<'a> Config<'a> {
    /// Every configuration that the card can hold.
    pub fn all(sides: &'a Sides<'a>) -> impl Iterator<Item = Self> {
        Crew::all(sides.arrangement.schedule).iter().flat_map(move |&crew| {
            let rows = sides.rows.iter().filter(move |rows| rows.extent == crew.rows());
            let tiles = rows.flat_map(|rows| sides.columns.iter().map(move |columns| (rows, columns)));
            tiles.flat_map(move |(rows, columns)| {
                let exit = sides.output.as_ref().map_or(Exit::Direct, |output| output.exit([rows, columns], crew));
                let unsplit =
                    move || Self { sides, rows, columns, crew, exit, splits: 1, waves: 0, stages: 0, patches: 0 };
                (0..=2).filter_map(move |waves| unsplit().split(waves)?.fit())
            })
        })
    }

    pub fn problem(&self) -> &'a Problem<'a> {
        self.sides.arrangement.problem
    }

    fn split(mut self, waves: i64) -> Option<Self> {
        let Arrangement { problem, product, .. } = self.sides.arrangement;
        if waves > 0 {
            let (places, steps) = (i64::from(problem.target.multiprocessors) * self.crew.resident, self.sides.steps.1);
            let splits = (waves * places / self.tiles()).clamp(1, cdiv(steps, 2));
            (self.splits, self.waves, self.exit) = (cdiv(steps, cdiv(steps, splits)), waves, Exit::Split);
            let is_whole = self.patch_bytes() > 0 || product.bundle.as_ref().is_some_and(Bundle::has_zeros);
            if self.splits == 1 || is_whole || self.crew.turns && waves == 1 {
                return None;
            }
        }
        let elements = self.scratch_bytes() / product.dtype.size() as i64;
        (!problem.narrow || elements < NARROW).then_some(self)
    }

    /// Gives the rings as much shared memory as is of use.
    fn fit(mut self) -> Option<Self> {
        let (target, wgmma) = (self.problem().target, self.is_wgmma());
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
        (self.stages >= if wgmma { 3 } else { 2 } && self.staging_bytes() <= share).then_some(self)
    }

    fn has_registers(&self) -> bool {
        let loading = self.loader_registers();
        if !self.is_wgmma() {
            return self.total_registers() + 2 * SPARE_REGISTERS + loading <= self.even_registers();
        }
        let (loader, group) = self.shared_registers().unwrap_or((self.even_registers(), self.even_registers()));
        // The assembler wants each instruction to fit the registers that the kernel starts with.
        self.columns.extent / 2 + SPARE_REGISTERS <= self.even_registers()
            && self.total_registers() + SPARE_REGISTERS <= group
            && (!self.gathers() || loading + SPARE_REGISTERS <= loader)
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
        let loading_warps = if self.gathers() { 4 } else { 1 };
        let warps = 4 * self.crew.groups + if self.is_wgmma() { loading_warps } else { 0 };
        (512 / cdiv(warps * self.crew.resident, 4) / 8 * 8).min(255)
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

    fn staging_bytes(&self) -> i64 {
        self.crew.groups * self.exit.staging_bytes()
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
            let transposed = if operand.transposed { "^T" } else { "" };
            format!("{repack}{}{transposed}{}", side.loader.name(), operand.cut_name())
        };
        let [rows, columns] = &arrangement.operands;
        let swapped = if rows.first { "" } else { " swapped" };
        let run = arrangement.steps.tiled().next().map_or(0, |run| run.axes.len());
        let bundle =
            arrangement.product.bundle.as_ref().map_or(String::new(), |bundle| format!(" bundle{}", bundle.size));
        format!("{},{}{swapped}{bundle} sum{run}", side(self.rows, rows), side(self.columns, columns))
    }

    pub fn label(&self) -> String {
        let Crew { groups, turns, resident, .. } = self.crew;
        let crew = format!("{groups}{}x{resident}", if turns { "t" } else { "g" });
        let waves = if self.waves > 0 { self.waves.to_string() } else { String::new() };
        let end = format!("{}{waves}", self.exit.name());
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
