//! Arguments, `run --check`, `bench` and `explain`, with no GPU.

use crate::{Folder, assert_has};

const SPEC: &str = "
op ramp(n: int, slope: float = 1, down: bool = false) -> y: f32[n] {
    grid block i in n { y[i] = slope * (if down { -i } else { i }) as float; }
}
op copy<T: any>(x: T[..D]) -> y: T[..D] like x { grid block ..i in D { y[..i] = x[..i]; } }
op collide(x: f32[N]) -> y: f32[N] { grid block i in N { y[i * i % N] = x[i]; } }
op sparse(x: f32[N]) -> y: f32[2, N] { grid block i in N { y[0, i] = x[i]; } }
op filled(x: f32[N]) -> y: f32[2, N] = 7 { grid block i in N { y[0, i] = 0 * abs(x[i]); } }
op halves(x: f32[N]) -> y: f32[2, N] {
    scratch t: f32[N];
    grid block i in N { t[i] = i as float; y[0, i] = 1; }
    grid block i in N { y[1, i] = t[i]; }
}
op outside(x: f32[N]) -> y: f32[N] { grid block i in N { y[i] = x[i + 1]; } }
";

const LAYER: &str = "conv2d.gk input=f16:8x128x28x28:channels-last weight=128x128x3x3:channels-last padding=1";

fn folder() -> Folder {
    Folder::new().with("ramp.gk", SPEC).with("all.gk", SPEC)
}

#[test]
fn scalars_reach_the_op() {
    let printed = folder().passes("run ramp.gk n=3 slope=-0.5 down=true");
    assert_eq!(printed, "ramp on the CPU device\ny: f32[3] = [-0.0, 0.5, 1.0]\n");
    assert_has(&folder().passes("run ramp.gk n=101"), "y: f32[101], from 0.0 to 100.0, mean 50.0\n");
    assert_has(&folder().passes("run ramp.gk n=99 slope=inf"), "mean inf, 1 NaN\n");
    assert_has(&folder().passes("run max_pool2d.gk input=1x9x6x8 kernel_size=3,2 stride=1"), "f32[1, 9, 4, 7]");
}

#[test]
fn random_tensors_follow_their_pattern_and_seed() {
    let copy = |rest: &str| folder().passes(&format!("run all.gk --op copy x={rest}"));
    assert_has(&copy("i8:40x30:column-major:-128..128"), "i8[40, 30], from -128 to 127");
    assert_has(&copy("bool:2x50x1:channels-last"), "bool[2, 50, 1], from false to true");
    assert_has(&copy("bf16:999:2..2.5"), "from 2.0 to 2.5");
    assert_has(&copy("i64:scalar:5..6"), "y: i64[] = 5\n");
    assert_has(&copy("c128:3x0"), "y: c128[3, 0]\n");
    assert!(copy("4") == copy("4 --seed 0") && copy("4") != copy("4 --seed 1"));
    assert_has(&folder().passes("run mv.gk input=2x3 vec=f64:3"), "f64[2]");
}

#[test]
fn a_bad_call_is_explained() {
    for (line, cause) in [
        ("all.gk", "choose an op of all.gk with --op: ramp, copy"),
        ("window.gk", "window.gk has no op"),
        ("ramp.gk", "`n` is required"),
        ("ramp.gk 3", "must have the form NAME=VALUE"),
        ("ramp.gk m=3", "no parameter `m`; it has n, slope, down"),
        ("ramp.gk n=3 n=4", "`n` is given twice"),
        ("ramp.gk n=1.5", "n=1.5: the value must be a 64-bit integer"),
        ("ramp.gk n=1 down=1", "true or false"),
        ("ramp.gk n=1 --device tpu", "must be cpu, cuda or cuda:N"),
        ("ramp.gk n=1 --device cuda", "CUDA"),
        ("ramp.gk n=1 --schedule fast", "point, fma, mma, wgmma"),
        ("mv.gk input=2x3 vec=4", "`vec` has size 4"),
        ("mv.gk input=f8:2x3 vec=3", "`f8` is not a .npy"),
        ("mv.gk input=2x3:sideways vec=3", "`sideways` is not channels-last"),
        ("mv.gk input=u8:2x3:0..257 vec=3", "does not fit u8"),
        ("mv.gk input=2x3:1..1 vec=3", "is empty"),
        ("mv.gk input=9999999999x9999999999 vec=3", "too large"),
        ("mv.gk input=999999999x999999999 vec=999999999", "no memory"),
        ("all.gk --op outside x=4", "all.gk:14: the index for dimension 0 of `x`"),
    ] {
        folder().fails(&format!("run {line}"), cause);
    }
}

