//! A cursor over pest's pairs, which hides punctuation.

use std::iter::Peekable;

use pest::iterators::{Pair, Pairs};

use super::Name;
use super::complaint::spelling;
use super::parse::Rule;
use crate::source::{FileId, Span};

/// A matched rule, whose parts are taken from left to right.
pub struct Node<'a> {
    pub rule: Rule,
    /// It can end in spaces and comments if the rule's last part is optional.
    pub span: Span,
    input: &'a str,
    parts: Peekable<Pairs<'a, Rule>>,
}

impl<'a> Node<'a> {
    pub fn new(pair: Pair<'a, Rule>, file: FileId) -> Self {
        let span = Span { file, start: pair.as_span().start(), end: pair.as_span().end() };
        Self { rule: pair.as_rule(), span, input: pair.get_input(), parts: pair.into_inner().peekable() }
    }

    pub fn text(&self) -> &'a str {
        &self.input[self.span.range()]
    }

    /// The next part, if it is of this rule.
    pub fn maybe(&mut self, rule: Rule) -> Option<Self> {
        while self.parts.next_if(|pair| pair.as_rule() != rule && spelling(pair.as_rule()).is_some()).is_some() {}
        let pair = self.parts.next_if(|pair| pair.as_rule() == rule)?;
        Some(Self::new(pair, self.span.file))
    }

    /// The next part, which the grammar promises.
    pub fn part(&mut self) -> Self {
        self.next().unwrap_or_else(|| unreachable!("the grammar gives {:?} another part", self.rule))
    }

    /// Builds each of the next parts that are of this rule.
    pub fn each<T>(&mut self, rule: Rule, build: impl FnMut(Self) -> T) -> Vec<T> {
        std::iter::from_fn(|| self.maybe(rule)).map(build).collect()
    }

    pub fn name(self) -> Name {
        Name { text: self.text().to_owned(), span: self.span }
    }

    /// The `///` lines directly above, if this node starts its line.
    pub fn doc(&self) -> String {
        let before = self.input[..self.span.start].trim_end_matches([' ', '\t']);
        let above = before.strip_suffix('\n').unwrap_or_default().rsplit('\n');
        let mut lines: Vec<&str> = above
            .map_while(|line| line.trim().strip_prefix("///").filter(|text| !text.starts_with('/')))
            .map(|text| text.strip_prefix(' ').unwrap_or(text))
            .collect();
        lines.reverse();
        lines.join("\n")
    }
}

impl Iterator for Node<'_> {
    type Item = Self;

    fn next(&mut self) -> Option<Self> {
        let pair = self.parts.find(|pair| spelling(pair.as_rule()).is_none())?;
        Some(Self::new(pair, self.span.file))
    }
}
