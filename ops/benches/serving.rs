//! What gk costs a server beside its kernels' time: first calls, launches, and compiles as sizes vary.
//!
//! `cargo bench -p gk-ops --bench serving` needs a GPU. Each first call is made by a new process, in a cache of its own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, iter};

use gk::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, result};
use gk::cudarc::nvrtc::Ptx;
use gk::{DType, Device, Tensor, Tuning, f16};
use gk_ops::{conv_transpose1d, conv2d};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let outcome = match env::args().nth(1).as_deref() {
        Some("first-call") => first_call(),
        Some("launches") => launches(),
        Some("lengths") => lengths(),
        _ => all(),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn all() -> Result<()> {
    println!("{}", Device::cuda(0)?.name());
    let folder = tempfile::tempdir()?;
    let cache = |name: &str| folder.path().join(name);
    let report = |title: &str, part: &str, name: &str, tuning: Tuning| {
        print!("{title}: {}", output(spawn(part, &cache(name), tuning)?)?);
        Result::Ok(())
    };
    report("first call, empty cache, tuning off", "first-call", "off", Tuning::Off)?;
    report("first call, empty cache, default tuning", "first-call", "fast", Tuning::Fast)?;
    report("first call, warm cache", "first-call", "fast", Tuning::Fast)?;
    report("host time of a later call", "launches", "fast", Tuning::Fast)?;
    report("conv_transpose1d", "lengths", "fast", Tuning::Fast)?;

    let racers: Vec<_> = (0..8).map(|_| spawn("first-call", &cache("shared"), Tuning::Fast)).collect::<Result<_>>()?;
    for (i, racer) in racers.into_iter().enumerate() {
        print!("process {} of 8 on one empty cache: {}", i + 1, output(racer)?);
    }
    Ok(())
}

fn spawn(part: &str, cache: &Path, tuning: Tuning) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(part).env("GK_CACHE_DIR", cache).env("GK_TUNE", tuning.to_string());
    Ok(command.stdout(Stdio::piped()).spawn()?)
}

fn output(child: Child) -> Result<String> {
    let output = child.wait_with_output()?;
    if output.status.success() { Ok(String::from_utf8(output.stdout)?) } else { Err(output.status.to_string().into()) }
}

/// A channels-last tensor of -1, 0 and 1, whose sums are exact in any order. Making it runs no kernel.
fn signs([n, c, h, w]: [usize; 4], device: &Device) -> Result<Tensor> {
    let sign = |i: u64| f16::from_f32((i.pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40).rem_euclid(3) as f32 - 1.0);
    let values: Vec<_> = (0..(n * c * h * w) as u64).map(sign).collect();
    Ok(Tensor::from_slice(&values, &[n, h, w, c], device)?.permute(&[0, 3, 1, 2])?)
}

/// The arguments of resnet-3x3-28.
fn layer(batch: usize, device: &Device) -> Result<(Tensor, Tensor, conv2d::Options)> {
    let options = conv2d::Options::new().padding([1, 1]);
    Ok((signs([batch, 128, 28, 28], device)?, signs([128, 128, 3, 3], device)?, options))
}

fn first_call() -> Result<()> {
    let device = Device::cuda(0)?;
    let (input, weight, options) = layer(64, &device)?;
    device.synchronize()?;
    let start = Instant::now();
    let output = conv2d(&input, &weight, None, &options)?;
    device.synchronize()?;
    let (time, compiles) = (start.elapsed(), gk::statistics().compiles);
    let mut hasher = DefaultHasher::new();
    output.permute(&[0, 2, 3, 1])?.to_bytes()?.hash(&mut hasher);
    println!("{time:.1?}, {compiles} compiles, a result that hashes to {:016x}", hasher.finish());
    Ok(())
}

/// The least mean time of a call over some rounds, each too short to fill the queue of launches.
fn host_time(device: &Device, mut call: impl FnMut() -> Result<()>) -> Result<Duration> {
    const CALLS: u32 = 200;
    call()?;
    let mut least = Duration::MAX;
    for _ in 0..50 {
        device.synchronize()?;
        let start = Instant::now();
        iter::repeat_with(&mut call).take(CALLS as usize).collect::<Result<()>>()?;
        least = least.min(start.elapsed() / CALLS);
    }
    Ok(least)
}

fn launches() -> Result<()> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let device = Device::from_cudarc(stream.clone())?;
    let (input, weight, options) = layer(1, &device)?;
    let mut output = conv2d(&input, &weight, None, &options)?;
    let ours = host_time(&device, || Ok(conv2d::into(&mut output, &input, &weight, None, &options)?))?;

    let ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry idle(.param .u64 unused) { ret; }";
    let idle = context.load_module(Ptx::from_src(ptx))?.load_function("idle")?;
    let bare = host_time(&device, || {
        // SAFETY: the kernel has this one parameter, and touches no memory.
        unsafe { stream.launch_builder(&idle).arg(&0_u64).launch(LaunchConfig::for_num_elems(1))? };
        Ok(())
    })?;
    let plans: Vec<_> = gk::statistics().labels.into_keys().collect();
    println!("{ours:.2?} with {plans:?}, and {bare:.2?} for a bare cudarc launch");
    Ok(())
}

/// Calls a vocoder's layer with 500 lengths in no order, and then with 500 others.
fn lengths() -> Result<()> {
    const LONGEST: usize = 100_000;
    let (context, device) = (CudaContext::new(0)?, Device::cuda(0)?);
    let audio = Tensor::zeros(DType::F16, &[256 * LONGEST], &device)?;
    let weight = Tensor::zeros(DType::F16, &[256, 128, 16], &device)?;
    let options = conv_transpose1d::Options::new().stride(8).padding(4);
    // Each is about 2% longer than the one before, or else longer by one.
    let length = |i: usize| (i + 1).max((LONGEST as f64).powf(i as f64 / 499.0).round() as usize);
    let round = |more: usize| {
        let start = Instant::now();
        for length in (0..500).map(|i| length(i * 193 % 500)) {
            let length = if length + more > LONGEST { length - more } else { length + more };
            let input = audio.narrow(0, 0, 256 * length)?.reshape(&[1, 256, length])?;
            conv_transpose1d(&input, &weight, None, &options)?;
        }
        device.synchronize()?;
        context.bind_to_thread()?;
        Result::Ok((start.elapsed(), gk::statistics().compiles, result::mem_get_info()?.0 as i64))
    };
    let ((time, compiles, free), (later, in_all, left)) = (round(0)?, round(301)?);
    println!(
        "500 lengths took {time:.1?} and {compiles} compiles; 500 more took {later:.1?}, {} compiles and {} more bytes",
        in_all - compiles,
        free - left
    );
    Ok(())
}
