//! Writes the kernels of a dot's plan.

use gk_ir::DType;

use super::arrangement::Arranged;
use super::config::Config;
use super::loader::Loader;
use super::side::Side;
use crate::code::{Code, cpp};
use crate::linear::Slot;
use crate::repack::Repack;
use crate::source::Draft;
use crate::tiling::{Run, count_of};
use crate::{Kernel, Plan, Schedule, TensorMap, power_of_two};

/// The spare slots that number a tile.
const ROW: usize = 3;
const COLUMN: usize = 4;
const SPLIT: usize = 5;

impl Config<'_> {
    pub fn plan(&self, cost: f64) -> Plan {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        // The second operand is mostly the smaller. It goes first, where its long, thin work is hidden by the other's.
        let mut operands = arrangement.operands.each_ref();
        operands.sort_by_key(|operand| operand.first);
        let repacks: Vec<_> = operands.into_iter().flat_map(Arranged::repacks).collect();
        let mut kernels: Vec<_> = Repack::kernel(problem, &repacks).into_iter().collect();
        kernels.push(self.main_kernel());
        kernels.extend((self.splits > 1).then(|| self.finish_kernel()));
        let (label, schedule) = (self.label(), arrangement.schedule);
        Plan { label, schedule, cost, scratch_bytes: self.scratch_bytes() as usize, kernels }
    }

    /// The constants that say what the tiles are.
    fn tiles_code(&self) -> Code {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        let [row, column, split] = [ROW, COLUMN, SPLIT].map(|which| problem.spare_slot(which));
        let digit = |slot: Slot, count: Code| cpp!("Run", 1i64, count.clone(), cpp!("Coord", slot, count));
        let mut sides = [(row, self.rows), (column, self.columns)]
            .map(|(slot, side)| digit(slot, count_of(side.chunks.0.iter().flat_map(|run| &run.axes), side.tiles)));
        sides.rotate_left(self.lighter());
        let (close, apart) = self.batch_order();
        let batch = |slots: Vec<Slot>| {
            slots.into_iter().map(|slot| digit(slot, Run::single(problem.axis(slot), 1).count_code()))
        };
        let splits = (self.splits > 1).then(|| Code::size("count of splits", self.splits));
        let work =
            batch(close).chain(sides).chain(batch(apart)).chain(splits.clone().map(|splits| digit(split, splits)));
        let mut code = Code::default();
        code.using("T", arrangement.product.dtype)
            .using("Work", cpp!("Tiling"; work))
            .using("Probe", problem.probe(&[arrangement.product.scope()]))
            .using("Rows", cpp!("Side", self.rows.chunks.code(), self.rows.extent, row))
            .using("Columns", cpp!("Side", self.columns.chunks.code(), self.columns.extent, column))
            .using("Steps", arrangement.steps.code())
            .using("Splits", splits.unwrap_or(Code::known(1)))
            .using(
                "Bundle",
                arrangement.product.bundle.as_ref().map_or("NoBundle".into(), |bundle| bundle.code(problem)),
            )
            .using("Dots", cpp!("Dots"; arrangement.product.scopes.iter().map(|&scope| scope.into())))
            .constant("UNMASKED", self.is_unmasked())
            .constant("SPLIT", split)
            .constant("LANE", self.lane());
        code
    }

    fn main_kernel(&self) -> Kernel {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        let (mut plan, mut maps) = (self.tiles_code(), Vec::new());
        plan.using("Left", self.loaders(self.rows, "Rows", &arrangement.operands[0], &mut maps))
            .using("Right", self.loaders(self.columns, "Columns", &arrangement.operands[1], &mut maps))
            .using("Epilogue", self.epilogue(&mut maps))
            .constant("SLICES", arrangement.slices())
            .constant("GROUPS", self.warpgroups.groups)
            .constant("M_TILES", self.warpgroups.m_tiles)
            .constant("STAGES", self.stages);
        let work = self.tiles().saturating_mul(self.splits);
        let mut draft = Draft {
            purpose: arrangement.schedule.name(),
            header: "dot/pipeline",
            entry: cpp!(
                "run_pipeline",
                "Grid",
                "Plan",
                if arrangement.schedule == Schedule::Mma { "Mma" } else { "Fma" }
            ),
            blocks: work,
            threads: self.threads(),
            resident: self.warpgroups.resident,
            shared_bytes: self.shared_bytes(),
            maps,
            ..Draft::default()
        };
        if self.is_wgmma() {
            let (loader, group) = self.shared_registers().unwrap_or_default();
            plan.using("Patches", arrangement.steps.tiled().next().map_or(Code::known(1), |run| run.count_code()))
                .constant("PATCHES", self.patches)
                .constant("DRAINS", self.drains())
                .constant("LEFT_STAYS", self.staying_steps(0))
                .constant("RIGHT_STAYS", self.staying_steps(1))
                .constant("PING_PONG", self.warpgroups.is_ping_pong())
                .constant("LOADER_REGISTERS", loader)
                .constant("GROUP_REGISTERS", group);
            draft.defines = format!("#define GK_BRANCHLESS_DIVISION\n{}", self.wgmma_instruction());
            (draft.header, draft.entry) = ("dot/wgmma", "run_wgmma<Grid, Plan>".into());
            draft.blocks = self.lasting_blocks();
        }
        problem.kernel(Draft { plan, ..draft })
    }

    fn finish_kernel(&self) -> Kernel {
        let size = self.sides.arrangement.product.dtype.acc().size() as i64;
        let team = if size == 4 { power_of_two(self.splits / 6).min(8) } else { 1 };
        let mut plan = self.tiles_code();
        plan.using("Epilogue", self.epilogue(&mut Vec::new()));
        self.problem().kernel(Draft {
            purpose: "finish",
            header: "dot/split",
            plan,
            entry: self.finish(team),
            blocks: self.partial_bytes() / self.splits / 16 * team / 128,
            threads: 128,
            resident: 1,
            ..Draft::default()
        })
    }

    /// The loader of one side. The tensor maps that it needs are added to `maps`.
    fn loaders(&self, side: &Side, outer: &str, operand: &Arranged, maps: &mut Vec<TensorMap>) -> Code {
        let first = self.loader(side, &side.loader, outer, operand, maps);
        let stack = |below: Code, (loader, operand): (&Loader, Arranged)| {
            cpp!("Stacked", below, self.loader(side, loader, outer, &operand, maps))
        };
        side.stacked.iter().zip(operand.stacked()).fold(first, stack)
    }

    fn loader(&self, side: &Side, loader: &Loader, outer: &str, operand: &Arranged, maps: &mut Vec<TensorMap>) -> Code {
        let (arrangement, threads) = (self.sides.arrangement, self.loading_threads());
        let map = maps.len();
        maps.extend(loader.copy().map(|copy| copy.map.clone()));
        match (loader, &operand.memory) {
            (Loader::Halo(patch, copy), _) => {
                cpp!("Halo", "T", outer, "Steps", patch.code(outer, &arrangement.steps), copy.code(map))
            }
            (Loader::TmaTransposed(patch, transpose), _) => {
                cpp!("TmaTransposed", "T", outer, "Steps", patch.code(outer, &arrangement.steps); transpose.code(self.problem(), map))
            }
            (Loader::RegisterTransposed(patch, transpose), _) => {
                let patch = patch.code(outer, &arrangement.steps);
                cpp!("RegisterTransposed", "T", outer, "Steps", patch; self.transpose_work(side).into_iter().flat_map(|transpose_work| transpose.code(self.problem(), transpose_work)))
            }
            (Loader::Box(copy) | Loader::Window(copy), _) => {
                cpp!("Tma", "T", outer, "Steps", operand.transposed, copy.code(map))
            }
            (Loader::Gather(width), Some(memory)) => {
                cpp!(
                    "Gather",
                    "T",
                    outer,
                    "Steps",
                    operand.transposed,
                    threads,
                    *width,
                    arrangement.used_depth(),
                    memory.code()
                )
            }
            _ => cpp!("Computed", "T", outer, "Steps", threads, arrangement.product.scope(), operand.first),
        }
    }

    /// The macros that spell out the module's one form of the wgmma instruction.
    fn wgmma_instruction(&self) -> String {
        let (arrangement, columns) = (self.sides.arrangement, self.columns.width());
        let [rows_transposed, columns_transposed] = [0, 1].map(|side| u8::from(arrangement.operands[side].transposed));
        let (shape, transposes) = match arrangement.product.dtype {
            DType::F32 => ("k8.f32.tf32.tf32".into(), String::new()),
            dtype => (format!("k16.f32.{dtype}.{dtype}"), format!(", {rows_transposed}, {columns_transposed}")),
        };
        format!(
            "#define GK_WGMMA_COLUMNS {columns}\n#define GK_WGMMA_SHAPE \"m64n{columns}{shape}\"\n\
             #define GK_WGMMA_TRANSPOSES \"{transposes}\"\n"
        )
    }
}
