//! Error recovery: makes half-typed text parse, so that an editor can still find the names in it.
//!
//! Each item is repaired by itself. Where the grammar stops, this inserts the tokens that close what is open, or else
//! blanks one token, and keeps whichever lets the grammar read furthest. So `let k = f(a,` becomes `let k = f(a, );`.

use pest::Parser;
use pest::error::ErrorVariant;

use super::complaint::{spelling, token_at};
use super::parse::{Grammar, Rule, next_item, offset};
use crate::source::FileId;

/// How many bytes the trials for one item may parse. An item that needs more is blanked.
const ITEM_BUDGET: usize = 1 << 19;
/// The same, for all the items of a file.
const FILE_BUDGET: usize = 1 << 21;
/// How many tokens can be inserted at one place.
const MOST_INSERTED: usize = 24;

/// What to insert, in order of preference, so that each choice brings the end of the item nearer.
const CLOSERS: [Rule; 16] = {
    use Rule::*;
    [
        semicolon,
        close_bracket,
        close_paren,
        close_angle,
        quote,
        open_brace,
        assign,
        close_brace,
        kw_in,
        kw_of,
        equals,
        colon,
        arrow,
        comma,
        open_bracket,
        open_paren,
    ]
};

/// A text that the grammar accepts, and the way back to the one that was typed.
#[derive(Default)]
pub struct Repaired {
    pub text: String,
    items: Vec<Item>,
}

/// How the bytes of one item have moved. Blanking moves nothing.
struct Item {
    typed_start: usize,
    repaired_start: usize,
    insertions: Insertions,
}

/// Where in an item text was inserted and how much, in the order that it was done.
type Insertions = Vec<(usize, usize)>;

impl Repaired {
    pub fn new(text: &str) -> Self {
        let (mut repaired, mut start, mut budget) = (Self::default(), 0, FILE_BUDGET);
        while start < text.len() {
            let end = next_item(text, start + 1).unwrap_or(text.len());
            let allowed = budget.min(ITEM_BUDGET);
            let mut search = Search { budget: allowed };
            let typed = &text[start..end];
            let (item, insertions) = search.repair(typed).unwrap_or_else(|| (blank(typed), Vec::new()));
            budget -= allowed - search.budget;
            repaired.items.push(Item { typed_start: start, repaired_start: repaired.text.len(), insertions });
            repaired.text += &item;
            start = end;
        }
        repaired
    }

    /// Where a byte was in the typed text. One that was inserted gives the place of its insertion.
    pub fn original(&self, offset: usize) -> usize {
        let begun = self.items.partition_point(|item| item.repaired_start <= offset);
        let Some(item) = self.items[..begun].last() else { return offset };
        let undo = |offset: usize, &(at, count): &(usize, usize)| offset - offset.saturating_sub(at).min(count);
        item.typed_start + item.insertions.iter().rev().fold(offset - item.repaired_start, undo)
    }
}

/// Where the grammar stopped, and what it wanted there.
struct Failure {
    at: usize,
    expected: Vec<Rule>,
}

fn failure(text: &str) -> Option<Failure> {
    let error = Grammar::parse(Rule::file, text).err()?;
    let at = offset(&error);
    match error.variant {
        ErrorVariant::ParsingError { positives, .. } => Some(Failure { at, expected: positives }),
        ErrorVariant::CustomError { .. } => Some(Failure { at, expected: Vec::new() }),
    }
}

fn blank(text: &str) -> String {
    text.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect()
}

/// Its methods give `None` once the budget is spent.
struct Search {
    budget: usize,
}

impl Search {
    fn spend(&mut self, text: &str) -> Option<()> {
        self.budget = self.budget.saturating_sub(text.len());
        (self.budget > 0).then_some(())
    }

    fn repair(&mut self, text: &str) -> Option<(String, Insertions)> {
        let (mut item, mut insertions) = (text.to_owned(), Vec::new());
        while let Some(Failure { at, .. }) = failure(&item) {
            self.spend(&item)?;
            let (place, inserted) = match at == item.len() {
                true => (at, self.ending(&item)?),
                false => self.step(&mut item, at)?,
            };
            item.insert_str(place, &inserted);
            insertions.push((place, inserted.len()));
        }
        Some((item, insertions))
    }

    /// What completes an item that stops short. It starts a line, since the item may end in a comment.
    fn ending(&mut self, text: &str) -> Option<String> {
        let mut closed = format!("{text}\n");
        while let Some(Failure { at, mut expected }) = failure(&closed) {
            self.spend(&closed).filter(|()| at == closed.len())?;
            // The last expression of a block is its value, and not the target of an assignment.
            expected.retain(|&rule| rule != Rule::assign);
            closed.extend([closer(&expected), " "]);
        }
        Some(closed.split_off(text.len()))
    }

    /// Gets past a failure: says what to insert and where, or else blanks the token there and inserts nothing.
    fn step(&mut self, text: &mut String, at: usize) -> Option<(usize, String)> {
        let token = token_at(text, FileId(0), at).range();
        let (mut best, mut furthest) = (None, at);
        // No word is reserved, so an unfinished line takes the start of the next for its own, and fails only there.
        let line = text[..at].rfind('\n').map(|end| end + 1).filter(|&start| !text[start..at].trim().is_empty());
        for place in line.into_iter().chain([at]) {
            let (before, after) = text.split_at(place);
            let mut closers = String::new();
            for _ in 0..MOST_INSERTED {
                for inserted in [closers.clone(), format!("{closers}, "), format!("{closers}_ ")] {
                    let reach = self.reach(&format!("{before} {inserted}{after}"))?.saturating_sub(inserted.len() + 1);
                    if reach >= text.len() {
                        return Some((place, format!(" {inserted}")));
                    } else if reach > furthest {
                        (best, furthest) = (Some((place, format!(" {inserted}"))), reach);
                    }
                }
                let closed = format!("{before} {closers}");
                self.spend(&closed)?;
                let Some(next) = failure(&closed).filter(|next| next.at == closed.len()) else { break };
                closers.extend([closer(&next.expected), " "]);
            }
        }
        let mut blanked = text.clone();
        blanked.replace_range(token.clone(), &" ".repeat(token.len()));
        if best.is_none() || self.reach(&blanked)? > furthest {
            (*text, best) = (blanked, None);
        }
        Some(best.unwrap_or_default())
    }

    /// How far the grammar reads.
    fn reach(&mut self, text: &str) -> Option<usize> {
        self.spend(text)?;
        Some(failure(text).map_or(text.len(), |failure| failure.at))
    }
}

/// The token to insert where the grammar wants one of these. `_` serves as a name, a type and an expression.
fn closer(expected: &[Rule]) -> &'static str {
    match CLOSERS.into_iter().find(|rule| expected.contains(rule)) {
        Some(rule) => spelling(rule).unwrap_or("="),
        None if expected.contains(&Rule::path) => "\"\"",
        None => "_",
    }
}
