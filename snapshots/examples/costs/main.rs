//! Fits the cost models to timed plans.
//!
//! - `cargo run --release --example costs read LOG..` takes times from what the benchmarks print under `GK_LOG=info`, and
//!   writes those of the launches in `layers.txt` to `times.tsv`.
//! - `cargo run --release --example costs fit` refines `compiler/plan/src/costs/h100.rs` to match that file.

// This is a tool for gk's own developers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod fit;
mod times;

use std::{env, fs};

use gk_snapshots::{Specs, calls};

const TIMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/costs/times.tsv");
const NUMBERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../compiler/plan/src/costs/h100.rs");

fn main() {
    let (specs, arguments) = (Specs::load(), Vec::from_iter(env::args().skip(1)));
    let read = |path: &str| fs::read_to_string(path).unwrap_or_else(|why| panic!("cannot read {path}: {why}"));
    match arguments.split_first() {
        Some((verb, logs)) if verb == "read" && !logs.is_empty() => {
            let log: String = logs.iter().map(|path| read(path)).collect();
            fs::write(TIMES, times::from_log(&calls(&specs), &log)).unwrap();
        }
        Some((verb, [])) if verb == "fit" => {
            let (calls, table) = (calls(&specs), read(TIMES));
            let mut costs = fit::refine(&times::launches(&calls, &table));
            let numbers: String =
                costs.numbers().into_iter().map(|(name, value)| format!("    {name}: {value:?},\n")).collect();
            let old = read(NUMBERS);
            let head = &old[..old.find("Costs {\n").unwrap()];
            fs::write(NUMBERS, format!("{head}Costs {{\n{numbers}}};\n")).unwrap();
        }
        _ => panic!("give `read LOG..` or `fit`"),
    }
}
