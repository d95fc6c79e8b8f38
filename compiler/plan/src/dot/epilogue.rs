//! Writes the part of a plan that runs what follows the dot, and stores the results.

use gk_ir::Stmt;

use super::config::Config;
use super::output::{Epilogue, Interleaving, Output};
use super::tma::{Copy, Edge};
use crate::TensorMap;
use crate::code::{Code, cpp};
use crate::footprint::{Footprint, Tile};
use crate::grid::Condition;
use crate::linear::Slot;
use crate::problem::Site;
use crate::strided::Strided;
use crate::tiling::{Axis, Run, Tiling};

/// The most loads and stores whose values a thread can hold for a whole panel.
const WIDE_ACCESSES: usize = 4;

impl Config<'_> {
    /// The coordinate in which a thread's two neighbouring totals differ.
    pub fn lane(&self) -> Slot {
        self.lane_axis().slot
    }

    fn lane_axis(&self) -> Axis {
        let axis = self.columns.first_run().axes[0];
        let own = self.sides.arrangement.product.coordinate(axis.slot);
        if own == axis.slot { axis } else { self.problem().axis(own) }
    }

    /// How many of them run as one tile.
    pub fn lanes(&self) -> i64 {
        let axes = [self.lane_axis(), self.columns.first_run().axes[0]];
        if axes.iter().all(|axis| axis.extent % 2 == 0 && axis.real_extent() % 2 == 0) { 2 } else { 1 }
    }

    /// For each access outside all loops but those `excepted`, its footprint if it can have one.
    fn footprints(&self, excepted: &[usize]) -> Vec<Option<Footprint>> {
        let (problem, run) = (self.problem(), Run::single(self.lane_axis(), self.lanes()));
        let tile = Tile { runs: vec![&run], loops: Vec::new() };
        let sites = problem.live_sites().filter(|(id, site)| site.scopes.is_empty() && !excepted.contains(id));
        sites.map(|(id, site)| Footprint::new(problem, id, site.strided.as_ref()?, &tile)).collect()
    }

    /// As a `gk::Cache`, with something else in the place of some sites' footprints.
    fn cache(&self, stand_ins: Vec<(usize, Code)>) -> Code {
        let (sites, stand_ins): (Vec<_>, Vec<_>) = stand_ins.into_iter().unzip();
        cpp!("Cache"; self.footprints(&sites).into_iter().flatten().map(|footprint| footprint.code()).chain(stand_ins))
    }

    /// As a `gk::Cache`, for a visit that makes no stores and has no use for some loads.
    pub fn loads(&self, unused: &[usize]) -> Code {
        let (early, stand_ins): (Vec<_>, Vec<_>) = self.early().into_iter().unzip();
        let stores = self.problem().live_sites().filter(|(_, site)| site.is_store).map(|(id, _)| id);
        let excepted: Vec<_> = stores.chain(unused.iter().copied()).chain(early).collect();
        cpp!("Cache"; self.footprints(&excepted).into_iter().flatten().map(|footprint| footprint.code()).chain(stand_ins))
    }

    /// What stands in for the footprint of each load that comes early.
    fn early(&self) -> Vec<(usize, Code)> {
        let (Epilogue::Staged { transposed, early, .. }, Some(output)) = (self.epilogue, &self.sides.output) else {
            return Vec::new();
        };
        let along = if transposed { self.rows } else { self.columns }.first_run();
        let stand_in = |&(site, load): &(usize, &Strided)| {
            (site, cpp!("Early", site, self.lane(), load.dtype, load.packet_width(along), load.code()))
        };
        output.loads[..early].iter().map(stand_in).collect()
    }

    /// The columns that an epilogue which needs no shared memory takes at once.
    pub fn panel_width(&self) -> i64 {
        if self.columns.extent % 32 == 0 { 32 } else { 16 }
    }

    /// What keeps each store's values for a panel.
    fn kept(&self) -> Vec<(usize, Code)> {
        let stores = self.sides.arrangement.product.stores.iter();
        stores.map(|&(site, _)| (site, cpp!("Kept", site, self.lane()))).collect()
    }

    /// Whether masks decide nothing but if a result is inside the tensor, which a writer of panels tests by itself.
    pub fn is_unmasked(&self) -> bool {
        if !matches!(self.epilogue, Epilogue::Staged { .. } | Epilogue::Interleaved(_)) {
            return false;
        }
        let (problem, product) = (self.problem(), self.sides.arrangement.product);
        let stores: Vec<_> = product.stores.iter().map(|(site, _)| *site).collect();
        let assigns = problem.bound.grid.statements().iter().any(|stmt| matches!(stmt, Stmt::Assign(..)));
        // Footprints are read with tests of their own. A load that never runs has none, and must not start to.
        let is_live = |site: &Site| site.condition != Condition::Never || problem.bound.views[site.view.0].is_none();
        let is_safe = self.footprints(&stores).iter().all(Option::is_some) && problem.sites.iter().all(is_live);
        problem.scopes.len() == 1 + product.scopes.len() && !assigns && is_safe
    }

    /// The plan's `Epilogue`. A tensor map that it needs is added to `maps`.
    pub fn epilogue(&self, maps: &mut Vec<TensorMap>) -> Code {
        match (self.epilogue, &self.sides.output) {
            (Epilogue::Split, _) => {
                let size = self.sides.arrangement.product.total_size();
                cpp!("Partial", Code::size("start of the parts", self.copy_bytes() / size))
            }
            (Epilogue::Staged { transposed, whole, .. }, _) => self.staged(transposed, whole, maps),
            (Epilogue::Interleaved(interleaving), Some(output)) => self.interleaved(output, interleaving),
            _ if !self.problem().has_stores() => "NoStores".into(),
            _ if self.problem().live_sites().filter(|(_, site)| site.is_store).count() > 1 => {
                cpp!("Direct", self.lanes(), self.cache(Vec::new()), self.panel_width(), true)
            }
            _ => cpp!("Direct", self.lanes(), self.cache(Vec::new()), self.panel_width()),
        }
    }

    /// How many more loads and stores the epilogue has than a thread can hold for a whole panel.
    pub fn excess_accesses(&self) -> i64 {
        let accesses = self.problem().live_sites().filter(|(_, site)| site.scopes.is_empty()).count();
        accesses.saturating_sub(WIDE_ACCESSES) as i64
    }

    fn staged(&self, transposed: bool, whole: bool, maps: &mut Vec<TensorMap>) -> Code {
        let stores = &self.sides.arrangement.product.stores;
        let along = if transposed { self.rows } else { self.columns }.first_run();
        let gate = self.sides.arrangement.product.gate.as_ref().map(|_| Code::from("Probe"));
        let has_boxes = self.is_wgmma() && gate.is_none();
        let boxes = stores.iter().map(|(_, memory)| self.stored_box(memory, transposed).filter(|_| has_boxes));
        let boxes: Option<Vec<_>> = boxes.collect();
        let width = boxes.as_ref().map_or(64, |boxes| boxes[0].0);
        let sink = |(position, (site, memory)): (usize, &(usize, Strided))| {
            let writer = match &boxes {
                Some(boxes) => {
                    maps.push(boxes[position].1.map.clone());
                    cpp!("BoxWriter", boxes[position].1.code(maps.len() - 1))
                }
                None => cpp!("PacketWriter", memory.dtype, memory.packet_width(along), memory.code(); gate.clone()),
            };
            cpp!("Sink", memory.dtype, *site, writer)
        };
        let sinks = cpp!("List"; stores.iter().enumerate().map(sink));
        let (cache, bytes) = (self.cache([self.kept(), self.early()].concat()), self.epilogue.staging_bytes());
        let is_narrow = stores.len() > 1 || self.excess_accesses() > 0;
        let loads = self.early().into_iter().map(|(_, code)| code);
        cpp!("Staged", sinks, self.lanes(), cache, width, transposed, is_narrow, bytes, whole; loads)
    }

    /// A staged panel's width, and the box that stores one, if the TMA can.
    fn stored_box(&self, memory: &Strided, transposed: bool) -> Option<(i64, Copy)> {
        let (rows, columns) = (self.rows.chunks.prefix(64)?, &self.columns.chunks);
        let (width, columns) = match transposed {
            true => [64, 48, 32, 16].into_iter().find_map(|width| Some((width, columns.prefix(width)?)))?,
            // A panel that is cut short must end at the tensor's edge.
            false if columns.count() == 1 && columns.tiled().count() == 1 => {
                (64, Tiling(vec![Run { tile: 64, ..self.columns.first_run().clone() }]))
            }
            false => (64, columns.prefix(64)?),
        };
        let (inner, outer) = if transposed { (&rows, &columns) } else { (&columns, &rows) };
        let edges: Vec<_> = inner.tiled().chain(outer.tiled()).map(Edge::clipped).collect();
        let padded = edges.iter().any(|edge| edge.run.axes.iter().any(|axis| axis.limit.is_some()));
        let copy = Copy::stored(self.problem(), memory, &edges).ok()?;
        (inner.tiled().count() == 1 && !padded).then_some((width, copy))
    }

    fn interleaved(&self, output: &Output<'_>, interleaving: Interleaving) -> Code {
        let (memory, cache) = (output.memory, self.cache(self.kept()));
        let (Interleaving { phases, width, m_tiles, .. }, run) = (interleaving, self.columns.first_run());
        let address = memory.address();
        // If the phases are all the columns, there is one segment, and no pitch to shift the panel's others by.
        let segment = run.axes.get(usize::from(phases > 1)).map(|axis| axis.slot);
        let pitch = segment.map_or(Code::known(0), |slot| Code::size("pitch of segments", address.coefficient(slot)));
        let segments = cpp!("Segments", phases, run.first(), segment.unwrap_or(run.first()), pitch);
        cpp!(
            "Interleaved", memory.dtype, output.site, self.lanes(), cache, width, m_tiles, segments, interleaving.is_paired(memory),
            memory.buffer, address.code(&format!("{} address", memory.name)); memory.guard_codes()
        )
    }

    /// The function that adds up the splits with teams of this size.
    pub fn finish(&self, team: i64) -> Code {
        cpp!("run_finish", "Grid", "Plan", self.lanes(), self.cache(Vec::new()), team)
    }
}
