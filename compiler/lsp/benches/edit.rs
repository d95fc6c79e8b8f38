//! Times the server's answers while a line is typed into `ops/conv2d.gk`, from the message sent to the answer read.
//!
//! An optimized build fails if the median of any kind of answer is over the budget.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a benchmark fails as a test does")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/protocol/client.rs"]
mod client;

use std::fs;
use std::time::{Duration, Instant};

use lsp_types::Position;

use crate::client::Client;

const BUDGET: Duration = Duration::from_millis(50);
const LINE: &str = "        let extra = max(total, input[n, 0, p, q] else 0) * 2;";
const ROUNDS: usize = 5;

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    times.push(start.elapsed());
    result
}

fn main() {
    let (mut client, path) = (Client::new(), client::ops().join("conv2d.gk"));
    let (name, text) = (path.to_str().unwrap(), fs::read_to_string(&path).unwrap());
    let (before, after) = text.split_at(text.find("        output[n").unwrap());
    let line = before.lines().count() as u32;
    let [mut whole, mut unfinished, mut completion, mut hover] = Default::default();
    for typed in (0..ROUNDS).flat_map(|_| LINE.find("let").unwrap() + 1..LINE.len()) {
        // A syntax error ends a check early, so a text that parses is the slower edit.
        let valid = format!("{before}{LINE} // {typed}\n{after}");
        assert_eq!(timed(&mut whole, || client.edit(name, &valid)), []);

        let broken = format!("{before}{}\n{after}", &LINE[..typed]);
        timed(&mut unfinished, || client.edit(name, &broken));
        let offers = timed(&mut completion, || client.ask("completion", name, Position::new(line, typed as u32)));
        assert!(offers.is_array());
        assert!(timed(&mut hover, || client.ask("hover", name, Position::new(line - 1, 12))).is_object());
    }

    println!("{:<32} {:>7} {:>10} {:>10}", "answer", "samples", "median", "slowest");
    for (label, mut times) in [
        ("diagnostics, whole spec", whole),
        ("diagnostics, unfinished line", unfinished),
        ("completion, unfinished line", completion),
        ("hover, unfinished line", hover),
    ] {
        times.sort();
        let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{label:<32} {:>7} {median:>10.1?} {slowest:>10.1?}", times.len());
        assert!(median < BUDGET || cfg!(debug_assertions), "the budget is {BUDGET:?}");
    }
}
