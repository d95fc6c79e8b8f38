//! Runs the grammar, and words its complaints.

use pest::error::{ErrorVariant, InputLocation};
use pest::iterators::Pairs;
use pest::{Parser, Token};

use super::Item;
use super::item::item;
use super::node::Node;
use crate::diagnostic::{Error, Errors};
use crate::limits;
use crate::source::{FileId, Span};

#[derive(pest_derive::Parser)]
#[grammar = "syntax/grammar.pest"]
struct Grammar;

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

fn offset(failure: &pest::error::Error<Rule>) -> usize {
    match failure.location {
        InputLocation::Pos(at) | InputLocation::Span((at, _)) => at,
    }
}

/// The first line at or after `from` that looks like the start of an item.
fn next_item(text: &str, from: usize) -> Option<usize> {
    let starts_item = |at| ["use ", "fn ", "op ", "private ", "grad "].iter().any(|word| text[at..].starts_with(word));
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

fn too_deep(span: Span) -> Error {
    Error::new(span, format!("brackets, blocks and operators nest more than {} deep", limits::SYNTAX_DEPTH))
        .hint("name a part with `let`")
}

/// The word or the character at an offset.
fn token_at(text: &str, file: FileId, start: usize) -> Span {
    let rest = &text[start..];
    let word = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
    Span { file, start, end: start + word.max(rest.chars().next().map_or(0, char::len_utf8)) }
}

fn explain(failure: &ErrorVariant<Rule>, text: &str, token: Span) -> Error {
    // pest's only other error is that its stack ran low.
    let ErrorVariant::ParsingError { positives: rules, .. } = failure else { return too_deep(token) };
    let word = &text[token.range()];
    let found = match word {
        "" => "the end of the file".to_owned(),
        "\n" => "the end of the line".to_owned(),
        "\"" | "'" | "\\" => format!("`{word}`"),
        _ => format!("`{}`", word.chars().take(40).flat_map(char::escape_debug).collect::<String>()),
    };
    let error = Error::new(token, format!("expected {}, found {found}", expectation(rules)));
    let before = text[..token.start].trim_end();
    let ends_line = text[before.len()..token.start].contains('\n');
    let previous = before.rsplit('\n').next().unwrap_or_default();
    if rules.contains(&Rule::semicolon) && ends_line && !previous.contains("//") {
        let end = Span { start: before.len(), end: before.len(), ..token };
        Error::new(end, format!("expected `;`, found {found}")).hint("add `;` here")
    } else if text[token.start..].starts_with("/*") || word == "#" {
        error.hint("a comment starts with `//`")
    } else if rules.contains(&Rule::escape) {
        error.hint(r#"a message is one line, whose escapes are \", \\, \n, \t, {{ and }}"#)
    } else if !word.is_ascii() {
        error.hint("only comments and messages can hold characters outside ASCII")
    } else if rules.contains(&Rule::item) || rules.contains(&Rule::EOI) {
        error.suggest(word, ["use", "fn", "op", "private", "grad"])
    } else if rules.contains(&Rule::assign) {
        let keywords = ["let", "var", "require", "tune", "scratch", "grid", "for", "mask"];
        match word {
            ";" => error.hint("a block's value has no `;` after it"),
            _ => error.suggest(previous.trim_start(), keywords),
        }
    } else {
        error
    }
}

/// What could have come next, leaving out the many ways to continue an expression if there is anything else.
fn expectation(rules: &[Rule]) -> String {
    use Rule::*;
    let continues = rules.contains(&operator);
    let mut phrases = Vec::new();
    for &rule in rules {
        let phrase = match rule {
            operator | kw_as | or_absent | field | open_paren | open_bracket | kw_else if continues => continue,
            item | EOI => "`use`, `fn`, `op` or `grad`".to_owned(),
            statement => "a statement".to_owned(),
            expr | operand | optional | outside | negation => "an expression".to_owned(),
            elem => "a type".to_owned(),
            param | fn_param => "a parameter".to_owned(),
            outputs | fresh => "a name and its type, as in `output: T[N]`".to_owned(),
            axis | range | ranges => "a coordinate, as in `i in N`".to_owned(),
            grad_line => "`d(input) = ..`".to_owned(),
            path => "a file name in quotes".to_owned(),
            assign => "`=`".to_owned(),
            text | escape | hole => continue,
            _ => spelling(rule).map_or("a name".to_owned(), |token| format!("`{token}`")),
        };
        if !phrases.contains(&phrase) {
            phrases.push(phrase);
        }
    }
    match phrases.split_last() {
        None => "an operator".to_owned(),
        Some((only, [])) => only.clone(),
        Some((final_one, others)) => format!("{} or {final_one}", others.join(", ")),
    }
}

/// The text of a keyword or a punctuation mark.
pub fn spelling(rule: Rule) -> Option<&'static str> {
    use Rule::*;
    Some(match rule {
        arrow => "->",
        close_angle => ">",
        close_brace => "}",
        close_bracket => "]",
        close_paren => ")",
        colon => ":",
        comma => ",",
        dots => "..",
        equals => "=",
        open_angle => "<",
        open_brace => "{",
        open_bracket => "[",
        open_paren => "(",
        or_absent => "??",
        question => "?",
        quote => "\"",
        semicolon => ";",
        kw_as => "as",
        kw_axes => "axes",
        kw_by => "by",
        kw_d => "d",
        kw_else => "else",
        kw_fn => "fn",
        kw_for => "for",
        kw_grad => "grad",
        kw_grid => "grid",
        kw_if => "if",
        kw_in => "in",
        kw_let => "let",
        kw_like => "like",
        kw_mask => "mask",
        kw_of => "of",
        kw_op => "op",
        kw_require => "require",
        kw_scratch => "scratch",
        kw_tune => "tune",
        kw_use => "use",
        kw_where => "where",
        _ => return None,
    })
}
