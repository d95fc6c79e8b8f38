//! The names of a spec: where each is declared, where it is used, and where it could be.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::resolver::Resolver;
use super::{File, files};
use crate::check::survey;
use crate::program::Program;
use crate::source::{FileId, Source, Span};
use crate::syntax::Repaired;
use crate::{Diagnostics, Loader, limits};

/// The names that a spec declares or can reach.
#[derive(Default)]
#[non_exhaustive]
pub struct Index {
    /// By [`FileId`].
    pub files: Vec<File>,
    /// Of two that have one name and are in scope, the later hides the earlier.
    pub(super) symbols: Vec<Symbol>,
    /// Each name in the spec, declarations included, with its position in `symbols`.
    pub(super) references: Vec<(Range<usize>, usize)>,
    /// The spec's ops and `fn`s, each as a scope.
    pub(super) items: Vec<Range<usize>>,
    /// Its gradients, which alone can name an op.
    pub(super) gradients: Vec<Range<usize>>,
}

/// Something that has a name.
#[non_exhaustive]
pub struct Symbol {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// Its declaration, with its type if that is known, such as `let k: int`.
    pub signature: String,
    /// The comment above its declaration, or else the one beside it.
    pub comment: String,
    /// Where it is declared, unless it is built in.
    pub span: Option<Span>,
    /// Where the spec can use it: after the byte at each start, and up to the byte at each end.
    pub(super) scopes: Vec<Range<usize>>,
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// The path in a `use` line.
    File,
    /// An op.
    Op,
    /// A `fn`, or a built-in function.
    Function,
    /// A type parameter, or a built-in type.
    Type,
    /// A size or a pack that a shape names.
    Size,
    /// A parameter, a part of one, or an output.
    Parameter,
    /// A `let`, a `var`, a coordinate, a scratch tensor or a `tune` choice.
    Local,
    /// A built-in value, such as `pi`.
    Constant,
}

impl Symbol {
    pub(super) fn is_visible(&self, offset: usize) -> bool {
        self.scopes.iter().any(|scope| holds(scope, offset))
    }
}

fn holds(scope: &Range<usize>, offset: usize) -> bool {
    scope.start < offset && offset <= scope.end
}

impl Index {
    /// The name that a cursor is on or just after, and what it stands for.
    pub fn at(&self, offset: usize) -> Option<(Range<usize>, &Symbol)> {
        let touched = self.references.iter().filter(|(range, _)| range.start <= offset && offset <= range.end);
        touched.max_by_key(|(range, _)| range.start).map(|(range, id)| (range.clone(), &self.symbols[*id]))
    }

    /// What a name that starts here could stand for, innermost first. Hidden names are among them.
    pub fn in_scope(&self, offset: usize) -> impl Iterator<Item = &Symbol> {
        let sees_ops = self.gradients.iter().any(|gradient| holds(gradient, offset));
        let symbols = self.symbols.iter().rev();
        symbols.filter(move |symbol| symbol.is_visible(offset) && (sees_ops || symbol.kind != Kind::Op))
    }

    /// Whether a place is inside an op, a `fn` or a gradient.
    pub fn is_in_item(&self, offset: usize) -> bool {
        self.items.iter().chain(&self.gradients).any(|item| holds(item, offset))
    }
}

/// Indexes a spec, whatever mistakes it and the files that it uses have. It fails only if the text is too large to read.
pub fn index(path: &Path, text: &str, loader: &dyn Loader) -> Result<Index, Diagnostics> {
    let loader = Repairing { loader, files: RefCell::default() };
    let text = loader.repair(path, text).map_err(|why| Diagnostics::unreadable(path.into(), why))?;
    let (program, _) = Program::load_partly(&[(path, &text)], &loader)?;
    let Resolver { mut index, .. } = Resolver::run(&program, &survey::types(&program));
    index.files = files(program);

    // So far all is in terms of the repaired texts.
    let (mut typed, mut repairs) = (loader.files.into_inner(), Vec::new());
    for file in &mut index.files {
        let (text, repair) = typed.remove(&file.path).filter(|_| !file.is_library).unzip();
        file.text = text.unwrap_or_else(|| std::mem::take(&mut file.text));
        repairs.push(repair.unwrap_or_default());
    }
    let restore = |file: FileId, start: &mut usize, end: &mut usize| {
        (*start, *end) = (repairs[file.0].original(*start), repairs[file.0].original(*end));
    };
    let routes = index.files.iter_mut().flat_map(|file| &mut file.reached_by);
    for span in index.symbols.iter_mut().flat_map(|symbol| &mut symbol.span).chain(routes) {
        restore(span.file, &mut span.start, &mut span.end);
    }
    let scopes = index.symbols.iter_mut().flat_map(|symbol| &mut symbol.scopes);
    let items = index.items.iter_mut().chain(&mut index.gradients);
    for range in scopes.chain(index.references.iter_mut().map(|(range, _)| range)).chain(items) {
        restore(FileId(0), &mut range.start, &mut range.end);
    }
    index.references.retain(|(range, _)| !range.is_empty());
    for symbol in index.symbols.iter_mut().filter(|symbol| symbol.kind != Kind::File) {
        if let Some(span) = symbol.span {
            symbol.comment = comment(&index.files[span.file.0].text, span.start);
        }
    }
    Ok(index)
}

/// The comment of the name at an offset. A line's comments are for its first name, or for all those of a `let`.
fn comment(text: &str, offset: usize) -> String {
    const LONGEST_LEAD: usize = 200;
    let start = text.as_bytes()[..offset].iter().rev().take(LONGEST_LEAD).position(|&byte| byte == b'\n');
    let Some(start) = start.map(|back| offset - back).or((offset < LONGEST_LEAD).then_some(0)) else {
        return String::new();
    };
    let lead = text[start..offset].trim();
    let is_pattern = (lead.starts_with("let") || lead.starts_with("var")) && !lead.contains(['=', ':']);
    if !is_pattern && !lead.chars().all(|c| c.is_ascii_alphabetic() || c == ' ') {
        return String::new();
    }
    let words = |comment: &str| {
        let comment = comment.trim_start_matches('/');
        comment.strip_prefix(' ').unwrap_or(comment).trim_end().to_owned()
    };
    let above = text[..start].lines().rev().map_while(|line| line.trim().strip_prefix("//"));
    let mut lines: Vec<String> = above.map(words).collect();
    lines.reverse();
    if lines.is_empty() {
        let rest = text[offset..].lines().next().unwrap_or_default();
        lines.extend(rest.split_once("//").filter(|(code, _)| !code.contains('"')).map(|(_, beside)| words(beside)));
    }
    lines.join("\n")
}

/// Repairs each file that it reads.
struct Repairing<'a> {
    loader: &'a dyn Loader,
    /// By path, the text as it was typed and its repair.
    files: RefCell<HashMap<PathBuf, (String, Repaired)>>,
}

impl Repairing<'_> {
    fn repair(&self, path: &Path, text: &str) -> io::Result<String> {
        if text.len() > limits::FILE_BYTES {
            return Err(io::Error::other(limits::file_too_large()));
        }
        let typed = Source::new(path, text).text;
        let mut repaired = Repaired::new(&typed);
        let text = std::mem::take(&mut repaired.text);
        self.files.borrow_mut().insert(path.to_owned(), (typed, repaired));
        Ok(text)
    }
}

impl Loader for Repairing<'_> {
    fn read(&self, path: &Path) -> io::Result<String> {
        self.repair(path, &self.loader.read(path)?)
    }

    fn library(&self, name: &str) -> Option<&str> {
        self.loader.library(name)
    }
}
