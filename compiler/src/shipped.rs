//! The specs that ship with gk, for `use` to find.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gk_dsl::{Disk, Loader};

/// Links to `ops/*.gk`, which `cargo package` turns into files. Were they embedded, each edit of a shipped spec would
/// rebuild the compiler, the macro and the runtime.
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/specs");

/// Reads specs from disk, and falls back on those that ship with gk, which it finds among this crate's sources.
#[derive(Debug)]
pub struct Shipped(Vec<Spec>);

#[derive(Debug)]
struct Spec {
    path: PathBuf,
    text: String,
    used: Cell<bool>,
}

impl Shipped {
    /// Reads the shipped specs. One that cannot be read is reported by the `use` that names it.
    pub fn read() -> Self {
        let spec = |path: PathBuf| Some(Spec { text: fs::read_to_string(&path).ok()?, path, used: Cell::new(false) });
        let mut paths: Vec<_> =
            fs::read_dir(FOLDER).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        Self(paths.into_iter().filter_map(spec).collect())
    }

    /// The shipped specs that a `use` has reached.
    pub fn used(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|spec| spec.used.get()).map(|spec| &*spec.path)
    }
}

impl Loader for Shipped {
    fn read(&self, path: &Path) -> io::Result<String> {
        Disk::default().read(path)
    }

    fn library(&self, name: &str) -> Option<&str> {
        let spec = self.0.iter().find(|spec| spec.path.file_name() == Some(name.as_ref()))?;
        spec.used.set(true);
        Some(&spec.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_spec_is_linked() {
        let ops = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../ops")).unwrap();
        let mut names: Vec<_> = ops.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name.ends_with(".gk"));
        let shipped = Shipped::read();
        for name in &names {
            assert!(shipped.library(name).is_some(), "run `ln -s ../../ops/{name} compiler/specs/`");
        }
        assert_eq!(shipped.used().count(), fs::read_dir(FOLDER).unwrap().count(), "a link has lost its spec");
    }
}
