//! Mistakes in specs: how they are described, gathered and shown.

use std::fmt;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::limits;
use crate::source::{Source, Span};

/// One mistake in a spec, or a warning about it. `Display` shows it with an excerpt and a hint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What is wrong, in one line.
    pub message: String,
    /// The file that has the mistake.
    pub path: PathBuf,
    /// Its line and column, counted from 1; `None` if the file could not be read.
    pub position: Option<(usize, usize)>,
    rendered: String,
}

/// The mistakes in some specs: at least one. `Display` shows them all.
#[derive(Clone, PartialEq, Eq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// The mistakes, in the order of the text.
    pub fn as_slice(&self) -> &[Diagnostic] {
        &self.0
    }

    /// A mistake that a later stage finds in the IR, which knows lines but not their text.
    #[doc(hidden)]
    pub fn on_line(file: &str, line: usize, message: String, hint: &str) -> Self {
        let rendered = format!("error: {message}\n --> {file}:{line}\n  = help: {hint}");
        Self(vec![Diagnostic { rendered, message, path: file.into(), position: Some((line, 1)) }])
    }

    pub(crate) fn unreadable(path: PathBuf, why: impl fmt::Display) -> Self {
        let message = format!("cannot read {}: {why}", path.display());
        Self(vec![Diagnostic { rendered: format!("error: {message}"), message, path, position: None }])
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<&str> = self.0.iter().map(|diagnostic| diagnostic.rendered.as_str()).collect();
        f.write_str(&rendered.join("\n\n"))?;
        if self.0.len() == limits::ERRORS {
            write!(f, "\n\nnote: gk stops after {} errors", limits::ERRORS)?;
        }
        Ok(())
    }
}

/// The same as `Display`, so that `unwrap` and a `main` that returns this stay readable.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}

/// A mistake, not yet rendered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Error {
    /// The text that is marked.
    pub span: Span,
    /// What is wrong, in one line.
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// Other places that explain it, each with a label.
    pub notes: Vec<(Span, String)>,
}

impl Error {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), hint: None, notes: Vec::new() }
    }

    /// Says what to do, beside the marked text.
    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Marks another place that explains the mistake.
    pub(crate) fn note(mut self, span: Span, label: impl Into<String>) -> Self {
        self.notes.push((span, label.into()));
        self
    }

    /// Replaces the hint with the known name that is most like `name`, if one is close.
    pub(crate) fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let most = name.len() / 3;
        let near = known.into_iter().filter(|other| *other != name && other.len().abs_diff(name.len()) <= most);
        let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        match near.map(|other| (distance(other), other)).min() {
            Some((distance, other)) if distance <= most => self.hint(format!("did you mean `{other}`?")),
            _ => self,
        }
    }

    fn render(self, level: Level<'static>, sources: &[Source]) -> Diagnostic {
        let mut files = vec![self.span.file];
        for (span, _) in &self.notes {
            if !files.contains(&span.file) {
                files.push(span.file);
            }
        }
        let snippets = files.into_iter().map(|file| {
            let source = &sources[file.0];
            let primary = AnnotationKind::Primary.span(self.span.range()).label(self.hint.as_deref());
            let notes = self.notes.iter().filter(|(span, _)| span.file == file);
            Snippet::source(&source.text)
                .path(source.path.to_string_lossy())
                .annotations((file == self.span.file).then_some(primary))
                .annotations(notes.map(|(span, label)| AnnotationKind::Context.span(span.range()).label(label)))
        });
        let report = Group::with_title(level.primary_title(&self.message)).elements(snippets);
        let rendered = Renderer::plain().render(&[report]);
        let source = &sources[self.span.file.0];
        let position = Some((source.line(self.span.start), source.column(self.span.start)));
        Diagnostic { message: self.message, path: source.path.clone(), position, rendered }
    }
}

/// Proof that a mistake is in the report, so that what depends on it can give up in silence.
#[derive(Clone, Copy, Debug)]
pub struct Reported(());

/// The mistakes found so far.
#[derive(Debug, Default)]
pub struct Errors(Vec<Error>);

impl Errors {
    /// Adds a mistake, unless it is there already: a `fn` is checked at each call.
    pub fn report(&mut self, error: Error) -> Reported {
        if !self.is_full() && !self.0.iter().any(|old| old.span == error.span && old.message == error.message) {
            self.0.push(error);
        }
        Reported(())
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= limits::ERRORS
    }

    /// Fails once there is no room for another mistake.
    pub fn room(&self) -> Result<(), Reported> {
        if self.is_full() { Err(Reported(())) } else { Ok(()) }
    }

    /// Stands for a mistake that an earlier stage reported.
    pub fn earlier(&self) -> Reported {
        debug_assert!(!self.0.is_empty());
        Reported(())
    }

    /// The mistakes as they were reported, for a caller that shows them in its own way.
    pub fn into_vec(self) -> Vec<Error> {
        self.0
    }

    /// Ends a stage, which fails if it found any mistake.
    pub fn finish(mut self, sources: &[Source]) -> Result<(), Diagnostics> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.sort_by_key(|error| error.span);
        Err(Diagnostics(self.0.into_iter().map(|error| error.render(Level::ERROR, sources)).collect()))
    }

    /// The same, for doubts that do not stop a spec from compiling.
    pub fn into_warnings(mut self, sources: &[Source]) -> Vec<Diagnostic> {
        self.0.sort_by_key(|warning| warning.span);
        self.0.into_iter().map(|warning| warning.render(Level::WARNING, sources)).collect()
    }
}

/// A number with its noun, such as "1 index" or "3 indices".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
