//! Ops that change their arguments or add into their results, and derived gradients.

use crate::{Folder, assert_has};

const SPEC: &str = "\
op count_up(mut x: i64[N]) {
    grid block i in N { x[i] += i; }
}
op pairs<T: float>(x: T[N]) -> y: T[cdiv(N, 2)] {
    grid block i in N { y[i / 2] += x[i] * x[i]; }
}
";

#[test]
fn run_shows_and_saves_what_an_op_changes() {
    let folder = Folder::new().with("a.gk", SPEC);
    assert_has(&folder.passes("run a.gk --op count_up x=3:5..6 --check -o x.npy"), "[5, 6, 7]");
    let saved = folder.read("x.npy");
    assert_has(&folder.passes("run a.gk --op count_up x=x.npy"), "[5, 7, 9]");
    assert_eq!(folder.read("x.npy"), saved);
    assert_has(&folder.passes("bench a.gk --op count_up x=64 --seconds 0.01"), "bandwidth");
}

#[test]
fn emit_prints_a_gradient_and_a_lowered_scatter_that_run() {
    let folder = Folder::new().with("a.gk", SPEC);
    let [gradient, lowered] = ["gradient", "lowered"].map(|flag| folder.passes(&format!("emit --{flag} a.gk")));
    assert_has(&gradient, "`count_up` does not take floats and give floats");
    assert!(!lowered.contains("+="), "{lowered}");
    let folder = folder.with("gradient.gk", gradient).with("lowered.gk", lowered);
    assert_has(&folder.passes("run gradient.gk --op pairs_backward dy=2 x=3 --check"), "dx");
    let [written, rewritten] = ["a", "lowered"].map(|name| folder.passes(&format!("run {name}.gk --op pairs x=5")));
    assert_eq!(written, rewritten);
    assert_has(&folder.passes("explain a.gk --op pairs x=5"), "first choice");
}
