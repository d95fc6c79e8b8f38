//! Chooses how a tile's results reach memory, from the access map of its store.

use gk_ir::DType;
use gk_ir::integer::gcd;

use super::arrangement::Arrangement;
use super::config::LINE_BYTES;
use super::side::Side;
use super::traffic::Traffic;
use super::warpgroups::WarpgroupLayout;
use crate::strided::Strided;
use crate::tiling::Run;
use crate::{Schedule, alignment, product, round_up};

/// An interleaved panel is at most this large, unless none can be.
const PANEL_BYTES: i64 = 18 << 10;

/// The most neighbouring columns that can be interleaved between rows.
pub const MOST_PHASES: i64 = 16;

/// The most loads that can come early. Each takes a whole tile of shared memory.
const MOST_EARLY: usize = 4;

/// The first store of a body, as an arrangement sees it. Any others lie as it does.
pub struct Output<'p> {
    pub site: usize,
    pub memory: &'p Strided,
    /// The site and memory of each load as large as the output, which can come early through a staged tile's panels.
    pub loads: Vec<(usize, &'p Strided)>,
    /// How many stores the body has.
    stores: usize,
    /// If it can be staged, whether along the rows, and the traffic of that.
    staged: Option<(bool, Traffic)>,
    /// If it is best interleaved, the columns that lie between one row and the next.
    phases: Option<i64>,
    /// The traffic of storing from the accumulators, and from the kernel that adds up splits.
    pub direct: Traffic,
    pub finished: Traffic,
}

/// The way from the accumulators to memory.
#[derive(Clone, Copy)]
pub enum Epilogue {
    Direct,
    /// Through scratch memory, to a kernel that adds up the splits.
    Split,
    Staged {
        transposed: bool,
        traffic: Traffic,
        bytes: i64,
        /// Whether a whole tile is staged before any of it is stored.
        whole: bool,
        /// How many of the output's loads come early.
        early: usize,
    },
    Interleaved(Interleaving),
}

/// The shape of an interleaved panel. See `dot/interleaved.cuh`.
#[derive(Clone, Copy)]
pub struct Interleaving {
    pub phases: i64,
    pub width: i64,
    pub m_tiles: i64,
    /// The size of an element.
    size: i64,
}

impl<'p> Output<'p> {
    pub fn new(arrangement: &Arrangement<'p>, sides: [&Side; 2]) -> Option<Self> {
        let Arrangement { problem, product, schedule, .. } = *arrangement;
        let ((site, memory), is_alone) = (product.stores.first()?, product.stores.len() == 1);
        let address = memory.address();
        let [row, column] = sides.map(|side| address.coefficient(side.first_run().first()));
        let kept = product.dtype != DType::F64 && memory.dtype.is_float();
        let near = |step: i64| kept && memory.element_bytes() == 2 && (1..=4).contains(&step);
        let transposed = near(row) && (!near(column) || row < column);
        let (along, down) = if transposed { (sides[0], sides[1]) } else { (sides[1], sides[0]) };
        let packet = memory.packet_width(along.first_run());
        let is_gated_along = product.gate.as_ref().is_some_and(|gate| gate.varies_along(along));
        let [direct, finished] =
            [([8, 4], 2), ([1, 32], 4)].map(|(threads, apart)| Traffic::of_totals(memory, sides, threads, apart));
        // Where only a few columns are neighbours, and the next row's follow them, a line of a panel is scattered.
        let staged = ((transposed || near(column)) && !is_gated_along)
            .then(|| (transposed, Traffic::by_lines(memory, 64, packet, &along.chunks, &down.chunks)))
            .filter(|(_, traffic)| traffic.sectors <= 2.0 * direct.sectors);

        let is_plain =
            staged.is_some() && packet == memory.widest() && (transposed || along.first_run().axes.len() == 1);
        let interleaves = is_alone && kept && memory.dtype != DType::F64 && !is_plain && product.gate.is_none();
        let phases =
            Some(row).filter(|&phases| interleaves && can_interleave(memory, sides.map(Side::first_run), phases));
        let lies_alike = |load: &&Strided| {
            let is_large = load.address().has(down.first_run().first());
            load.dtype.is_float() && load.element_bytes() == 2 && is_large && load.packet_width(along.first_run()) > 1
        };
        let loads = problem.live_sites().filter(|(_, site)| !site.is_store && site.scopes.is_empty());
        let loads = loads.filter_map(|(id, site)| Some((id, site.strided.as_ref().filter(lies_alike)?)));
        // The other schedules have no memory for panels until the sum is done.
        let loads: Vec<_> =
            loads.filter(|_| staged.is_some() && schedule == Schedule::Wgmma).take(MOST_EARLY).collect();
        let phases = phases.filter(|_| loads.is_empty());
        Some(Self { site: *site, memory, loads, stores: product.stores.len(), staged, phases, direct, finished })
    }

    /// How many loads come early in a plain plan: one, if the one store can then take its place.
    pub fn plainly_early(&self) -> usize {
        self.loads.len().min(usize::from(self.stores == 1))
    }

