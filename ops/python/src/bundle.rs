//! Bundles of kernels that were built ahead.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::error::{catching, exception};

#[pyfunction]
pub fn load_bundle(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    catching(|| py.detach(|| gk::Bundle::open(path).map(gk::Bundle::install)).map_err(exception))
}

/// A recording, until it is ended.
#[pyclass(module = "gk._native")]
pub struct Recording(Option<gk::Recording>);

#[pymethods]
impl Recording {
    #[new]
    fn new(cards: Vec<String>) -> PyResult<Self> {
        let cards: Vec<_> = cards.iter().map(String::as_str).collect();
        gk::Recording::start(&cards).map(|recording| Self(Some(recording))).map_err(exception)
    }

    /// Ends it, and writes the bundle if there is a path.
    fn end(&mut self, py: Python<'_>, path: Option<PathBuf>) -> PyResult<()> {
        let Some((recording, path)) = self.0.take().zip(path) else { return Ok(()) };
        catching(|| py.detach(|| recording.finish()?.save(path)).map_err(exception))
    }
}
