//! What the commands say about a grid's forms, and about a `dot` that stays slow.

use crate::{Folder, assert_has};

pub const SPEC: &str = "\
op rounded<T: float>(x: T[M, K], w: T[N, K]) -> y: T[M, N] {
    grid block i in M, block j in N { y[i, j] = dot k in K { tanh(x[i, k]) as T, w[j, k] }; }
}
op wide<T: float>(x: T[M, K], w: T[N, K]) -> y: T[M, N] {
    grid block i in M, block j in N { y[i, j] = dot k in K { tanh(x[i, k]), w[j, k] }; }
}
op ragged<T: float>(x: T[M, M], w: T[N, M]) -> y: T[M, N] {
    grid block i in M, block j in N { y[i, j] = dot k in i + 1 { x[i, k], w[j, k] }; }
}
op heads<T: float>(x: T[M, K], w: T[N, K], D: int) -> y: T[cdiv(N, D), M, D] {
    grid block i in M, block j in N { y[j / D, i, j % D] = dot k in K { x[i, k], w[j, k] }; }
}
";

fn explain(op: &str, arguments: &str) -> String {
    Folder::new().with("a.gk", SPEC).passes(&format!("explain a.gk --op {op} {arguments}"))
}

const LARGE: &str = "x=f16:2048x2048 w=2048x2048";

#[test]
fn emit_prints_forms_that_compile() {
    let forms = Folder::new().with("a.gk", SPEC).passes("emit --forms a.gk");
    assert_has(&forms, "op rounded_split<");
    Folder::new().with("forms.gk", forms).passes("check forms.gk");
}

#[test]
fn explain_names_the_form_and_why_not_another() {
    let split = explain("rounded", "x=f16:2048x2048 w=8192x2048");
    assert_has(&split, "form: `split`");
    assert_has(&split, "the grid as written: its best estimate is");
    assert!(!split.contains("warning"), "{split}");
    assert_has(&explain("heads", &format!("{LARGE} D=100")), "the form `strips`: the divisor 100 does not divide 2048");
}

#[test]
fn a_form_that_covers_its_output_saves_the_fill() {
    assert!(!explain("heads", &format!("{LARGE} D=64")).contains("`y` is filled first"));
    assert_has(&explain("heads", &format!("{LARGE} D=100")), "`y` is filled first");
}

#[test]
fn a_large_dot_off_the_tensor_cores_gets_a_warning() {
    assert_has(&explain("wide", LARGE), "warning: a.gk:5: this `dot` does not run on the tensor cores: a factor is");
    assert_has(&explain("ragged", LARGE), "a.gk:8: this `dot` does not run on the tensor cores: its extent differs");
    for quiet in ["x=f16:64x64 w=64x64", "x=f32:2048x2048 w=2048x2048"] {
        assert!(!explain("wide", quiet).contains("warning"), "{quiet}");
    }
}
