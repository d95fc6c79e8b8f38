//! The server, driven through its protocol.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod client;
mod completion;
mod diagnostics;
mod formatting;
mod half_typed;
mod life_cycle;
mod navigation;

use std::fs;
use std::path::PathBuf;

use lsp_types::{Position, Range};
use serde_json::Value;

use crate::client::Client;

/// The position after a text, in UTF-16 units.
fn end_of(text: &str) -> Position {
    let line = text.rsplit('\n').next().unwrap();
    Position::new(text.matches('\n').count() as u32, line.encode_utf16().count() as u32)
}

/// The range of the first word of a phrase, where a text first has that phrase.
#[track_caller]
fn range_of(text: &str, phrase: &str) -> Range {
    let start = text.find(phrase).expect(phrase);
    let length = phrase.find(|c: char| !c.is_alphanumeric() && !"_.\"".contains(c)).unwrap_or(phrase.len());
    Range::new(end_of(&text[..start]), end_of(&text[..start + length]))
}

/// Opens a text, and asks about the place that `$` marks in it.
fn ask_at_mark(client: &mut Client, what: &str, marked: &str) -> Value {
    let (before, after) = marked.split_once('$').unwrap();
    client.edit("a.gk", &format!("{before}{after}"));
    client.ask(what, "a.gk", end_of(before))
}

fn labels(completions: &Value) -> Vec<String> {
    completions.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap().to_owned()).collect()
}

/// The paths and texts of the specs in a folder, which is given from that of the shipped ones.
fn specs_in(folder: &str) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(client::ops().join(folder).canonicalize().unwrap()).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|e| e == "gk"));
    let mut specs: Vec<_> = paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect();
    specs.sort();
    assert!(!specs.is_empty());
    specs
}

/// The specs of the repository that have no mistake.
fn good_specs() -> Vec<(PathBuf, String)> {
    [".", "../dsl/tests/pass"].into_iter().flat_map(specs_in).collect()
}
