//! Estimates the time of a dot's kernels from whichever unit of a multiprocessor is busiest.

use gk_ir::DType;

use super::arrangement::Arranged;
use super::config::{Config, LINE_BYTES};
use super::loader::Loader;
use super::output::Exit;
use super::side::Side;
use crate::plan::problem::size_penalty;
use crate::plan::repack::Repack;
use crate::plan::{Schedule, cdiv, overlapped};

const CYCLES_PER_MICROSECOND: f64 = 1700.0;

/// The bytes that the L2 cache gives a multiprocessor in a cycle: when all of them ask, and when few do.
const L2_BYTES: (f64, f64) = (42.0, 64.0);

/// The cycles from asking for a step to having it.
const LATENCY: f64 = 1000.0;

pub fn estimate(config: &Config<'_>) -> f64 {
    let (problem, sides, crew) = (config.problem(), config.sides, config.crew);
    let arrangement = sides.arrangement;
    let multiprocessors = i64::from(problem.target.multiprocessors);
    let work = config.tiles().saturating_mul(config.splits);
    let tiles = cdiv(work, multiprocessors) as f64;
    let busy = (work as f64 / (tiles * multiprocessors as f64)).min(1.0);
    // How many tiles a multiprocessor works on at once.
    let together = tiles.min((crew.resident * if crew.turns { 2 } else { 1 }) as f64);

    let loads = [(config.rows, &arrangement.operands[0]), (config.columns, &arrangement.operands[1])];
    let [rows, columns] = loads.map(|(side, operand)| load(config, side, operand));
    let (bytes, issue) = (rows.0 + columns.0, rows.1 + columns.1);
    let l2 = bytes / (L2_BYTES.0 / busy).min(L2_BYTES.1);
    let latency = LATENCY / ((config.stages - 1) as f64 * tiles.min(crew.resident as f64));
    let multiply = multiply(config, together);
    let step = match arrangement.schedule {
        Schedule::Wgmma => busiest(&[multiply, l2, issue / tiles.min(crew.resident as f64), latency]),
        _ => busiest(&[multiply + issue / 3.0, l2, latency]),
    };
    let steps = if config.splits > 1 { cdiv(sides.steps.1, config.splits) as f64 } else { sides.steps.0 };
    let (sum, epilogue) = (steps * step, epilogue(config));
    let cycles = match together > 1.0 {
        true => (tiles * sum).max((tiles / together).ceil() * (sum + epilogue) - epilogue) + epilogue,
        false => tiles * (sum + epilogue),
    };
    let starts = if config.is_wgmma() { 1.0 } else { (tiles / together).ceil() / together };

    let operands: f64 = arrangement.operands.iter().map(|operand| operand.bytes).sum();
    let bandwidth = problem.target.bytes_per_microsecond();
    let memory = (operands + arrangement.product.other_bytes) / bandwidth;
    let repacks = Repack::cost(problem, arrangement.operands.iter().flat_map(|operand| &operand.repack));
    let finish = if config.splits > 1 { 2.0 + config.partial_bytes() as f64 / bandwidth } else { 0.0 };
    let main = overlapped(&[(cycles + starts * LATENCY) / CYCLES_PER_MICROSECOND, memory]);
    let [by_rows, by_columns] = &sides.block_sizes;
    (2.0 + repacks + main + finish)
        * size_penalty(config.rows.extent, by_rows)
        * size_penalty(config.columns.extent, by_columns)
}

/// The time of a step whose parts overlap well.
fn busiest(cycles: &[f64]) -> f64 {
    cycles.iter().map(|cycles| cycles.powi(8)).sum::<f64>().powf(0.125)
}

/// The cycles in which one step is multiplied.
fn multiply(config: &Config<'_>, together: f64) -> f64 {
    let (rows, columns) = (config.rows.extent as f64, config.columns.extent as f64);
    let (arrangement, bands) = (config.sides.arrangement, config.crew.bands as f64);
    let filled = config.slices() as f64 / 4.0;
    let alone = config.crew.groups as f64 * together < 2.0;
    match arrangement.schedule {
        // Each instruction reads its 64 rows and all its columns from shared memory.
        Schedule::Wgmma => {
            let reads = rows / 64.0 * (64.0 + columns) * filled + 0.3 * config.stage_bytes() as f64 / 128.0;
            busiest(&[rows * columns / 32.0 * filled, reads, if alone || config.crew.turns { 150.0 } else { 100.0 }])
        }
        // Each warp reads all the columns.
        Schedule::Mma => {
            let reads = rows / 16.0 * (16.0 + columns / bands) * filled + config.stage_bytes() as f64 / 128.0;
            overlapped(&[rows * columns / 21.0 * filled, reads]) * if alone { 1.4 } else { 1.0 }
        }
        _ => {
            let rate = if arrangement.product.dtype == DType::F64 { 48.0 } else { 110.0 };
            let reads = 1.0 + 0.8 / bands + 6.0 / columns;
            rows * columns * arrangement.product.depth() as f64 * filled / rate * reads * if alone { 1.3 } else { 1.0 }
        }
    }
}

/// The bytes that one step of an operand takes from the L2 cache, and the cycles that its loaders spend.
fn load(config: &Config<'_>, side: &Side, operand: &Arranged) -> (f64, f64) {
    let (steps, depth) = (&config.sides.arrangement.steps, config.sides.arrangement.product.depth() as f64);
    let run = if operand.transposed { side.chunks.tiled().next() } else { steps.tiled().next() };
    let filled = run.map_or(1.0, |run| run.points() as f64 / (run.count() * run.tile) as f64);
    let (extent, chunks) = (side.extent as f64, (side.extent / side.chunks.size()) as f64);
    let bytes = extent * LINE_BYTES as f64 * filled;
    let guards = operand.memory.as_ref().map_or(0, |memory| memory.guards().count()) as f64;
    match &side.loader {
        Loader::Halo(..) | Loader::Turned(..) => {
            let taps = (steps.count() / steps.tiled().next().map_or(1, |run| run.count())) as f64;
            (side.patch_bytes() as f64 * filled / taps, 10.0)
        }
        Loader::Box(_) => (bytes, 30.0 * chunks + 0.7 * extent),
        Loader::Window(_) => (bytes, 40.0 * chunks + 1.0 * extent),
        Loader::Gather(width) => (bytes, 60.0 + extent * depth / *width as f64 / 128.0 * (18.0 + 5.0 * guards)),
        Loader::Computed => (bytes, 1000.0 + extent * depth / 128.0 * 50.0),
    }
}

/// The cycles in which a group stores its share of a tile.
fn epilogue(config: &Config<'_>) -> f64 {
    let each = match config.exit {
        Exit::Staged { .. } | Exit::Woven(_) => 8.0,
        Exit::Direct => 30.0,
        Exit::Split => 14.0,
    };
    let groups = (config.crew.rows() / (64 * config.crew.bands)) as f64;
    300.0 + (config.crew.bands * config.columns.extent / 2) as f64 * each * (0.6 + 0.4 * groups)
}
