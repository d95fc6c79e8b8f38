//! The network.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use gk::{DType, Device, Tensor};
use gk_ops::{conv2d, max_pool2d};
use safetensors::{Dtype, SafeTensors};

use crate::{classify, conv2d_relu, fold_batch_norm, standardize};

/// The statistics of ImageNet's red, green and blue.
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

pub struct ResNet {
    stem: Layer,
    blocks: Vec<Block>,
    head: Layer,
}

struct Block {
    stride: i64,
    first: Layer,
    second: Layer,
    /// What brings the input to the output's shape, if the two differ.
    shortcut: Option<Layer>,
}

struct Layer {
    weight: Tensor,
    bias: Tensor,
}

impl ResNet {
    pub fn load(path: &Path, device: &Device) -> Result<Self> {
        let bytes = fs::read(path)?;
        let file = Weights { tensors: SafeTensors::deserialize(&bytes)?, device };
        let mut blocks = Vec::new();
        for (stage, position) in (1..=4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
            let shrinks = stage > 1 && position == 0;
            let name = |part: &str| format!("layer{stage}.{position}.{part}");
            let layer = |convolution: &str, norm: &str| file.folded(&name(convolution), &name(norm));
            blocks.push(Block {
                stride: if shrinks { 2 } else { 1 },
                first: layer("conv1", "bn1")?,
                second: layer("conv2", "bn2")?,
                shortcut: shrinks.then(|| layer("downsample.0", "downsample.1")).transpose()?,
            });
        }
        let head = Layer { weight: file.tensor("fc.weight")?, bias: file.tensor("fc.bias")? };
        Ok(Self { stem: file.folded("conv1", "bn1")?, blocks, head })
    }

    /// The logits, of shape `[1, classes]`, for an image's bytes, of shape `[H, W, 3]`.
    pub fn logits(&self, pixels: &Tensor) -> gk::Result<Tensor> {
        let channels = |values: [f32; 3]| Tensor::from_slice(&values, &[3], pixels.device());
        let x = standardize(pixels, &channels(MEAN)?, &channels(DEVIATION)?)?.channels_last()?;
        let x = conv2d_relu(&x, &self.stem.weight, &self.stem.bias, 2, None)?;
        let x = max_pool2d(&x, [3, 3], &max_pool2d::Options::new().stride([2, 2]).padding([1, 1]))?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        classify(&x, &self.head.weight, &self.head.bias)
    }
}

impl Block {
    fn forward(&self, x: &Tensor) -> gk::Result<Tensor> {
        let Self { stride, first, second, shortcut } = self;
        let residual = match shortcut {
            Some(Layer { weight, bias }) => {
                conv2d(x, weight, Some(bias), &conv2d::Options::new().stride([*stride; 2]))?
            }
            None => x.clone(),
        };
        let y = conv2d_relu(x, &first.weight, &first.bias, *stride, None)?;
        conv2d_relu(&y, &second.weight, &second.bias, 1, Some(&residual))
    }
}

struct Weights<'a> {
    tensors: SafeTensors<'a>,
    device: &'a Device,
}

impl Weights<'_> {
    fn tensor(&self, name: &str) -> Result<Tensor> {
        let view = self.tensors.tensor(name)?;
        ensure!(view.dtype() == Dtype::F32, "`{name}` has type {}, but must have type F32", view.dtype());
        Ok(Tensor::from_bytes(view.data(), DType::F32, view.shape(), self.device)?)
    }

    /// A convolution and its batch norm, as one layer.
    fn folded(&self, convolution: &str, norm: &str) -> Result<Layer> {
        let weight = self.tensor(&format!("{convolution}.weight"))?.channels_last()?;
        let [gamma, beta, mean, variance] =
            ["weight", "bias", "running_mean", "running_var"].map(|part| self.tensor(&format!("{norm}.{part}")));
        let options = fold_batch_norm::Options::new();
        let (weight, bias) = fold_batch_norm(&weight, &gamma?, &beta?, &mean?, &variance?, &options)?;
        Ok(Layer { weight, bias })
    }
}
