//! Holds the analysis and the CPU device against plain enumeration, on random launches.
//!
//! `GK_SEEDS=100000 cargo test -p gk random_launches` tries more of them.

mod generate;
mod oracle;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use self::oracle::Oracle;
use super::*;
use crate::cpu::Executable;
use crate::grid::Condition;

#[test]
fn random_launches_bear_out_every_claim() {
    let seeds = std::env::var("GK_SEEDS").map_or(600, |count| count.parse().unwrap());
    let mut outcomes = BTreeMap::new();
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let spec = generate::spec(&mut rng);
        let op = compile(&spec);
        for _ in 0..3 {
            let sizes = [rng.i64(0..12).min(rng.i64(3..7)), rng.i64(1..4), rng.i64(1..6), rng.i64(1..4)];
            let checked = catch_unwind(AssertUnwindSafe(|| check(&op, sizes, &mut rng)));
            for outcome in checked.unwrap_or_else(|_| panic!("seed {seed}, with X, Y, A, B = {sizes:?}:\n{spec}")) {
                *outcomes.entry(outcome).or_insert(0) += 1;
            }
        }
    }
    for outcome in ["proved", "refused", "race", "collision", "covered", "narrow", "inside", "shift"] {
        assert!(outcomes.get(outcome).is_some_and(|&count| count >= 10), "too few of `{outcome}` in {outcomes:?}");
    }
}

/// Checks one launch, and says which kinds of claim it tested.
fn check(op: &Op, [x, y, a, b]: [i64; 4], rng: &mut Rng) -> Vec<&'static str> {
    let launch = Launch::new(op, &[dense(DType::I64, &[x]), dense(DType::I8, &[x, y]), Value::Int(a), Value::Int(b)]);
    let (bound, analysis) = (launch.bound(), launch.try_analysis());
    let layouts = || bound.views.iter().flatten().map(|view| &view.layout);
    let mut element = |dtype| match (rng.u8(..8), dtype) {
        (0, DType::I64) => [i64::MIN, i64::MAX, 1 << 62][rng.usize(..3)],
        _ => rng.i64(-3..7),
    };
    let memory: Vec<Vec<_>> =
        layouts().map(|layout| (0..layout.shape.iter().product()).map(|_| element(layout.dtype)).collect()).collect();
    let oracle = Oracle::run(&bound, analysis.as_ref().ok(), memory.clone());
    let analysis = match &analysis {
        Ok(analysis) => analysis,
        Err(GridError::Race { .. }) => {
            assert!(oracle.has_collision);
            return vec!["race"];
        }
        Err(_) => return vec!["refused"],
    };
    let output = (0..memory.len()).find(|&view| bound.grid.stores_to(gk_ir::ViewId(view))).unwrap();
    let written: Vec<_> = (0..memory[output].len()).map(|element| oracle.writers.contains_key(&element)).collect();
    assert!(!analysis.covered[output] || !written.contains(&false), "covered, but wrote {written:?}");

    let encode = |(values, layout): (&Vec<i64>, &Layout)| -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(layout.dtype.size())).collect()
    };
    let mut bytes: Vec<_> = memory.iter().zip(layouts()).map(encode).collect();
    let addresses: Vec<_> = bytes.iter_mut().map(|bytes| bytes.as_mut_ptr().expose_provenance()).collect();
    // SAFETY: each view has a dense buffer of its own.
    let result = unsafe { Executable::new(&bound, analysis).check(&addresses, &[]) };
    if oracle.has_collision {
        assert!(matches!(result, Err(GridError::WrittenTwice { .. })), "{result:?}");
    } else {
        assert_eq!(result.unwrap()[0].elements, written);
        assert_eq!(bytes, oracle.memory.iter().zip(layouts()).map(encode).collect::<Vec<_>>());
    }

    let mut indices = analysis.accesses.iter().flat_map(|access| &access.indices);
    let outcomes = [
        ("proved", true),
        ("collision", oracle.has_collision),
        ("covered", analysis.covered[output]),
        ("narrow", analysis.narrow),
        ("inside", analysis.accesses.iter().any(|access| access.condition == Condition::Inside)),
        ("shift", indices.any(|index| index.affine.as_ref().is_some_and(|affine| affine.shift.is_some()))),
    ];
    outcomes.into_iter().filter_map(|(outcome, happened)| happened.then_some(outcome)).collect()
}
