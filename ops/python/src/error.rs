//! Failures as Python exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::create_exception;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(gk, Error, PyRuntimeError, "An op refused its arguments, or could not run.");
create_exception!(gk, SpecError, Error, "A spec cannot be read, or has mistakes.");

pub fn exception(error: gk::Error) -> PyErr {
    match error {
        gk::Error::Setting { .. } => PyValueError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

/// Turns a panic into an [`Error`]. PyO3's own exception for one passes through `except Exception`.
pub fn catching<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new_err(format!("a bug in gk: {}", message.unwrap_or("it panicked"))))
    })
}
