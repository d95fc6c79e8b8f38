//! The CPU device.

use half::{bf16, f16};

use super::*;
use crate::{Device, Element, Error, Tensor};

fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &Device::cpu()).unwrap()
}

fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(values, &[values.len()])
}

fn try_call(op: &Op, inputs: &[&Tensor], scalars: &[Value], device: &Device) -> Result<Tensor, Error> {
    let arguments: Vec<_> = inputs.iter().map(|&input| Value::from(input)).chain(scalars.iter().cloned()).collect();
    let prepared = Program::new(op.clone(), vec![String::new(); op.grids.len()]).prepare(&arguments)?;
    Ok(prepared.call(device, &inputs.iter().copied().map(Some).collect::<Vec<_>>())?.swap_remove(0))
}

fn call<T: Element>(op: &Op, inputs: &[&Tensor], scalars: &[Value]) -> Vec<T> {
    try_call(op, inputs, scalars, &Device::cpu().with_checking(true)).unwrap().to_vec().unwrap()
}

/// Evaluates `formula`, of `x[i]`, for each element of `x`.
fn each<A: Element, B: Element>(formula: &str, x: &[A]) -> Vec<B> {
    let (from, to) = (A::DTYPE, B::DTYPE);
    let spec = format!("op test(x: {from}[N]) -> y: {to}[N] {{ grid block i in N {{ y[i] = {formula}; }} }}");
    call(&compile(&spec), &[&vector(x)], &[])
}

/// Small whole numbers, whose sums are exact in any order.
fn pattern(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index * index % 13) as f32 - 6.0).collect()
}

#[test]
fn casts_round_once() {
    // Each is just above a tie in 16 bits, by less than an f32 can hold.
    assert_eq!(each::<_, f16>("x[i] as f16", &[1.0 + 2_f64.powi(-11) + 2_f64.powi(-40)]), [f16::from_bits(0x3c01)]);
    assert_eq!(each::<_, bf16>("x[i] as bf16", &[1.0 + 2_f64.powi(-8) + 2_f64.powi(-40)]), [bf16::from_bits(0x3f81)]);
    assert_eq!(
        each::<_, f32>("x[i] as bf16 as f32", &[(1_i64 << 40) + (1 << 32) + 1]),
        [((1_i64 << 40) + (1 << 33)) as f32]
    );
    assert_eq!(each::<_, f16>("x[i] as f16", &[1e300, -1e-300]), [f16::INFINITY, f16::NEG_ZERO]);
    // 16-bit values are held in f32 until they are stored.
    assert_eq!(each::<_, f16>("x[i] + 1 + 1", &[f16::from_f32(2048.0)]), [f16::from_f32(2050.0)]);
}

#[test]
fn floats_become_integers_by_truncating_saturating_and_wrapping() {
    assert_eq!(each::<_, i8>("x[i] as i8", &[-1.9_f32, 300.0, f32::NAN, 1e30]), [-1, 44, 0, -1]);
}

#[test]
fn integers_wrap_and_divide_downwards() {
    assert_eq!(each::<_, i8>("(x[i] * x[i]) as i8 / 3", &[100_i8, -12]), [5, -38]);
    assert_eq!(each::<_, i8>("x[i] * x[i] / 3", &[20_i8, -12]), [-123, 48]);
    assert_eq!(each::<_, i64>("x[0] / x[i]", &[i64::MIN, -1, 0]), [1, i64::MIN, 0]);
    assert_eq!(each::<_, i32>("-7 % x[i]", &[2_i32, -2, 0]), [1, -1, 0]);
    assert_eq!(each::<_, u8>("sum j in N { x[j] }", &[200_u8, 100]), [44, 44]);
    assert_eq!(each::<_, bool>("x[i] * x[1]", &[false, true]), [false, true]);
}

#[test]
fn nan_propagates() {
    for formula in ["max(x[0], x[1])", "min(x[1], x[0])", "max_of j in N { x[j] }", "min_of j in N { x[j] }"] {
        for x in [[f32::NAN, 1.0, 2.0], [1.0, f32::NAN, 2.0]] {
            assert!(each::<_, f32>(formula, &x)[0].is_nan(), "{formula}");
        }
    }
}

#[test]
fn empty_reductions_give_their_identity() {
    assert_eq!(each::<_, f32>("sum j in i { x[j] }", &[3.0_f32, 4.0]), [0.0, 3.0]);
    assert_eq!(
        each::<_, f32>("max_of j in i - 1 { x[j] }", &[3.0_f32; 3]),
        [f32::NEG_INFINITY, f32::NEG_INFINITY, 3.0]
    );
    assert_eq!(each::<_, i16>("min_of j in i { x[j] }", &[3_i16, 4]), [i16::MAX, 3]);
}

