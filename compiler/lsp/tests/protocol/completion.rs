//! What is offered at a place.

use std::collections::BTreeSet;

use serde_json::json;

use crate::client::Client;
use crate::{ask_at_mark, labels};

const HEAD: &str = "use \"shipped.gk\";\nfn own(hidden) = hidden;\nop f<T: float>(\n/// Rows.\nx: T[N]) -> y: T[N] {\n";

#[track_caller]
fn assert_offers(marked: &str, present: &str, absent: &str) {
    let offered = labels(&ask_at_mark(&mut Client::new(), "completion", marked));
    for (words, expected) in [(present, true), (absent, false)] {
        for word in words.split_whitespace() {
            assert_eq!(offered.iter().any(|label| label == word), expected, "{word} in {offered:?}");
        }
    }
}

#[test]
fn the_names_in_scope_are_offered_with_built_ins_and_keywords() {
    let text = format!("{HEAD}let a = 1; grid j in N {{ let b = 2; }} grid i in N {{ y[i] = $; let c = 3; }} }}");
    assert_offers(&text, "a i x y N T own half exp cdiv pi f16 acc sum max_of if integer", "b c j hidden op use");
}

#[test]
fn names_are_offered_in_unfinished_text() {
    assert_offers(&format!("{HEAD}let a = 1;\ngrid i in N {{\nlet b = max(x[$"), "a i x", "b hidden");
    assert_offers(&format!("{HEAD}let a = 1;\nlet b = a +$\nlet c = 2;\n}}\nfn later(z) = z;"), "a later", "c z");
    assert_offers(&format!("{HEAD}require N > 0, \"🦀 {{$"), "N", "hidden");
    assert_offers("fn g(first, second) = fi$", "first second", "");
}

#[test]
fn an_offer_has_its_type_and_comment_and_comes_once() {
    let offers = ask_at_mark(&mut Client::new(), "completion", &format!("{HEAD}grid N in 2 {{ $ }} }}"));
    let x = offers.as_array().unwrap().iter().find(|item| item["label"] == "x").unwrap();
    assert_eq!((&x["detail"], &x["documentation"]["value"]), (&json!("x: T[N]"), &json!("Rows.")));
    let labels = labels(&offers);
    assert_eq!((labels[0].as_str(), labels.len()), ("N", labels.iter().collect::<BTreeSet<_>>().len()));
}

#[test]
fn only_the_words_that_start_an_item_are_offered_between_items() {
    let offers = ask_at_mark(&mut Client::new(), "completion", "fn g(x) = x;\n\npri$\n");
    assert_eq!(labels(&offers), ["fn", "grad", "op", "private", "public", "use"]);
}

#[test]
fn ops_are_offered_only_in_a_gradient() {
    assert_offers(&format!("{HEAD}}}\ngrad f(dy) {{\n    d(x) = $"), "f dy x", "");
    assert_offers(&format!("{HEAD}let a = $"), "x", "f");
}

#[test]
fn nothing_is_offered_in_a_comment_a_message_or_a_number() {
    let mut client = Client::new();
    for line in ["// a $", "require N > 0, \"a {N} {{ $", "let a = 1e$", "require N > 0, \"a\"$"] {
        assert_eq!(ask_at_mark(&mut client, "completion", &format!("{HEAD}{line}")), json!([]), "{line}");
    }
}

#[test]
fn a_use_line_is_offered_the_specs_beside_it_and_the_shipped_ones() {
    let mut client = Client::new();
    std::fs::create_dir(client.folder.join("more")).unwrap();
    ["a.gk", "my-b.gk", "notes.txt", "more/c.gk"].into_iter().for_each(|name| client.write(name, ""));
    let offers = ask_at_mark(&mut client, "completion", "use \"my-$");
    assert_eq!(labels(&offers), ["my-b.gk", "shipped.gk"]);
    assert_eq!(offers[0]["textEdit"]["range"]["start"]["character"], 5);
    assert_eq!(labels(&ask_at_mark(&mut client, "completion", "use \"more/$\";")), ["c.gk"]);
}
