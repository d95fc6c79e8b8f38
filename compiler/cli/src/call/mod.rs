//! One call of an op, as a command line states it.

mod argument;
pub mod audit;
mod work;

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use gk::call::{Prepared, PreparedLaunch, Program};
use gk::grid::{Analysis, Bound};
use gk::{DType, Device, Schedule, Tensor, Tuning};
use gk_ir::{Op, ParamKind, TensorId};

use self::argument::Argument;
pub use self::work::Work;
use crate::spec;

/// The help for `NAME=VALUE`.
pub const VALUES: &str = "\
Values:
  x.npy                         a tensor from a file
  x.safetensors[:KEY]           the key defaults to the parameter's name, or to the only one
  [TYPE:]SHAPE[:ORDER][:A..B]   a random tensor, such as 4x8, f16:2x3x8x8:channels-last or i64:16:0..100;
                                ORDER is channels-last or column-major, and the SHAPE of rank 0 is `scalar`
  2   1e-5   true   3,2         a number, a bool, or a tuple or list of axes";

/// Says which call to make.
#[derive(clap::Args)]
pub struct CallOptions {
    /// The spec
    pub spec: PathBuf,
    /// The op's arguments
    #[arg(value_name = "NAME=VALUE")]
    pub arguments: Vec<String>,
    /// The op [default: the only public one, or the one named as the file is]
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
    /// Force a schedule wherever it applies: point, fma, mma or wgmma
    #[arg(long, value_name = "NAME")]
    pub schedule: Option<Schedule>,
    /// Let a `dot` of f32 round its operands to TF32, unless NVIDIA_TF32_OVERRIDE is 0
    #[arg(long)]
    tf32: bool,
}

impl CallOptions {
    /// Whether TF32 is asked for and allowed.
    pub fn tf32(&self) -> bool {
        self.tf32 && !gk::call::tf32_is_overridden()
    }

    /// Compiles the op.
    pub fn program(&self) -> Result<Rc<Program>> {
        let mut compiled = spec::compile(&self.spec, self.op.as_deref())?;
        let chosen = compiled.ops.swap_remove(spec::select(&compiled, &self.spec, self.op.as_deref())?);
        Ok(Rc::new(Program::new(chosen.op, chosen.cuda)))
    }

    /// A device with the settings that these options ask for.
    pub fn apply(&self, device: Device) -> Device {
        let device = device.with_tf32(self.tf32());
        if self.schedule.is_some() { device.with_schedule(self.schedule) } else { device }
    }
}

/// Says how to run it.
#[derive(clap::Args)]
pub struct DeviceOptions {
    /// cpu, cuda or cuda:N [default: the first card, or else the CPU]
    #[arg(long)]
    device: Option<String>,
    /// How many plans to time: off, fast or full [default: GK_TUNE, or fast]
    #[arg(long, value_name = "LEVEL")]
    tune: Option<Tuning>,
    /// The seed of random tensors
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl DeviceOptions {
    pub fn open(&self, call: &CallOptions) -> Result<Device> {
        let mut device = match self.device.as_deref() {
            None => Device::best()?,
            Some("cpu") => Device::cpu(),
            Some("cuda") => Device::cuda(0)?,
            Some(other) => match other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()) {
                Some(ordinal) => Device::cuda(ordinal)?,
                None => bail!("the device is {other:?}, but must be cpu, cuda or cuda:N"),
            },
        };
        if let Some(tuning) = self.tune {
            device = device.with_tuning(tuning);
        }
        Ok(call.apply(device))
    }
}

/// A call whose arguments the op accepts. Its random tensors do not exist yet.
pub struct Call {
    pub program: Rc<Program>,
    pub prepared: Prepared,
    /// One for each parameter.
    arguments: Vec<Argument>,
}

impl Call {
    pub fn new(options: &CallOptions) -> Result<Self> {
        Self::of(options.program()?, &options.arguments)
    }

    /// `words` are of the form `NAME=VALUE`.
    pub fn of(program: Rc<Program>, words: &[String]) -> Result<Self> {
        let arguments = argument::parse(program.op()?, words)?;
        let prepared = program.prepare(&arguments.iter().map(Argument::value).collect::<Vec<_>>())?;
        Ok(Self { program, prepared, arguments })
    }

    pub fn op(&self) -> &Op {
        self.prepared.op()
    }

    /// The name and the type of each of the op's results.
    pub fn outputs(&self) -> Vec<(&str, DType)> {
        let describe = |id: TensorId| Some((&*self.op().tensors[id.0].name, self.prepared.layout(id)?.dtype));
        self.op().results().filter_map(describe).collect()
    }

    /// Runs the call, and gives its inputs on the device and its outputs.
    pub fn run(&self, device: &Device, inputs: &[Option<Tensor>]) -> Result<(Vec<Option<Tensor>>, Vec<Tensor>)> {
        let inputs = upload(inputs, device)?;
        let outputs = self.prepared.call(device, &inputs.iter().map(Option::as_ref).collect::<Vec<_>>())?;
        Ok((inputs, outputs))
    }

    /// For each tensor parameter, its tensor on the CPU.
    pub fn inputs(&self, seed: u64) -> Result<Vec<Option<Tensor>>> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pairs = self.op().params.iter().zip(&self.arguments);
        let tensors = pairs.filter(|(param, _)| matches!(param.kind, ParamKind::Tensor(_))).map(|(param, argument)| {
            let mut rng = rng.fork();
            match argument {
                Argument::File(tensor) => Ok(Some(tensor.clone())),
                Argument::Random(random) => {
                    random.generate(&mut rng).map(Some).with_context(|| format!("cannot make `{}`", param.name))
                }
                Argument::Other(_) => Ok(None),
            }
        });
        tensors.collect()
    }
}

/// The tensors on a device. They are dense, so they keep the strides that the call was prepared for.
pub fn upload(inputs: &[Option<Tensor>], device: &Device) -> Result<Vec<Option<Tensor>>> {
    Ok(inputs.iter().map(|input| input.as_ref().map(|input| input.to(device)).transpose()).collect::<Result<_, _>>()?)
}

/// A launch's grid, proved safe for its sizes.
pub fn analyse<'a>(op: &'a Op, launch: &PreparedLaunch) -> Result<(Bound<'a>, Analysis)> {
    let bound = Bound::new(op, &launch.binding).with_context(|| op.name.clone())?;
    let analysis = Analysis::new(&bound).with_context(|| op.name.clone())?;
    Ok((bound, analysis))
}

pub fn describe(device: &Device) -> String {
    if device.is_cuda() { format!("{device} ({})", device.name()) } else { "the CPU device".into() }
}
