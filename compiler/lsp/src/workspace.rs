//! The specs that the editor has open, laid over those on disk.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use gk_dsl::editor::{self, File, FileId, Index, Span};
use gk_dsl::{Disk, Loader};
use lsp_types::{Location, TextDocumentPositionParams, Url};

use crate::lines::Lines;
use crate::shipped::Shipped;

pub struct Workspace<'a> {
    pub documents: BTreeMap<Url, Document>,
    pub shipped: Shipped<'a>,
}

/// An open spec.
pub struct Document {
    pub uri: Url,
    pub version: i32,
    /// As the editor sent it.
    pub text: String,
    /// Its `use` lines start from this path's folder.
    pub path: PathBuf,
    /// The file that it stands in for. An untitled buffer or an old revision has none.
    file: Option<PathBuf>,
}

/// A place in an open spec, with the names of that spec.
pub struct Cursor<'a> {
    pub document: &'a Document,
    pub index: Index,
    /// In the text of the index's first file.
    pub offset: usize,
}

impl<'a> Workspace<'a> {
    pub fn new(library: &'a [(&'a str, &'a str)]) -> Self {
        Self { documents: BTreeMap::new(), shipped: Shipped::new(library) }
    }

    pub fn set(&mut self, uri: Url, version: i32, text: String) {
        let (path, file) = (uri.to_file_path().unwrap_or_else(|()| uri.path().into()), file_of(&uri));
        self.documents.insert(uri.clone(), Document { uri, version, text, path, file });
    }

    pub fn close(&mut self, uri: &Url) {
        self.documents.remove(uri);
    }

    pub fn loader(&self) -> Overlay<'_> {
        Overlay { workspace: self, disk: Disk::with_library(self.shipped.specs), asked_for: RefCell::default() }
    }

    pub fn cursor(&self, place: &TextDocumentPositionParams) -> Option<Cursor<'_>> {
        let document = self.documents.get(&place.text_document.uri)?;
        let index = editor::index(&document.path, &document.text, &self.loader()).ok()?;
        let offset = document.lines(&index.files[0]).offset(place.position);
        Some(Cursor { document, index, offset })
    }

    /// Where a span is, among the files that a document reaches.
    pub fn locate(&self, root: &Document, files: &[File], span: Span) -> Option<Location> {
        let file = &files[span.file.0];
        let path = if file.is_library { self.shipped.copy_of(&file.path)? } else { resolve(&file.path) };
        let (uri, lines) = match (span.file == FileId(0)).then_some(root).or_else(|| self.open_at(&path)) {
            Some(document) => (document.uri.clone(), document.lines(file)),
            // An editor drops the byte order mark of a file as it opens it.
            None => (Url::from_file_path(path).ok()?, Lines::new(&file.text, false)),
        };
        Some(Location::new(uri, lines.range(span.range())))
    }

    fn open_at(&self, resolved: &Path) -> Option<&Document> {
        self.documents.values().find(|document| document.file.as_deref() == Some(resolved))
    }
}

impl Document {
    /// Its lines, given the compiler's copy of its text.
    pub fn lines<'a>(&self, file: &'a File) -> Lines<'a> {
        Lines::new(&file.text, self.text.starts_with('\u{feff}'))
    }
}

/// Reads an open spec from its buffer, and any other as `gk check` does.
pub struct Overlay<'a> {
    workspace: &'a Workspace<'a>,
    disk: Disk<'a>,
    /// The resolved paths that it was asked to read, whether or not a file was there.
    pub asked_for: RefCell<BTreeSet<PathBuf>>,
}

impl Loader for Overlay<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        let resolved = resolve(path);
        let open = self.workspace.open_at(&resolved);
        self.asked_for.borrow_mut().insert(resolved);
        open.map_or_else(|| self.disk.read(path), |document| Ok(document.text.clone()))
    }

    fn library(&self, name: &str) -> Option<&str> {
        self.disk.library(name)
    }
}

/// The resolved path of a `file:` address.
pub fn file_of(uri: &Url) -> Option<PathBuf> {
    uri.to_file_path().ok().filter(|_| uri.scheme() == "file").map(|path| resolve(&path))
}

/// One spelling for all the paths of a file, even if it has not been saved yet.
fn resolve(path: &Path) -> PathBuf {
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}
