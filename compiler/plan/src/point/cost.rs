//! Estimates the time of a point kernel from its instructions, its traffic and how much of that is in flight at once.

use super::layout::{Access, Layout, Phase};
use super::shape::Shape;
use crate::problem::{Problem, size_penalty};
use crate::repack::Repack;
use crate::{cdiv, overlapped};

/// The totals whose terms the usual estimate of registers has room for.
const FEW_TOTALS: i64 = 4;

/// What a warp spends between two fetches.
#[derive(Default)]
struct Effort {
    instructions: f64,
    /// Passes through the L1 cache, one for each line that an instruction touches.
    passes: f64,
    /// The cycles of its traffic with the L2 cache.
    l2: f64,
    /// The registers that hold loaded values.
    registers: f64,
}

/// The time of the arithmetic alone.
pub fn floor(problem: &Problem<'_>, shape: &Shape) -> f64 {
    let staged: f64 = shape
        .stages
        .iter()
        .map(|stage| stage.work * problem.expected(stage.scope, problem.points(stage.scope)) as f64)
        .sum();
    let per_cycle = 32.0 * problem.costs.issue_rate * f64::from(problem.target.multiprocessors);
    let shared = shape.lets.iter().filter(|(_, slots)| slots.len() < shape.order.len()).map(|(work, _)| work);
    problem.points(0) as f64 * (shape.work - shared.sum::<f64>() + staged) / per_cycle / problem.costs.point_clock
}

pub fn estimate(problem: &Problem<'_>, shape: &Shape, layout: &Layout) -> f64 {
    let (lanes, costs) = (layout.points.size() as f64, problem.costs);
    let coordinates = layout.points.0.iter().map(|run| run.axes.len()).sum::<usize>() as f64;
    let flat = layout.points.0.iter().any(|run| run.axes.len() > 1);
    let mut total = Effort {
        instructions: costs.thread_start
            + costs.coordinate * coordinates * if flat { costs.flat_coordinate * lanes } else { 1.0 },
        ..Effort::default()
    };
    let (mut waits, work) = (0.0, if layout.dealt.is_empty() { shape.work } else { shape.dealt_work });
    for (i, phase) in layout.phases.iter().enumerate() {
        let stage = shape.stages.get(i);
        let mut effort = phase_effort(problem, layout, phase);
        effort.instructions += lanes * phase.steps.size() as f64 * stage.map_or(work, |stage| stage.work);
        for (work, slots) in shape.lets.iter().filter(|_| stage.is_none()) {
            effort.instructions -= work * (lanes - layout.points.points_along(slots) as f64);
        }
        let rounds = cdiv(phase.count, layout.team * layout.splits) as f64;
        if stage.is_some() {
            effort.instructions += costs.step_start + costs.coordinate * (phase.steps.0.len() as f64 - 1.0).max(0.0);
            total.instructions += costs.exchange * lanes * (layout.team as f64).log2();
        }
        // A team goes through a scan's turns twice, and waits for all its threads in between.
        let is_scan = stage.is_some_and(|stage| problem.is_scan(stage.scope));
        if let Some(stage) = stage.filter(|_| is_scan && layout.team > 1) {
            let joins =
                (layout.team.min(32) as f64).log2() + (layout.team * layout.across / 32).min(layout.team) as f64;
            let each = 2.0 * costs.exchange * problem.totals_size().0 as f64;
            effort.instructions += lanes * (phase.steps.size() as f64 * stage.work + joins * each);
        }
        let unroll = if stage.is_some() && !is_scan { phase.unroll() as f64 } else { 1.0 };
        waits += if effort.registers > 0.0 { (rounds / unroll).ceil() } else { 0.0 };
        total.instructions += rounds * effort.instructions;
        total.passes += rounds * effort.passes;
        total.l2 += rounds * effort.l2;
        total.registers = total.registers.max(effort.registers * unroll.min(rounds));
    }

    let registers =
        20.0 + total.registers + lanes * (shape.stages.len() as i64).max(problem.totals_size().0).max(1) as f64;
    // The threads of a block share 65,536 registers. A sweep of many totals holds their terms for a whole step.
    let terms = lanes * (layout.phases[0].steps.size() * (problem.totals_size().0 - FEW_TOTALS).max(0)) as f64;
    let crowding = if terms > 0.0 { (registers + terms) * layout.threads as f64 / 65_536.0 } else { 0.0 };
    let spilling = (registers / 200.0).max(crowding).max(1.0).powi(2);
    let resident = (2048.0 / registers.clamp(32.0, 255.0)).floor();
    let blocks = cdiv(layout.blocks(), problem.target.multiprocessors.into()) as f64;
    let warps = blocks * (layout.threads / 32) as f64;
    // One warp alone issues an instruction every few cycles.
    let serial =
        (warps / resident).ceil() * (waits.max(0.5) * costs.load_latency + costs.lone_instruction * total.instructions);
    let issue = warps * total.instructions * spilling / costs.issue_rate;
    let cycles = [issue, costs.l1_pass * warps * total.passes, warps * total.l2, serial, blocks * costs.block_interval];
    let parts = if layout.splits > 1 { (layout.splits * problem.points(0) * layout.value_bytes) as f64 } else { 0.0 };
    let memory = costs.point_traffic * (shape.bytes + parts) / problem.target.bytes_per_microsecond();
    // The card is only partly busy while its first and last threads run.
    let ramp = costs.ramp
        * (waits.max(0.5) * costs.load_latency + total.instructions * resident.min(warps) / costs.issue_rate);
    let ramp = ramp.min(0.15 * serial.max(issue)) / costs.point_clock;
    let main = overlapped(&[overlapped(&cycles) / costs.point_clock, memory]) + ramp;
    // The more a thread holds, the less well others hide its waits.
    let main = main * (1.0 + total.registers / costs.held_registers + lanes / costs.held_points);

    let repacks = Repack::cost(problem, shape.repacks.iter().filter(|_| layout.repacked).map(|(_, repack)| repack));
    let finish = if layout.splits > 1 { costs.merge_launch } else { 0.0 };
    let block = layout.points.size() * layout.threads / layout.team;
    (costs.launch + main + repacks + finish) * size_penalty(block, &shape.block_sizes)
}

