//! Sizes that vary.

use super::fake::{fake, isolated};
use super::*;
use crate::gpu::digest::Digest;
use crate::gpu::family::FamilyKeys;
use crate::gpu::statistics;

/// The names of the sizes that a launch passes, given that its kernels use each of the grid's integers and a count.
fn passed(history: &History, bound: &Bound<'_>) -> String {
    let integer = |var: &gk_ir::VarId| size(&bound.op.vars[var.0].name, bound.integers[var.0].unwrap());
    let sizes: Vec<_> = bound.grid.captures.iter().map(integer).chain([size("count", 1)]).collect();
    let standing = history.observe(&FamilyKeys::of(bound, Digest(0)), sizes.iter());
    sizes.iter().filter(|size| standing.passes(size)).map(|size| size.name.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn sizes_are_passed_from_the_third_member_and_stay_so() {
    let history = History::new();
    let run = |n, l, stride| passed(&history, &bind(0, &[("N", n), ("C", 4), ("K", 8), ("L", l), ("stride", stride)]));
    assert_eq!([run(1, 1, 1), run(1, 1, 1), run(1, 20, 1), run(1, 30, 1)], ["", "", "", "L count"]);
    assert_eq!([run(2, 20, 1), run(1, 40, 1)], ["N L count"; 2]);
    assert_eq!([run(1, 20, 1), run(1, 50, 2)], ["", ""], "a specialized member, and another argument");
}

#[test]
fn a_grid_with_no_dot_needs_no_shape_in_common() {
    let history = History::new();
    assert_eq!([2, 3, 4].map(|n| passed(&history, &bind(1, &[("N", n), ("L", 9 * n)]))), ["", "", "N L count"]);
}

#[test]
fn the_layers_of_a_network_stay_static() {
    let history = History::new();
    let stages = [(64, 3136), (128, 784), (256, 196), (512, 49)];
    let bottlenecks =
        stages.into_iter().flat_map(|(c, l)| [(c, c, l), (c, 4 * c, l), (4 * c, c, l), (4 * c, 2 * c, l)]);
    let branches = [16, 32, 48, 96, 112].map(|k| (192, k, 784));
    for (channels, filters, length) in bottlenecks.chain(branches) {
        assert_eq!(passed(&history, &filter(channels, filters, length)), "");
    }
}

#[test]
fn a_varying_weight_is_noticed_in_the_end() {
    let history = History::new();
    assert_eq!((1..20).find(|k| passed(&history, &filter(4, *k, 100)) == "K count"), Some(9));
}

/// A repack in two classes of alignment, then one of twelve tiles, of which the larger suit the longer signals.
fn tilings(length: i64) -> Vec<Plan> {
    let repack = kernel(&format!("repack {} micros=1", length % 8 == 0), &[size("extent 0", length)]);
    let tiling = |n: i64| {
        let tile = 16 << (n / 2);
        let (waves, sizes) = (length / tile / 16 + 1, [size("extent 0", length), size("count tiles", length / tile)]);
        let cost = 4.0 + waves as f64 * (1.0 + (tile + n) as f64 / 64.0);
        plan(&format!("tile {n}"), cost, vec![repack.clone(), kernel(&format!("tile {n} micros={}", 40 - n), &sizes)])
    };
    let mut plans: Vec<_> = (0..12).map(tiling).collect();
    plans.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    plans
}

#[test]
fn five_hundred_lengths_cost_few_compiles_and_no_memory() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let rising: Vec<i64> = (0..500).map(|n| 1 + n * 99_999 / 499).collect();
        let shuffled = (0..500).map(|n| rising[(n * 137 + 250) % 500]).collect();
        for (order, lengths) in [rising.iter().rev().copied().collect(), shuffled, rising].iter().enumerate() {
            let (history, before) = (History::new(), statistics());
            for &length in lengths as &Vec<i64> {
                let mut plans = tilings(length);
                plans
                    .iter_mut()
                    .flat_map(|plan| &mut plan.kernels)
                    .for_each(|kernel| kernel.name = format!("order{order}"));
                let (magnitude, settings) = (length.ilog(16), Settings::new(Preferences::default(), Tuning::Fast));
                let executable = Executable::from_plans(
                    &stream,
                    &filter(4, 4, length),
                    plans,
                    magnitude,
                    &order.to_string(),
                    settings,
                    &history,
                );
                launch(&executable, &stream).unwrap();
            }
            let (compiles, tunings) = (statistics().compiles - before.compiles, statistics().tunings - before.tunings);
            assert!(compiles <= 30 && (2..=12).contains(&tunings), "{compiles} compiles, {tunings} tunings");
            assert_eq!(fake().allocated, 0);
        }
    });
}
