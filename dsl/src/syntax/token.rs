//! A file as a list of tokens, each with what the grammar knows of its place.

use std::ops::Range;

use pest::Parser;
use pest::iterators::Pair;

use super::parse::{Grammar, Rule};

/// A word, a mark or a quoted text. Between two tokens there is only white space and comments.
pub struct Token {
    pub rule: Rule,
    pub range: Range<usize>,
    /// The rule that it is a part of, and the one around that.
    pub parents: [Rule; 2],
    /// Where the second of those starts. For the brace of a block, that is the statement or item that has the block.
    pub owner: usize,
    /// The outermost rule that starts with it.
    pub starts: Rule,
}

/// The tokens of a text that [`super::parse`] accepts, which also bounds the recursion here.
pub fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let items = Grammar::parse(Rule::file, text).into_iter().flatten().filter(|pair| pair.as_rule() == Rule::item);
    items.for_each(|item| collect(item, &mut vec![(Rule::file, usize::MAX)], &mut tokens));
    tokens
}

fn collect(pair: Pair<'_, Rule>, around: &mut Vec<(Rule, usize)>, tokens: &mut Vec<Token>) {
    let (rule, range) = (pair.as_rule(), pair.as_span().start()..pair.as_span().end());
    let parts = pair.into_inner();
    if !parts.is_empty() && !matches!(rule, Rule::message | Rule::field) {
        around.push((rule, range.start));
        parts.for_each(|part| collect(part, around, tokens));
        around.pop();
    } else if let [.., (outer, owner), (inner, _)] = around[..] {
        let starts = around.iter().find(|(_, start)| *start == range.start).map_or(rule, |(rule, _)| *rule);
        tokens.push(Token { rule, range, parents: [inner, outer], owner, starts });
    }
}
