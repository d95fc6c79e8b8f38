//! The TextMate grammar names every word that the language has. `.ci/editor` tests what it matches.

use std::collections::BTreeSet;

use gk_dsl::{Disk, editor};

#[test]
fn every_keyword_and_built_in_is_in_a_pattern() {
    let grammar = include_str!("../vscode/gk.tmLanguage.json");
    let patterns = grammar.lines().filter(|line| line.contains("\"match\"")).collect::<String>();
    let patterns = patterns.replace(r"\\b", " ");
    let known: BTreeSet<_> = patterns.split(|c: char| !c.is_alphanumeric() && c != '_').collect();

    let index = editor::index("blank.gk".as_ref(), "  ", &Disk::default()).unwrap();
    let mut words: BTreeSet<_> = index.in_scope(1).map(|symbol| symbol.name.as_str()).collect();
    words.extend(editor::inner_keywords().into_iter().chain(editor::ITEM_KEYWORDS));
    assert!(["exp", "f16", "pi", "max_of", "integer"].iter().all(|word| words.contains(word)));
    assert_eq!(words.difference(&known).collect::<Vec<_>>(), Vec::<&&str>::new());
}
