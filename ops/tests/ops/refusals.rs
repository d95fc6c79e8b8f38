//! What launchers say to bad arguments.

use std::process::Command;

use gk_ops::{conv_transpose1d, conv2d, flip, mv};

use crate::{message, tensor, zeros};

#[test]
fn tensors_are_held_to_the_signature() {
    let (input, weight, options) = (zeros(&[1, 3, 5, 5]), zeros(&[2, 3, 3, 3]), conv2d::Options::new());
    let messages = [
        message(conv2d(&zeros(&[5, 5]), &weight, None, &options)),
        message(conv2d(&tensor(&[1_i32], &[1; 4]), &weight, None, &options)),
        message(conv2d(&input, &tensor(&[1.0_f64], &[1; 4]), None, &options)),
        message(conv2d(&input, &weight, Some(&zeros(&[3])), &options)),
        message(mv(&zeros(&[3, 4]), &zeros(&[5]))),
        message(conv2d::backward(conv2d::Wanted::ALL, &input, &input, &weight, None, &options)),
    ];
    let expected = [
        "conv2d: `input` must have 4 dimensions, but has shape [5, 5]",
        "conv2d: `input` has type i32, but must have a floating-point type",
        "conv2d: `weight` has type f64, but must have type f32",
        "conv2d: `bias` has size 3 where it must have K = 2",
        "mv: `vec` has size 5 where it must have N = 4",
        "conv2d: `doutput` has sizes [1, 3, 5, 5] where it must have [1, 2, 3, 3]",
    ];
    assert_eq!(messages, expected);
    let transposed = conv_transpose1d(&zeros(&[1, 2, 5]), &zeros(&[2, 3, 3]), Some(&zeros(&[2])), &Default::default());
    assert!(message(transposed).contains("bias"));
}

#[test]
fn requirements_and_overflow_are_reported() {
    let run = |options: conv2d::Options| message(conv2d(&zeros(&[1, 1, 2, 2]), &zeros(&[1; 4]), None, &options));
    let new = conv2d::Options::new;
    assert!(run(new().stride([1, 0])).starts_with("conv2d: stride must be positive, got 0 (window.gk:"));
    assert!(run(new().padding([(1 << 31) - 1; 2])).starts_with("conv2d: `output` is too large"));
    assert!(run(new().padding([i64::MAX; 2])).ends_with("index arithmetic overflows 64 bits"));
}

#[test]
fn axes_must_exist_and_differ() {
    let (matrix, scalar) = (zeros(&[2, 3]), zeros(&[]));
    assert_eq!(message(flip(&matrix, &[-3])), "flip: dimension -3 in `dims` is out of range for 2 dimensions");
    assert_eq!(message(flip(&matrix, &[1, -1])), "flip: `dims` has dimension 1 twice");
    assert_eq!(message(flip(&scalar, &[0, -1])), "flip: `dims` has dimension 0 twice");
}

#[test]
fn supplied_outputs_are_checked() {
    let input = zeros(&[2, 3]);
    let messages = [zeros(&[3, 2]), tensor(&[0_u8; 6], &[2, 3]), zeros(&[3]).expand(&[2, 3]).unwrap(), input.clone()]
        .map(|mut output| message(flip::into(&mut output, &input, &[0])));
    let expected = [
        "flip: `output` has sizes [3, 2] where it must have [2, 3]",
        "flip: `output` has type u8, but must have type f32",
        "flip: `output` cannot be written to: with shape [2, 3] and strides [0, 1] it may overlap itself",
        "flip: `output` cannot be written to: its memory overlaps that of `input`",
    ];
    assert_eq!(messages, expected);
}

#[test]
fn a_bad_environment_value_fails_the_call() {
    // The environment is read once, so a child process makes the call.
    if std::env::var("GK_SCHEDULE").is_ok_and(|value| value == "fastest") {
        return println!("{}", message(flip(&zeros(&[2]), &[0])));
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--nocapture", "a_bad_environment_value_fails_the_call"]).env("GK_SCHEDULE", "fastest");
    let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(output.contains(r#"GK_SCHEDULE is "fastest", but must be one of: point, fma, mma, wgmma"#), "{output}");
}
