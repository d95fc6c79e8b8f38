//! Estimates the time of a dot's kernels from whichever unit of a multiprocessor is busiest.

use gk_ir::DType;

use super::arranged::Arranged;
use super::config::{Config, LINE_BYTES};
use super::loader::Loader;
use super::output::Epilogue;
use super::patch::Patch;
use super::side::Side;
use super::traffic::Traffic;
use crate::point::Finish;
use crate::problem::size_penalty;
use crate::repack::Repack;
use crate::{Schedule, cdiv, overlapped};

/// A store whose addresses are not known.
const SCATTERED: Traffic = Traffic { instructions: 1.0 / 32.0, lines: 0.25, sectors: 0.25, partial: 0.25 };

pub fn estimate(config: &Config<'_>) -> f64 {
    let (problem, sides) = (config.problem(), config.sides);
    let (arrangement, costs) = (sides.arrangement, problem.costs);
    // Microseconds for each access to the L2 cache that every point of the grid makes.
    let per_point = problem.points(0) as f64 / f64::from(problem.target.multiprocessors) / 7600.0;
    let bandwidth = problem.target.bytes_per_microsecond();

    let operands: f64 = arrangement.operands.iter().map(|operand| operand.bytes).sum();
    let memory = costs.dot_traffic * (operands + arrangement.product.other_bytes) / bandwidth;
    let stores = stores(config);
    let patched_lines = if stores.partial > 0.0 { stores.lines } else { 0.0 };
    let stores = per_point
        * (costs.stored_sector * stores.sectors
            + costs.partial_sector * stores.partial
            + costs.partial_line * patched_lines);
    let busy = cycles(config) / costs.dot_clock;
    let main = if config.unrolls() { overlapped(&[busy, memory, stores]) } else { busy.hypot(memory).hypot(stores) };

    let repacks = Repack::cost(problem, arrangement.operands.iter().flat_map(Arranged::repacks));
    let finished = sides.output.as_ref().map_or(SCATTERED, |output| output.finished);
    let finish = costs.split_launch + costs.split_traffic * config.partial_bytes() as f64 / bandwidth;
    let finish = if config.splits > 1 {
        finish + per_point * (costs.split_line * finished.lines + costs.split_partial * finished.partial)
    } else {
        0.0
    };
    let finish = finish + problem.whole.map_or(0.0, |whole| Finish::cost(whole, config.columns.tiles));
    let [by_rows, by_columns] = &sides.block_sizes;
    (costs.launch + repacks + main * if config.is_cramped() { 1.04 } else { 1.0 } + finish)
        * size_penalty(config.rows.extent, by_rows)
        * size_penalty(config.columns.extent, by_columns)
}

/// The cycles of the multiprocessor that has the most tiles.
fn cycles(config: &Config<'_>) -> f64 {
    let (sides, warpgroups, costs) = (config.sides, config.warpgroups, config.problem().costs);
    let multiprocessors = i64::from(config.problem().target.multiprocessors);
    let work = config.tiles().saturating_mul(config.splits);
    let tiles = cdiv(work, multiprocessors) as f64;
    let busy = (work as f64 / (tiles * multiprocessors as f64)).min(1.0);
    // How many blocks, and how many tiles, a multiprocessor works on at once.
    let blocks = tiles.min(warpgroups.resident as f64);
    let together = tiles.min(blocks * if warpgroups.is_ping_pong() { 2.0 } else { 1.0 });

    let mut loads =
        [0, 1].map(|side| load(config, [config.rows, config.columns][side], &sides.arrangement.operands[side]));
    let once = config.stays.map_or((0.0, 0.0), |side| std::mem::take(&mut loads[side]));
    let (bytes, issue) = (loads[0].0 + loads[1].0, loads[0].1 + loads[1].1);
    let l2 = bytes / (costs.l2_busy / busy).min(costs.l2_idle);
    let latency = costs.step_latency / ((config.stages - 1) as f64 * blocks);
    let multiply = multiply(config, together);
    let step = match config.is_wgmma() {
        true => busiest(&[multiply, l2, issue / blocks, latency]),
        false => busiest(&[multiply + issue / costs.shared_issue, l2, latency]),
    };
    let steps = if config.splits > 1 { cdiv(sides.steps.1, config.splits) as f64 } else { sides.steps.0 };
    let (sum, epilogue, rounds) = (steps * step, epilogue(config), (tiles / together).ceil());
    let starts = if config.is_wgmma() { 1.0 } else { rounds / together };
    let first_step = busiest(&[step, issue + once.1, blocks * (bytes + once.0) / costs.l2_busy]);
    let first_tile = if config.stays.is_some() { steps * (first_step - step) } else { 0.0 };
    starts * costs.block_start + first_tile + (tiles * sum + epilogue).max(rounds * (sum + epilogue))
}

