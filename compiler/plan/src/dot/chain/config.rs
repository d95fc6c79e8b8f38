//! The shapes of a chain's tiles, the ways to run each, and their estimated times.

use gk_ir::Combine;

use super::{Chain, side};
use crate::dot::config::{BARRIER_BYTES, Config, LINE_BYTES, RESERVED_BYTES, SPARE_REGISTERS};
use crate::dot::cost::busiest;
use crate::dot::output::{Epilogue, Output};
use crate::dot::side::{Side, Sides};
use crate::dot::warpgroups::{Sharing, WarpgroupLayout};
use crate::point::Finish;
use crate::problem::Site;
use crate::repack::Repack;
use crate::{Schedule, cdiv, product, work};

/// The turns in a stretch, and the columns of the results.
const STRETCHES: [i64; 4] = [32, 64, 128, 192];
const COLUMNS: [i64; 7] = [16, 32, 64, 96, 128, 192, 256];

/// The sides of every product, for one shape of tile.
pub struct Shapes<'a> {
    pub chain: &'a Chain<'a>,
    pub warpgroups: WarpgroupLayout,
    /// The rows and the stretch of each inner product, and the columns of each outer one.
    pub inner: Vec<[Side; 2]>,
    pub outer: Vec<Side>,
    /// What the first inner and the first outer product's epilogues need.
    sides: [Sides<'a>; 2],
}

/// How tiles go to blocks.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// A block for each, which the card starts as others end.
    Single,
    /// Blocks stay, and take turns.
    Lasting,
    /// They take pairs of a long and a short one.
    Paired,
}

#[derive(Clone, Copy)]
pub struct ChainConfig<'a> {
    pub shapes: &'a Shapes<'a>,
    pub order: Order,
    pub takes_turns: bool,
    pub splits: i64,
    /// How many times over the splits fill the card; 0 for no split.
    waves: i64,
    pub stages: i64,
    pub row_stages: i64,
}

impl<'a> Shapes<'a> {
    pub fn all(chain: &'a Chain<'a>) -> Vec<Self> {
        let is_usable = |layout: &&WarpgroupLayout| {
            layout.sharing == Sharing::Cooperative
                && (chain.schedule != Schedule::Wgmma || layout.m_tiles == 1 && layout.groups * layout.resident <= 3)
        };
        let alone = WarpgroupLayout { groups: 1, m_tiles: 1, sharing: Sharing::Cooperative, resident: 1 };
        let layouts = WarpgroupLayout::all(chain.schedule).iter().filter(is_usable);
        let layouts = layouts.chain((chain.schedule == Schedule::Wgmma).then_some(&alone));
        // More columns than it takes to hold them all are of no use, and far fewer repeat the inner products too often.
        let tiles = |columns: &i64| side(&chain.outer[0], 1, *columns).map(|side| (*columns, side.tiles));
        let mut columns: Vec<_> = COLUMNS.iter().filter_map(tiles).collect();
        columns.dedup_by_key(|(_, tiles)| *tiles);
        let mut all = Vec::new();
        for &warpgroups in layouts {
            for stretch in STRETCHES.into_iter().filter(|stretch| stretch % chain.products.inner[0].depth() == 0) {
                for &(columns, _) in columns.iter().rev().take(3) {
                    // Results go straight from registers where the rings leave no room to stage them. Stretches that
                    // long leave no registers for the rows' ranges.
                    let staging = [true, chain.products.is_ranged];
                    let shapes = staging.map(|stages| Self::new(chain, warpgroups, [stretch, columns], stages));
                    all.extend(shapes.into_iter().flatten().find(|shapes| !ChainConfig::all(shapes).is_empty()));
                }
            }
        }
        all
    }

    fn new(
        chain: &'a Chain<'a>,
        warpgroups: WarpgroupLayout,
        [stretch, columns]: [i64; 2],
        stages: bool,
    ) -> Option<Self> {
        let inner =
            chain.inner.iter().map(|found| Some([side(found, 0, warpgroups.rows())?, side(found, 1, stretch)?]));
        let inner: Vec<_> = inner.collect::<Option<_>>()?;
        let outer: Vec<_> = chain.outer.iter().map(|found| side(found, 1, columns)).collect::<Option<_>>()?;
        let agree = inner.iter().all(|sides| sides.iter().zip(&inner[0]).all(|(a, b)| a.chunks == b.chunks))
            && outer.iter().all(|side| side.chunks == outer[0].chunks);
        let output = Output::new(&chain.outer[0], [&inner[0][0], &outer[0]]).filter(|_| stages);
        let sides = [Sides::bare(&chain.inner[0], None), Sides::bare(&chain.outer[0], output)];
        agree.then_some(Self { chain, warpgroups, inner, outer, sides })
    }

