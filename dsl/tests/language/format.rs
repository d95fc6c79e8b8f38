//! The formatter.

use std::path::Path;

use fastrand::Rng;

use crate::{compile_at, good_specs};

const TIDY: &str = r#"// A  comment, kept   as it is.
use "window.gk";

fn clip(x, (low, high)) =
    min(max(x, low), high);

/// An op.
op f<T: float, I: integer>(
    /// A tensor.
    x: T[N, ..D],
    bias: acc(T)[N]?, // Trailing.
    step: (a, b) = -1,
    // Last in the list.
) -> (y: T[N, ..D] like x = 0, z: I[]) {
    require a > 0 && !(b < -1),
        "got {a+1},  // {step}";
    tune B in [1, 2] where target.sm >= 90;

    grid g in 2,
         block (n, ..i) in (N, ..D) by B {
        let total = dot k in N {
            flip(x, [0])[k, ..i] else -inf,
            bias[k] ?? 0,
        };
        var mask = total
            - 1;
        if n == 0 {
            mask -= mask - 1;
        } else {}
    }
}

op g(x: f32[N])
    -> y: f32[N]
{
    // Nothing.
}

grad f(dy) {
    d(x) = g(dy);
}
// The end.
"#;

fn format(text: &str) -> String {
    gk_dsl::format(Path::new("test.gk"), text).unwrap()
}

/// If a text can be formatted, only its white space changes, and a second pass changes nothing.
pub fn check_format(text: &str) {
    let Ok(formatted) = gk_dsl::format(Path::new("test.gk"), text) else { return };
    assert_eq!(String::from_iter(formatted.split_whitespace()), String::from_iter(text.split_whitespace()));
    assert_eq!(format(&formatted), formatted);
}

/// The same tokens and lines, with other indentation and with more space around brackets and marks.
fn untidy(text: &str, rng: &mut Rng) -> String {
    let line = |line: &str| {
        let (code, rest) = line.split_at(line.find("//").into_iter().chain(line.find('"')).min().unwrap_or(line.len()));
        let mut space = || ["", " ", "\t", "   "][rng.usize(..4)];
        let pad = |c: char| if "()[]{},;: ".contains(c) { format!("{}{c}{}", space(), space()) } else { c.into() };
        let code: String = code.trim_start().chars().map(pad).collect();
        format!("{}{code}{rest}{}\n", space(), space())
    };
    text.lines().map(line).collect()
}

#[test]
fn indentation_and_spacing_have_one_form() {
    assert_eq!(format(TIDY), TIDY);
    for seed in 0..8 {
        assert_eq!(format(&untidy(TIDY, &mut Rng::with_seed(seed))), TIDY);
    }
    assert_eq!(format("fn f(x,y)=x*- y+f(x)[0]??1;//c"), "fn f(x, y) = x * -y + f(x)[0] ?? 1; //c\n");
}

#[test]
fn blank_lines_are_single_and_never_first_or_last() {
    let text = "\n\n// a\n\n\nfn f(x) {\n\n// b\n\n\nx\n\n}\n\n\n// c\n\n";
    assert_eq!(format(text), "// a\n\nfn f(x) {\n    // b\n\n    x\n}\n\n// c\n");
    assert_eq!([format(""), format(" \n"), format("  // only")], ["", "", "// only\n"]);
}

#[test]
fn line_endings_stay_and_a_byte_order_mark_goes() {
    let windows = TIDY.replace('\n', "\r\n");
    assert_eq!(format(&format!("\u{feff}{windows}")), windows);
}

#[test]
fn formatting_keeps_the_meaning_of_every_good_spec() {
    for (path, text) in good_specs() {
        let formatted = format(&untidy(&text, &mut Rng::with_seed(0)));
        assert_eq!(formatted, format(&text));
        assert_eq!(compile_at(&path, &formatted).unwrap(), compile_at(&path, &text).unwrap());
    }
}

#[test]
fn a_syntax_error_is_reported_with_its_place() {
    let errors = gk_dsl::format(Path::new("test.gk"), "fn f(x) =\n x +;").unwrap_err();
    assert_eq!(errors.as_slice()[0].position.map(|(line, _)| line), Some(2));
}
