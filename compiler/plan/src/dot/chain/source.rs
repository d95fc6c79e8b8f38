//! Writes the kernels of a chain's plan.

use super::config::{ChainConfig, Order, Shapes};
use crate::code::{Code, cpp};
use crate::dot::config::LINE_BYTES;
use crate::dot::side::Side;
use crate::dot::source::{COLUMN, ROW, SPLIT, digit, wgmma_defines};
use crate::point::Finish;
use crate::repack::Repack;
use crate::source::Draft;
use crate::tiling::{Run, Tiling, count_of};
use crate::{Kernel, Plan, Schedule, TensorMap};

/// The spare slot that numbers the stretches.
const STRETCH: usize = 6;

impl ChainConfig<'_> {
    pub fn plan(&self, cost: f64) -> Plan {
        let chain = self.shapes.chain;
        let (problem, operands) =
            (chain.products.whole, chain.inner.iter().chain(&chain.outer).flat_map(|found| &found.operands));
        let repacks: Vec<_> = operands.flat_map(|operand| operand.repacks()).collect();
        let finish = (self.splits > 1).then(|| Finish::new(problem, self.splits, chain.copy_bytes));
        let scratch_bytes = finish.as_ref().map_or(chain.copy_bytes, |finish| finish.scratch_bytes) as usize;
        let main = self.kernel(finish.as_ref());
        let kernels =
            Repack::kernel(problem, &repacks).into_iter().chain([main]).chain(finish.map(|finish| finish.kernel));
        Plan { label: self.label(), schedule: chain.schedule, cost, scratch_bytes, kernels: kernels.collect() }
    }

    fn kernel(&self, finish: Option<&Finish>) -> Kernel {
        let (shapes, chain, [_, results]) = (self.shapes, self.shapes.chain, self.shapes.tiles());
        let (mut plan, mut maps) = (self.tiles_code(), Vec::new());
        shapes.add_scores(&mut plan);
        shapes.add_products(&mut plan, &mut maps);
        let epilogue =
            finish.map_or_else(|| results.epilogue(&mut maps), |finish| cpp!("Parted", finish.parts.clone()));
        plan.using("Epilogue", epilogue);
        let mut draft = Draft {
            purpose: chain.schedule.name(),
            header: "dot/chain_pipeline",
            entry: cpp!(
                "run_pipeline_chain",
                "Grid",
                "Plan",
                if chain.schedule == Schedule::Mma { "Mma" } else { "Fma" }
            ),
            blocks: self.blocks(),
            threads: shapes.threads(),
            resident: shapes.warpgroups.resident,
            shared_bytes: self.shared_bytes(),
            maps,
            ..Draft::default()
        };
        if chain.schedule == Schedule::Wgmma {
            let (loader, group) = shapes.shared_registers().unwrap_or_default();
            plan.constant("STAGES", self.stages)
                .constant("ROW_STAGES", self.row_stages)
                .constant("PAIRED", self.order == Order::Paired)
                .constant("TAKE_TURNS", self.takes_turns)
                .constant("LOADER_REGISTERS", loader)
                .constant("GROUP_REGISTERS", group);
            draft.defines = wgmma_defines(&[shapes.stretch(), shapes.outer[0].extent]);
            (draft.header, draft.entry) = ("dot/chain_wgmma", "run_wgmma_chain<Grid, Plan>".into());
        }
        if chain.products.dtype.size() == 2 {
            draft.defines += "#define GK_APPROXIMATE_EXP\n";
        }
        chain.products.whole.kernel(Draft { plan, ..draft })
    }

    /// The constants that say what the tiles of results are.
    fn tiles_code(&self) -> Code {
        let (products, [_, results]) = (self.shapes.chain.products, self.shapes.tiles());
        let (problem, rows, columns) = (products.whole, results.rows, results.columns);
        let [row, column, split] = [ROW, COLUMN, SPLIT].map(|which| problem.spare_slot(which));
        let count = |side: &Side, count| count_of(side.chunks.0.iter().flat_map(|run| &run.axes), count);
        let batch =
            products.outer[0].1.batch.iter().map(|&slot| digit(slot, Run::single(problem.axis(slot), 1).count_code()));
        let splits = (self.splits > 1).then(|| Code::size("count of splits", self.splits));
        let sides = [digit(column, count(columns, columns.tiles)), digit(row, count(rows, self.row_items()))];
        let work = sides.into_iter().chain(batch).chain(splits.clone().map(|splits| digit(split, splits)));
        let mut code = Code::default();
        code.using("T", products.dtype)
            .using("Work", cpp!("Tiling"; work))
            .using("Probe", problem.probe(&[]))
            .using("Rows", cpp!("Side", rows.chunks.code(), rows.extent, row))
            .using("RowTiles", count(rows, rows.tiles))
            .using("Columns", cpp!("Side", columns.chunks.code(), columns.extent, column))
            .using("Turns", Code::size(format!("extent {}", products.along), problem.extent(products.along)))
            .using("Passes", Tiling::untiled(products.passes.iter().map(|&slot| problem.axis(slot))).code())
            .using("Steps", "Tiling<>")
            .using("Splits", splits.unwrap_or(Code::known(1)))
            .using("Bundle", "NoBundle")
            .using("Dots", cpp!("Swept", problem.sweep.unwrap_or_default(), problem.totals_size().0))
            .constant("UNMASKED", false)
            .constant("HAS_RANGE", products.has_range)
            .constant("RANGED", products.is_ranged)
            .constant("CLEARS", products.has_range || self.shapes.chain.schedule == Schedule::Wgmma)
            .constant("ROW", row)
            .constant("SPLIT", split)
            .constant("STRETCH", problem.spare_slot(STRETCH))
            .constant("LANE", results.lane())
            .constant("GROUPS", self.shapes.warpgroups.groups)
            .constant("M_TILES", self.shapes.warpgroups.m_tiles);
        code
    }
}

