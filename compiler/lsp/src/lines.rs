//! Converts between the compiler's byte offsets and the protocol's lines and UTF-16 columns.

use line_index::{LineIndex, TextSize, WideEncoding};
use lsp_types::{Position, Range};

/// The lines of a text as the compiler has it: with no byte order mark, and `\n` for every kind of line ending.
pub struct Lines<'a> {
    text: &'a str,
    index: LineIndex,
    /// Whether the editor's text starts with a byte order mark, which takes a column of the first line.
    has_mark: bool,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, has_mark: bool) -> Self {
        Self { text, index: LineIndex::new(text), has_mark }
    }

    pub fn range(&self, bytes: std::ops::Range<usize>) -> Range {
        Range::new(self.position(bytes.start), self.position(bytes.end))
    }

    fn position(&self, offset: usize) -> Position {
        let offset = TextSize::new(self.text.floor_char_boundary(offset) as u32);
        let wide = self.index.try_line_col(offset).and_then(|place| self.index.to_wide(WideEncoding::Utf16, place));
        wide.map_or_else(Position::default, |wide| Position::new(wide.line, wide.col + self.mark_width(wide.line)))
    }

    /// A position past the end of its line or of the text means that end, as the protocol says.
    pub fn offset(&self, Position { line, character }: Position) -> usize {
        let Some(bytes) = self.index.line(line) else { return self.text.len() };
        let (text, column) = (self.text[bytes].trim_end_matches('\n'), character.saturating_sub(self.mark_width(line)));
        let mut width = 0;
        let within = text.find(|c: char| {
            width += c.len_utf16();
            width > column as usize
        });
        usize::from(bytes.start()) + within.unwrap_or(text.len())
    }

    fn mark_width(&self, line: u32) -> u32 {
        u32::from(self.has_mark && line == 0)
    }
}
