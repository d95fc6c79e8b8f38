//! Access maps, extents, dependencies and the choice of 32 bits.

use super::*;
use crate::grid::Condition;
use Value::{Int, Ints, Omitted};

fn strided_gradient(stride: i64, padding: i64, dilation: i64) -> Launch {
    let outputs = (20 + 2 * padding - 2 * dilation - 1) / stride + 1;
    let tensors = [floats(&[2, 4, outputs]), floats(&[4, 5, 3]), floats(&[2, 5, 20])];
    let arguments = [&tensors[..], &[Int(stride), Int(padding), Int(dilation), Int(1)]].concat();
    Launch::new(&shipped("conv1d_backward", "conv1d_backward_input"), &arguments)
}

#[test]
fn a_grouped_convolution_is_affine_throughout() {
    let arguments = [floats(&[1, 8, 9, 9]), floats(&[6, 4, 3, 1]), Omitted, Int(2), Ints(vec![1, 0]), Int(1), Int(2)];
    let launch = Launch::new(&shipped("conv2d", "conv2d"), &arguments);
    assert_eq!(launch.subscripts("input"), ["[0] (0, 0)", "[4g 1c] (0, 7)", "[2p 1r -1] (-1, 9)", "[2q] (0, 8)"]);
    assert_eq!(launch.subscripts("weight"), ["[3g 1j] (0, 5)", "[1c] (0, 3)", "[1r] (0, 2)", "[0] (0, 0)"]);
    assert_eq!(launch.names(&launch.access("input").inside), "c r s");
    assert_eq!(
        [launch.access("input").condition, launch.access("bias").condition],
        [Condition::Always, Condition::Never]
    );
    assert_eq!(launch.dependencies("total"), "g j p q");
    assert!(launch.analysis().narrow && launch.covers("output"));
}

#[test]
fn phases_give_shifts_and_extents_of_their_own() {
    let launch = strided_gradient(2, 1, 1);
    assert_eq!(launch.extent("i"), Extent { most: 2, fixed: false, depends_on: vec![launch.var("a")] });
    assert_eq!(launch.subscripts("dy")[2], "[1t -1i 1 a:(-1, 0)] (0, 10)");
    assert_eq!(launch.subscripts("weight")[2], "[1a 2i] (0, 2)");
    assert_eq!(launch.dependencies("p"), "a t");
}

#[test]
fn a_shift_or_extent_that_is_constant_is_folded() {
    assert_eq!(strided_gradient(2, 0, 1).subscripts("dx")[2], "[1a 2t] (0, 19)");
    assert_eq!(strided_gradient(3, 0, 1).extent("i"), Extent { most: 1, fixed: true, depends_on: vec![] });
    let launch = Launch::of_grid("grid a in 3, block i in 3 { y[3 * a + i] = x[i + a % 2 + (a + 1) % 2]; }");
    assert_eq!(launch.subscripts("x"), ["[1i 1] (1, 3)"]);
}

#[test]
fn only_functions_of_unblocked_coordinates_are_shifts() {
    for (grid, expected) in [
        ("grid i in N { y[i] = x[i / 2]; }", "[0 i:(0, 4)] (0, 4)"),
        ("grid block i in N { y[i] = x[i / 2]; }", "[] (0, 4)"),
        ("grid i in N { y[i] = x[bytes[i] as int] else 0; }", "[0 i:(0, 255)] (0, 255)"),
        ("grid block i in N { y[i] = x[bytes[i] as int] else 0; }", "[] (0, 255)"),
        ("grid block i in N { y[i] = x[i / 1 + (ids[i] as int) * zero]; }", "[1i] (0, 9)"),
        ("grid block (i, j) in (5, 2) { y[2 * i + j] = x[(2 * i + j) / 2]; }", "[1i] (0, 4)"),
    ] {
        assert_eq!(Launch::of_grid(grid).subscripts("x"), [expected], "{grid}");
    }
}

#[test]
fn conditions_are_told_apart() {
    for (body, expected) in [
        ("mask i in N { y[i] = 1; }", Condition::Always),
        ("mask zero > 0 { y[i] = 1; }", Condition::Never),
        ("for j in zero { y[i] = 1; }", Condition::Never),
        ("mask i - 2 in N { y[i - 2] = 1; }", Condition::Inside),
        ("mask i >= 2 { mask zero == 0 { y[i - 2] = 1; } }", Condition::Inside),
        ("mask i >= 3 { y[i - 2] = 1; }", Condition::Sometimes),
        ("if i < 2 { } else { y[i - 2] = 1; }", Condition::Sometimes),
        ("mask i >= 2 && x[i] > 0 { y[i - 2] = 1; }", Condition::Sometimes),
    ] {
        let launch = Launch::of_grid(&format!("grid block i in N {{ {body} }}"));
        assert_eq!(launch.access("y").condition, expected, "{body}");
    }
}

#[test]
fn a_var_depends_on_what_controls_it() {
    let launch = Launch::of_grid(
        "grid block (i, j) in (5, 2) {
            var seen: f32 = 0;
            for k in j + 2 { mask i > k { seen = 1; } }
            let after = seen;
            mask j > 0 { let plain = 2 * i; y[plain] = after; }
        }",
    );
    assert_eq!([launch.dependencies("after"), launch.dependencies("plain")], ["i j", "i"]);
}

#[test]
fn pooling_is_narrow_until_an_index_or_offset_is_not() {
    let op = shipped("max_pool2d", "max_pool2d_with_indices");
    let pool = |input| Launch::new(&op, &[input, Int(3), Int(2), Int(1)]);
    let ordinary = pool(floats(&[32, 64, 112, 112]));
    assert!(ordinary.analysis().narrow);
    assert_eq!(ordinary.access("input").condition, Condition::Always);
    assert!(!pool(floats(&[2700, 64, 112, 112])).analysis().narrow);
    assert!(!pool(strided(DType::F32, &[1, 1, 47_000, 47_000], &[0; 4])).analysis().narrow);
}

#[test]
fn counters_are_narrow_and_loaded_indices_are_not() {
    for (body, expected) in [
        ("var n = 0; for j in 1000 { for k in 1000 { mask x[i] > 0 { n = n + 1; } } } y[i] = n as f32;", true),
        ("var n = 0; for j in 1000 { n = n + 3000000; } y[i] = n as f32;", false),
        ("let n = sum j in 1000 { i * 3000000 }; y[i] = n as f32;", false),
        ("y[i] = x[ids[i] as int] else 0;", false),
    ] {
        assert_eq!(Launch::of_grid(&format!("grid block i in N {{ {body} }}")).analysis().narrow, expected, "{body}");
    }
}