impl Shapes<'_> {
    fn add_scores(&self, plan: &mut Code) {
        let (products, [scores, _]) = (self.chain.products, self.tiles());
        let stretch = cpp!("Side", scores.columns.chunks.code(), self.stretch(), products.whole.spare_slot(STRETCH));
        let dots = cpp!("gk::Dots"; products.inner.iter().map(|product| product.scope().into()));
        let (m_tiles, lane) = (self.warpgroups.m_tiles, scores.lane());
        plan.using("Stretch", stretch);
        plan.using(
            "Scores",
            cpp!(
                "ScoreTile",
                "T",
                "Stretch",
                dots,
                m_tiles,
                lane,
                scores.lanes(),
                scores.loads(&products.second_factors())
            ),
        );
    }

    fn add_products(&self, plan: &mut Code, maps: &mut Vec<TensorMap>) {
        let ([scores, results], rows) = (self.tiles(), self.warpgroups.rows());
        let (mut inner, mut lines) = (Vec::new(), 0);
        for (position, (found, sides)) in self.chain.inner.iter().zip(&self.inner).enumerate() {
            let steps = format!("InnerSteps{position}");
            let [left, right] = [(0, "Rows"), (1, "Stretch")].map(|(side, outer)| {
                scores.loader(found, &found.operands[side], &sides[side], &sides[side].loader, [outer, &steps], maps)
            });
            let (count, [left_at, right_at]) =
                (found.steps.count(), [rows, self.stretch()].map(|n| n * lines * LINE_BYTES));
            plan.using(&steps, found.steps.code());
            inner.push(cpp!("Product", "T", steps, count, found.slices(), left, left_at, right, right_at));
            lines += count;
        }
        let (mut outer, count) = (Vec::new(), self.steps().1);
        for (position, (found, side)) in self.chain.outer.iter().zip(&self.outer).enumerate() {
            let (steps, total) = (format!("OuterSteps{position}"), self.chain.products.outer[position].0);
            let right = results.loader(found, &found.operands[1], side, &side.loader, ["Columns", &steps], maps);
            let [left_at, right_at] = [rows, side.extent].map(|n| n * position as i64 * count * LINE_BYTES);
            plan.using(&steps, found.steps.code());
            outer.push(cpp!(
                "Product",
                "T",
                steps,
                count,
                found.slices(),
                "Operand<T, Rows, false>",
                left_at,
                right,
                right_at,
                total
            ));
        }
        plan.using("Inner", cpp!("Each"; inner)).using("Outer", cpp!("Each"; outer));
    }
}
