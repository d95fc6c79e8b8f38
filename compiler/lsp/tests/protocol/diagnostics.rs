//! What is reported as a spec changes, and where.

use lsp_types::{Diagnostic, DiagnosticSeverity, Range};
use serde_json::json;

use crate::client::Client;
use crate::{good_specs, range_of, specs_in};

const ERROR: DiagnosticSeverity = DiagnosticSeverity::ERROR;
const WARNING: DiagnosticSeverity = DiagnosticSeverity::WARNING;

fn op_storing(value: &str) -> String {
    format!("op f(input: f32[N]) -> y: f32[N] {{\n    grid i in N {{ y[i] = {value}; }}\n}}\n")
}

fn summary(diagnostics: &[Diagnostic]) -> Vec<(DiagnosticSeverity, Range, &str)> {
    let lines = diagnostics.iter().map(|one| (one.severity.unwrap(), one.range, one.message.lines().next().unwrap()));
    lines.collect()
}

#[test]
fn a_mistake_comes_and_goes_with_the_text() {
    let (mut client, wrong) = (Client::new(), op_storing("inptu[i]"));
    assert_eq!(client.edit("a.gk", &op_storing("input[i]")), []);
    let found = client.edit("a.gk", &wrong);
    assert_eq!(summary(&found), [(ERROR, range_of(&wrong, "inptu"), "unknown name `inptu`")]);
    assert!(found[0].message.contains("`input`"), "{found:?}");
    assert_eq!(client.edit("a.gk", &op_storing("input[i]")), []);
}

#[test]
fn closing_a_spec_clears_its_diagnostics() {
    let mut client = Client::new();
    assert_eq!(client.edit("a.gk", "op").len(), 1);
    client.notify("textDocument/didClose", json!({ "textDocument": { "uri": client.uri("a.gk") } }));
    assert_eq!(client.wait_for("a.gk", 0), []);
}

#[test]
fn a_burst_of_edits_ends_with_the_last_one_checked() {
    let mut client = Client::new();
    client.edit("a.gk", "");
    (0..50).for_each(|number| client.send("a.gk", &op_storing(&format!("wrong{number}"))));
    assert_eq!(summary(&client.edit("a.gk", &op_storing("last")))[0].2, "unknown name `last`");
}

#[test]
fn columns_are_utf16_with_any_line_ending_and_a_byte_order_mark() {
    let mut client = Client::new();
    let line = "op f(x: f32[N]) -> y: f32[N] { require N > 0, \"é 日本 🦀\"; let a = oops; grid i in N { y[i] = 0; } }";
    for lead in ["", "\u{feff}", "// größe 🦀\n", "\u{feff}// 日本語\r\n\r\n// \u{2028} 🦀\r\n"] {
        let text = format!("{lead}{line}");
        assert_eq!(summary(&client.edit("a.gk", &text)), [(ERROR, range_of(&text, "oops"), "unknown name `oops`")]);
    }
}

#[test]
fn unknown_names_in_a_function_are_warnings_until_it_is_called() {
    let (mut client, function) = (Client::new(), "fn g(value) = valeu + exq(value as f33);\n");
    let expected =
        [("valeu", "unknown name `valeu`"), ("exq", "unknown function `exq`"), ("f33", "unknown type `f33`")];
    let expected = expected.map(|(word, message)| (WARNING, range_of(function, word), message));
    assert_eq!(summary(&client.edit("a.gk", function)), expected);

    let found = client.edit("a.gk", &format!("{function}{}", op_storing("g(input[i])")));
    let at_name: Vec<_> = summary(&found).into_iter().filter(|(_, range, _)| *range == expected[0].1).collect();
    assert_eq!(at_name, [(ERROR, expected[0].1, expected[0].2)]);
}

#[test]
fn a_name_in_an_uncalled_function_is_known_only_in_its_scope() {
    let text = "fn g(w: T[K]) {\n    let a = sum k in K { w[k] as T } + later;\n    let later = k;\n    a + later\n}\n";
    let found = Client::new().edit("a.gk", text);
    let places: Vec<_> = found.iter().map(|diagnostic| diagnostic.range).collect();
    assert_eq!(places, [range_of(text, "later;"), range_of(text, "k;")]);
}

