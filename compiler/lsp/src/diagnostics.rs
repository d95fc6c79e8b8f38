//! Checks the open specs, and works out which diagnostics the editor has yet to be sent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gk_dsl::editor::{self, Error, File, FileId, Span};
use lsp_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, Location, PublishDiagnosticsParams, Range, Url,
};

use crate::workspace::{Document, Workspace, file_of};

#[derive(Default)]
pub struct Publisher {
    /// By open spec. One that is missing must be checked again.
    checks: BTreeMap<Url, Check>,
    /// What the editor shows in each file.
    shown: BTreeMap<Url, Vec<Diagnostic>>,
}

/// The result of checking one spec.
struct Check {
    /// Each with the file to show it in.
    found: Vec<(Url, Diagnostic)>,
    /// The other files that the result depends on.
    inputs: BTreeSet<PathBuf>,
}

impl Publisher {
    /// Forgets what was found in a spec, and in those that use it.
    pub fn invalidate(&mut self, changed: &Url) {
        let file = file_of(changed);
        self.checks
            .retain(|uri, check| uri != changed && file.as_ref().is_none_or(|file| !check.inputs.contains(file)));
    }

    pub fn invalidate_all(&mut self) {
        self.checks.clear();
    }

    /// The diagnostics of each spec that had to be checked, and of each other file where they have changed.
    pub fn update(&mut self, workspace: &Workspace) -> Vec<PublishDiagnosticsParams> {
        let stale: Vec<_> = workspace.documents.values().filter(|open| !self.checks.contains_key(&open.uri)).collect();
        self.checks.extend(stale.iter().map(|document| (document.uri.clone(), check(workspace, document))));

        let files = self.shown.keys().chain(workspace.documents.keys());
        let mut wanted: BTreeMap<_, _> = files.map(|uri| (uri.clone(), Vec::new())).collect();
        for (uri, diagnostic) in self.checks.values().flat_map(|check| &check.found) {
            merge(wanted.entry(uri.clone()).or_default(), diagnostic);
        }
        let mut updates = Vec::new();
        for (uri, diagnostics) in wanted {
            let shown = self.shown.remove(&uri).unwrap_or_default();
            if shown != diagnostics || stale.iter().any(|document| document.uri == uri) {
                let version = workspace.documents.get(&uri).map(|document| document.version);
                updates.push(PublishDiagnosticsParams::new(uri.clone(), diagnostics.clone(), version));
            }
            self.shown.extend((!diagnostics.is_empty()).then_some((uri, diagnostics)));
        }
        updates
    }
}

/// Several specs can find one mistake in a file that they use. If any of them calls it an error, it is one.
fn merge(all: &mut Vec<Diagnostic>, new: &Diagnostic) {
    let title = |diagnostic: &Diagnostic| diagnostic.message.lines().next().map(str::to_owned);
    match all.iter_mut().find(|old| old.range == new.range && title(old) == title(new)) {
        Some(old) if old.severity != Some(DiagnosticSeverity::ERROR) => *old = new.clone(),
        Some(_) => {}
        None => all.push(new.clone()),
    }
}

fn check(workspace: &Workspace, document: &Document) -> Check {
    let (loader, mut found) = (workspace.loader(), Vec::new());
    match editor::diagnose(&document.path, &document.text, &loader) {
        Ok(report) => {
            let placer = Placer { workspace, document, files: &report.files };
            found.extend(report.errors.iter().flat_map(|error| placer.place(error, DiagnosticSeverity::ERROR)));
            found.extend(report.warnings.iter().flat_map(|doubt| placer.place(doubt, DiagnosticSeverity::WARNING)));
        }
        Err(unreadable) => {
            let start = Location::new(document.uri.clone(), Range::default());
            let messages = unreadable.as_slice().iter().map(|error| error.message.clone());
            found.extend(messages.map(|text| diagnostic(start.clone(), DiagnosticSeverity::ERROR, text, Vec::new())));
        }
    }
    Check { found, inputs: loader.asked_for.into_inner() }
}

/// Decides where the mistakes of one check are shown.
struct Placer<'a> {
    workspace: &'a Workspace<'a>,
    document: &'a Document,
    files: &'a [File],
}

impl Placer<'_> {
    /// A mistake is shown where it is. One in a used file is also shown at the call or the `use` that leads there.
    fn place(&self, error: &Error, severity: DiagnosticSeverity) -> Vec<(Url, Diagnostic)> {
        let file = &self.files[error.span.file.0];
        let message = error.hint.as_ref().map_or(error.message.clone(), |hint| format!("{}\n{hint}", error.message));
        let notes = error.notes.iter().map(|(span, label)| (*span, label.as_str()));
        let mut placed = Vec::new();
        if !file.is_library {
            let related = self.related(notes.clone());
            placed.extend(self.locate(error.span).map(|at| diagnostic(at, severity, message.clone(), related)));
        }
        if error.span.file != FileId(0) {
            let lead = notes.clone().map(|(span, _)| span).find(|span| span.file == FileId(0)).or(file.reached_by);
            let others = notes.filter(|(span, _)| Some(*span) != lead);
            let related = self.related([(error.span, error.message.as_str())].into_iter().chain(others));
            let line = file.text.bytes().take(error.span.start).filter(|&byte| byte == b'\n').count() + 1;
            let message = format!("{}:{line}: {message}", file.path.file_name().unwrap_or_default().display());
            placed.extend(lead.and_then(|span| self.locate(span)).map(|at| diagnostic(at, severity, message, related)));
        }
        placed
    }

    fn related<'a>(&self, notes: impl Iterator<Item = (Span, &'a str)>) -> Vec<DiagnosticRelatedInformation> {
        let note = |(span, label): (Span, &str)| {
            Some(DiagnosticRelatedInformation { location: self.locate(span)?, message: label.to_owned() })
        };
        notes.filter_map(note).collect()
    }

    fn locate(&self, span: Span) -> Option<Location> {
        self.workspace.locate(self.document, self.files, span)
    }
}

fn diagnostic(
    Location { uri, range }: Location,
    severity: DiagnosticSeverity,
    message: String,
    related: Vec<DiagnosticRelatedInformation>,
) -> (Url, Diagnostic) {
    let (severity, source) = (Some(severity), Some("gk".to_owned()));
    let related_information = (!related.is_empty()).then_some(related);
    (uri, Diagnostic { range, severity, source, message, related_information, ..Default::default() })
}
