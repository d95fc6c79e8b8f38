//! The process's settings and counters.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gk::gpu::Overrides;
use gk::{Device, Schedule, Tuning};
use pyo3::prelude::*;

use crate::error::exception;
use crate::torch::Torch;

/// What Python has chosen. The rest comes from the environment.
struct Chosen {
    tuning: Option<Tuning>,
    schedule: Option<Schedule>,
}

/// Only a thread that holds the GIL takes this lock, so none has it at a fork.
fn chosen() -> MutexGuard<'static, Chosen> {
    static CHOSEN: Mutex<Chosen> = Mutex::new(Chosen { tuning: None, schedule: None });
    CHOSEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The device under the chosen settings.
pub fn apply(mut device: Device, deterministic: bool) -> Device {
    let Chosen { tuning, schedule } = *chosen();
    if let Some(tuning) = if deterministic { Some(Tuning::Off) } else { tuning } {
        device = device.with_tuning(tuning);
    }
    if schedule.is_some() { device.with_schedule(schedule) } else { device }
}

#[pyfunction]
pub fn set_tuning(level: Option<&str>) -> PyResult<()> {
    chosen().tuning = level.map(str::parse).transpose().map_err(exception)?;
    Ok(())
}

#[pyfunction]
pub fn set_schedule(schedule: Option<&str>) -> PyResult<()> {
    chosen().schedule = schedule.map(str::parse).transpose().map_err(exception)?;
    Ok(())
}

/// Sets the switches for testing and profiling gk itself.
#[pyfunction]
#[pyo3(signature = (plan = None, pass_sizes = false, no_overlap = false))]
pub fn set_overrides(plan: Option<String>, pass_sizes: bool, no_overlap: bool) {
    Overrides { plan, pass_sizes, no_overlap }.set();
}

#[pyfunction]
pub fn add_nvrtc_folder(folder: PathBuf) {
    gk::gpu::add_nvrtc_folder(folder);
}

/// Has kernels compiled by processes that run this program, which must call `serve_as_worker`.
#[pyfunction]
pub fn set_worker_command(program: OsString, arguments: Vec<OsString>) {
    gk::gpu::set_worker_command(program, arguments);
}

#[pyfunction]
pub fn serve_as_worker() -> PyResult<()> {
    Ok(gk::gpu::serve_as_worker()?)
}

/// Does on import what a first call would do under a lock, which a fork by another thread could leave held.
#[pyfunction]
pub fn initialise(py: Python<'_>) -> PyResult<()> {
    Torch::get(py).map(drop)
}

type Statistics = (u64, u64, u64, u64, BTreeMap<&'static str, u64>, BTreeMap<String, u64>);

/// The fields of the package's `Statistics`.
#[pyfunction]
pub fn statistics() -> Statistics {
    let gk::Statistics { compiles, cache_hits, tunings, failures, launches, labels, .. } = gk::statistics();
    let launches = launches.into_iter().map(|(schedule, count)| (schedule.name(), count)).collect();
    (compiles, cache_hits, tunings, failures, launches, labels)
}
