//! The host side of the CUDA device: streams and memory, and the way from a grid's plans to a tuned launch.

mod bundle;
mod cache;
mod card;
mod digest;
mod driver;
mod error;
mod executable;
mod family;
mod loan;
mod log;
mod memory;
mod module;
mod nvrtc;
mod per_thread;
mod postponed;
mod runnable;
mod settings;
mod statistics;
mod stream;
mod sys;
mod tensor_map;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod tuner;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

pub use bundle::{Bundle, BundleError, Recording};
pub(crate) use bundle::{is_planning_ahead, plan_ahead};
pub(crate) use driver::refuse_fork;
pub use error::GpuError;
pub use executable::{Executable, Scratch};
pub use family::History;
pub use loan::Loan;
pub use memory::Memory;
pub use nvrtc::{Compiler, Cubin, add_nvrtc_folder, serve_as_worker, set_worker_command};
pub use settings::{Overrides, Settings, Tuning};
pub use statistics::{Statistics, statistics};
pub use stream::Stream;

/// Every lock here guards a cache, which is still usable after a panic on another thread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many kernels can be compiled at once.
fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