#[test]
fn a_mistake_in_a_used_file_is_shown_there_and_at_the_call() {
    let (mut client, used) = (Client::new(), "// 🦀\nfn g(x) = x + oops;\n");
    let user = format!("use \"b.gk\";\n{}", op_storing("g(input[i])"));
    client.write("b.gk", used);
    let found = client.edit("a.gk", &user);
    assert_eq!(summary(&found)[0].2, "b.gk:2: unknown name `oops`");
    assert_eq!(found[0].range.start, range_of(&user, "g(input").start);
    let cause = &found[0].related_information.as_ref().unwrap()[0].location;
    assert_eq!((&cause.uri, cause.range), (&client.uri("b.gk"), range_of(used, "oops")));
    assert_eq!(summary(&client.wait_for("b.gk", 1)), [(ERROR, range_of(used, "oops"), "unknown name `oops`")]);

    assert_eq!(client.edit("a.gk", ""), []);
    assert_eq!(client.wait_for("b.gk", 0), []);
}

#[test]
fn a_syntax_error_two_files_away_is_shown_at_the_use_line() {
    let (mut client, user) = (Client::new(), "use \"shipped.gk\";\nuse \"b.gk\";\n");
    client.write("b.gk", "use \"c.gk\";");
    client.write("c.gk", "\n\nfn g(x) = ;");
    let found = client.edit("a.gk", user);
    assert_eq!((found.len(), found[0].range), (1, range_of(user, "\"b.gk\"")));
    assert!(found[0].message.starts_with("c.gk:3: expected"), "{found:?}");
}

#[test]
fn an_open_buffer_stands_in_for_its_file_until_it_is_closed() {
    let mut client = Client::new();
    client.write("b.gk", "fn g(x) = x;");
    assert_eq!(client.edit("a.gk", &format!("use \"./b.gk\";\n{}", op_storing("g(input[i])"))), []);
    client.edit("b.gk", "fn renamed(x) = x;");
    assert_eq!(summary(&client.wait_for("a.gk", 1))[0].2, "unknown function `g`");
    client.notify("textDocument/didClose", json!({ "textDocument": { "uri": client.uri("b.gk") } }));
    assert_eq!(client.wait_for("a.gk", 0), []);
}

#[test]
fn a_missing_file_is_found_once_it_is_written() {
    let mut client = Client::new();
    assert_eq!(client.edit("a.gk", "use \"b.gk\";").len(), 1);
    client.write("b.gk", "");
    client.notify("workspace/didChangeWatchedFiles", json!({ "changes": [{ "uri": client.uri("b.gk"), "type": 1 }] }));
    assert_eq!(client.wait_for("a.gk", 0), []);
}

#[test]
fn a_buffer_with_no_file_is_checked_and_sees_the_shipped_specs() {
    let text = format!("use \"shipped.gk\";\n{}", op_storing("half(oops)"));
    let found = Client::new().edit("untitled:Untitled-1", &text);
    assert_eq!(summary(&found), [(ERROR, range_of(&text, "oops"), "unknown name `oops`")]);
}

#[test]
fn the_specs_of_the_repository_get_what_the_compiler_gives() {
    for (path, text) in good_specs().into_iter().chain(specs_in("../dsl/tests/fail")) {
        let found = Client::new().edit(path.to_str().unwrap(), &text);
        match gk_dsl::compile_file(&path) {
            Ok(module) => assert_eq!(found.len(), module.warnings.len(), "{path:?}: {found:?}"),
            Err(errors) => {
                for error in errors.as_slice() {
                    let is_it = |one: &Diagnostic| one.severity == Some(ERROR) && one.message.contains(&error.message);
                    assert!(found.iter().any(is_it), "{path:?}: {}", error.message);
                }
            }
        }
    }
}