/// The time of a step whose parts overlap well.
pub fn busiest(cycles: &[f64]) -> f64 {
    cycles.iter().map(|cycles| cycles.powi(8)).sum::<f64>().sqrt().sqrt().sqrt()
}

/// The cycles in which one step is multiplied.
fn multiply(config: &Config<'_>, together: f64) -> f64 {
    let (rows, columns) = (config.rows.extent as f64, config.columns.width() as f64);
    let (arrangement, m_tiles) = (config.sides.arrangement, config.warpgroups.m_tiles as f64);
    let (filled, costs) = (arrangement.slices() as f64 / 4.0, config.problem().costs);
    let alone = config.warpgroups.groups as f64 * together < 2.0;
    match arrangement.schedule {
        // Each instruction reads its 64 rows and all its columns from shared memory.
        Schedule::Wgmma => {
            // A patch that is transposed passes through the same memory again.
            let again = |side: &Side| match &side.loader {
                Loader::TmaTransposed(patch, transpose) => {
                    costs.patch_change * (side.patch_lines() / patch.lines * transpose.used) as f64
                }
                Loader::Transformed(..) => costs.patch_change * side.patch_lines() as f64,
                // Narrower packets take more passes through the L1 cache, which is that memory too.
                Loader::RegisterTransposed(_, transpose) => {
                    costs.patch_write * (side.patch_lines() * transpose.memory.widest() / transpose.width) as f64
                }
                _ => 0.0,
            };
            let transposed = (again(config.rows) + again(config.columns)) / arrangement.taps() as f64;
            let reads = rows / 64.0 * (64.0 + columns) * filled
                + costs.stage_write * config.stage_bytes() as f64 / 128.0
                + transposed;
            // A group that promotes waits for its own step, and then adds it.
            let own = rows * columns / 32.0 * filled / config.warpgroups.groups as f64;
            let serial = if config.promotes() { (own + m_tiles * columns + costs.wgmma_step) / together } else { 0.0 };
            let least = if config.unrolls() { 0.0 } else { costs.wgmma_step };
            busiest(&[rows * columns / 32.0 * filled, reads, least, serial])
        }
        // Each warp reads all the columns.
        Schedule::Mma => {
            let reads = rows / 16.0 * (16.0 + columns / m_tiles) * filled + config.stage_bytes() as f64 / 128.0;
            overlapped(&[rows * columns / costs.mma_rate * filled, reads]) * if alone { costs.mma_alone } else { 1.0 }
        }
        _ => {
            let rate = costs.fma_rate / if arrangement.product.dtype == DType::F64 { 2.2 } else { 1.0 };
            let reads = 1.0 + costs.fma_rows / m_tiles + costs.fma_columns / columns;
            rows * columns * arrangement.product.depth() as f64 * filled / rate
                * reads
                * if alone { costs.fma_alone } else { 1.0 }
        }
    }
}

