//! The host side of the CUDA device: streams and memory, and the way from a grid's plans to a tuned launch.
#![allow(dead_code)]

mod card;
mod driver;
mod error;
mod executable;
mod memory;
mod settings;
mod statistics;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::GpuError;
pub use executable::{Executable, History, Scratch};
pub use memory::Memory;
pub use settings::{Overrides, Settings, Tuning};
pub use statistics::{Statistics, statistics};
pub use stream::Stream;

/// Every lock here guards a cache, which is still usable after a panic on another thread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
