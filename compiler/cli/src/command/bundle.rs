//! `gk bundle`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use gk::{Device, Recording, Tuning};

use crate::call::{Call, CallOptions};

const FORMAT: &str = "\
Each line of CALLS has the words that `gk run` would take for one call. Specs are found from that file's folder, and `#`
starts a comment. With `--sizes`, a line stands for one call with each value in the place of `{NAME}`:

  conv2d.gk input=f16:{N}x3x224x224 weight=64x3x7x7 stride=2 padding=3 --sizes N=1..=8
  mv.gk input={M}x64 vec=64 --sizes M=16,32,64";

/// The most calls that one line can stand for. Each is planned.
const MOST_CALLS: usize = 4096;

/// Builds kernels ahead, so that a program needs neither NVRTC nor tuning
#[derive(clap::Args)]
#[command(after_help = FORMAT)]
pub struct Bundle {
    /// A text file that lists the calls; with --list, a bundle
    #[arg(value_name = "CALLS")]
    file: PathBuf,
    /// The bundle to write
    #[arg(short, long, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,
    /// Plan for this card by the cost model, as `gk explain` names it. May be repeated [default: tune on the first card]
    #[arg(long)]
    card: Vec<String>,
    /// How many plans to time on a card: off, fast or full [default: GK_TUNE, or fast]
    #[arg(long, value_name = "LEVEL", conflicts_with = "card")]
    tune: Option<Tuning>,
    /// Print the launches that a bundle has
    #[arg(long, conflicts_with_all = ["output", "card", "tune"])]
    list: bool,
}

/// One line of the file.
#[derive(Parser)]
#[command(name = "", no_binary_name = true, disable_help_flag = true)]
struct Line {
    #[command(flatten)]
    call: CallOptions,
    #[arg(long, value_name = "NAME=VALUES")]
    sizes: Vec<String>,
}

impl Bundle {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let Some(output) = &self.output else {
            return Ok(gk::Bundle::open(&self.file)?.launches().iter().try_for_each(|line| writeln!(out, "{line}"))?);
        };
        let name = self.file.display();
        let text = fs::read_to_string(&self.file).with_context(|| format!("cannot read {name}"))?;
        let is_input = output.canonicalize().is_ok_and(|path| self.file.canonicalize().is_ok_and(|file| file == path));
        ensure!(!is_input, "the bundle would overwrite {name}, which lists its calls");
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let calls = read(line, self.file.parent().unwrap_or(Path::new("")));
            lines.extend(calls.with_context(|| format!("{name}:{number}"))?.map(|line| (number, line)));
        }
        ensure!(!lines.is_empty(), "{name} lists no calls");

        let device = self.device()?;
        let recording = Recording::start(&Vec::from_iter(self.card.iter().map(String::as_str)))?;
        for (number, (options, calls)) in &lines {
            let device = options.apply(device.clone());
            let make = |call: &Call| match device.is_cuda() {
                true => call.run(&device, &call.inputs(0)?).map(drop),
                false => Ok(call.prepared.plan(&device)?),
            };
            calls.iter().try_for_each(make).with_context(|| format!("{name}:{number}"))?;
        }
        let bundle = recording.finish()?;
        bundle.save(output)?;
        Ok(writeln!(out, "{}: {bundle:?}", output.display())?)
    }

    fn device(&self) -> Result<Device> {
        if !self.card.is_empty() {
            return Ok(Device::cpu());
        }
        let device = Device::cuda(0).context("there is no card to tune on, so name one with --card")?;
        Ok(self.tune.map_or(device.clone(), |tuning| device.with_tuning(tuning)))
    }
}

/// The calls that a line stands for, unless it is blank.
fn read(text: &str, folder: &Path) -> Result<Option<(CallOptions, Vec<Call>)>> {
    let words = shlex::split(text).context("a quotation mark is not closed")?;
    if words.is_empty() {
        return Ok(None);
    }
    let complaint = |error: clap::Error| anyhow!("{}", error.to_string().trim_start_matches("error: ").trim_end());
    let Line { mut call, sizes } = Line::try_parse_from(words).map_err(complaint)?;
    call.spec = Some(folder.join(&call.spec)).filter(|path| path.exists()).unwrap_or(call.spec);

    let mut all = vec![call.arguments.clone()];
    for size in &sizes {
        let (name, values) = values_of(size).with_context(|| format!("--sizes {size}"))?;
        let mark = format!("{{{name}}}");
        ensure!(call.arguments.iter().any(|word| word.contains(&mark)), "no argument has `{mark}`");
        ensure!(all.len() * values.len() <= MOST_CALLS, "the line stands for more than {MOST_CALLS} calls");
        let with =
            |words: &[String], value: &u64| words.iter().map(|word| word.replace(&mark, &value.to_string())).collect();
        all = all.iter().flat_map(|words| values.iter().map(|value| with(words, value))).collect();
    }
    let program = call.program()?;
    let calls = all.iter().map(|words| Call::of(program.clone(), words)).collect::<Result<_>>()?;
    Ok(Some((call, calls)))
}

/// Reads `N=1..=8` or `N=1,2,4`. It gives just enough values of a long range for it to be refused.
fn values_of(text: &str) -> Result<(&str, Vec<u64>)> {
    let parse = || {
        let (name, items) = text.split_once('=')?;
        let range = |item: &str| {
            let (first, last) = item.split_once("..=").unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        let ranges = items.split(',').map(range).collect::<Option<Vec<_>>>()?;
        Some((name, ranges.into_iter().flatten().take(MOST_CALLS + 1).collect()))
    };
    parse().context("write a name and whole numbers or rising ranges, as in N=1..=8 or N=1,2,4")
}