    /// The tile of scores and the tile of results, each as that of a plain `dot`.
    pub fn tiles(&self) -> [Config<'_>; 2] {
        let [rows, stretch] = &self.inner[0];
        [(0, stretch), (1, &self.outer[0])]
            .map(|(which, columns)| Config::plain(&self.sides[which], rows, columns, self.warpgroups))
    }

    pub fn stretch(&self) -> i64 {
        self.inner[0][1].extent
    }

    /// The steps of all the inner products, and those of an outer one in a stretch.
    pub fn steps(&self) -> (i64, i64) {
        let inner = self.chain.inner.iter().map(|found| found.steps.count()).fold(0, i64::saturating_add);
        (inner.min(1 << 20), self.stretch() / self.chain.products.inner[0].depth())
    }

    /// The shared memory of the rows, of a stretch's right operands, and of factors that do not stay in registers.
    fn bytes(&self) -> [i64; 3] {
        let ((inner, outer), rows, count) = (self.steps(), self.warpgroups.rows(), self.outer.len() as i64);
        let factors = if self.keeps_factors() { 0 } else { count * outer * rows };
        [inner * rows, inner * self.stretch() + count * outer * self.outer[0].extent, factors]
            .map(|lines| lines * LINE_BYTES)
    }

    fn keeps_factors(&self) -> bool {
        self.chain.schedule != Schedule::Fma && self.chain.products.dtype.size() == 2
    }

    fn is_wgmma(&self) -> bool {
        self.chain.schedule == Schedule::Wgmma
    }

    /// The registers of a loading and of a multiplying thread, where they do not have even shares.
    pub fn shared_registers(&self) -> Option<(i64, i64)> {
        [(2, (24, 240)), (3, (32, 160))]
            .into_iter()
            .find(|(groups, _)| *groups == self.warpgroups.groups)
            .map(|found| found.1)
    }

    pub fn threads(&self) -> i64 {
        let loaders = if self.shared_registers().is_some() { 128 } else { 32 };
        128 * self.warpgroups.groups + if self.is_wgmma() { loaders } else { 0 }
    }

    /// The loads that differ from turn to turn, beside the products' operands.
    fn other_loads(&self) -> i64 {
        let Chain { products, outer, .. } = self.chain;
        let sweep = Vec::from_iter(products.whole.sweep);
        let moves = |site: &Site| site.strided.as_ref().is_none_or(|memory| memory.address().has(products.along));
        let loads = products.whole.live_sites().filter(|(_, site)| site.scopes == sweep && moves(site));
        loads.count().saturating_sub(outer.len()) as i64
    }

    fn has_registers(&self) -> bool {
        let (inner, outer) = (self.inner.len() as i64, self.outer.len() as i64);
        let words = if self.is_wgmma() { outer } else { 0 };
        let stretch = self.stretch() / 4 * (2 * inner.max(outer) + words + self.other_loads().min(2));
        let size = self.chain.products.dtype.acc().size() as i64 / 4;
        let held = self.warpgroups.m_tiles * (stretch + outer * self.outer[0].extent / 2) * size;
        let even = (512 / cdiv(self.threads() / 32 * self.warpgroups.resident, 4) / 8 * 8).min(255);
        match self.is_wgmma() {
            true => held + SPARE_REGISTERS <= self.shared_registers().map_or(even, |(_, group)| group),
            false => held + 2 * SPARE_REGISTERS <= even,
        }
    }
}

