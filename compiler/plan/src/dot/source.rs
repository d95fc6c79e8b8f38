//! Writes the kernels of a dot's plan.

use std::collections::BTreeSet;

use super::arranged::Arranged;
use super::arrangement::Arrangement;
use super::config::Config;
use super::loader::Loader;
use super::side::Side;
use super::tma::Copy;
use crate::code::{Code, cpp};
use crate::linear::Slot;
use crate::point::Finish;
use crate::repack::Repack;
use crate::source::Draft;
use crate::tiling::{Run, count_of};
use crate::{Buffer, Kernel, Plan, Schedule, TensorMap, power_of_two};

/// The spare slots that number a tile.
pub const ROW: usize = 3;
pub const COLUMN: usize = 4;
pub const SPLIT: usize = 5;

impl Config<'_> {
    pub fn plan(&self, cost: f64) -> Plan {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        // The second operand is mostly the smaller. It goes first, where its long, thin work is hidden by the other's.
        let mut operands = arrangement.operands.each_ref();
        operands.sort_by_key(|operand| operand.first);
        let repacks: Vec<_> = operands.into_iter().flat_map(Arranged::repacks).collect();
        let mut kernels: Vec<_> = Repack::kernel(problem, &repacks).into_iter().collect();
        let finish = problem.whole.map(|whole| Finish::new(whole, self.columns.tiles, self.scratch_bytes()));
        let scratch_bytes = finish.as_ref().map_or(self.scratch_bytes(), |finish| finish.scratch_bytes) as usize;
        kernels.push(self.main_kernel(finish.as_ref()));
        kernels.extend((self.splits > 1).then(|| self.finish_kernel()).or(finish.map(|finish| finish.kernel)));
        Plan { label: self.label(), schedule: arrangement.schedule, cost, scratch_bytes, kernels }
    }

    /// The constants that say what the tiles are.
    fn tiles_code(&self) -> Code {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        let [row, column, split] = [ROW, COLUMN, SPLIT].map(|which| problem.spare_slot(which));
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
            .using("Rows", cpp!("Side", self.rows.chunks.code(), self.rows.extent, row))
            .using("Columns", cpp!("Side", self.columns.chunks.code(), self.columns.extent, column))
            .using("Probe", self.probe())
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

    fn main_kernel(&self, finish: Option<&Finish>) -> Kernel {
        let (problem, arrangement) = (self.problem(), self.sides.arrangement);
        let (mut plan, mut maps) = (self.tiles_code(), Vec::new());
        plan.using("Left", self.loaders(0, &mut maps)).using("Right", self.loaders(1, &mut maps));
        let mut epilogue = self.epilogue(&mut maps);
        if let Some(Finish { parts, .. }) = finish {
            let column = problem.spare_slot(COLUMN);
            epilogue =
                cpp!("Folded", self.lanes(), self.loads(&[]), self.panel_width(), parts.clone(), column, epilogue);
        }
        plan.using("Epilogue", epilogue)
            .constant("REPAIRS", self.repairs())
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
                .constant("UNROLL", if self.unrolls() { self.sides.steps.1 } else { 1 })
                .constant("LEFT_STAYS", self.staying_steps(0))
                .constant("RIGHT_STAYS", self.staying_steps(1))
                .constant("LEFT_AHEAD", self.steps_ahead(self.rows))
                .constant("RIGHT_AHEAD", self.steps_ahead(self.columns))
                .constant("PING_PONG", self.warpgroups.is_ping_pong())
                .constant("PROMOTES", self.promotes())
                .constant("LOADER_REGISTERS", loader)
                .constant("GROUP_REGISTERS", group);
            draft.defines = wgmma_defines(&[self.columns.width()]);
            (draft.header, draft.entry) = ("dot/wgmma", "run_wgmma<Grid, Plan>".into());
            draft.blocks = self.lasting_blocks();
        }
        problem.kernel(Draft { plan, ..draft })
    }

    /// The steps of a side's operand to prefetch before the previous kernel has ended. Only the op's inputs have any,
    /// since that kernel is likely to be writing the rest.
    fn steps_ahead(&self, side: &Side) -> i64 {
        let bound = self.problem().bound;
        let is_input = |copy: &Copy| match copy.map.buffer {
            Buffer::View(view) => bound.op.inputs().any(|input| input == bound.grid.views[view.0].tensor),
            Buffer::Scratch => false,
        };
        match &side.loader {
            Loader::Box(copy) | Loader::Window(copy) | Loader::SummedHalo(_, copy) if is_input(copy) => 2,
            Loader::Halo(_, copy) | Loader::Transformed(_, copy, _) if is_input(copy) => 1,
            _ => 0,
        }
    }

    fn finish_kernel(&self) -> Kernel {
        let size = self.sides.arrangement.product.total_size();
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
    fn loaders(&self, position: usize, maps: &mut Vec<TensorMap>) -> Code {
        let (arrangement, side) = (self.sides.arrangement, [self.rows, self.columns][position]);
        let (operand, names) = (&arrangement.operands[position], [["Rows", "Columns"][position], "Steps"]);
        let first = self.loader(arrangement, operand, side, &side.loader, names, maps);
        let stack = |below: Code, (loader, operand): (&Loader, Arranged)| {
            cpp!("Stacked", below, self.loader(arrangement, &operand, side, loader, names, maps))
        };
        side.stacked.iter().zip(operand.stacked()).fold(first, stack)
    }

    /// One operand's loader. `outer` and `steps` are the plan's names for its side and its sum.
    pub fn loader(
        &self,
        arrangement: &Arrangement<'_>,
        operand: &Arranged,
        side: &Side,
        loader: &Loader,
        [outer, steps]: [&str; 2],
        maps: &mut Vec<TensorMap>,
    ) -> Code {
        let (threads, map) = (self.loading_threads(), maps.len());
        maps.extend(loader.copy().map(|copy| copy.map.clone()));
        let patch = loader.patch().map(|patch| patch.code(outer, &arrangement.steps));
        let (name, arguments): (_, Vec<Code>) = match (loader, &operand.memory) {
            (Loader::Halo(_, copy), _) => ("Halo", vec![copy.code(map)]),
            (Loader::SummedHalo(patch, copy), _) => {
                ("SummedHalo", patch.summed_code().into_iter().chain([copy.code(map)]).collect())
            }
            (Loader::Transformed(_, copy, footprints), _) => {
                let (scope, cache) = (arrangement.product.scope(), cpp!("Cache"; footprints.clone()));
                let site = operand.transform.as_ref().map_or(0, |transform| transform.site);
                ("Transformed", vec![copy.code(map), scope.into(), operand.first.into(), site.into(), cache])
            }
            (Loader::TmaTransposed(_, transpose), _) => ("TmaTransposed", transpose.code(self.problem(), map).into()),
            (Loader::RegisterTransposed(_, transpose), _) => {
                let work = self.transpose_work(side).into_iter();
                ("RegisterTransposed", work.flat_map(|work| transpose.code(self.problem(), work)).collect())
            }
            (Loader::Box(copy) | Loader::Window(copy), _) => ("Tma", vec![operand.transposed.into(), copy.code(map)]),
            (Loader::Gather(width), Some(memory)) => {
                let summed = arrangement.steps.tiled().next().filter(|_| !operand.transposed);
                let piece = summed.map_or(*width, |run| memory.packet_width(run));
                let sizes = [threads, *width, piece, arrangement.used_depth()].map(Code::from);
                let lines = if operand.transposed { &arrangement.steps } else { &side.chunks }.tiled().next();
                let slides = lines.is_some_and(|run| memory.address().coefficient(run.first()) == *width);
                let source = [slides.into(), memory.code()];
                ("Gather", [operand.transposed.into()].into_iter().chain(sizes).chain(source).collect())
            }
            (Loader::Converted(conversion), _) => {
                let factor = [threads.into(), arrangement.product.scope().into(), operand.first.into()];
                ("Converted", factor.into_iter().chain(conversion.code()).collect())
            }
            _ => ("Computed", vec![threads.into(), arrangement.product.scope().into(), operand.first.into()]),
        };
        cpp!(name, "T", outer, steps; patch.into_iter().chain(arguments))
    }
}

/// The top of a kernel that multiplies so many columns at a time with wgmma.
pub fn wgmma_defines(widths: &[i64]) -> String {
    let operands = |columns: &i64| (0..6).map(|after| format!(", {}", columns / 2 + after)).collect::<String>();
    let widths: BTreeSet<_> = widths.iter().map(|columns| format!(" F({columns}{})", operands(columns))).collect();
    format!("#define GK_BRANCHLESS_DIVISION\n#define GK_WGMMA_WIDTHS(F){}\n", String::from_iter(widths))
}

/// A digit of a tile's number, as a `gk::Run`.
pub fn digit(slot: Slot, count: Code) -> Code {
    cpp!("Run", 1i64, count.clone(), cpp!("Coord", slot, count))
}