impl Phase {
    /// How many steps of a stage to have in flight at once.
    pub fn unroll(&self) -> i64 {
        let loads: f64 =
            self.accesses.iter().map(|a| a.footprint.as_ref().map_or(a.visits, |f| f.packets() as f64)).sum();
        let visits = self.accesses.iter().map(|access| access.visits).fold(0.0, f64::max);
        [8, 4, 2].into_iter().find(|&n| n as f64 * loads <= 16.0 && n as f64 * visits <= 64.0).unwrap_or(1)
    }
}

fn phase_effort(problem: &Problem<'_>, layout: &Layout, phase: &Phase) -> Effort {
    // Where the threads of the first warp start.
    let (slots, costs) = (problem.slots.len(), problem.costs);
    let mut starts = vec![0; 32 * slots];
    for (thread, start) in (0..32).zip(starts.chunks_mut(slots.max(1))) {
        let tile = thread / (layout.across * layout.team) * layout.across + thread % layout.across;
        layout.points.locate(tile, |slot, value| start[slot] = value);
        phase.steps.locate(thread / layout.across % layout.team, |slot, value| start[slot] = value);
        layout.dealt.iter().for_each(|&slot| start[slot] = thread);
        for (slot, info) in problem.slots.iter().enumerate() {
            info.quotient.into_iter().for_each(|(of, divisor)| start[slot] = start[of] / divisor);
        }
    }
    let mut effort = Effort::default();
    for access in &phase.accesses {
        let site = &problem.sites[access.site];
        let size = problem.bound.views[site.view.0].as_ref().map_or(1, |view| view.layout.dtype.size() as i64);
        let touched = |unit: i64| distinct(access, &starts, slots, size, unit);
        let (packets, bytes, lines, line) = match &access.footprint {
            Some(f) => (f.packets() as f64, f.width * size, f.lines() as f64, f.line_length() * size),
            None => (access.visits, size, access.visits / layout.points.size() as f64, size),
        };
        effort.passes += packets * touched(128).max(touched(bytes) * bytes as f64 / 128.0);
        effort.instructions += match &access.footprint {
            Some(f) if site.is_store => packets * if f.whole { 1.5 } else { 2.0 * f.width as f64 },
            Some(f) => packets * if f.checked { 3.0 + (bytes as f64 / 8.0) } else { 1.0 },
            None => {
                packets * (2.0 + (1.0 + problem.analysis.accesses[access.site].indices.len() as f64) * access.novelty)
            }
        };
        if size < 4 && access.footprint.is_some() {
            effort.instructions += lines * (line / size) as f64 * if site.is_store { 0.5 } else { 1.0 };
        }
        if site.is_store {
            effort.l2 += packets * (costs.point_sector * touched(32) + costs.point_line * touched(128));
        } else {
            // Only a tensor that is too large for the L1 cache keeps coming from the L2.
            let missing = (problem.bytes(site) / 131_072.0).min(1.0) * costs.l1_miss;
            effort.l2 += missing * lines * touched(32).max(touched(line.max(1)) * line as f64 / 32.0);
            effort.registers +=
                packets.min(if access.footprint.is_some() { f64::MAX } else { 16.0 }) * cdiv(bytes, 4) as f64;
        }
    }
    effort
}

/// How many different blocks of `unit` bytes a warp's threads start an access in.
fn distinct(access: &Access, starts: &[i64], slots: usize, size: i64, unit: i64) -> f64 {
    let Some(address) = &access.address else { return 8.0 };
    let mut blocks = [0; 32];
    for (block, start) in blocks.iter_mut().zip(starts.chunks(slots.max(1))) {
        let offset = address.terms.iter().fold(0i64, |sum, &(slot, by)| sum.wrapping_add(start[slot].wrapping_mul(by)));
        *block = offset.wrapping_mul(size).div_euclid(unit);
    }
    blocks.sort_unstable();
    blocks.chunk_by(|a, b| a == b).count() as f64
}