impl<'a> ChainConfig<'a> {
    pub fn all(shapes: &'a Shapes<'a>) -> Vec<Self> {
        let plain =
            Self { shapes, order: Order::Single, takes_turns: false, splits: 1, waves: 0, stages: 1, row_stages: 1 };
        let mut all = Vec::new();
        for config in (0..=2).filter_map(|waves| plain.split(waves)).filter(|_| shapes.has_registers()) {
            let products = shapes.chain.products;
            let stays = shapes.is_wgmma() && config.tiles() * config.splits > config.places();
            let orders = [
                (Order::Single, !stays || products.has_range),
                (Order::Lasting, stays && !products.is_ranged),
                (Order::Paired, stays && products.is_ranged),
            ];
            for (order, _) in orders.into_iter().filter(|(_, applies)| *applies) {
                let turns =
                    [true, false].into_iter().skip(usize::from(!shapes.is_wgmma() || shapes.warpgroups.groups == 1));
                all.extend(turns.filter_map(|takes_turns| Self { order, takes_turns, ..config }.fit()));
            }
        }
        all
    }

    fn split(self, waves: i64) -> Option<Self> {
        let splits = (waves * self.places() / self.tiles()).min(self.stretches() / 2);
        let applies = splits > 1 && Finish::applies(self.shapes.chain.products.whole, splits);
        if waves == 0 { Some(self) } else { applies.then_some(Self { splits, waves, ..self }) }
    }

    /// Gives the rings as much shared memory as is of use.
    fn fit(mut self) -> Option<Self> {
        let (target, resident) = (self.shapes.chain.products.whole.target, self.shapes.warpgroups.resident);
        let room = (i64::from(target.shared_per_multiprocessor) / resident - RESERVED_BYTES)
            .min(target.shared_per_block.into());
        let rows = if self.order == Order::Single { 1 } else { 2 };
        let depths =
            if self.shapes.is_wgmma() { &[(4, rows), (3, rows), (2, rows), (3, 1), (2, 1)][..] } else { &[(1, 1)] };
        depths.iter().find_map(|&(stages, row_stages)| {
            (self.stages, self.row_stages) = (stages, row_stages);
            (self.shared_bytes() <= room).then_some(self)
        })
    }

    pub fn shared_bytes(&self) -> i64 {
        let ([rows, stretch, factors], [_, results]) = (self.shapes.bytes(), self.shapes.tiles());
        let staging =
            if self.splits > 1 { 0 } else { self.shapes.warpgroups.groups * results.epilogue.staging_bytes() };
        let rings = self.row_stages * rows + self.stages * stretch + factors;
        if self.shapes.is_wgmma() { rings + staging + BARRIER_BYTES } else { rings.max(staging) }
    }

    fn places(&self) -> i64 {
        i64::from(self.shapes.chain.products.whole.target.multiprocessors) * self.shapes.warpgroups.resident
    }

    fn tiles(&self) -> i64 {
        self.shapes.tiles()[1].tiles()
    }

    fn stretches(&self) -> i64 {
        self.shapes.inner[0][1].tiles
    }

    /// How many tiles of rows, or pairs of them, there are.
    pub fn row_items(&self) -> i64 {
        cdiv(self.shapes.inner[0][0].tiles, if self.order == Order::Paired { 2 } else { 1 })
    }

    fn items(&self) -> i64 {
        product([self.tiles() / self.shapes.inner[0][0].tiles, self.row_items(), self.splits])
    }

    pub fn blocks(&self) -> i64 {
        if self.order == Order::Single { self.items() } else { self.items().min(self.places()) }
    }

    pub fn label(&self) -> String {
        let Shapes { chain, warpgroups, inner, outer, .. } = self.shapes;
        let [scores, results] = self.shapes.tiles();
        let loaders = inner.iter().zip(&chain.inner).flat_map(|(sides, found)| sides.iter().zip(&found.operands));
        let loaders = loaders.chain(outer.iter().zip(chain.outer.iter().map(|found| &found.operands[1])));
        let loaders: Vec<_> = loaders.map(|(side, operand)| operand.name(side.loader.name())).collect();
        let ways = [
            (self.order == Order::Lasting, " lasting"),
            (self.order == Order::Paired, " paired"),
            (self.takes_turns, " turns"),
        ];
        let ways: String = ways.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        let end = if self.splits > 1 {
            format!("{}{}", Epilogue::Split.name(), self.waves)
        } else {
            results.epilogue.name().into()
        };
        let (tile, groups) =
            ([scores.rows, scores.columns, results.columns].map(|side| side.extent.to_string()), warpgroups.groups);
        format!(
            "{} chain {} {groups}cx{} {}{ways} {end}",
            chain.schedule.name(),
            tile.join("x"),
            warpgroups.resident,
            loaders.join(",")
        )
    }

