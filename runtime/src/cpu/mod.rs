//! The CPU device: interprets a bound grid, a tile of points at a time, over threads.

use crate::grid::{Analysis, Bound, GridError};

/// A grid made ready to run on the CPU, for one binding.
#[derive(Debug)]
pub struct Executable {
    at: String,
}

impl Executable {
    /// Compiles a grid. `analysis` is that of `bound`.
    pub fn new(bound: &Bound<'_>, _analysis: &Analysis) -> Self {
        Self { at: bound.op.cite(bound.grid.at) }
    }

    /// Runs the grid. With `checking`, two points that store to one element are an error.
    ///
    /// # Safety
    /// `addresses` holds, for each view, the address of element `[0, 0, ..]` of a tensor with the binding's layout.
    pub unsafe fn run(&self, _addresses: &[usize], _floats: &[f64], _checking: bool) -> Result<(), GridError> {
        Err(GridError::Mismatch { at: self.at.clone(), what: "interpreter, which is not built yet".into() })
    }
}
