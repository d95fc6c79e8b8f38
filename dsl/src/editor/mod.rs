//! What the language server needs to know of a spec. This is not a stable interface.
//!
//! The spec that is asked about is the first of the files in each answer. Spans are bytes of [`File::text`].

mod body;
mod index;
mod items;
mod keywords;
mod resolver;

use std::path::{Path, PathBuf};

pub use index::{Index, Kind, Symbol, index};
pub use keywords::{ITEM_KEYWORDS, inner_keywords};

use crate::check::survey;
pub use crate::diagnostic::Error;
use crate::program::{Origin, Program};
pub use crate::source::{FileId, Span};
use crate::{Diagnostics, Loader};

/// A spec, or a file that it reaches through `use`.
#[non_exhaustive]
pub struct File {
    /// Its path, or its name in the loader's library.
    pub path: PathBuf,
    /// Whether it came from that library.
    pub is_library: bool,
    /// With no byte order mark, and `\n` for every kind of line ending.
    pub text: String,
    /// The path in the spec's own `use` line that leads here, directly or not.
    pub reached_by: Option<Span>,
}

/// What is wrong with a spec and the files that it uses.
#[non_exhaustive]
pub struct Report {
    /// By [`FileId`].
    pub files: Vec<File>,
    /// The mistakes that compiling it gives.
    pub errors: Vec<Error>,
    /// The warnings that compiling it gives, and the unknown names in its `fn`s that nothing calls.
    pub warnings: Vec<Error>,
}

/// Checks a spec. It fails only if the text is too large to read.
pub fn diagnose(path: &Path, text: &str, loader: &dyn Loader) -> Result<Report, Diagnostics> {
    let (program, errors) = Program::load_partly(&[(path, text)], loader)?;
    let (mut errors, mut warnings) = (errors.into_vec(), Vec::new());
    if errors.is_empty() {
        let findings = survey::findings(&program);
        (errors, warnings) = (findings.0.into_vec(), findings.1.into_vec());
        let unknown = resolver::Resolver::run(&program, &survey::Types::new()).unknown.into_vec();
        let start = |error: &Error| (error.span.file, error.span.start);
        warnings.extend(unknown.into_iter().filter(|name| errors.iter().all(|error| start(error) != start(name))));
    }
    Ok(Report { files: files(program), errors, warnings })
}

fn files(program: Program) -> Vec<File> {
    // A file is loaded after the first one that uses it, so one pass finds every route.
    let mut routes = vec![None; program.files.len()];
    for (user, file) in program.files.iter().enumerate() {
        for &(line, used) in file.use_lines.iter().filter(|(_, used)| used.0 > user) {
            routes[used.0] = routes[used.0].or(routes[user]).or(Some(line));
        }
    }
    let parts = program.files.iter().zip(program.sources).zip(routes);
    let files = parts.map(|((file, source), reached_by)| File {
        path: source.path,
        is_library: matches!(file.origin, Origin::Library(_)),
        text: source.text,
        reached_by,
    });
    files.collect()
}
