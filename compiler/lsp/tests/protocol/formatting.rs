//! The edits that format a spec.

use lsp_types::{Position, TextEdit};
use serde_json::json;

use crate::client::Client;
use crate::{end_of, good_specs};

fn edits(client: &mut Client, text: &str) -> Option<Vec<TextEdit>> {
    client.edit("a.gk", text);
    let options = json!({ "tabSize": 4, "insertSpaces": true });
    let params = json!({ "textDocument": { "uri": client.uri("a.gk") }, "options": options });
    serde_json::from_value(client.request("textDocument/formatting", params).unwrap()).unwrap()
}

fn apply(text: &str, edits: &[TextEdit]) -> String {
    let offset = |place: Position| {
        let start: usize = text.split_inclusive('\n').take(place.line as usize).map(str::len).sum();
        (start..=text.len()).find(|&at| text.get(..at).is_some_and(|before| end_of(before) == place)).unwrap()
    };
    let mut result = text.to_owned();
    for edit in edits.iter().rev() {
        result.replace_range(offset(edit.range.start)..offset(edit.range.end), &edit.new_text);
    }
    result
}

#[test]
fn the_edits_give_what_the_formatter_gives() {
    let mut client = Client::new();
    let small = ["fn f(x)=x; // 🦀 é", "\u{feff}fn f( x )=x;\r\n\r\n\r\n// 日本\r\nfn g(x) = x;\r\n", "\n\n"];
    let squeezed = good_specs().into_iter().map(|(_, text)| text.replace("    ", "").replace(" = ", "="));
    for text in squeezed.chain(small.map(str::to_owned)) {
        let edits = edits(&mut client, &text).unwrap();
        assert_eq!(apply(&text, &edits), gk_dsl::format("a.gk".as_ref(), &text).unwrap());
    }
}

#[test]
fn only_the_lines_that_change_are_edited() {
    let found = edits(&mut Client::new(), "fn f(x) = x;\n\nfn g(x)=x;\n\nfn h(x) = x;\n").unwrap();
    let lines: Vec<_> = found.iter().map(|edit| (edit.range.start.line, edit.range.end.line)).collect();
    assert_eq!(lines, [(2, 3)]);
}

#[test]
fn a_spec_with_a_syntax_error_is_left_alone() {
    assert_eq!(edits(&mut Client::new(), "fn f(x)=x+"), None);
}
