//! The words of the language that are not names.

use std::collections::BTreeSet;

use crate::check::survey;

/// The keywords that can start an item.
pub const ITEM_KEYWORDS: [&str; 6] = ["fn", "grad", "op", "private", "public", "use"];

/// The keywords that can stand inside an item, and the classes of type parameters.
///
/// They are read from the grammar's quoted words, since pest keeps no table of them. Single letters are left out:
/// they are escapes, the exponent of a number, and the `d` of a gradient.
pub fn inner_keywords() -> BTreeSet<&'static str> {
    let is_word = |text: &&str| text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let words = include_str!("../syntax/grammar.pest").split('"').filter(is_word);
    words.filter(|word| !ITEM_KEYWORDS.contains(word)).chain(survey::classes()).collect()
}
