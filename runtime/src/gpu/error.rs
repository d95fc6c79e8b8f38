//! What can go wrong on the CUDA device.

use std::path::PathBuf;

use super::sys::CUresult;

/// A failure of the CUDA driver, a card or NVRTC.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GpuError {
    /// The driver's library could not be used.
    #[error("no CUDA driver was found ({reason}): install NVIDIA's driver, or use the CPU device")]
    NoDriver {
        /// What the loader said.
        reason: String,
    },
    /// The driver predates CUDA 12.
    #[error(
        "the driver supports CUDA {}.{}, but gk needs 12.0 or later: update it", version / 1000, version % 1000 / 10
    )]
    OldDriver {
        /// The driver's CUDA version, such as 11080.
        version: i32,
    },
    /// No card has this number.
    #[error("there is no CUDA card {ordinal}: the driver sees {count}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoCard {
        /// The number asked for.
        ordinal: usize,
        /// How many cards there are.
        count: usize,
    },
    /// The card predates Turing.
    #[error("the {name} is sm_{sm}, but gk needs sm_75 or later: use another card, or the CPU device")]
    OldCard {
        /// The card's name.
        name: String,
        /// Its compute capability, such as 70.
        sm: u32,
    },
    /// No NVRTC was found.
    #[error("NVRTC, which compiles gk's kernels, was not found: {}", how_to_get_nvrtc(*major))]
    NoNvrtc {
        /// The newest major version that the driver can work with.
        major: u32,
    },
    /// Each NVRTC that was found is too old for the card, too new for the driver, or broken.
    #[error("found no NVRTC that suits the driver and the card: {}{}", how_to_get_nvrtc(*major), faults(rejected))]
    #[non_exhaustive]
    UnsuitableNvrtc {
        /// The newest major version that the driver can work with.
        major: u32,
        /// Each file, and what is wrong with it.
        rejected: Vec<(PathBuf, String)>,
    },
    /// A file was taken for NVRTC, but cannot serve.
    #[error("cannot use {} as NVRTC ({reason}): set GK_NVRTC to the path of libnvrtc.so.12 or .13", path.display())]
    BadNvrtc {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// Bundles are installed, but none has a launch, and there is no NVRTC to compile it with.
    #[error(
        "no bundle has {call}{}\nAdd the call to those that `gk bundle` is given, or record a run that makes it. To \
         compile it here instead: {nvrtc}",
        reasons.iter().map(|reason| format!("\n- a bundle was passed over, since {reason}")).collect::<String>()
    )]
    #[non_exhaustive]
    NotBundled {
        /// The launch's op, tensors and integers.
        call: String,
        /// Why each bundle is of no use.
        reasons: Vec<String>,
        /// Why it cannot be compiled.
        nvrtc: Box<GpuError>,
    },
    /// The process was forked from one that had used a card.
    #[error(
        "CUDA cannot be used in a process forked from one that had used it: spawn the process, or use the CPU device"
    )]
    Forked,
    /// A signal handler made a call whose kernel was still to be chosen.
    #[error("a signal handler that interrupts a call of gk's cannot make a first call on a card: make that beforehand")]
    Reentered,
    /// An allocation failed.
    #[error("CUDA card {ordinal} has no room for {bytes} more bytes: free some tensors, or use smaller ones")]
    OutOfMemory {
        /// The card.
        ordinal: usize,
        /// The size asked for.
        bytes: usize,
    },
    /// The host was to wait for a stream whose work is being recorded, not run.
    #[error("cannot wait for a stream, or copy between it and the host, while it is being captured in a CUDA graph")]
    Capturing,
    /// A stream was to wait for work that is being recorded in a graph which the stream has no part in.
    #[error(
        "cannot lend a tensor from a stream that is being captured in a CUDA graph to one outside that capture: lend \
         it before the capture starts, or first bring the other stream into the capture with an event"
    )]
    CaptureBoundary,
    /// NVRTC refused a kernel.
    #[error("NVRTC could not compile `{kernel}`:\n{log}")]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// NVRTC's messages.
        log: String,
    },
    /// A plan asks for something that cannot be launched.
    #[error("`{kernel}` cannot be launched: {reason}")]
    Unlaunchable {
        /// The kernel's name.
        kernel: String,
        /// What stands in the way.
        reason: String,
    },
    /// Every plan for a grid failed.
    #[error("no plan for {grid} works on this card:{}", list(failures))]
    NoPlan {
        /// The op, and where its grid is.
        grid: String,
        /// The label of each plan that was tried, and its failure.
        failures: Vec<(String, GpuError)>,
    },
    /// A call of the driver failed.
    #[error(
        "{call} failed with CUDA error {code}: {description}{}",
        if *code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 { "; free some of the card's memory" } else { "" }
    )]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// The `CUresult`.
        code: u32,
        /// The driver's words for it.
        description: String,
    },
}

fn how_to_get_nvrtc(major: u32) -> String {
    let package = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc==13.*" };
    format!(
        "run `pip install \"{package}\" --upgrade`, install the latest CUDA {major} toolkit, or set GK_NVRTC to the \
         path of its libnvrtc.so.{major}"
    )
}

fn faults(rejected: &[(PathBuf, String)]) -> String {
    rejected.iter().map(|(path, why)| format!("\n- cannot use {} as NVRTC ({why})", path.display())).collect()
}

/// The first failures in full, and the rest by their first lines: they are usually all one fault.
fn list(failures: &[(String, GpuError)]) -> String {
    let item = |(position, (label, error)): (usize, &(String, GpuError))| {
        let text = error.to_string();
        format!("\n- {label}: {}", if position < 2 { text.trim_end() } else { text.lines().next().unwrap_or("") })
    };
    failures.iter().enumerate().map(item).collect()
}
