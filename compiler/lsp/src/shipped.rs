//! Copies of the shipped specs, which an editor can open. The originals are inside the `gk` binary.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

pub struct Shipped<'a> {
    /// Their names and texts.
    pub specs: &'a [(&'a str, &'a str)],
    /// Written when first needed, and removed when the server ends.
    folder: OnceCell<Option<TempDir>>,
}

impl<'a> Shipped<'a> {
    pub fn new(specs: &'a [(&'a str, &'a str)]) -> Self {
        Self { specs, folder: OnceCell::new() }
    }

    /// The path of a read-only copy, unless none could be written.
    pub fn copy_of(&self, name: &Path) -> Option<PathBuf> {
        Some(self.folder.get_or_init(|| self.write().ok()).as_ref()?.path().join(name))
    }

    fn write(&self) -> io::Result<TempDir> {
        let folder = TempDir::with_prefix("gk-shipped-")?;
        for (name, text) in self.specs {
            let path = folder.path().join(name);
            fs::write(&path, text)?;
            let mut permissions = fs::metadata(&path)?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(&path, permissions)?;
        }
        Ok(folder)
    }
}
