//! Text that is unfinished, damaged or huge.

use std::fs;

use lsp_types::{Position, Range};
use serde_json::json;

use crate::client::{Client, ops};
use crate::{ask_at_mark, end_of, good_specs, labels, range_of};

fn is_within(text: &str, range: Range) -> bool {
    let width = |line| text.split('\n').nth(line as usize).map(|line: &str| line.encode_utf16().count() as u32);
    range.start <= range.end && [range.start, range.end].iter().all(|end| Some(end.character) <= width(end.line))
}

/// Makes every request at a place, and checks that the answers point into the text.
fn probe(client: &mut Client, name: &str, text: &str, place: Position) {
    assert!(client.edit(name, text).iter().all(|diagnostic| is_within(text, diagnostic.range)), "{text}");
    assert!(client.ask("completion", name, place).is_array() || text.len() > 1 << 20, "{text}");
    if let Ok(range) = serde_json::from_value(client.ask("hover", name, place)["range"].take()) {
        assert!(is_within(text, range), "{text}");
    }
}

#[test]
fn the_inputs_of_an_op_are_offered_all_the_while_that_its_body_is_typed() {
    let (mut client, path) = (Client::new(), ops().join("conv2d.gk"));
    let (name, whole) = (path.to_str().unwrap(), fs::read_to_string(&path).unwrap());
    let start = whole.find("    let Kg").unwrap();
    let end = start + whole[start..].find("\n}\n").unwrap();
    for at in (start..end).filter(|&at| whole[..at].ends_with([' ', '(', '[']) && !whole[at..].starts_with(' ')) {
        let (typed, line_end) = (&whole[..at], at + whole[at..].find('\n').unwrap());
        if typed.matches('"').count() % 2 == 1 || typed.rsplit('\n').next().unwrap().contains("//") {
            continue;
        }
        // The file is typed from the top, or one line is typed into a finished file.
        for text in [typed.to_owned(), format!("{typed}{}", &whole[line_end..])] {
            client.send(name, &text);
            let offered = labels(&client.ask("completion", name, end_of(typed)));
            assert!(offered.contains(&"weight".to_owned()), "at {:?} of\n{text}", end_of(typed));
        }
    }
}

#[test]
fn names_after_a_broken_line_keep_their_places_and_types() {
    let mut client = Client::new();
    let text = "op f(x: f32[N]) -> y: f32[N] {\n    let a = max(N, // 🦀\n    let b = N + 1;\n    let c = $b;\n}\n";
    assert_eq!(ask_at_mark(&mut client, "definition", text)["range"], json!(range_of(text, "b = N")));
    assert_eq!(ask_at_mark(&mut client, "hover", text)["contents"]["value"], "```gk\nlet b: int\n```");
}

#[test]
fn a_function_of_a_broken_used_file_is_still_found() {
    let (mut client, used) = (Client::new(), "fn f(x) = (x +\nfn g(x) = x;\n");
    client.write("b.gk", used);
    let found = ask_at_mark(&mut client, "definition", "use \"b.gk\";\nfn h(x) = $g(x);");
    assert_eq!(found["range"], json!(range_of(used, "g(")));
}

#[test]
fn damaged_specs_are_answered() {
    const PIECES: &str =
        "{ } ( ) [ ] < \" ; , = .. ? // \\ 🦀 é \u{feff} \n let if else fn op grad use _ 1e \nfn \ngrad";
    let pieces: Vec<_> = PIECES.split(' ').chain([""; 8]).collect();
    let rounds = std::env::var("GK_LSP_ROUNDS").map_or(150, |rounds| rounds.parse().unwrap());
    let (mut client, specs, mut random) = (Client::new(), good_specs(), fastrand::Rng::with_seed(1));
    for _ in 0..rounds {
        let (mut text, mut at) = (random.choice(&specs).unwrap().1.clone(), 0);
        for _ in 0..random.usize(1..4) {
            at = text.floor_char_boundary(random.usize(..=text.len()));
            let removed = random.choice([0, 0, 1, 1, 3, 10, 40, 10_000]).unwrap();
            text.replace_range(at..text.floor_char_boundary(at + removed), random.choice(&pieces).unwrap());
        }
        probe(&mut client, "a.gk", &text, end_of(&text[..at]));
    }
}

#[test]
fn texts_beyond_the_limits_get_an_error() {
    let mut client = Client::new();
    let nested = ["(", "{", "x[", "if x {", "-", "x +"].map(|open| format!("fn f(x) = {}", open.repeat(5_000)));
    for text in nested.into_iter().chain(["🦀".repeat(5_000), "fn (\n".repeat(2_000), " ".repeat(2 << 20)]) {
        assert_ne!(client.edit("a.gk", &text), []);
        probe(&mut client, "a.gk", &text, end_of(&text));
    }
}
