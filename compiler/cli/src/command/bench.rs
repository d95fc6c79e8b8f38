//! `gk bench`.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use gk::{Device, Tensor};

use super::scaled;
use crate::call::{self, Call, CallOptions, DeviceOptions, Work};

const EXAMPLES: &str = "\
Examples:
  gk bench mv.gk input=f16:512x512 vec=512
  gk bench conv2d.gk input=f16:1x16x28x28:channels-last weight=16x16x3x3:channels-last --tune full --seconds 0.2";

/// On a card, calls take turns with copies of the tensors that fill this much memory, which is more than any L2 cache.
const COLD_BYTES: usize = 256 << 20;
const MOST_COPIES: usize = 256;
/// The calls that are queued before each wait. The driver's queue holds this many, so the host is not held up.
const MOST_CALLS: usize = 512;
/// How long a batch of calls should last, for the wait at its end not to count.
const BATCH: Duration = Duration::from_millis(20);
const FEWEST_BATCHES: usize = 3;

/// Measures an op's time, bandwidth and FLOP/s
#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{EXAMPLES}", call::VALUES))]
pub struct Bench {
    #[command(flatten)]
    call: CallOptions,
    #[command(flatten)]
    device: DeviceOptions,
    /// How long to measure for
    #[arg(long, default_value = "1", value_parser = duration)]
    seconds: Duration,
}

fn duration(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Bench {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let call = Call::new(&self.call)?;
        let (device, work) = (self.device.open(&self.call)?, Work::of(&call)?);
        let inputs = call.inputs(self.device.seed)?;
        writeln!(out, "{} on {}", call.op().name, call::describe(&device))?;

        let (first, start) = (call::upload(&inputs, &device)?, Instant::now());
        let mut sets = vec![Set::new(&call, &device, first)?];
        device.synchronize()?;
        writeln!(out, "first call  {}", scaled(start.elapsed().as_secs_f64(), "s"))?;
        // An input that lends only its shape takes memory but does not fill the cache.
        let held: usize = inputs.iter().flatten().map(|input| input.len() * input.dtype().size()).sum();
        let each = work.bytes.max(held / 4).max(1);
        let copies = if device.is_cuda() { COLD_BYTES.div_ceil(each).min(MOST_COPIES) } else { 1 };
        for _ in 1..copies {
            sets.push(Set::new(&call, &device, call::upload(&inputs, &device)?)?);
        }

        let before = gk::statistics().labels;
        let batches = measure(&call, &device, &sets, self.seconds)?;
        for (label, _) in gk::statistics().labels.iter().filter(|&(label, count)| before.get(label) != Some(count)) {
            writeln!(out, "plan        {label}")?;
        }
        let Batch { total: time, queueing } = batches[batches.len() / 2];
        let [least, most] = [0, batches.len() - 1].map(|position| scaled(batches[position].total, "s"));
        writeln!(out, "time        {} (median of {} batches, {least} to {most})", scaled(time, "s"), batches.len())?;
        let bytes = work.bytes as f64;
        writeln!(out, "bandwidth   {} ({})", scaled(bytes / time, "B/s"), scaled(bytes, "B"))?;
        if let Some(flops) = work.flops.filter(|&flops| flops > 0.0) {
            let bound = if work.is_bound { "at most " } else { "" };
            writeln!(out, "arithmetic  {bound}{} ({})", scaled(flops / time, "FLOP/s"), scaled(flops, "FLOP"))?;
        }
        if device.is_cuda() && queueing > 0.9 * time {
            writeln!(out, "note: this is the host's time to queue a call; the kernels may take less")?;
        }
        Ok(())
    }
}

/// The tensors of one call.
struct Set {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    _tensors: (Vec<Option<Tensor>>, Vec<Tensor>),
}

impl Set {
    /// Makes the call once, which allocates its outputs and checks the inputs against it.
    fn new(call: &Call, device: &Device, inputs: Vec<Option<Tensor>>) -> Result<Self> {
        let outputs = call.prepared.call(device, &inputs.iter().map(Option::as_ref).collect::<Vec<_>>())?;
        Ok(Self {
            inputs: inputs.iter().map(|input| input.as_ref().map_or(0, Tensor::address)).collect(),
            outputs: outputs.iter().map(Tensor::address).collect(),
            _tensors: (inputs, outputs),
        })
    }
}

/// Some calls in a row, in seconds for each.
#[derive(Clone, Copy)]
struct Batch {
    /// Until the last was done.
    total: f64,
    /// Until the last was queued.
    queueing: f64,
}

/// Times batches of calls, and gives them fastest first. `sets` were made for this call and device.
fn measure(call: &Call, device: &Device, sets: &[Set], duration: Duration) -> Result<Vec<Batch>> {
    let mut turns = sets.iter().cycle();
    let mut batch = |calls: usize| -> Result<Batch> {
        device.synchronize()?;
        let start = Instant::now();
        for set in turns.by_ref().take(calls) {
            // SAFETY: the set keeps alive the tensors of an earlier such call, and nothing else uses its outputs.
            unsafe { call.prepared.run(device, &set.inputs, &set.outputs, None)? };
        }
        let queueing = start.elapsed().as_secs_f64() / calls as f64;
        device.synchronize()?;
        Ok(Batch { total: start.elapsed().as_secs_f64() / calls as f64, queueing })
    };
    // The batches that find the size are the warm-up too.
    let mut calls = 1;
    while batch(calls)?.total * (calls as f64) < BATCH.as_secs_f64() && calls < MOST_CALLS {
        calls *= 2;
    }
    let (start, mut batches) = (Instant::now(), Vec::new());
    while batches.len() < FEWEST_BATCHES || start.elapsed() < duration {
        batches.push(batch(calls)?);
    }
    batches.sort_by(|a, b| a.total.total_cmp(&b.total));
    Ok(batches)
}
