//! Completion of names, keywords and the paths in `use` lines.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use gk_dsl::editor::{self, Index, Kind, Symbol};
use lsp_types::{
    CompletionItem, CompletionItemKind, CompletionParams, CompletionResponse, Documentation, MarkupContent, MarkupKind,
    TextEdit,
};

use crate::workspace::{Cursor, Workspace};

/// What the cursor is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Code,
    /// A comment, or the words of a message.
    Prose,
    /// The path of a `use` line, which starts at this byte of the line.
    Path(usize),
}

pub fn complete(workspace: &Workspace, params: CompletionParams) -> Option<CompletionResponse> {
    let cursor = workspace.cursor(&params.text_document_position)?;
    let before = &cursor.index.files[0].text[..cursor.offset];
    let line = before.rsplit('\n').next().unwrap_or_default();
    let stem = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_number = before[stem.len()..].starts_with(|c: char| c.is_ascii_digit());
    let items = match context(line) {
        Context::Path(start) => paths(workspace, &cursor, &line[start..]),
        // Typing a quote asks for completion, which is of no use after the one that closes a path or a message.
        Context::Code if !is_number && !line.ends_with('"') => words(&cursor.index, stem.len()),
        Context::Code | Context::Prose => Vec::new(),
    };
    Some(CompletionResponse::Array(items))
}

/// Reads a line up to the cursor. Neither a comment nor a quoted text can span lines.
fn context(line: &str) -> Context {
    let (mut context, mut in_hole, mut chars) = (Context::Code, false, line.char_indices().peekable());
    while let Some((at, c)) = chars.next() {
        match (context, c, chars.peek().map(|&(_, next)| next)) {
            (Context::Code, '/', Some('/')) => return Context::Prose,
            (Context::Code, '"', _) if line[..at].trim_end().ends_with("use") => context = Context::Path(at + 1),
            (Context::Code, '"', _) => context = Context::Prose,
            (Context::Code, '}', _) if in_hole => (context, in_hole) = (Context::Prose, false),
            (Context::Prose, '\\', _) | (Context::Prose, '{', Some('{')) => drop(chars.next()),
            (Context::Prose, '{', _) => (context, in_hole) = (Context::Code, true),
            (_, '"', _) => context = Context::Code,
            _ => {}
        }
    }
    context
}

/// The names that can start at an offset, innermost first, and then the keywords.
fn words(index: &Index, offset: usize) -> Vec<CompletionItem> {
    let (mut items, mut seen, is_in_item) = (Vec::new(), HashSet::new(), index.is_in_item(offset));
    if is_in_item {
        // A value does not hide a function or an op of its name.
        let namespace = |symbol: &Symbol| matches!(symbol.kind, Kind::Function | Kind::Op).then_some(symbol.kind);
        items.extend(index.in_scope(offset).filter(|symbol| seen.insert((&symbol.name, namespace(symbol)))).map(name));
    }
    let keywords = if is_in_item { editor::inner_keywords() } else { editor::ITEM_KEYWORDS.into() };
    // `float` is both a type and a class.
    let keywords = keywords.into_iter().filter(|word| seen.iter().all(|(name, _)| name != word));
    items.extend(keywords.map(|word| item(word, CompletionItemKind::KEYWORD)));
    for (rank, item) in items.iter_mut().enumerate() {
        item.sort_text = Some(format!("{rank:06}"));
    }
    items
}

fn name(symbol: &Symbol) -> CompletionItem {
    let kind = match symbol.kind {
        Kind::Op | Kind::Function => CompletionItemKind::FUNCTION,
        Kind::Type => CompletionItemKind::TYPE_PARAMETER,
        Kind::Size | Kind::Constant => CompletionItemKind::CONSTANT,
        _ => CompletionItemKind::VARIABLE,
    };
    let comment = MarkupContent { kind: MarkupKind::Markdown, value: symbol.comment.clone() };
    let documentation = (!symbol.comment.is_empty()).then_some(Documentation::MarkupContent(comment));
    CompletionItem { detail: Some(symbol.signature.clone()), documentation, ..item(&symbol.name, kind) }
}

/// The specs in the folder that a path has named so far. If it has named none, the shipped ones are among them.
fn paths(workspace: &Workspace, cursor: &Cursor, typed: &str) -> Vec<CompletionItem> {
    let (folder, stem) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries = cursor.document.path.parent().and_then(|own| fs::read_dir(own.join(folder)).ok());
    let others = entries.into_iter().flatten().flatten().filter(|entry| entry.path() != cursor.document.path);
    let mut names: BTreeSet<_> = others.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.ends_with(".gk"));
    if folder.is_empty() {
        names.extend(workspace.shipped.specs.iter().map(|(name, _)| (*name).to_owned()));
    }
    // An editor would replace only the last word, and a file's name can have several.
    let range = cursor.document.lines(&cursor.index.files[0]).range(cursor.offset - stem.len()..cursor.offset);
    let path = |name: String| CompletionItem {
        text_edit: Some(TextEdit::new(range, name.clone()).into()),
        ..item(&name, CompletionItemKind::FILE)
    };
    names.into_iter().map(path).collect()
}

fn item(label: &str, kind: CompletionItemKind) -> CompletionItem {
    CompletionItem { label: label.to_owned(), kind: Some(kind), ..Default::default() }
}
