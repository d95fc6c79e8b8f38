//! gk's ops against candle's own. With the feature `cuda` they run on the first card.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod layers;
mod ops;

use std::sync::LazyLock;

use candle_core::{DType, Device, Result, Shape, Tensor, Var};

static DEVICE: LazyLock<Device> =
    LazyLock::new(|| if cfg!(feature = "cuda") { Device::new_cuda_with_stream(0).unwrap() } else { Device::Cpu });

/// Numbers that look random, and differ with the seed.
fn wavy(shape: impl Into<Shape>, seed: usize) -> Tensor {
    let shape = shape.into();
    let values = (0..shape.elem_count()).map(|i| ((i * i + 37 * seed) as f64).sin());
    Tensor::from_vec(values.collect(), shape, &DEVICE).unwrap()
}

fn variable(shape: impl Into<Shape>, seed: usize) -> Var {
    Var::from_tensor(&wavy(shape, seed)).unwrap()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dims(), found.dtype()), (expected.dims(), expected.dtype()));
    let error = (found - expected).unwrap().abs().unwrap().sum_all().unwrap().to_dtype(DType::F64).unwrap();
    assert!(error.to_scalar::<f64>().unwrap() < 1e-9, "{found}\nis not\n{expected}");
}

/// Compares two results, and their gradients with respect to each variable.
#[track_caller]
fn assert_same(found: Result<Tensor>, expected: Result<Tensor>, variables: &[Var]) {
    let results = [found.unwrap(), expected.unwrap()];
    assert_close(&results[0], &results[1]);
    let gradients = results.map(|y| (&y * wavy(y.shape(), 99)).unwrap().sum_all().unwrap().backward().unwrap());
    for variable in variables {
        assert_close(gradients[0].get(variable).unwrap(), gradients[1].get(variable).unwrap());
    }
}
