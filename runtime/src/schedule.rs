//! The schedules as callers name them. The planner has its own list, which is free to change.

use crate::plan;

/// A general way to run a kind of grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// Each thread computes a few points. It runs every grid.
    Point,
    /// A `dot` on the ordinary arithmetic units, from tiles in shared memory.
    Fma,
    /// A `dot` on the tensor cores of sm_80 and later.
    Mma,
    /// A `dot` on the tensor cores of sm_90, with warps set aside for loading.
    Wgmma,
}

impl Schedule {
    /// Every schedule.
    pub const ALL: &[Schedule] = &[Self::Point, Self::Fma, Self::Mma, Self::Wgmma];

    /// The name that `GK_SCHEDULE` takes.
    pub const fn name(self) -> &'static str {
        self.planned().name()
    }

    #[doc(hidden)]
    pub const fn planned(self) -> plan::Schedule {
        plan::Schedule::ALL[self as usize]
    }

    pub(crate) const fn of(planned: plan::Schedule) -> Self {
        Self::ALL[planned as usize]
    }
}
