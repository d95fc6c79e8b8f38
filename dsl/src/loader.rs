//! Where the text of a spec comes from.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::limits;

/// Finds the files that specs `use`.
pub trait Loader {
    /// Reads a file. An error of kind [`io::ErrorKind::NotFound`] makes `use` try [`Loader::library`].
    fn read(&self, path: &Path) -> io::Result<String>;

    /// The text of a spec that can be reached by name, such as `window.gk`, from any folder.
    fn library(&self, _name: &str) -> Option<&str> {
        None
    }
}

/// Reads specs from the file system, and falls back on a library of named ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disk<'a> {
    library: &'a [(&'a str, &'a str)],
}

impl<'a> Disk<'a> {
    /// A loader whose library holds these names and texts.
    pub fn with_library(library: &'a [(&'a str, &'a str)]) -> Self {
        Self { library }
    }
}

impl Loader for Disk<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        // Opening a pipe could wait for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > limits::FILE_BYTES {
            return Err(io::Error::other(limits::file_too_large()));
        }
        String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8"))
        })
    }

    fn library(&self, name: &str) -> Option<&str> {
        self.library.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
    }
}
