//! Formatting, as edits of only the lines that change, so that a cursor or a mark on any other line stays put.

use std::time::Duration;

use lsp_types::{DocumentFormattingParams, Position, Range, TextEdit};
use similar::{DiffTag, TextDiff};

use crate::workspace::Workspace;

/// After this long, the diff settles for larger edits.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// A spec that has a syntax error is left as it is.
pub fn format(workspace: &Workspace, params: DocumentFormattingParams) -> Option<Vec<TextEdit>> {
    let document = workspace.documents.get(&params.text_document.uri)?;
    let formatted = gk_dsl::format(&document.path, &document.text).ok()?;
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&document.text, &formatted);
    let (old, new) = (diff.old_slices(), diff.new_slices());
    // The place after the first lines of the text. The last line may have no ending.
    let after = |count: usize| match old[..count].last() {
        Some(last) if !last.ends_with(['\n', '\r']) => {
            Position::new(count as u32 - 1, last.encode_utf16().count() as u32)
        }
        _ => Position::new(count as u32, 0),
    };
    // Each edit starts where the step before it ended.
    let (mut edits, mut from, mut to) = (Vec::new(), 0, 0);
    for step in diff.ops() {
        let (removed, added) = (from..from + step.old_range().len(), to..to + step.new_range().len());
        (from, to) = (removed.end, added.end);
        if step.tag() != DiffTag::Equal {
            edits.push(TextEdit::new(Range::new(after(removed.start), after(removed.end)), new[added].concat()));
        }
    }
    Some(edits)
}
