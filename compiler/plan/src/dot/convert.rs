//! A factor that is computed from loads which run along the sum, as quantised weights are. Threads read those in
//! packets, and write the factor to shared memory. See `dot/converted.cuh`.

use crate::code::{Code, cpp};
use crate::footprint::{Footprint, Tile};
use crate::linear::Slot;
use crate::problem::Problem;
use crate::tiling::Run;

/// The most terms that a thread takes from one row at a time.
const MOST_LANES: i64 = 32;

/// How a factor's loads are read for each `lanes` terms of a row.
#[derive(Clone)]
pub struct Conversion {
    lane: Slot,
    pub lanes: i64,
    /// The site of the largest load, and the steps in which that passes through a line of memory.
    lead: (usize, i64),
    footprints: Vec<Code>,
    /// The registers that hold the loads, the packets that they come in, and the bytes of those.
    pub registers: i64,
    pub packets: i64,
    pub bytes: i64,
}

impl Conversion {
    /// `loads` are the factor's sites, and a step is a tile of `summed`. The largest load must come in packets.
    pub fn new(problem: &Problem<'_>, loads: &[usize], summed: &Run) -> Option<Self> {
        let [axis] = summed.axes[..] else { return None };
        let bytes = |site: &&usize| problem.bytes(&problem.sites[**site]);
        let lead = *loads.iter().max_by(|a, b| bytes(a).total_cmp(&bytes(b)))?;
        let with = |lanes: i64| {
            let run = Some(Run::single(axis, lanes)).filter(Run::is_exact)?;
            let tile = Tile { runs: vec![&run], loops: Vec::new() };
            let footprint = |&id: &usize| Footprint::new(problem, id, problem.sites[id].memory()?, &tile);
            let largest = footprint(&lead).filter(|footprint| footprint.width > 1)?;
            let all: Vec<_> = loads.iter().filter_map(footprint).collect();
            let conversion = Self {
                lane: axis.slot,
                lanes,
                lead: (lead, (128 * lanes / summed.tile / largest.bytes()).max(1)),
                footprints: all.iter().map(Footprint::packed_code).collect(),
                registers: all.iter().map(|footprint| footprint.packets().max(footprint.bytes() / 4)).sum(),
                packets: all.iter().map(Footprint::packets).sum(),
                bytes: all.iter().map(Footprint::bytes).sum(),
            };
            Some((largest.bytes().min(16), conversion))
        };
        // Of those with the widest packets, the one with the fewest lanes.
        let lanes = std::iter::successors(Some(MOST_LANES), |lanes| Some(lanes / 2));
        let options = lanes.take_while(|&lanes| 8 * lanes >= summed.tile).filter_map(with);
        options.max_by_key(|(bytes, _)| *bytes).map(|(_, conversion)| conversion)
    }

    /// The last arguments of a `gk::Converted`.
    pub fn code(&self) -> [Code; 5] {
        let (site, period) = self.lead;
        [self.lane.into(), self.lanes.into(), site.into(), period.into(), cpp!("Cache"; self.footprints.clone())]
    }
}
