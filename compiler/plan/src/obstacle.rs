//! Why a form, a schedule or a loader does not apply to a launch.

use crate::grid::GridError;

/// A reason, as `gk explain` prints it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is")]
pub enum Obstacle {
    // Forms.
    #[error("{0}")]
    Unmet(String),
    #[error("{0}")]
    Unproved(GridError),
    #[error("it needs {bytes} bytes of scratch memory, and may have {most}")]
    Scratch { bytes: i64, most: i64 },
    #[error("one of its sizes is negative, too large or not known until the launch")]
    NoSize,
    #[error("one of its grids has no points")]
    NoPoints,
    #[error("it is only for f32 where TF32 is not allowed")]
    NotTrueF32,
    #[error("it needs a tensor to be filled first")]
    NeedsFill,
    #[error("it is the same as `{0}` in this layout")]
    SameAs(String),
    #[error("its best estimate is {0} us")]
    Slower(i64),

    // Schedules.
    #[error("the grid's `dot`s do not have one plain load in common, or their other factors lie differently")]
    UnlikeDots,
    #[error("the grid has no `dot` that every point runs")]
    NoDot,
    #[error("the reductions round the `dot` do not run along just one of its factors")]
    TurnsNotColumns,
    #[error("the `dot`s of a chain do not have the same rows and columns, or there is a store between them")]
    UnlikeChain,
    #[error("the factors of a chain are not all plain loads of one type, and results that are rounded to it")]
    ChainFactors,
    #[error("a tile of the chain does not fit the registers or the shared memory")]
    ChainTooLarge,
    #[error("the `dot` is of integers")]
    Integers,
    #[error("the factors are integers, but not both `i8` or both `u8`")]
    WideIntegers,
    #[error("the total might not fit 32 bits; end the `dot` with `as i32` to let it wrap")]
    WideTotal,
    #[error("the sum is empty")]
    EmptySum,
    #[error("the operands are f64")]
    F64,
    #[error("the operands are f32, or are computed in it, and TF32 is not allowed")]
    F32,
    #[error("it needs sm_80 or later")]
    NeedsSm80,
    #[error("it needs sm_90")]
    NeedsSm90,
    #[error("another schedule is asked for")]
    NotAskedFor,

    // Loaders.
    #[error("the operand is not a plain load with affine subscripts")]
    NotPlain,
    #[error("the operand is read across the sum")]
    AcrossTheSum,
    #[error("the rows do not form one run")]
    RowsNotOneRun,
    #[error("the rows are not one run of a 16-bit type")]
    RowsNot16Bits,
    #[error("the rows are not contiguous in memory")]
    RowsNotContiguous,
    #[error("its elements are single bytes")]
    TransposedBytes,
    #[error("the rows do not form a window")]
    RowsNotAWindow,
    #[error("two edges of a tile move along one dimension")]
    SharedDimension,
    #[error("the window has a stride")]
    StridedWindow,
    #[error("the taps are more than 256 apart")]
    TapsFarApart,
    #[error("the taps overlap too little")]
    LittleOverlap,
    #[error("the taps do not all move along the rows of a chunk")]
    TapsAstray,
    #[error("the store has gaps, or an edge that the TMA cannot clip")]
    UnclippedStore,
    #[error("a box would be longer than 256")]
    LongBox,
    #[error("a window has one to three dimensions")]
    WindowRank,
    #[error("the window's padding or reach is beyond the im2col limits")]
    WindowReach,
    #[error("it would need more than five dimensions")]
    MapRank,
    #[error("the tile's lines are not contiguous in memory")]
    LinesNotContiguous,
    #[error("its address or a stride is not a multiple of 16 bytes")]
    Misaligned,
    #[error("a stride is zero, or a stride or size is too large")]
    MapRange,
    #[error("the tile's lines do not start at multiples of 16 bytes")]
    LinesMisaligned,
    #[error("an edge of the tile is not one dimension of the memory")]
    ScatteredEdge,
    #[error("a tile's elements run backwards, or are more than 8 apart")]
    ElementStep,
    #[error("a tile's tail would fall inside the tensor")]
    TailInside,
}
