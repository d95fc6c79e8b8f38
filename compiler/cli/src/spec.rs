//! Finds a spec, and an op in it.

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use gk_compiler::{Compiled, Disk, Loader};

/// Compiles a file or, if there is none at `path`, the shipped spec of that name. `op` may be in a file that it uses.
pub fn compile(path: &Path, op: Option<&str>) -> Result<Compiled> {
    let disk = Disk::with_library(gk_ops::SOURCES);
    let shipped = Library(disk);
    let loader: &dyn Loader = if !path.exists() && shipped.read(path).is_ok() { &shipped } else { &disk };
    let compiled = gk_compiler::compile_with_op(path, op, loader)?;
    compiled.warnings.iter().for_each(|warning| eprintln!("{warning}\n"));
    Ok(compiled)
}

/// The shipped specs alone, so that a file in the current folder cannot stand in for one that they use.
struct Library(Disk<'static>);

impl Loader for Library {
    fn read(&self, path: &Path) -> io::Result<String> {
        let text = path.to_str().and_then(|name| self.0.library(name));
        Ok(text.ok_or(io::ErrorKind::NotFound)?.to_owned())
    }
}

/// The position of the op called `name`; without one, of the only public op, or of the one named as the file is.
pub fn select(compiled: &Compiled, path: &Path, name: Option<&str>) -> Result<usize> {
    let names: Vec<_> = compiled.ops.iter().map(|compiled| &*compiled.op.name).collect();
    if names.is_empty() {
        bail!("{} has no op", path.display());
    }
    let find = |name: &str| names.iter().position(|known| *known == name);
    if let Some(name) = name {
        return find(name).ok_or_else(|| anyhow!("{} has no op `{name}`; it has {}", path.display(), names.join(", ")));
    }
    let public: Vec<_> = (0..names.len()).filter(|&position| !compiled.ops[position].op.private).collect();
    if let [only] = public[..] {
        return Ok(only);
    }
    (path.file_stem().and_then(|stem| find(stem.to_str()?)))
        .ok_or_else(|| anyhow!("choose an op of {} with --op: {}", path.display(), names.join(", ")))
}
