//! Classifies an image with ResNet-18, on the GPU if there is one. Every layer is a gk op.

mod hub;
mod model;
mod picture;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use gk::{Bundle, Device, Recording};

use crate::model::ResNet;

gk::ops!("layers.gk", "../specs/softmax.gk");

const MODEL: &str = "timm/resnet18.a1_in1k";
/// That model does not name its classes, but this one has the same.
const LABELLED_MODEL: &str = "microsoft/resnet-50";

/// Classifies an image with ResNet-18
#[derive(Parser)]
struct Options {
    /// A JPEG or PNG file
    image: PathBuf,
    /// A .safetensors file of f32 weights, with torchvision's names [default: timm/resnet18.a1_in1k, from the hub]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// A JSON file whose `id2label` names the classes [default: from the hub, unless --weights is given]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Print every logit, one on each line, in place of the five likeliest classes
    #[arg(long)]
    logits: bool,
    /// Take the kernels from a bundle, so that the run needs neither NVRTC nor tuning
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// Write a bundle of this run's kernels
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Run on the CPU device, and record for this card, such as h100. May be repeated
    #[arg(long, requires = "record")]
    card: Vec<String>,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    let pixels = picture::read(&options.image)?;
    if options.weights.is_none() && options.labels.is_none() {
        options.labels = Some(hub::fetch(LABELLED_MODEL, "config.json")?);
    }
    let weights = options.weights.map_or_else(|| hub::fetch(MODEL, "model.safetensors"), Ok)?;
    let labels = options.labels.as_deref().map(read_labels).transpose()?.unwrap_or_default();

    let cards: Vec<_> = options.card.iter().map(String::as_str).collect();
    let recording = options.record.is_some().then(|| Recording::start(&cards)).transpose()?;
    let (device, start) = (if cards.is_empty() { Device::best()? } else { Device::cpu() }, Instant::now());
    if let Some(path) = &options.bundle {
        Bundle::open(path)?.install();
    }
    let model = ResNet::load(&weights, &device).with_context(|| format!("cannot load {}", weights.display()))?;
    let loaded = start.elapsed();
    let logits = model.logits(&pixels.to(&device)?)?;
    let chances = softmax(&logits)?.to_vec::<f32>()?;
    eprintln!("on {}: loaded in {loaded:.2?}, ran in {:.2?}", device.name(), start.elapsed() - loaded);
    if let Some((recording, path)) = recording.zip(options.record) {
        recording.finish()?.save(path)?;
    }

    if options.logits {
        logits.to_vec::<f32>()?.iter().for_each(|logit| println!("{logit}"));
        return Ok(());
    }
    let mut classes: Vec<_> = (0..chances.len()).collect();
    classes.sort_by(|&a, &b| chances[b].total_cmp(&chances[a]));
    for class in classes.into_iter().take(5) {
        let label = labels["id2label"][class.to_string()].as_str().unwrap_or_default();
        println!("{:5.1}%  class {class:<4} {label}", 100.0 * chances[class]);
    }
    Ok(())
}

fn read_labels(path: &Path) -> Result<serde_json::Value> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
