//! Every op and gradient against the values that `pytorch.py` recorded.

use gk::{DType, Device, Result, Tensor};
use gk_ops::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{cpu, floats, values};

#[derive(Deserialize)]
pub struct Case {
    pub op: String,
    pub options: Map<String, Value>,
    pub inputs: Vec<Recorded>,
    pub upstream: Recorded,
    /// The outputs, then the gradient of each input.
    pub results: Vec<Recorded>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Recorded {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Recorded {
    pub fn of(tensor: &Tensor) -> Self {
        Self { shape: tensor.shape().into(), values: values(tensor) }
    }

    pub fn load(&self, dtype: DType, device: &Device) -> Tensor {
        floats(&self.values, dtype, &self.shape, device)
    }
}

/// The cases whose results are whole numbers.
pub fn cases() -> Vec<Case> {
    read("cases")
}

/// The others.
pub fn rounded_cases() -> Vec<Case> {
    read("rounded")
}

fn read(list: &str) -> Vec<Case> {
    let mut file: Value = serde_json::from_str(include_str!("pytorch.json")).unwrap();
    assert_eq!(file["version"], 1);
    serde_json::from_value(file[list].take()).unwrap()
}

impl Case {
    fn option<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.options.get(name).map(|value| T::deserialize(value).unwrap())
    }

    /// Runs the op's launcher and its backward launcher.
    fn run(&self, inputs: &[Tensor], dy: &Tensor) -> Result<Vec<Tensor>> {
        macro_rules! options {
            ($op:ident: $($name:ident),*) => {{
                let mut options = $op::Options::new();
                $(if let Some(value) = self.option(stringify!($name)) {
                    options = options.$name(value);
                })*
                options
            }};
        }
        macro_rules! convolution {
            ($op:ident: $($name:ident),*) => {{
                let (options, weight, bias) = (options!($op: $($name),*), &inputs[1], inputs.get(2));
                let d = $op::backward($op::Wanted::ALL, dy, &inputs[0], weight, bias, &options)?;
                vec![Some($op(&inputs[0], weight, bias, &options)?), d.input, d.weight, d.bias]
            }};
        }
        let input = &inputs[0];
        macro_rules! pool {
            ($op:ident: $($name:ident),*) => {{
                let (kernel, options) = (self.option("kernel_size").unwrap(), options!($op: $($name),*));
                vec![Some($op(input, kernel, &options)?), $op::backward($op::Wanted::ALL, dy, input, kernel, &options)?.input]
            }};
        }
        macro_rules! with_indices {
            ($op:ident) => {{
                let (kernel, options) = (self.option("kernel_size").unwrap(), options!($op: stride, padding, dilation, ceil_mode));
                let (output, indices) = $op(input, kernel, &options)?;
                let d = $op::backward($op::Wanted::ALL, dy, &indices, input, kernel, &options)?;
                vec![Some(output), Some(indices), d.input]
            }};
        }
        let results = match &*self.op {
            "conv1d" => convolution!(conv1d: stride, padding, dilation, groups),
            "conv2d" => convolution!(conv2d: stride, padding, dilation, groups),
            "conv_transpose1d" => convolution!(conv_transpose1d: stride, padding, output_padding, groups, dilation),
            "conv3d" => convolution!(conv3d: stride, padding, dilation, groups),
            "conv_transpose2d" => convolution!(conv_transpose2d: stride, padding, output_padding, groups, dilation),
            "conv_transpose3d" => convolution!(conv_transpose3d: stride, padding, output_padding, groups, dilation),
            "avg_pool2d" => pool!(avg_pool2d: stride, padding, count_include_pad),
            "max_pool1d" => pool!(max_pool1d: stride, padding, dilation, ceil_mode),
            "max_pool2d" => pool!(max_pool2d: stride, padding, dilation, ceil_mode),
            "max_pool3d" => pool!(max_pool3d: stride, padding, dilation, ceil_mode),
            "max_pool1d_with_indices" => with_indices!(max_pool1d_with_indices),
            "max_pool2d_with_indices" => with_indices!(max_pool2d_with_indices),
            "max_pool3d_with_indices" => with_indices!(max_pool3d_with_indices),
            "outer" => {
                let d = outer::backward(outer::Wanted::ALL, dy, input, &inputs[1])?;
                vec![Some(outer(input, &inputs[1])?), d.input, d.vec2]
            }
            "mv" => {
                let d = mv::backward(mv::Wanted::ALL, dy, input, &inputs[1])?;
                vec![Some(mv(input, &inputs[1])?), d.input, d.vec]
            }
            "flip" => {
                let dims: Vec<i64> = self.option("dims").unwrap();
                vec![Some(flip(input, &dims)?), flip::backward(flip::Wanted::ALL, dy, input, &dims)?.input]
            }
            "attention" => {
                let (options, bias) = (options!(attention: is_causal, scale, enable_gqa), inputs.get(3));
                let (key, value) = (&inputs[1], &inputs[2]);
                let d = attention::backward(attention::Wanted::ALL, dy, input, key, value, bias, None, &options)?;
                vec![Some(attention(input, key, value, bias, None, &options)?), d.query, d.key, d.value, d.bias]
            }
            "softmax" => vec![Some(softmax(input)?), softmax::backward(softmax::Wanted::ALL, dy, input)?.input],
            "layer_norm" => {
                let (options, weight, bias) = (options!(layer_norm: eps), inputs.get(1), inputs.get(2));
                let d = layer_norm::backward(layer_norm::Wanted::ALL, dy, input, weight, bias, &options)?;
                vec![Some(layer_norm(input, weight, bias, &options)?), d.input, d.weight, d.bias]
            }
            "rms_norm" => {
                let (options, weight) = (options!(rms_norm: eps), inputs.get(1));
                let d = rms_norm::backward(rms_norm::Wanted::ALL, dy, input, weight, &options)?;
                vec![Some(rms_norm(input, weight, &options)?), d.input, d.weight]
            }
            "group_norm" => {
                let (options, weight, bias) = (options!(group_norm: eps), inputs.get(1), inputs.get(2));
                let groups = self.option("num_groups").unwrap();
                let d = group_norm::backward(group_norm::Wanted::ALL, dy, input, groups, weight, bias, &options)?;
                vec![Some(group_norm(input, groups, weight, bias, &options)?), d.input, d.weight, d.bias]
            }
            other => panic!("no launcher is listed for {other}"),
        };
        Ok(results.into_iter().flatten().collect())
    }

    /// The results in f32 with row-major tensors, and in f16 with channels-last ones.
    pub fn results_on(&self, device: &Device) -> [Vec<Recorded>; 2] {
        [DType::F32, DType::F16].map(|dtype| {
            let load = |recorded: &Recorded| {
                let tensor = recorded.load(dtype, &cpu());
                if dtype == DType::F16 { tensor.channels_last().unwrap() } else { tensor }.to(device).unwrap()
            };
            let results = self.run(&self.inputs.iter().map(load).collect::<Vec<_>>(), &load(&self.upstream));
            let results = results.unwrap_or_else(|error| panic!("{} {:?} in {dtype}: {error}", self.op, self.options));
            results.iter().map(|result| Recorded::of(&result.to(&cpu()).unwrap())).collect()
        })
    }

    pub fn check(&self, device: &Device) {
        for results in self.results_on(device) {
            assert_eq!(results, self.results, "{} {:?}", self.op, self.options);
        }
    }

    /// The tolerances are shares of a result's largest value.
    pub fn check_rounded(&self, device: &Device) {
        for (results, tolerance) in self.results_on(device).into_iter().zip([1e-5, 4e-3]) {
            assert_eq!(results.len(), self.results.len(), "{}", self.op);
            for (found, expected) in results.iter().zip(&self.results) {
                let allowed = tolerance * expected.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
                let is_close = found.values.iter().zip(&expected.values).all(|(a, b)| (a - b).abs() <= allowed);
                assert!(is_close && found.shape == expected.shape, "{}: {found:?} is not {expected:?}", self.op);
            }
        }
    }
}

#[test]
fn the_cpu_device_gives_pytorchs_values() {
    cases().iter().for_each(|case| case.check(&cpu()));
    rounded_cases().iter().for_each(|case| case.check_rounded(&cpu()));
}

#[test]
fn every_public_op_has_a_case() {
    let cases: Vec<_> = cases().into_iter().chain(rounded_cases()).collect();
    for op in gk_ops::PROGRAMS.iter().map(|program| program.op().unwrap()).filter(|op| !op.private) {
        assert!(cases.iter().any(|case| case.op == op.name), "add {} to pytorch.py", op.name);
    }
}
