//! Hover, and go to definition.

use std::fs;

use lsp_types::{Location, Position, Range};
use serde_json::{Value, json};

use crate::client::Client;
use crate::{ask_at_mark, end_of, good_specs, range_of};

const SPEC: &str = r#"use "shipped.gk";

/// Doubles a value: 2·x 🦀.
fn twice(value) = 2 * value;

/// Scales rows.
op scale<T: float>(
    /// The rows, größe N × C.
    x: T[N, C],
    step: (down, across) = 1,
) -> y: T[N, M] like x {
    // Half the columns.
    let M = half(C);
    require M > 0, "größe 🦀 {M} {down}";
    grid block (n, m) in (N, M) {
        let total = sum m in C { x[n, m] }; // Of one row.
        y[n, m] = twice(total) * exp(1.0);
    }
}

grad scale(dy) {
    d(x) = back(dy, x);
}

private op back<T: float>(g: T[N, M], x: T[N, C]) -> dx: T[N, C] {
    grid block (n, c) in (N, C) { dx[n, c] = g[n, c] else 0; }
}
"#;

/// Asks about the start of a phrase of the spec.
fn ask(client: &mut Client, what: &str, phrase: &str) -> Value {
    assert_eq!(client.edit("a.gk", SPEC), []);
    client.ask(what, "a.gk", range_of(SPEC, phrase).start)
}

#[test]
fn hover_gives_the_type_the_shape_and_the_comment() {
    let mut client = Client::new();
    for (phrase, signature, comment) in [
        ("x[n, m]", "x: T[N, C]", "The rows, größe N × C."),
        ("y[n, m]", "y: T[N, M] like x", ""),
        ("C);", "size C: int", ""),
        ("M} ", "let M: int", "Half the columns."),
        ("down}", "down: int", ""),
        ("step", "step: (down, across) = 1", ""),
        ("T[N, C]", "T: float", ""),
        ("total)", "let total: T", "Of one row."),
        ("value;", "value: T", ""),
        ("twice(total", "fn twice(value)", "Doubles a value: 2·x 🦀."),
        ("half(", "fn half(x)", "Half of a value."),
        ("exp(", "exp", "Built in."),
        ("dy, x", "dy: T[N, M]", ""),
        (
            "scale(dy",
            "op scale<T: float>(\n    x: T[N, C],\n    step: (down, across) = 1,\n) -> y: T[N, M] like x",
            "Scales rows.",
        ),
    ] {
        let hover = ask(&mut client, "hover", phrase);
        assert_eq!(hover["contents"]["value"], format!("```gk\n{signature}\n```\n{comment}").trim_end(), "{phrase}");
        assert_eq!(hover["range"], json!(range_of(SPEC, phrase)), "{phrase}");
    }
}

#[test]
fn only_names_have_a_hover() {
    let mut client = Client::new();
    for phrase in ["grid", "Scales", "größe 🦀", "1.0"] {
        assert_eq!(ask(&mut client, "hover", phrase), Value::Null, "{phrase}");
    }
    assert_eq!(client.ask("hover", "a.gk", Position::new(u32::MAX, u32::MAX)), Value::Null);
    assert_eq!(ask(&mut client, "definition", "exp("), Value::Null);
}

#[test]
fn a_parameter_of_a_function_has_the_types_of_all_its_calls() {
    let text = "fn same(v) = $v;\nop f(x: f32[N]) -> y: f32[N] { grid i in same(N) { y[i] = same(x[i]); } }";
    assert_eq!(ask_at_mark(&mut Client::new(), "hover", text)["contents"]["value"], "```gk\nv: f32 or int\n```");
}

#[test]
fn a_name_leads_to_the_innermost_declaration() {
    let mut client = Client::new();
    for (usage, declaration) in [
        ("m] };", "m in C"),
        ("m] =", "m) in"),
        ("M] like", "M = half"),
        ("M} ", "M = half"),
        ("N, M) {", "N, C],"),
        ("twice(total", "twice(value"),
        ("x);", "x: T"),
        ("back(dy", "back<"),
        ("scale(dy", "scale<"),
    ] {
        let expected = Location::new(client.uri("a.gk"), range_of(SPEC, declaration));
        assert_eq!(ask(&mut client, "definition", usage), json!(expected), "{usage}");
    }
}

#[test]
fn a_name_and_a_use_line_lead_into_another_file() {
    let (mut client, used) = (Client::new(), "// 日本語 🦀\r\nfn g(x) = x;\r\n");
    client.write("b.gk", used);
    let found = ask_at_mark(&mut client, "definition", "use \"b.gk\";\nfn f(x) = $g(x);");
    assert_eq!(found, json!(Location::new(client.uri("b.gk"), range_of(used, "g("))));
    let found = ask_at_mark(&mut client, "definition", "use \"b$.gk\";");
    assert_eq!(found, json!(Location::new(client.uri("b.gk"), Range::default())));
}

#[test]
fn a_shipped_spec_is_opened_as_a_copy_that_lasts_as_long_as_the_server() {
    let mut client = Client::new();
    let found: Location = serde_json::from_value(ask(&mut client, "definition", "half(")).unwrap();
    let path = found.uri.to_file_path().unwrap();
    assert_eq!(found.range, range_of(&fs::read_to_string(&path).unwrap(), "half("));
    assert!(fs::metadata(&path).unwrap().permissions().readonly());
    client.request("shutdown", Value::Null).unwrap();
    client.leave().unwrap();
    assert!(!path.exists());
}

/// This fails when the language gains a construct whose names the server does not look at.
#[test]
fn every_name_before_a_bracket_in_the_good_specs_has_a_hover() {
    let mut client = Client::new();
    for (path, text) in good_specs() {
        let name = path.to_str().unwrap();
        client.edit(name, &text);
        for (at, _) in text.match_indices('[') {
            let line = text[..at].rsplit('\n').next().unwrap();
            if line.ends_with(char::is_alphanumeric) && !line.contains("//") && !line.contains('"') {
                assert_ne!(client.ask("hover", name, end_of(&text[..at])), Value::Null, "{name}: {line}");
            }
        }
    }
}
