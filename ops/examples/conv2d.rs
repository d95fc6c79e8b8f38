//! Runs a layer of ResNet-50 on the GPU if there is one, and otherwise on the CPU device, and checks the result.

use std::process::ExitCode;
use std::time::Instant;

use gk::{Device, Tensor, f16};
use gk_ops::conv2d;

const CHANNELS: usize = 128;
const SIZE: usize = 28;
const TAPS: usize = 3;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::best()?;
    // The CPU device is an interpreter, so it gets less to do.
    let (batch, repeats) = if device.is_cuda() { (32, 100) } else { (1, 1) };
    println!("conv2d on {device} ({}): f16, {batch}x{CHANNELS}x{SIZE}x{SIZE}, {TAPS}x{TAPS} taps", device.name());

    let images = noise(batch * CHANNELS * SIZE * SIZE, 1);
    let filters = noise(CHANNELS * CHANNELS * TAPS * TAPS, 2);
    let input = Tensor::from_slice(&images, &[batch, CHANNELS, SIZE, SIZE], &device)?.channels_last()?;
    let weight = Tensor::from_slice(&filters, &[CHANNELS, CHANNELS, TAPS, TAPS], &device)?.channels_last()?;
    let options = conv2d::Options::new().padding([1, 1]);

    let start = Instant::now();
    let mut output = conv2d(&input, &weight, None, &options)?;
    device.synchronize()?;
    println!("first call: {:.2?}", start.elapsed());

    let start = Instant::now();
    for _ in 0..repeats {
        conv2d::into(&mut output, &input, &weight, None, &options)?;
    }
    device.synchronize()?;
    let time = start.elapsed() / repeats;
    let flops = 2 * output.len() * CHANNELS * TAPS * TAPS;
    println!("later calls: {time:.2?} each, {:.1} GFLOP/s", flops as f64 / time.as_secs_f64() / 1e9);

    // A prime step reaches every channel, row and column.
    let results = output.to_vec::<f16>()?;
    let sample = (0..results.len()).step_by(if device.is_cuda() { 397 } else { 13 });
    for position in sample.clone() {
        let (found, expected) = (results[position].to_f32(), reference(&images, &filters, position));
        if found.is_nan() || (found - expected).abs() > 1e-3 * (1.0 + expected.abs()) {
            return Err(format!("element {position} is {found}, but a plain loop gives {expected}").into());
        }
    }
    println!("{} elements of the result match a plain loop", sample.len());
    Ok(())
}

/// The element of the convolution at a row-major position.
fn reference(images: &[f16], filters: &[f16], position: usize) -> f32 {
    let (plane, p, q) = (position / (SIZE * SIZE), position / SIZE % SIZE, position % SIZE);
    let (n, k) = (plane / CHANNELS, plane % CHANNELS);
    let mut total = 0.0;
    for c in 0..CHANNELS {
        for (r, s) in (0..TAPS * TAPS).map(|tap| (tap / TAPS, tap % TAPS)) {
            let (h, w) = ((p + r).wrapping_sub(1), (q + s).wrapping_sub(1));
            if h < SIZE && w < SIZE {
                let pixel = images[((n * CHANNELS + c) * SIZE + h) * SIZE + w];
                total += pixel.to_f32() * filters[((k * CHANNELS + c) * TAPS + r) * TAPS + s].to_f32();
            }
        }
    }
    total
}

/// Repeatable values between -0.5 and 0.5.
fn noise(count: usize, mut state: u32) -> Vec<f16> {
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        f16::from_f32((state >> 8) as f32 / (1 << 24) as f32 - 0.5)
    };
    std::iter::repeat_with(next).take(count).collect()
}
