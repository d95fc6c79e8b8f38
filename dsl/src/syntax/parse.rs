//! Runs the grammar.

use pest::error::InputLocation;
use pest::iterators::Pairs;
use pest::{Parser, Token};

use super::Item;
use super::complaint::{explain, token_at, too_deep};
use super::item::item;
use super::node::Node;
use crate::diagnostic::{Error, Errors};
use crate::limits;
use crate::source::{FileId, Span};

#[derive(pest_derive::Parser)]
#[grammar = "syntax/grammar.pest"]
pub(super) struct Grammar;

/// The items of a file; none if it has a syntax error.
pub fn parse(text: &str, file: FileId, errors: &mut Errors) -> Vec<Item> {
    match Grammar::parse(Rule::file, text) {
        Ok(pairs) => match check_limits(pairs.clone(), text, file) {
            Ok(()) => return pairs.filter(|p| p.as_rule() == Rule::item).map(|p| item(Node::new(p, file))).collect(),
            Err(error) => errors.report(error),
        },
        Err(first) => {
            // Parsing starts afresh at the next item, to find that one's mistake too.
            let (mut start, mut failure) = (0, first);
            loop {
                let at = start + offset(&failure);
                let reported = errors.report(explain(&failure.variant, text, token_at(text, file, at)));
                let rest = next_item(text, at.max(start + 1)).filter(|_| !errors.is_full());
                match rest.map(|next| (next, Grammar::parse(Rule::file, &text[next..]))) {
                    Some((next, Err(another))) => (start, failure) = (next, another),
                    _ => break reported,
                }
            }
        }
    };
    Vec::new()
}

pub(super) fn offset(failure: &pest::error::Error<Rule>) -> usize {
    match failure.location {
        InputLocation::Pos(at) | InputLocation::Span((at, _)) => at,
    }
}

/// The first line at or after `from` that looks like the start of an item.
pub(super) fn next_item(text: &str, from: usize) -> Option<usize> {
    let starts_item =
        |at| ["use ", "fn ", "op ", "private ", "public ", "grad "].iter().any(|word| text[at..].starts_with(word));
    (from..text.len()).find(|&at| text.as_bytes()[at - 1] == b'\n' && starts_item(at))
}

/// Bounds nesting and names. This does not recurse, and so makes it safe for what follows to.
fn check_limits(pairs: Pairs<'_, Rule>, text: &str, file: FileId) -> Result<(), Error> {
    use Rule::{block, cast, conditional, elem, expr, name, negation, number, operator, optional, outside};
    let nests = |rule| matches!(rule, expr | optional | outside | block | conditional | elem);
    let (mut depth, mut outer, mut start) = (0, Vec::new(), 0);
    for token in pairs.tokens() {
        match token {
            Token::Start { rule: name | number, pos } => start = pos.pos(),
            Token::End { rule: name | number, pos } if pos.pos() - start > limits::WORD_BYTES => {
                let message = format!("a name or a number can have at most {} characters", limits::WORD_BYTES);
                return Err(Error::new(Span { file, start, end: pos.pos() }, message).hint("shorten it"));
            }
            Token::Start { rule, pos } if nests(rule) || matches!(rule, operator | negation | cast) => {
                outer.extend(nests(rule).then_some(depth));
                depth += 1;
                if depth > limits::SYNTAX_DEPTH {
                    return Err(too_deep(token_at(text, file, pos.pos())));
                }
            }
            Token::End { rule, .. } if nests(rule) => depth = outer.pop().unwrap_or_default(),
            _ => {}
        }
    }
    Ok(())
}
