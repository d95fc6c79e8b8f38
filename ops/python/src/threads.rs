//! Where Python's other threads are. This is native code so that none of them can take the GIL between a look and
//! what is done on the strength of it.

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// A thread, the code that it is running, and the instruction there.
type Position = (u64, usize, i64);

/// The position of each thread but this one.
#[pyfunction]
pub fn thread_positions(py: Python<'_>) -> PyResult<Vec<Position>> {
    let own = py.import("threading")?.call_method0("get_ident")?;
    let mut positions = Vec::new();
    for (thread, frame) in py.import("sys")?.call_method0("_current_frames")?.cast::<PyDict>()? {
        if thread.ne(&own)? {
            let code = frame.getattr("f_code")?.as_ptr() as usize;
            positions.push((thread.extract()?, code, frame.getattr("f_lasti")?.extract()?));
        }
    }
    Ok(positions)
}

/// Calls `action` if the other threads are at these positions, and tells whether it did.
#[pyfunction]
pub fn call_if_still(positions: Vec<Position>, action: &Bound<'_, PyAny>) -> PyResult<bool> {
    let still = thread_positions(action.py())? == positions;
    if still {
        action.call0()?;
    }
    Ok(still)
}