#[test]
fn long_sums_stay_accurate() {
    let op = compile("op test(x: f32[N]) -> y: f32[1] { grid o in 1 { y[o] = sum j in N { x[j] }; } }");
    let total = call::<f32>(&op, &[&vector(&[0.1_f32]).expand(&[1_000_003]).unwrap()], &[])[0];
    assert!((f64::from(total) / (f64::from(0.1_f32) * 1_000_003.0) - 1.0).abs() < 2e-7, "{total}");
}

#[test]
fn any_moves_bits() {
    let op = shipped("flip", "flip");
    for &dtype in DType::ALL {
        // Among these are NaNs with payloads, and `bool`s other than 0 and 1.
        let bytes: Vec<_> =
            (0..3 * dtype.size()).map(|index| if index % 2 == 1 { 0xff } else { 0x80 + index as u8 }).collect();
        let input = Tensor::from_bytes(&bytes, dtype, &[3], &Device::cpu()).unwrap();
        let flipped = try_call(&op, &[&input], &[Value::Int(0)], &Device::cpu()).unwrap().to_bytes().unwrap();
        assert_eq!(flipped, input.to_bytes().unwrap().rchunks(dtype.size()).collect::<Vec<_>>().concat(), "{dtype}");
    }
}

#[test]
fn a_nested_grid_sees_the_reductions_around_it() {
    let op = compile(
        "op softmax(x: f64[M, N], scale: float) -> y: f64[M, N] {
            grid block i in M {
                let top = max_of j in N { x[i, j] };
                let total = sum j in N { exp(scale * (x[i, j] - top)) };
                grid block j in N { y[i, j] = exp(scale * (x[i, j] - top)) / total; }
            }
        }",
    );
    let x: Vec<_> = pattern(70 * 300).into_iter().map(f64::from).collect();
    let y = call::<f64>(&op, &[&tensor(&x, &[70, 300])], &[Value::Float(0.5)]);
    for (x, y) in x.chunks(300).zip(y.chunks(300)) {
        let total: f64 = x.iter().map(|x| (0.5 * x).exp()).sum();
        assert!(x.iter().zip(y).all(|(x, y)| ((0.5 * x).exp() / total - y).abs() < 1e-14));
    }
}

#[test]
fn matrix_products_agree_with_plain_sums() {
    // A batch, a sum whose length varies with it, a padded operand, a computed one and a masked epilogue.
    let spec = |reduction: &str, between: &str| {
        compile(&format!(
            "op test(a: f32[M, K], b: f32[K, N]) -> y: f32[3, M, N] {{
                grid g in 3, block i in M, block j in N {{
                    let row = i + g - 1;
                    let total = {reduction} k in g * K / 2 {{ (a[row, k] else 0) {between} (b[k, j] + g as f32) }};
                    mask i != j {{ y[g, i, j] = total + row as f32; }}
                }}
            }}"
        ))
    };
    let (dot, sum) = (spec("dot", ","), spec("sum", "*"));
    for (m, k, n) in [(3, 515, 5), (259, 6, 4), (2, 9, 300), (1, 300, 7)] {
        let (a, b) = (tensor(&pattern(m * k), &[m, k]), tensor(&pattern(k * n), &[k, n]));
        assert_eq!(call::<f32>(&dot, &[&a, &b], &[]), call::<f32>(&sum, &[&a, &b], &[]), "{m}x{k}x{n}");
    }
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let (op, x) = (shipped("conv1d", "conv1d"), pattern(4 * 600).iter().map(|x| x / 7.0).collect::<Vec<_>>());
    let inputs = [tensor(&x, &[1, 4, 600]), tensor(&x[..60], &[5, 4, 3]), tensor(&x[..5], &[5])];
    let [one, three] = [1, 3].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| call::<f32>(&op, &inputs.each_ref(), &[]))
    });
    assert_eq!(one, three);
}

#[test]
fn checking_names_an_element_that_two_points_write() {
    let op = compile(
        "op scatter(ids: i64[N]) -> y: f32[2, N] {
            grid block i in N { let id = ids[i] as int; mask id in N { for again in 2 { y[1, id] = i as f32; } } }
        }",
    );
    assert_eq!(call::<f32>(&op, &[&vector(&[2_i64, -1, 1])], &[]), [0.0, 0.0, 0.0, 0.0, 2.0, 0.0]);
    let colliding = vector(&[2_i64, 0, 2]);
    assert!(try_call(&op, &[&colliding], &[], &Device::cpu()).is_ok());
    let error = try_call(&op, &[&colliding], &[], &Device::cpu().with_checking(true)).unwrap_err().to_string();
    assert!(error.contains("test.gk:2: `y[1, 2]` is written by two points of the grid"), "{error}");
}
