//! Damaged specs give diagnostics or sound IR, and never a panic. `GK_MUTANTS` sets how many of each spec to try.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::format::check_format;
use crate::{compile_at, good_specs, specs_in};

const EXTRAS: &[&str] = &[
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ";",
    "..",
    "??",
    "?",
    "=",
    "\"",
    "\\",
    "\n",
    "\r",
    "\t",
    "\0",
    "é",
    "尺",
    "\u{202e}",
    "_",
    "0",
    "-1",
    "0.5",
    "9223372036854775807",
    "true",
    "inf",
    "else 0",
    "as int",
    "as float",
    "as f16",
    "any",
    "var",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Space,
    Mark,
}

fn kind(c: char) -> Kind {
    match c {
        _ if c.is_alphanumeric() || c == '_' => Kind::Word,
        _ if c.is_whitespace() => Kind::Space,
        _ => Kind::Mark,
    }
}

fn tokens(text: &str) -> Vec<String> {
    let code: Vec<char> = text
        .lines()
        .filter(|line| !line.trim().starts_with("//"))
        .flat_map(|line| line.chars().chain(['\n']))
        .collect();
    code.chunk_by(|&a, &b| kind(a) == kind(b) && kind(a) != Kind::Mark).map(String::from_iter).collect()
}

/// Most changes swap a word or move a line, since those get past the parser and reach the checker.
fn mutate(tokens: &[String], rng: &mut Rng) -> String {
    let mut tokens = tokens.to_vec();
    let words: Vec<_> = (0..tokens.len()).filter(|&i| tokens[i].starts_with(|c| kind(c) == Kind::Word)).collect();
    let (at, word) = (rng.usize(..tokens.len()), words[rng.usize(..words.len())]);
    let extra = EXTRAS[rng.usize(..EXTRAS.len())];
    match rng.u8(..10) {
        0 => tokens[at].clear(),
        1 => tokens[at] = format!(" {extra} "),
        2 => tokens.truncate(at),
        3 => tokens[word] = extra.to_owned(),
        4..8 => tokens[word] = tokens[words[rng.usize(..words.len())]].clone(),
        _ => {
            let text = tokens.concat();
            let mut lines: Vec<_> = text.lines().collect();
            let line = lines.remove(rng.usize(..lines.len()));
            (0..rng.u8(..3)).for_each(|_| lines.insert(rng.usize(..=lines.len()), line));
            return lines.join("\n");
        }
    }
    tokens.concat()
}

#[test]
fn mutated_specs_never_panic() {
    let count: u64 = std::env::var("GK_MUTANTS").map_or(15, |count| count.parse().unwrap());
    let (mut accepted, mut refused) = (0, 0);
    for (path, text) in good_specs().into_iter().chain(specs_in("tests/fail")) {
        let (tokens, mut rng) = (tokens(&text), Rng::with_seed(text.len() as u64));
        for _ in 0..count {
            let mutant = mutate(&tokens, &mut rng);
            let attempt = || {
                check_format(&mutant);
                compile_at(&path, &mutant)
            };
            match catch_unwind(attempt) {
                Ok(Ok(_)) => accepted += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => panic!("this mutant of {} panicked:\n{mutant}", path.display()),
            }
        }
    }
    assert!(accepted > count && refused > count, "{accepted} accepted, {refused} refused");
}
