//! What the planner is told about the card and the caller's wishes.

/// A kind of card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The compute capability, such as 90.
    pub sm: u32,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The most shared memory that one block can ask for, in bytes.
    pub shared_per_block: u32,
    /// The shared memory of one multiprocessor, in bytes.
    pub shared_per_multiprocessor: u32,
}

impl Target {
    /// Cards that can be planned for by name, one for each generation.
    pub const NAMED: &[(&str, Target)] = &[
        ("t4", Self::new(75, 40, 64, 64)),
        ("a100", Self::new(80, 108, 163, 164)),
        ("rtx3090", Self::new(86, 82, 99, 100)),
        ("rtx4090", Self::new(89, 128, 99, 100)),
        ("h100", Self::H100),
        ("b200", Self::new(100, 148, 227, 228)),
        ("rtx5090", Self::new(120, 170, 99, 100)),
    ];

    /// The H100 SXM, which the H200 equals in all that is recorded here.
    pub const H100: Self = Self::new(90, 132, 227, 228);

    const fn new(sm: u32, multiprocessors: u32, block_kib: u32, multiprocessor_kib: u32) -> Self {
        let (shared_per_block, shared_per_multiprocessor) = (block_kib * 1024, multiprocessor_kib * 1024);
        Self { sm, multiprocessors, shared_per_block, shared_per_multiprocessor }
    }

    /// The memory bandwidth that the cost models assume. Only its ratio to their other rates matters, and that is
    /// much the same from card to card.
    pub(super) fn bytes_per_microsecond(&self) -> f64 {
        21_500.0 * f64::from(self.multiprocessors)
    }

    /// The architecture to give NVRTC.
    pub fn arch(&self) -> String {
        format!("sm_{}{}", self.sm, if self.sm == 90 { "a" } else { "" })
    }
}

/// A general way to run a kind of grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
        match self {
            Self::Point => "point",
            Self::Fma => "fma",
            Self::Mma => "mma",
            Self::Wgmma => "wgmma",
        }
    }
}

/// The caller's say in planning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Preferences {
    /// Use only this schedule, wherever it applies.
    pub schedule: Option<Schedule>,
    /// Whether a `dot` of f32 may round its operands to TF32.
    pub tf32: bool,
}
