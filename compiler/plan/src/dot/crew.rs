//! The ways in which warpgroups can share a tile.

use crate::Schedule;

/// How a block's warpgroups divide its rows.
#[derive(Clone, Copy, PartialEq)]
pub struct Crew {
    pub groups: i64,
    pub bands: i64,
    /// Whether each group has tiles of its own.
    pub turns: bool,
    /// The blocks on a multiprocessor.
    pub resident: i64,
}

impl Crew {
    pub fn all(schedule: Schedule) -> &'static [Crew] {
        const fn crew(groups: i64, bands: i64, turns: bool, resident: i64) -> Crew {
            Crew { groups, bands, turns, resident }
        }
        const WGMMA: &[Crew] = &[
            crew(1, 1, false, 2),
            crew(2, 1, false, 1),
            crew(2, 1, false, 2),
            crew(3, 1, false, 1),
            crew(2, 2, false, 1),
            crew(3, 2, false, 1),
            crew(2, 1, true, 1),
            crew(2, 2, true, 1),
            crew(2, 3, true, 1),
            crew(2, 4, true, 1),
        ];
        const OTHERS: &[Crew] = &[
            crew(1, 1, false, 3),
            crew(1, 2, false, 2),
            crew(1, 3, false, 2),
            crew(1, 4, false, 2),
            crew(2, 1, false, 2),
            crew(2, 2, false, 1),
            crew(1, 1, false, 1),
            crew(1, 2, false, 1),
        ];
        if schedule == Schedule::Wgmma { WGMMA } else { OTHERS }
    }

    pub fn rows(&self) -> i64 {
        64 * self.bands * if self.turns { 1 } else { self.groups }
    }
}
