//! Chooses how a tile's results reach memory, from the access map of its store.

use super::config::{Config, Side};
use super::tma::{Copy, Edge};
use crate::grid::Condition;
use crate::plan::TensorMap;
use crate::plan::code::{Code, cpp};
use crate::plan::footprint::{Footprint, Tile};
use crate::plan::linear::Slot;
use crate::plan::problem::Problem;
use crate::plan::strided::Strided;
use crate::plan::tiling::{Run, Tiling};

/// The one store of a body whose results can pass through shared memory.
struct Output<'p> {
    site: usize,
    memory: &'p Strided,
    /// Whether neighbours in memory are neighbouring rows, rather than columns.
    transposed: bool,
}

pub fn can_stage(problem: &Problem<'_>, rows: &Side, columns: &Side) -> bool {
    Output::new(problem, rows, columns).is_some()
}

fn first_run(side: &Side) -> &Run {
    &side.chunks.0[0]
}

impl<'p> Output<'p> {
    fn new(problem: &'p Problem<'_>, rows: &Side, columns: &Side) -> Option<Self> {
        let mut stores = problem.live_sites().filter(|(_, site)| site.is_store);
        let (id, site) = stores.next().filter(|_| stores.next().is_none())?;
        let regular = site.scopes.is_empty() && site.condition != Condition::Sometimes;
        let memory =
            site.strided.as_ref().filter(|memory| regular && memory.dtype.is_float() && memory.dtype.size() == 2)?;
        let contiguous = |side: &Side| memory.address().coefficient(first_run(side).first()) == 1;
        (contiguous(rows) || contiguous(columns)).then_some(Self { site: id, memory, transposed: !contiguous(columns) })
    }

    /// A panel's width, and the box that stores one, if the TMA can.
    fn boxed(&self, problem: &Problem<'_>, config: &Config<'_>) -> Option<(i64, Copy)> {
        let (rows, columns) = (config.rows.chunks.prefix(64)?, &config.columns.chunks);
        let (width, columns) = match self.transposed {
            true => [64, 48, 32, 16].into_iter().find_map(|width| Some((width, columns.prefix(width)?)))?,
            // A panel that is cut short must end at the tensor's edge.
            false if columns.count() == 1 && columns.tiled().count() == 1 => {
                (64, Tiling(vec![Run { tile: 64, ..first_run(config.columns).clone() }]))
            }
            false => (64, columns.prefix(64)?),
        };
        let (inner, outer) = if self.transposed { (&rows, &columns) } else { (&columns, &rows) };
        let edges: Vec<_> = inner.tiled().chain(outer.tiled()).map(|run| Edge { run, clipped: true }).collect();
        let padded = edges.iter().any(|edge| edge.run.axes.iter().any(|axis| axis.limit.is_some()));
        let copy = Copy::stored(problem, self.memory, &edges).ok()?;
        (inner.tiled().count() == 1 && !padded).then_some((width, copy))
    }
}

impl Config<'_> {
    /// The coordinate in which a thread's two neighbouring totals differ.
    pub fn lane(&self) -> Slot {
        first_run(self.columns).first()
    }

    /// How many of them run as one tile.
    fn lanes(&self) -> i64 {
        let axis = first_run(self.columns).axes[0];
        if axis.extent % 2 == 0 && axis.real_extent() % 2 == 0 { 2 } else { 1 }
    }

    /// The footprints of the accesses outside all loops. `kept` is a store whose values are wanted instead.
    fn cache(&self, problem: &Problem<'_>, kept: Option<usize>) -> Code {
        let run = Run::single(first_run(self.columns).axes[0], self.lanes());
        let tile = Tile { runs: vec![&run], loops: Vec::new() };
        let sites = problem.live_sites().filter(|(id, site)| site.scopes.is_empty() && Some(*id) != kept);
        let footprints =
            sites.filter_map(|(id, site)| Footprint::new(problem, id, site, site.strided.as_ref()?, &tile));
        cpp!("Cache"; footprints.map(|footprint| footprint.code()).chain(kept.map(|site| cpp!("Kept", site, self.lane()))))
    }

    /// The plan's `Epilogue`. A tensor map that it needs is added to `maps`.
    pub fn epilogue(&self, problem: &Problem<'_>, maps: &mut Vec<TensorMap>) -> Code {
        if self.splits > 1 {
            let size = self.sides.arrangement.product.dtype.acc().size() as i64;
            return cpp!("Partial", Code::size("start of the parts", self.copy_bytes() / size));
        }
        let Some(output) = Output::new(problem, self.rows, self.columns).filter(|_| self.is_staged()) else {
            let width = if self.columns.extent % 32 == 0 { 32i64 } else { 16 };
            return cpp!("Direct", self.lanes(), self.cache(problem, None), width);
        };
        let (width, writer) = match output.boxed(problem, self).filter(|_| self.is_wgmma()) {
            Some((width, copy)) => {
                maps.push(copy.map.clone());
                (width, cpp!("BoxWriter", copy.code(maps.len() - 1)))
            }
            None => {
                let packet =
                    output.memory.packet_width(first_run(if output.transposed { self.rows } else { self.columns }));
                (64, cpp!("PacketWriter", output.memory.dtype, packet, output.memory.code()))
            }
        };
        // A load that is as large as the output would otherwise be waited for at the end of every tile.
        let large =
            |memory: &Strided| [self.rows, self.columns].iter().all(|s| memory.address().has(first_run(s).first()));
        let mut loads = problem.live_sites().filter(|(_, site)| !site.is_store && site.scopes.is_empty());
        let announce = loads.any(|(_, site)| site.strided.as_ref().is_some_and(large));
        let (dtype, cache) = (output.memory.dtype, self.cache(problem, Some(output.site)));
        cpp!(
            "Staged",
            dtype,
            output.site,
            self.lanes(),
            cache,
            width,
            output.transposed,
            32 * i64::from(announce),
            writer
        )
    }

    /// The function that adds up the splits with teams of this size.
    pub fn finish(&self, problem: &Problem<'_>, team: i64) -> Code {
        cpp!("run_finish", "Grid", "Plan", self.lanes(), self.cache(problem, None), team)
    }
}
