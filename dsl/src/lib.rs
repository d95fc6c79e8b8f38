//! The gk language: spec text in, typed IR out.
//!
//! ```
//! let spec = "op double<T: float>(x: T[N]) -> y: T[N] { grid block i in N { y[i] = 2 * x[i]; } }";
//! let module = gk_dsl::compile("double.gk".as_ref(), spec, &gk_dsl::Disk::default())?;
//! assert_eq!(module.ops[0].name, "double");
//! # Ok::<(), gk_dsl::Diagnostics>(())
//! ```

mod check;
mod diagnostic;
#[doc(hidden)]
pub mod editor;
mod format;
mod limits;
mod loader;
mod program;
mod source;
mod syntax;

use std::path::{Path, PathBuf};

pub use diagnostic::{Diagnostic, Diagnostics};
pub use format::format;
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
    /// The places where a spec may not mean what its author thinks.
    pub warnings: Vec<Diagnostic>,
}

/// Compiles the text of a spec. `path` names it in messages, and its `use` lines start from that folder.
pub fn compile(path: &Path, text: &str, loader: &dyn Loader) -> Result<Module, Diagnostics> {
    compile_texts(&[(path, text)], None, loader)
}

/// Compiles a spec on disk, with no library.
pub fn compile_file(path: impl AsRef<Path>) -> Result<Module, Diagnostics> {
    compile_files(&[path], &Disk::default())
}

/// Compiles several specs into one module. What they share appears once.
pub fn compile_files(paths: &[impl AsRef<Path>], loader: &dyn Loader) -> Result<Module, Diagnostics> {
    compile_with_op(paths, None, loader)
}

/// As [`compile_files`], but the module also holds the op `named`, if a file that they use has it.
#[doc(hidden)]
pub fn compile_with_op(
    paths: &[impl AsRef<Path>],
    named: Option<&str>,
    loader: &dyn Loader,
) -> Result<Module, Diagnostics> {
    let paths = paths.iter().map(AsRef::as_ref);
    let read = |path: &Path| loader.read(path).map_err(|why| Diagnostics::unreadable(path.into(), why));
    let texts = paths.clone().map(read).collect::<Result<Vec<_>, _>>()?;
    compile_texts(&paths.zip(texts.iter().map(String::as_str)).collect::<Vec<_>>(), named, loader)
}

fn compile_texts(specs: &[(&Path, &str)], named: Option<&str>, loader: &dyn Loader) -> Result<Module, Diagnostics> {
    check::module(&program::Program::load(specs, loader)?, named)
}
