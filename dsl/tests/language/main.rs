//! The language, through its public interface. The `gk-snapshots` crate runs `pass/` and shows the errors of `fail/`.

#![allow(clippy::unwrap_used, clippy::panic)]

mod files;
mod format;
mod invariants;
mod limits;
mod mutation;
mod pass;

use std::fs;
use std::path::{Path, PathBuf};

use gk_dsl::{Diagnostics, Disk, Module};

const SHIPPED: &str = "../ops";
const EXAMPLES: &str = "../ops/examples/specs";

/// The path and the text of each spec in a folder.
fn specs_in(folder: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "gk")).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no specs");
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Every spec that must compile.
fn good_specs() -> Vec<(PathBuf, String)> {
    [SHIPPED, EXAMPLES, "tests/pass"].into_iter().flat_map(specs_in).collect()
}

/// Compiles a spec with the shipped ones as its library, and holds any result to the IR's rules.
fn compile_at(path: &Path, text: &str) -> Result<Module, Diagnostics> {
    let shipped = specs_in(SHIPPED);
    let library: Vec<_> =
        shipped.iter().map(|(path, text)| (path.file_name().unwrap().to_str().unwrap(), text.as_str())).collect();
    let module = gk_dsl::compile(path, text, &Disk::with_library(&library))?;
    invariants::check(&module);
    Ok(module)
}

fn compile(text: &str) -> Result<Module, Diagnostics> {
    compile_at(Path::new("test.gk"), text)
}

fn names(module: &Module) -> Vec<&str> {
    module.ops.iter().map(|op| op.name.as_str()).collect()
}
