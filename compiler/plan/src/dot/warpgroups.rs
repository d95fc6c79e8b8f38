//! The ways in which warpgroups can share a tile.

use crate::Schedule;

/// How a block's warpgroups divide its rows.
#[derive(Clone, Copy, PartialEq)]
pub struct WarpgroupLayout {
    pub groups: i64,
    /// The m-tiles, of 64 rows each, whose totals one group holds.
    pub m_tiles: i64,
    pub sharing: Sharing,
    /// The blocks on a multiprocessor.
    pub resident: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// The groups divide each tile's rows.
    Cooperative,
    /// Each of two groups has tiles of its own, so that one multiplies while the other stores.
    PingPong,
}

impl WarpgroupLayout {
    pub fn all(schedule: Schedule) -> &'static [Self] {
        use Sharing::{Cooperative, PingPong};
        match schedule {
            Schedule::Wgmma => &[
                Self { groups: 1, m_tiles: 1, sharing: Cooperative, resident: 2 },
                Self { groups: 2, m_tiles: 1, sharing: Cooperative, resident: 1 },
                Self { groups: 2, m_tiles: 1, sharing: Cooperative, resident: 2 },
                Self { groups: 3, m_tiles: 1, sharing: Cooperative, resident: 1 },
                Self { groups: 2, m_tiles: 2, sharing: Cooperative, resident: 1 },
                Self { groups: 3, m_tiles: 2, sharing: Cooperative, resident: 1 },
                Self { groups: 2, m_tiles: 1, sharing: PingPong, resident: 1 },
                Self { groups: 2, m_tiles: 2, sharing: PingPong, resident: 1 },
                Self { groups: 2, m_tiles: 3, sharing: PingPong, resident: 1 },
                Self { groups: 2, m_tiles: 4, sharing: PingPong, resident: 1 },
            ],
            _ => &[
                Self { groups: 1, m_tiles: 1, sharing: Cooperative, resident: 3 },
                Self { groups: 1, m_tiles: 2, sharing: Cooperative, resident: 2 },
                Self { groups: 1, m_tiles: 3, sharing: Cooperative, resident: 2 },
                Self { groups: 1, m_tiles: 4, sharing: Cooperative, resident: 2 },
                Self { groups: 2, m_tiles: 1, sharing: Cooperative, resident: 2 },
                Self { groups: 2, m_tiles: 2, sharing: Cooperative, resident: 1 },
                Self { groups: 1, m_tiles: 1, sharing: Cooperative, resident: 1 },
                Self { groups: 1, m_tiles: 2, sharing: Cooperative, resident: 1 },
            ],
        }
    }

    /// More blocks on a multiprocessor, and so more loading warps. They suit wgmma where loading is most of the work.
    pub const CROWDED: [Self; 2] = [
        Self { groups: 1, m_tiles: 1, sharing: Sharing::Cooperative, resident: 4 },
        Self { groups: 1, m_tiles: 2, sharing: Sharing::Cooperative, resident: 3 },
    ];

    pub fn is_ping_pong(&self) -> bool {
        self.sharing == Sharing::PingPong
    }

    pub fn rows(&self) -> i64 {
        64 * self.m_tiles * if self.is_ping_pong() { 1 } else { self.groups }
    }
}
