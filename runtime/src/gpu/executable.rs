//! A bound grid, ready to be launched on one card.

use super::{GpuError, Settings, Stream};
use crate::grid::{Analysis, Bound};

/// What the launches of one grid have in common. Keep one for each grid of each op, for all cards and settings.
#[derive(Debug, Default)]
pub struct History {}

impl History {
    /// The history of a grid that has not run.
    pub const fn new() -> Self {
        Self {}
    }
}

/// Gives the address of that many bytes, aligned to 256, which the stream can use for the work that it is given until
/// the launch returns. It is called at most once in a launch, with no lock held.
pub type Scratch<'a> = &'a mut dyn FnMut(usize) -> Result<usize, GpuError>;

/// A bound grid on one card, under one set of [`Settings`]. Any thread and any stream of that card can launch it.
#[derive(Debug)]
pub struct Executable {}

impl Executable {
    /// Plans a grid for the card of `stream`; `cuda` is the source that the compiler emitted for it. This compiles
    /// nothing: the first launch does.
    pub fn new(
        _stream: &Stream,
        _bound: &Bound<'_>,
        _analysis: &Analysis,
        _cuda: &str,
        _settings: Settings,
        _history: &History,
    ) -> Self {
        Self {}
    }

    /// Whether its plan is settled, so that launches neither compile, tune nor wait.
    pub fn is_settled(&self) -> bool {
        false
    }

    /// The label of the plan that it uses, once it has been launched. A grid with no points has none.
    pub fn label(&self) -> Option<String> {
        None
    }

    /// Queues the grid. Scratch memory comes from `scratch`, or else from [`Stream::allocate`].
    ///
    /// # Safety
    /// `stream` must be on the executable's card. `addresses` must have, for each view, the address of its tensor's
    /// element `[0, 0, ..]` or zero if it is absent, and `floats` the grid's float captures. The tensors must have the
    /// layouts that were bound, and the stream must be free to use them until it has done this work.
    pub unsafe fn launch(
        &self,
        _stream: &Stream,
        _addresses: &[usize],
        _floats: &[f64],
        _scratch: Option<Scratch<'_>>,
    ) -> Result<(), GpuError> {
        Err(GpuError::NoPlan { grid: String::new(), failures: Vec::new() })
    }
}