    pub fn epilogue(&self, sides: [&Side; 2], warpgroups: WarpgroupLayout, early: usize) -> Epilogue {
        let staged = || self.staged(sides[1], warpgroups, early, false);
        self.interleaving(sides, warpgroups).map(Epilogue::Interleaved).or_else(staged).unwrap_or(Epilogue::Direct)
    }

    pub fn staged(&self, columns: &Side, warpgroups: WarpgroupLayout, early: usize, whole: bool) -> Option<Epilogue> {
        let (transposed, traffic) = self.staged?;
        let tile = warpgroups.m_tiles * if transposed { columns.extent } else { round_up(columns.extent, 64) };
        let lines = if whole || early > 0 { early.max(self.stores) as i64 * tile } else { 2 * 64 };
        Some(Epilogue::Staged { transposed, traffic, bytes: LINE_BYTES * lines, whole, early })
    }

    /// The panel with the longest segments, and then the most.
    fn interleaving(&self, [rows, columns]: [&Side; 2], warpgroups: WarpgroupLayout) -> Option<Interleaving> {
        let (phases, run) = (self.phases?, rows.first_run());
        let least = 8 * phases / gcd(8, phases)?;
        // With an odd number of phases, each column has loads of its own, which take registers.
        let widest = if phases % 2 == 1 && phases > 1 { 40 } else { 64 };
        let segment = neighbours(self.memory, run, phases);
        let fits = |m_tiles: &i64| {
            run.tile % (64 * m_tiles) == 0 && (segment == run.points() || segment % (64 * m_tiles) == 0)
        };
        let with = |m_tiles: i64| {
            let widths = (1..=(widest / least).max(1)).rev().map(|i| i * least);
            let widths = widths.filter(|width| columns.first_run().tile % width == 0);
            let interleaving = move |width| Interleaving { phases, width, m_tiles, size: self.memory.element_bytes() };
            widths.map(interleaving).find(|interleaving| {
                interleaving.panel_bytes() <= PANEL_BYTES || m_tiles == 1 && interleaving.width == least
            })
        };
        (1..=warpgroups.m_tiles).rev().filter(|m_tiles| warpgroups.m_tiles % m_tiles == 0).filter(fits).find_map(with)
    }
}

/// Whether each row has `phases` neighbouring columns, and the other columns are evenly spaced segments of those.
fn can_interleave(memory: &Strided, [rows, columns]: [&Run; 2], phases: i64) -> bool {
    let (first, address) = (columns.axes[0], memory.address());
    let shaped = match phases {
        1 => columns.axes.len() == 1,
        2..=MOST_PHASES => columns.axes.len() <= 2 && first.extent == phases && address.coefficient(first.slot) == 1,
        _ => false,
    };
    let axes = || rows.axes.iter().chain(&columns.axes);
    let along = |slot| slot == rows.first() || phases > 1 && slot == first.slot;
    // Only the ends of segments can be cut off, and those of all segments alike.
    let cuts_ends = memory.guards().all(|(_, dim)| {
        dim.stride == 1 && axes().all(|axis| dim.index.has(axis.slot) == along(axis.slot)) && rows.axes.len() == 1
    });
    shaped && cuts_ends && axes().all(|axis| axis.limit.is_none())
}

/// How many of a run's points follow each other in memory, `step` apart.
fn neighbours(memory: &Strided, run: &Run, mut step: i64) -> i64 {
    let address = memory.address();
    let chain = run.axes.iter().take_while(|axis| {
        let follows = address.coefficient(axis.slot) == step;
        step = step.saturating_mul(axis.extent);
        follows
    });
    product(chain.map(|axis| axis.extent))
}

impl Epilogue {
    /// The shared memory that each group needs.
    pub fn staging_bytes(&self) -> i64 {
        match self {
            Self::Direct | Self::Split => 0,
            Self::Staged { bytes, .. } => *bytes,
            Self::Interleaved(interleaving) => interleaving.panel_bytes(),
        }
    }

    pub fn early(&self) -> usize {
        if let Self::Staged { early, .. } = self { *early } else { 0 }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Split => "split",
            Self::Staged { .. } => "staged",
            Self::Interleaved(_) => "interleaved",
        }
    }
}

impl Interleaving {
    pub fn segment_bytes(&self) -> i64 {
        64 * self.m_tiles * self.phases * self.size
    }

    fn panel_bytes(&self) -> i64 {
        self.width / self.phases * (self.segment_bytes() + if self.phases == 1 { 32 } else { 48 })
    }

    /// Whether a thread's two neighbouring results are always an aligned pair in `memory`.
    pub fn is_paired(&self, memory: &Strided) -> bool {
        let address = memory.address();
        let steps = address.terms.iter().map(|term| term.1).filter(|&step| step != 1);
        let alone = address.terms.iter().filter(|term| term.1 == 1).count() == 1;
        alone && alignment(memory.alignment_at(address.constant), steps.chain([self.phases])) > 1
    }
}
