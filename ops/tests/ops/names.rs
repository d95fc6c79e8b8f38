//! A spec's names and text do no harm in Rust.
#![forbid(unsafe_code)]
#![warn(clippy::pedantic)]

use crate::{counting, message, values};

/// As a pattern, a size of this name would match the constant, were it in scope.
const LIMIT: usize = 2;

gk::ops!("tests/ops/specs/names.gk");

#[test]
fn keywords_and_the_launchers_own_names_are_usable() {
    let (input, dy) = (counting(&[2, LIMIT]), counting(&[2]));
    let options = type_::Options::new().new_(2).default_(true);
    assert_eq!(values(&type_(&input, 1, Some(&dy), &options).unwrap()), [0.0, 21.0]);
    let d = type_::backward(type_::Wanted::ALL, &dy, &input, 1, Some(&dy), &options).unwrap();
    assert_eq!((values(&d.self_.unwrap()), values(&d.check_.unwrap())), (vec![0.0, 0.0, 10.0, 0.0], values(&dy)));
    assert_eq!(values(&Result_(&dy).unwrap()), [0.0, -1.0]);
}

#[test]
fn a_message_stays_text() {
    let message = message(type_(&counting(&[1, 1]), 33, None, &type_::Options::new()));
    assert_eq!(message, r#"type: a "quote", a \backslash, {braces} and 100 and 201 (names.gk:21)"#);
}
