//! The formatter. It sets indentation and spacing, and keeps every token, comment and line break.

use std::collections::HashMap;
use std::path::Path;

use crate::diagnostic::{Diagnostics, Errors};
use crate::limits;
use crate::source::{FileId, Source};
use crate::syntax::{self, Rule, Token};

const INDENT: usize = 4;

/// Formats the text of a spec, which need only be free of syntax errors. `path` names it in messages.
///
/// Lines end as the first one does, in LF or in CRLF.
pub fn format(path: &Path, text: &str) -> Result<String, Diagnostics> {
    if text.len() > limits::FILE_BYTES {
        return Err(Diagnostics::unreadable(path.into(), limits::file_too_large()));
    }
    let (sources, mut errors) = ([Source::new(path, text)], Errors::default());
    syntax::parse(&sources[0].text, FileId(0), &mut errors);
    errors.finish(&sources)?;
    let formatted = Printer::default().file(&sources[0].text);
    let is_crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    Ok(if is_crlf { formatted.replace('\n', "\r\n") } else { formatted })
}

#[derive(Default)]
struct Printer {
    out: String,
    /// The indentation of the line being written.
    indent: usize,
    /// For each open bracket, the indentation of a line that starts by closing it.
    open: Vec<usize>,
    /// The indentation of each token's line, by where the token starts.
    lines: HashMap<usize, usize>,
}

impl Printer {
    fn file(mut self, text: &str) -> String {
        let tokens = syntax::tokens(text);
        let mut previous: Option<&Token> = None;
        for token in &tokens {
            let gap = &text[previous.map_or(0, |previous| previous.range.end)..token.range.start];
            match previous {
                Some(previous) if !gap.contains('\n') => self.out.extend(spaced(previous, token).then_some(' ')),
                _ => self.break_line(gap, previous, token),
            }
            self.token(token, &text[token.range.clone()]);
            previous = Some(token);
        }
        // With a line break added, the last line of the gap is empty, as it is before a token.
        self.comments(&format!("{}\n", &text[previous.map_or(0, |last| last.range.end)..]), previous, 0);
        if !self.out.is_empty() {
            self.out.push('\n');
        }
        self.out
    }

    fn token(&mut self, token: &Token, text: &str) {
        self.out.push_str(text);
        self.lines.insert(token.range.start, self.indent);
        if closes(token) {
            self.open.pop();
        } else if opens(token) {
            self.open.push(self.level(token));
        }
    }

    /// What an opening bracket's contents are indented from: the first line of a block's header, or else this line.
    fn level(&self, bracket: &Token) -> usize {
        self.lines.get(&bracket.owner).copied().filter(|_| bracket.rule == Rule::open_brace).unwrap_or(self.indent)
    }

    fn break_line(&mut self, gap: &str, previous: Option<&Token>, token: &Token) {
        let inside = self.open.last().map_or(0, |level| level + INDENT);
        let indent = match token.rule {
            _ if closes(token) => inside - INDENT,
            Rule::open_brace => self.level(token),
            Rule::kw_else if token.parents[0] == Rule::conditional => self.indent,
            _ if token.starts == Rule::axis => inside + "grid ".len(),
            _ if matches!(token.starts, Rule::item | Rule::statement | Rule::grad_line) => inside,
            _ if previous.is_some_and(|previous| opens(previous) || separates_list(previous)) => inside,
            _ => inside + INDENT,
        };
        let blank = self.comments(gap, previous, if closes(token) { inside } else { indent });
        self.new_line(blank && !closes(token), indent);
    }

    /// Writes the comments in the text between two tokens, and says whether a blank line should follow them.
    fn comments(&mut self, gap: &str, previous: Option<&Token>, indent: usize) -> bool {
        let mut lines = gap.split('\n').map(str::trim);
        lines.next_back();
        if let Some(trailing) = previous.and_then(|_| lines.next()).filter(|comment| !comment.is_empty()) {
            self.out.extend([" ", trailing]);
        }
        let (mut blank, mut is_first) = (false, previous.is_some_and(opens));
        for line in lines {
            if !line.is_empty() {
                self.new_line(blank, indent);
                self.out.push_str(line);
                is_first = false;
            }
            blank = line.is_empty() && !is_first;
        }
        blank
    }

    fn new_line(&mut self, after_blank: bool, indent: usize) {
        if !self.out.is_empty() {
            self.out.push_str(if after_blank { "\n\n" } else { "\n" });
        }
        self.out.push_str(&" ".repeat(indent));
        self.indent = indent;
    }
}

fn opens(token: &Token) -> bool {
    matches!(token.rule, Rule::open_angle | Rule::open_brace | Rule::open_bracket | Rule::open_paren)
}

fn closes(token: &Token) -> bool {
    matches!(token.rule, Rule::close_angle | Rule::close_brace | Rule::close_bracket | Rule::close_paren)
}

/// Whether this is a comma between the items in some brackets, rather than one inside a statement.
fn separates_list(token: &Token) -> bool {
    token.rule == Rule::comma && !matches!(token.parents[0], Rule::require | Rule::ranges)
}

/// Whether a space goes between two tokens on one line.
fn spaced(left: &Token, right: &Token) -> bool {
    use Rule::*;
    match (left.rule, right.rule) {
        (open_brace, close_brace) => false,
        (open_angle | open_bracket | open_paren | negation | dots, _) => false,
        (_, comma | semicolon | colon | question | field) => false,
        (_, open_angle | close_angle | close_bracket | close_paren) => false,
        (_, open_bracket) => matches!(right.parents[1], list | tune),
        (_, open_paren) => {
            !matches!(right.parents, [arguments | fn_params | params | elem, _] | [names, grad | grad_line])
        }
        _ => true,
    }
}
