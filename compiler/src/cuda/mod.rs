//! Emits the CUDA source of a grid.

use gk_ir::{GridId, Op};

/// The CUDA source of one of an op's grids.
pub fn emit(_op: &Op, _grid: GridId) -> String {
    String::new()
}