#[test]
fn check_finds_elements_written_twice_or_never() {
    let (folder, line) = (folder(), |op: &str| format!("run all.gk --check --op {op} x=3"));
    folder.fails(&line("collide"), "all.gk:6: `y[1]` is written by two points");
    folder.fails(&line("sparse"), "3 of the 6 elements of `y` are never written, the first of them [1, 0]");
    let filled = folder.passes(&line("filled"));
    assert_has(&filled, "[[0.0, 0.0, 0.0], [7.0, 7.0, 7.0]]");
    assert_has(&filled, "3 of 6 keep their fill");
    let halves = folder.passes(&line("halves"));
    assert_has(&halves, "[[1.0, 1.0, 1.0], [0.0, 1.0, 2.0]]\ncheck: each element of `y` is written by one point");
    assert_has(&halves, "no results were compared");

    let strided = "run all.gk --op copy x=2x3x4:channels-last";
    assert!(folder.passes(&format!("{strided} --check")).starts_with(&folder.passes(strided)));
}

#[test]
fn bench_counts_bytes_and_arithmetic() {
    let printed = Folder::new().passes("bench mv.gk input=20x10 vec=10 --seconds 0");
    for part in ["median of 3 batches", "B/s (920 B)", "FLOP/s (400 FLOP)"] {
        assert_has(&printed, part);
    }
    // 2 x 8 x 8 outputs, each of 27 products and a bias.
    assert_has(&Folder::new().passes("bench conv2d.gk input=1x3x10x10 weight=2x3x3x3 --seconds 0"), "(7.04 kFLOP)");
    Folder::new().fails("bench mv.gk input=2x2 vec=2 --seconds nan", "--seconds");
}

#[test]
fn explain_gives_the_choice_and_the_reasons() {
    let explain = |line: &str| folder().passes(&format!("explain {line}"));
    assert_has(&explain(LAYER), "first choice: wgmma ");
    let older = explain(&format!("{LAYER} --card A100"));
    assert_has(&older, "first choice: mma ");
    assert_has(&older, "wgmma: it needs sm_90");
    assert_has(&explain(&LAYER.replace("f16", "f32")), "first choice: limbs: ");
    assert_has(&explain(&format!("{} --card A100", LAYER.replace("f16", "f32"))), "TF32 is not allowed");
    assert_has(&explain("all.gk --op sparse x=5"), "`y` is filled first");
    assert_has(&explain("all.gk --op copy x=0"), "no points");
    // No tensor is made, so any size will do.
    assert_has(&explain("all.gk --op copy x=1000000x1000000"), "64-bit indices");
    folder().fails(&format!("explain {LAYER} --card abacus"), "h100");
}

#[test]
fn nvidias_override_outranks_the_tf32_flag() {
    let line = format!("explain {} --tf32", LAYER.replace("f16", "f32"));
    let explain = |value| crate::passed(folder().command(&line).env("NVIDIA_TF32_OVERRIDE", value).output().unwrap());
    assert_has(&explain("0"), "first choice: limbs: ");
    assert_has(&explain(""), "first choice: wgmma ");
}
