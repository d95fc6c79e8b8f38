//! Finds a bound grid's access maps, and proves its accesses safe.

use super::{Analysis, Bound, GridError};

impl Analysis {
    /// Analyses a grid, or says why it cannot run.
    pub fn new(bound: &Bound<'_>) -> Result<Self, GridError> {
        Err(GridError::Mismatch { at: bound.op.cite(bound.grid.at), what: "analysis, which is not built yet".into() })
    }
}
