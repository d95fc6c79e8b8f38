//! Which outputs need no fill.

use super::*;
use Value::{Int, Omitted};

#[test]
fn covering_stores_are_recognised() {
    for (grid, expected) in [
        ("grid block i in N { y[N - 1 - i] = 1; }", true),
        ("grid block i in N - 1 { y[i] = 1; }", false),
        ("grid g in 2 { grid block k in 5 { y[5 * g + k] = 1; } }", true),
        ("grid g in 2, block k in 4 { y[5 * g + k] = 1; }", false),
        ("grid block (t, a) in (4, 3) { mask 3 * t + a in N { y[3 * t + a] = 1; } }", true),
        ("grid block (t, a) in (4, 3) { mask 3 * t + a in N - 1 { y[3 * t + a] = 1; } }", false),
        ("grid block (t, a) in (7, 2) { let h = 2 * t + 3 * a - 4; mask h in N { y[h] = 1; } }", true),
        ("grid block i in 5 { y[2 * i] = 0; y[2 * i + 1] = 1; }", true),
        ("grid block i in N { if x[i] > 0 { y[i] = 1; } else { y[i] = 0; } }", true),
        ("grid block i in N { if x[i] > 0 { y[i] = 1; } else if x[i] < 0 { y[i] = 0; } }", false),
        ("grid block i in N { for j in i { y[i] = 1; } }", false),
    ] {
        assert_eq!(Launch::of_grid(grid).covers("y"), expected, "{grid}");
    }
}

#[test]
fn a_diagonal_does_not_cover() {
    let op = compile("op test(x: f32[N]) -> y: f32[N, N] { grid block i in N { y[i, i] = x[i]; } }");
    assert_eq!([1, 2].map(|size| Launch::new(&op, &[floats(&[size])]).covers("y")), [true, false]);
}

#[test]
fn a_strided_gradient_is_covered_when_every_phase_has_taps() {
    let op = shipped("conv2d_backward", "conv2d_backward_input");
    for size in [7, 8, 100_001] {
        for (taps, stride, padding, dilation, expected) in [
            (3, 1, 1, 1, true),
            (3, 2, 1, 1, true),
            (3, 2, 0, 1, true),
            (7, 2, 3, 1, true),
            (3, 2, 0, 3, true),
            (3, 3, 2, 2, true),
            (1, 2, 0, 1, false),
            (3, 2, 1, 2, false),
        ] {
            let outputs = (size + 2 * padding - dilation * (taps - 1) - 1) / stride + 1;
            let tensors = [floats(&[2, 6, outputs, outputs]), floats(&[6, 2, taps, taps]), floats(&[2, 4, size, size])];
            let arguments = [&tensors[..], &[Int(stride), Int(padding), Int(dilation), Int(2)]].concat();
            assert_eq!(Launch::new(&op, &arguments).covers("dx"), expected, "{arguments:?}");
        }
    }
}

#[test]
fn a_transposed_convolution_is_always_covered() {
    let op = shipped("conv_transpose1d", "conv_transpose1d");
    for (taps, stride, dilation) in (1..6).flat_map(|r| (1..6).flat_map(move |s| (1..5).map(move |d| (r, s, d)))) {
        for (length, padding) in [(1, 0), (9, 1), (100_000, 3)] {
            let tensors = [floats(&[2, 4, length]), floats(&[4, 3, taps]), Omitted];
            let arguments = [&tensors[..], &[Int(stride), Int(padding), Int(0), Int(2), Int(dilation)]].concat();
            assert!(Launch::all(&op, &arguments)[0].covers("output"), "{arguments:?}");
        }
    }
}

#[test]
fn a_pool_gradient_is_covered() {
    let op = shipped("max_pool2d", "max_pool2d_backward");
    let tensors = [floats(&[2, 3, 4, 4]), dense(DType::I64, &[2, 3, 4, 4]), floats(&[2, 3, 7, 8])];
    let launch = Launch::new(&op, &[&tensors[..], &[Int(3), Int(2), Int(1), Int(1)]].concat());
    assert!(launch.covers("dx") && launch.analysis().narrow);
}
