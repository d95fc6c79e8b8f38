//! The text of specs, and places in it.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// A position among the files of one compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub usize);

/// Some bytes of a [`Source::text`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The file that has them.
    pub file: FileId,
    /// The first byte.
    pub start: usize,
    /// The byte after the last.
    pub end: usize,
}

impl Span {
    /// From the start of this span to the end of a later one.
    pub fn to(self, last: Self) -> Self {
        Self { end: last.end, ..self }
    }

    /// The bytes, without their file.
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// One file.
#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    /// With no byte order mark, and `\n` for every kind of line ending.
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path: path.to_owned(), text, line_starts }
    }

    /// The file's name, without folders.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The line that holds a byte, counted from 1.
    pub fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The bytes of a line, less its indentation.
    pub fn line_range(&self, line: usize) -> Range<usize> {
        let start = self.line_starts[line - 1];
        let text = self.text[start..].lines().next().unwrap_or_default();
        start + text.len() - text.trim_start().len()..start + text.len()
    }

    /// The column of a byte, counted in characters from 1.
    pub fn column(&self, offset: usize) -> usize {
        self.text[self.line_starts[self.line(offset) - 1]..offset].chars().count() + 1
    }
}
