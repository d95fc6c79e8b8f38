//! Tests of the shipped ops, and of launchers in general. Those that need a GPU run with `cargo test -- --ignored`.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod evaluator;
mod gpu;
mod launchers;
mod names;
mod pytorch;
mod refusals;
mod tensors;

use std::fmt::Debug;

use gk::{DType, Device, Element, Tensor, f16};

/// The CPU device, looking for elements that are written twice.
fn cpu() -> Device {
    Device::cpu().with_checking(true)
}

fn tensor<T: Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &cpu()).unwrap()
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape, &cpu()).unwrap()
}

/// An f32 tensor of 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Tensor {
    tensor(&(0..shape.iter().product()).map(|value: usize| value as f32).collect::<Vec<_>>(), shape)
}

/// An f16, f32 or f64 tensor.
fn floats(values: &[f64], dtype: DType, shape: &[usize], device: &Device) -> Tensor {
    let values = values.iter().copied();
    match dtype {
        DType::F16 => Tensor::from_slice(&values.map(f16::from_f64).collect::<Vec<_>>(), shape, device),
        DType::F32 => Tensor::from_slice(&values.map(|value| value as f32).collect::<Vec<_>>(), shape, device),
        _ => Tensor::from_slice(&values.collect::<Vec<_>>(), shape, device),
    }
    .unwrap()
}

/// The elements of an i64, f16, f32 or f64 tensor.
fn values(tensor: &Tensor) -> Vec<f64> {
    match tensor.dtype() {
        DType::I64 => tensor.to_vec::<i64>().unwrap().into_iter().map(|value| value as f64).collect(),
        DType::F16 => tensor.to_vec::<f16>().unwrap().into_iter().map(f64::from).collect(),
        DType::F32 => tensor.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect(),
        _ => tensor.to_vec().unwrap(),
    }
}

#[track_caller]
fn message(result: gk::Result<impl Debug>) -> String {
    result.unwrap_err().to_string()
}
