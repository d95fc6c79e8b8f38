//! Runs a pretrained ResNet-18 with candle's layers and with gk's, and compares their answers and their times.
//!
//! `cargo run --release --package gk-candle --features cuda --example resnet -- WEIGHTS [BATCH] [SIZE]`
//!
//! WEIGHTS is a safetensors file with torchvision's names, such as that of `timm/resnet18.a1_in1k`.

use std::time::{Duration, Instant};
use std::{env, fs};

use candle_core::{D, DType, Device, Error, Module, Result, Tensor, bail};
use candle_nn::{Conv2dConfig, Sequential, VarBuilder, batch_norm, conv2d_no_bias, linear, seq};

/// Whose convolutions and pools a network has.
#[derive(Clone, Copy, Debug)]
enum Layers {
    Candle,
    Gk,
}

impl Layers {
    /// A convolution with the batch norm after it folded in.
    fn convolution(
        self,
        [c, k, size, stride]: [usize; 4],
        names: [&str; 2],
        vb: &VarBuilder<'_>,
    ) -> Result<Sequential> {
        let config = Conv2dConfig { stride, padding: size / 2, ..Default::default() };
        let layer =
            conv2d_no_bias(c, k, size, config, vb.pp(names[0]))?.absorb_bn(&batch_norm(k, 1e-5, vb.pp(names[1]))?)?;
        Ok(match self {
            Self::Candle => seq().add(layer),
            Self::Gk => seq().add(gk_candle::nn::Conv2d::from(layer)),
        })
    }

    fn pool(self, input: &Tensor) -> Result<Tensor> {
        match self {
            Self::Candle => input.pad_with_same(2, 1, 1)?.pad_with_same(3, 1, 1)?.max_pool2d_with_stride(3, 2),
            Self::Gk => gk_candle::op!(gk_ops::max_pool2d).arg(input).arg(3).arg(2).with("padding", 1).call(),
        }
    }

    fn block(self, c: usize, k: usize, vb: &VarBuilder<'_>) -> Result<impl Module + use<>> {
        let first = self.convolution([c, k, 3, k / c], ["conv1", "bn1"], vb)?;
        let second = self.convolution([k, k, 3, 1], ["conv2", "bn2"], vb)?;
        let skip = if c == k { seq() } else { self.convolution([c, k, 1, 2], ["downsample.0", "downsample.1"], vb)? };
        Ok(move |x: &Tensor| (x.apply(&first)?.relu()?.apply(&second)? + x.apply(&skip)?)?.relu())
    }

    fn network(self, vb: &VarBuilder<'_>) -> Result<Sequential> {
        let mut network = self.convolution([3, 64, 7, 2], ["conv1", "bn1"], vb)?.add_fn(move |x| self.pool(&x.relu()?));
        for (layer, (c, k)) in (1..).zip([(64, 64), (64, 128), (128, 256), (256, 512)]) {
            let vb = vb.pp(format!("layer{layer}"));
            network = network.add(self.block(c, k, &vb.pp(0))?).add(self.block(k, k, &vb.pp(1))?);
        }
        Ok(network.add_fn(|x| x.mean((2, 3))).add(linear(512, 1000, vb.pp("fc"))?))
    }
}

/// The logits, and the time of a pass once the first has compiled its kernels.
fn timed(network: &Sequential, images: &Tensor) -> Result<(Tensor, Duration)> {
    let logits = network.forward(images)?.to_dtype(DType::F32)?;
    images.device().synchronize()?;
    let (start, passes) = (Instant::now(), if images.device().is_cuda() { 50 } else { 1 });
    (0..passes).try_for_each(|_| network.forward(images).map(drop))?;
    images.device().synchronize()?;
    Ok((logits, start.elapsed() / passes))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let Some(path) = arguments.first() else { bail!("give WEIGHTS.safetensors [BATCH] [SIZE]") };
    let number = |position: usize, usual| arguments.get(position).map_or(Ok(usual), |text| text.parse::<usize>());
    let device = if cfg!(feature = "cuda") { Device::new_cuda_with_stream(0)? } else { Device::Cpu };
    let (dtype, usual_batch, tolerance) = if device.is_cuda() { (DType::F16, 64, 2e-2) } else { (DType::F32, 1, 1e-4) };
    let (batch, size) = (number(1, usual_batch)?, number(2, 224)?);

    let weights = fs::read(path).map_err(|error| Error::from(error).with_path(path))?;
    let vb = VarBuilder::from_buffered_safetensors(weights, dtype, &device)?;
    let images = Tensor::randn(0f32, 1., (batch, 3, size, size), &device)?.to_dtype(dtype)?;
    let mut answers = Vec::new();
    for layers in [Layers::Candle, Layers::Gk] {
        let (logits, time) = timed(&layers.network(&vb)?, &images)?;
        println!(
            "{layers:?}: {time:.2?} a pass, and the first image is of class {}",
            logits.get(0)?.argmax(D::Minus1)?.to_scalar::<u32>()?
        );
        answers.push(logits);
    }
    let difference = ((&answers[0] - &answers[1])?.norm()? / answers[0].norm()?)?.to_scalar::<f32>()?;
    println!("the logits differ by {difference:.1e} of their size");
    if difference < tolerance { Ok(()) } else { bail!("that is more than {tolerance:e}") }
}