/// The bytes that one step of an operand takes from the L2 cache, and the cycles that its loaders spend.
fn load(config: &Config<'_>, side: &Side, operand: &Arranged) -> (f64, f64) {
    let (steps, depth) = (&config.sides.arrangement.steps, config.sides.arrangement.product.depth() as f64);
    let (filled, costs) = (operand.filled(steps, &side.chunks), config.problem().costs);
    let (extent, chunks) = (side.width() as f64, (side.width() / side.chunks.size()) as f64);
    let bytes = extent * LINE_BYTES as f64 * filled;
    let taps = config.sides.arrangement.taps() as f64;
    let patch = side.patch_bytes() as f64 * filled / taps;
    // The TMA is slow to fill a line that the tensor has only part of.
    let lines = if operand.transposed { side.chunks.tiled().next() } else { steps.tiled().next() };
    let line = 1.0 + lines.filter(|_| filled < 1.0).map_or(0.0, |run| costs.short_line / run.count() as f64);
    let used = config.sides.arrangement.used_depth() as f64;
    match &side.loader {
        Loader::Halo(..) => (patch, 10.0),
        Loader::TmaTransposed(..) => {
            (patch, (costs.change_start + costs.transpose_line * side.patch_lines() as f64) / taps)
        }
        // Each of 96 threads takes 16 bytes at a time.
        Loader::Transformed(..) => {
            let each = 8.0 * (config.sides.arrangement.product.term_work + 1.0) + 16.0;
            (patch, (costs.change_start + side.patch_lines() as f64 / 12.0 * each * costs.transform_instruction) / taps)
        }
        Loader::SummedHalo(Patch { lines, .. }, _) => {
            ((lines * LINE_BYTES) as f64 * filled, costs.box_copy + costs.box_line * *lines as f64 * line)
        }
        Loader::Box(_) => (bytes, costs.box_copy * chunks + costs.box_line * extent * line),
        Loader::Window(_) => (bytes, costs.window_copy * chunks + extent * line),
        Loader::RegisterTransposed(..) => {
            let work = config.transpose_work(side).map_or(0.0, |work| {
                cdiv(work.blocks, work.batch) as f64
                    * (costs.transpose_burst + costs.transpose_block * work.batch as f64)
            });
            (patch, work / taps + patch * if config.lean { costs.lean_transpose_byte } else { costs.transpose_byte })
        }
        Loader::Gather(_) => {
            let Traffic { instructions, lines, sectors, partial } = side.traffic;
            let each =
                costs.gather_instruction * instructions + costs.gather_line * lines + costs.gather_sector * sectors;
            (
                bytes * (1.0 + costs.gather_waste * partial * depth),
                costs.gather_start + extent * used * each * if config.lean { 0.97 } else { 1.0 },
            )
        }
        // Unlike the waits of other loaders, its arithmetic takes hardly less time beside another block's.
        Loader::Converted(conversion) => {
            let units = extent * depth / conversion.lanes as f64;
            let work = conversion.lanes as f64 * (config.sides.arrangement.product.term_work + 1.0);
            let each = costs.convert_work * work + costs.convert_packet * conversion.packets as f64;
            let sharing = if config.is_wgmma() { config.warpgroups.resident as f64 + 0.4 } else { costs.shared_issue };
            (units * conversion.bytes as f64, costs.convert_start + sharing * units / 128.0 * each)
        }
        Loader::Computed => (
            bytes,
            costs.computed_start
                + (costs.computed_element + costs.computed_work * config.sides.arrangement.product.term_work)
                    * extent
                    * depth,
        ),
    }
}

/// The traffic of the main kernel's stores, where their shape can make them slow.
fn stores(config: &Config<'_>) -> Traffic {
    match config.epilogue {
        _ if !config.problem().has_stores() => Traffic::default(),
        Epilogue::Direct => config.sides.output.as_ref().map_or(SCATTERED, |output| output.direct),
        Epilogue::Staged { traffic, .. } => traffic,
        Epilogue::Interleaved(_) | Epilogue::Split => Traffic::default(),
    }
}

/// The cycles in which a group stores its share of a tile.
fn epilogue(config: &Config<'_>) -> f64 {
    let costs = config.problem().costs;
    let own = match config.epilogue {
        _ if !config.problem().has_stores() => 0.0,
        Epilogue::Direct => costs.direct_store,
        Epilogue::Split => costs.split_store,
        Epilogue::Staged { .. } => costs.staged_store,
        Epilogue::Interleaved(interleaving) => {
            costs.interleaved_store + costs.interleaved_segment / interleaving.segment_bytes() as f64
        }
    };
    let traffic = stores(config);
    let product = config.sides.arrangement.product;
    let stores = product.stores.len().max(1) as f64;
    // The fitted numbers already have a little arithmetic in them.
    let arithmetic = costs.result_work * (product.result_work - 4.0).max(0.0) + costs.loop_work * product.loop_work;
    let each = stores * (own + costs.store_instruction * traffic.instructions + costs.store_line * traffic.lines)
        + costs.late_load * late_loads(config)
        + arithmetic;
    let groups = (config.warpgroups.rows() / (64 * config.warpgroups.m_tiles)) as f64;
    let is_whole = matches!(config.epilogue, Epilogue::Staged { whole: true, .. });
    let each = each * if is_whole { costs.whole_tile } else { 1.0 };
    costs.epilogue_start + (config.warpgroups.m_tiles * config.columns.extent / 2) as f64 * each * (0.5 + 0.5 * groups)
}

/// The instructions for each result that load what could have come early. A fold visits each result again.
fn late_loads(config: &Config<'_>) -> f64 {
    let (Epilogue::Staged { transposed, early, .. }, Some(output)) = (config.epilogue, &config.sides.output) else {
        return 0.0;
    };
    let visits = if config.problem().sweep.is_some() { 2.0 } else { 1.0 };
    (output.loads.len() - early) as f64 * visits * if transposed { 1.0 } else { 0.5 }
}
