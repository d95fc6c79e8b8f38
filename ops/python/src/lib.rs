//! `gk._native`: compiles specs, and runs their ops on PyTorch's tensors.
//!
//! It reaches PyTorch through Python alone, so one build serves every release of both.

mod ahead;
mod arguments;
mod bundle;
mod describe;
mod error;
mod intern;
mod op;
mod plans;
mod settings;
mod threads;
mod torch;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::path::PathBuf;

    use gk_compiler::{Compiled, Diagnostics, Disk};
    use pyo3::exceptions::PyUserWarning;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::ahead::Planned;
    #[pymodule_export]
    use crate::bundle::{Recording, load_bundle};
    use crate::error::catching;
    #[pymodule_export]
    use crate::error::{Error, SpecError};
    #[pymodule_export]
    use crate::op::Op;
    #[pymodule_export]
    use crate::plans::Plans;
    #[pymodule_export]
    use crate::settings::{
        add_nvrtc_folder, initialise, serve_as_worker, set_overrides, set_schedule, set_tuning, set_worker_command,
        statistics,
    };
    #[pymodule_export]
    use crate::threads::{call_if_still, thread_positions};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The ops of `gk-ops`, private ones included.
    #[pyfunction]
    fn shipped() -> PyResult<Vec<Op>> {
        catching(|| gk_ops::PROGRAMS.iter().map(|&program| Op::new(Box::new(program))).collect())
    }

    #[pyfunction]
    fn compile_file(py: Python<'_>, path: PathBuf) -> PyResult<Vec<Op>> {
        ops_of(py, |loader| gk_compiler::compile_files(&[path], loader))
    }

    #[pyfunction]
    fn compile_text(py: Python<'_>, text: String) -> PyResult<Vec<Op>> {
        ops_of(py, |loader| gk_compiler::compile_text("<text>", &text, loader))
    }

    fn ops_of(
        py: Python<'_>,
        compile: impl FnOnce(&Disk) -> Result<Compiled, Diagnostics> + Send,
    ) -> PyResult<Vec<Op>> {
        catching(|| {
            let compiled = py.detach(|| compile(&Disk::with_library(gk_ops::SOURCES)));
            let compiled = compiled.map_err(|mistakes| SpecError::new_err(mistakes.to_string()))?;
            for warning in &compiled.warnings {
                // The caller of `gk.load` or `gk.compile` is two frames up.
                let text = warning.to_string();
                let arguments = (text.trim_start_matches("warning: "), py.get_type::<PyUserWarning>(), 2);
                py.import("warnings")?.call_method1("warn", arguments)?;
            }
            compiled.ops.into_iter().map(Op::compiled).collect()
        })
    }
}
