//! Times single layers of real models, as candle's and as gk's, and compares their results.
//!
//! `cargo run --release --package gk-candle --features cuda --example layers`

use std::time::{Duration, Instant};

use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::{Conv2d, Conv2dConfig, ConvTranspose1d, ConvTranspose1dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use gk_candle::nn;

/// The result, and the time of a call once the first has compiled its kernels.
fn timed(layer: &impl Module, input: &Tensor) -> Result<(Tensor, Duration)> {
    let output = layer.forward(input)?.to_dtype(DType::F32)?;
    input.device().synchronize()?;
    let (start, calls) = (Instant::now(), if input.device().is_cuda() { 50 } else { 1 });
    (0..calls).try_for_each(|_| layer.forward(input).map(drop))?;
    input.device().synchronize()?;
    Ok((output, start.elapsed() / calls))
}

/// `Ours` is gk's layer for `Theirs`.
fn compare<Theirs: Module, Ours: Module + From<Theirs>>(name: &str, layer: Theirs, input: &Tensor) -> Result<()> {
    let (expected, theirs) = timed(&layer, input)?;
    let (found, ours) = timed(&Ours::from(layer), input)?;
    let difference = ((found - &expected)?.norm()? / expected.norm()?)?.to_scalar::<f32>()?;
    let gain = theirs.div_duration_f32(ours);
    println!("{name}: candle {theirs:.1?}, gk {ours:.1?}, {gain:.2}x; the results differ by {difference:.1e}");
    if difference < 1e-2 { Ok(()) } else { bail!("that is too much") }
}

fn main() -> Result<()> {
    let device = if cfg!(feature = "cuda") { Device::new_cuda_with_stream(0)? } else { Device::Cpu };
    let (dtype, batch) = if device.is_cuda() { (DType::F16, 32) } else { (DType::F32, 1) };
    let random = |shape: &[usize]| Tensor::randn(0f32, 0.1, shape, &device)?.to_dtype(dtype);

    for (name, channels, size, taps, groups) in [
        ("ResNet, 3x3", 128, 28, 3, 1),
        ("MobileNetV2, 3x3 depthwise", 144, 56, 3, 144),
        ("ConvNeXt, 7x7 depthwise", 192, 28, 7, 192),
    ] {
        let config = Conv2dConfig { padding: taps / 2, groups, ..Default::default() };
        let layer = Conv2d::new(random(&[channels, channels / groups, taps, taps])?, None, config);
        compare::<_, nn::Conv2d>(name, layer, &random(&[batch, channels, size, size])?)?;
    }

    let config = ConvTranspose1dConfig { padding: 4, stride: 8, ..Default::default() };
    let layer = ConvTranspose1d::new(random(&[512, 256, 16])?, None, config);
    compare::<_, nn::ConvTranspose1d>("HiFi-GAN, transposed in 1-D", layer, &random(&[batch, 512, 100])?)?;

    let config = ConvTranspose2dConfig { padding: 1, stride: 2, ..Default::default() };
    let layer = ConvTranspose2d::new(random(&[256, 128, 4, 4])?, None, config);
    compare::<_, nn::ConvTranspose2d>("DCGAN, transposed in 2-D", layer, &random(&[batch, 256, 16, 16])?)
}
