//! Words the grammar's failures.

use pest::error::ErrorVariant;

use super::parse::Rule;
use crate::diagnostic::Error;
use crate::limits;
use crate::source::{FileId, Span};

pub fn too_deep(span: Span) -> Error {
    Error::new(span, format!("brackets, blocks and operators nest more than {} deep", limits::SYNTAX_DEPTH))
        .hint("name a part with `let`")
}

/// The word or the character at an offset.
pub fn token_at(text: &str, file: FileId, start: usize) -> Span {
    let rest = &text[start..];
    let word = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
    Span { file, start, end: start + word.max(rest.chars().next().map_or(0, char::len_utf8)) }
}

pub fn explain(failure: &ErrorVariant<Rule>, text: &str, token: Span) -> Error {
    // pest's only other error is that its stack ran low.
    let ErrorVariant::ParsingError { positives: rules, .. } = failure else { return too_deep(token) };
    let (before, word, rest) = (text[..token.start].trim_end(), &text[token.range()], &text[token.start..]);
    let found = match word {
        "" => "the end of the file".to_owned(),
        "\n" => "the end of the line".to_owned(),
        "\"" | "'" | "\\" => format!("`{word}`"),
        _ => format!("`{}`", word.chars().take(40).flat_map(char::escape_debug).collect::<String>()),
    };
    let wants = |rule| rules.contains(&rule);
    let line = before.rsplit('\n').next().unwrap_or_default().trim_start();
    if wants(Rule::semicolon) && text[before.len()..token.start].contains('\n') && !line.contains("//") {
        let end = Span { start: before.len(), end: before.len(), ..token };
        return Error::new(end, format!("expected `;`, found {found}")).hint("add `;` here");
    }
    let error = Error::new(token, format!("expected {}, found {found}", expectation(rules)));
    match word {
        _ if wants(Rule::escape) => error.hint(r#"a message is one line, whose escapes are \", \\, \n, \t, {{ and }}"#),
        _ if word == "#" || rest.starts_with("/*") => error.hint("a comment starts with `//`"),
        _ if !word.is_ascii() => error.hint("only comments and messages can hold characters outside ASCII"),
        _ if wants(Rule::item) || wants(Rule::EOI) => {
            error.suggest(word, ["use", "fn", "op", "private", "public", "grad"])
        }
        "" if wants(Rule::close_brace) => error.hint("a `{` above is never closed"),
        _ if rules == &[Rule::colon] => error.hint("give it a type, as in `x: T[N]` or `n: int`"),
        _ if wants(Rule::arrow) => error.hint("an op has outputs, as in `-> y: T[N]`"),
        _ if rest.starts_with("..") => error.hint("a coordinate starts at zero: write `i in N`"),
        "*" if before.ends_with('*') => error.hint("a power is written `pow(x, y)`"),
        ";" if line.starts_with("require") && wants(Rule::comma) => error.hint("add a message for the caller"),
        ";" if wants(Rule::assign) => error.hint("a block's value has no `;` after it"),
        _ if wants(Rule::assign) => {
            error.suggest(line, ["let", "var", "require", "tune", "scratch", "grid", "for", "scan", "mask"])
        }
        _ => error,
    }
}

/// What could have come next, leaving out the many ways to continue an expression if there is anything else.
fn expectation(rules: &[Rule]) -> String {
    use Rule::*;
    let continues = rules.contains(&operator);
    let mut phrases = Vec::new();
    for &rule in rules {
        let phrase = match rule {
            operator | kw_as | or_absent | field | open_paren | open_bracket | kw_else | question if continues => {
                continue;
            }
            item | EOI => "`use`, `fn`, `op` or `grad`".to_owned(),
            statement => "a statement".to_owned(),
            expr | operand | guarded | optional | outside | negation => "an expression".to_owned(),
            elem => "a type".to_owned(),
            param | fn_param => "a parameter".to_owned(),
            outputs | fresh => "a name and its type, as in `output: T[N]`".to_owned(),
            axis | range | ranges => "a coordinate, as in `i in N`".to_owned(),
            grad_line => "`d(input) = ..`".to_owned(),
            path => "a file name in quotes".to_owned(),
            assign => "`=`".to_owned(),
            text | escape | hole | updated => continue,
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
        kw_scan => "scan",
        kw_scratch => "scratch",
        kw_tune => "tune",
        kw_use => "use",
        kw_where => "where",
        _ => return None,
    })
}
