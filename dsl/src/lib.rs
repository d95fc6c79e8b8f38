//! The gk language: spec text in, typed IR out.

mod limits;
mod loader;

use std::path::{Path, PathBuf};

pub use loader::{Disk, Loader};

/// Some specs, compiled.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Module {
    /// The specs' own ops in the order written, then those that their gradients need, which are marked private.
    /// No two have the same name.
    pub ops: Vec<gk_ir::Op>,
    /// The files that were given or read. Those of the loader's library are not among them.
    pub files: Vec<PathBuf>,
}

/// The mistakes in some specs. `Display` shows each with its place and an excerpt.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Diagnostics(String);

/// Compiles the text of a spec. `path` names it in messages, and its `use` lines start from that folder.
pub fn compile(path: &Path, _text: &str, _loader: &dyn Loader) -> Result<Module, Diagnostics> {
    Err(Diagnostics(format!("{}: the checker is not written yet", path.display())))
}

/// Compiles a spec on disk, with no library.
pub fn compile_file(path: impl AsRef<Path>) -> Result<Module, Diagnostics> {
    compile_files(&[path], &Disk::default())
}

/// Compiles several specs into one module. What they share appears once.
pub fn compile_files(_paths: &[impl AsRef<Path>], loader: &dyn Loader) -> Result<Module, Diagnostics> {
    compile(Path::new(""), "", loader)
}
