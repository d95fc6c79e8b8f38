//! Memory of one stream that another may use.

use std::mem;
use std::sync::Arc;

use super::card::Owner;
use super::log::report;
use super::postponed::postpone;
use super::{GpuError, Stream};

/// Keeps memory alive for a guest stream. Memory is freed in the order of its home stream, which therefore waits for
/// the guest when this is dropped.
pub struct Loan {
    memory: Owner,
    home: Stream,
    guest: Stream,
    /// The capture that the guest was in when the loan was made.
    capture: Option<u64>,
}

impl Loan {
    /// Lets `guest` use the memory once `home` has done the work that it has now.
    pub fn new(memory: Owner, home: &Stream, guest: &Stream) -> Result<Self, GpuError> {
        guest.wait_for(home)?;
        Ok(Self { memory, home: home.clone(), guest: guest.clone(), capture: guest.capture()? })
    }

    /// Makes the home stream wait for all of the guest's work, and says whether that could be done yet.
    fn end(&self) -> Result<bool, GpuError> {
        match self.home.wait_for(&self.guest) {
            Err(GpuError::CaptureBoundary) => Ok(false),
            // A wait inside a capture does not cover what the guest was given before it.
            waited => waited.and(self.guest.capture()).map(|capture| capture.is_none() || capture == self.capture),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let memory = Arc::clone(&self.memory);
        match self.end() {
            Ok(true) | Err(GpuError::Forked) => {}
            Ok(false) => postpone(Self { memory, home: self.home.clone(), guest: self.guest.clone(), ..*self }),
            Err(error) => {
                report!(WARN, "memory", "could not order two streams, so the memory they share is leaked: {error}");
                mem::forget(memory);
            }
        }
    }
}