    /// How far two configurations agree, for [`crate::variety::varied`].
    pub fn likeness(&self, other: &Self) -> f64 {
        0.02 * f64::from(std::ptr::eq(self.shapes, other.shapes))
    }

    /// In microseconds.
    pub fn estimate(&self) -> f64 {
        let Shapes { chain, warpgroups, .. } = self.shapes;
        let (problem, flat, costs) = (chain.products.whole, chain.products.flat, chain.products.whole.costs);
        let multiprocessors = i64::from(problem.target.multiprocessors);
        let ([row_bytes, stretch_bytes, _], rows) = (self.shapes.bytes(), warpgroups.rows() as f64);
        let rounds = cdiv(self.items(), multiprocessors) as f64;
        let busy = (self.items() as f64 / (rounds * multiprocessors as f64)).min(1.0);

        let (scores, terms) = (rows * self.shapes.stretch() as f64, rows * (stretch_bytes / LINE_BYTES) as f64);
        let multiply = match chain.schedule {
            Schedule::Wgmma => terms / 32.0 * (1.0 + costs.chain_narrow / self.shapes.stretch() as f64),
            Schedule::Mma => terms / costs.mma_rate * (1.0 + 0.5 / warpgroups.m_tiles as f64),
            _ => terms * chain.products.inner[0].depth() as f64 / costs.fma_rate * (1.0 + costs.fma_rows),
        };
        let rescale =
            (self.shapes.outer.len() as i64 * self.shapes.outer[0].extent) as f64 / self.shapes.stretch() as f64;
        let rescale =
            if problem.totals().is_some_and(|sweep| sweep.totals[0].how == Combine::Peak) { rescale } else { 0.0 };
        let work = flat.turn_work()
            - if chain.products.dtype.size() == 2 { work::saved_by_approximate_exp(flat.sweep_body()) } else { 0.0 };
        let fold = scores / 128.0 * (work + rescale + 4.0 * self.shapes.other_loads() as f64).max(8.0);
        // The more groups there are, the better one's arithmetic hides behind the others' multiplies.
        let together = warpgroups.groups as f64 * rounds.min(warpgroups.resident as f64);
        let exposed =
            multiply.min(fold) / together * if self.takes_turns { costs.chain_turns } else { costs.chain_free };
        let l2 = stretch_bytes as f64 / (costs.l2_busy / busy).min(costs.l2_idle);
        let stretch = busiest(&[multiply.max(fold) + exposed + costs.chain_stretch / together, l2]);

        // A range that differs from row to row is taken for a triangle.
        let (all, edge) = (cdiv(self.stretches(), self.splits) as f64, rows / self.shapes.stretch() as f64 / 2.0);
        let stretches = if chain.products.is_ranged { (all / 2.0 + edge).min(all) } else { all };
        let passes = product(chain.products.passes.iter().map(|&slot| problem.extent(slot))) as f64;
        let (all, stretches) = (passes * all, passes * stretches);
        let start =
            if self.order == Order::Single { costs.chain_block + row_bytes as f64 / costs.l2_busy } else { 0.0 };
        let tile = stretches * stretch + (start + 0.5 * stretch + costs.chain_tile) / warpgroups.resident as f64;
        let tiles = match self.order {
            Order::Single if chain.products.is_ranged => self.items() as f64 / multiprocessors as f64 + 0.8,
            Order::Paired => 2.0 * rounds,
            _ => rounds,
        };
        let main = (tiles * tile).max(all * stretch) / costs.dot_clock;

        let memory: f64 = problem.live_sites().map(|(_, site)| problem.bytes(site)).sum();
        let operands = chain.inner.iter().chain(&chain.outer).flat_map(|found| &found.operands);
        let repacks = Repack::cost(problem, operands.flat_map(|operand| operand.repacks()));
        let finish = if self.splits > 1 { Finish::cost(problem, self.splits) } else { 0.0 };
        costs.launch + repacks + crate::overlapped(&[main, memory / problem.target.bytes_per_microsecond()]) + finish
    }
}
