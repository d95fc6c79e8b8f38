//! Bounds on a spec, so that no input can exhaust the time, memory or stack of any stage.

/// Bytes in one file.
pub const FILE_BYTES: usize = 1 << 20;

pub fn file_too_large() -> String {
    format!("it is larger than the limit of {FILE_BYTES} bytes")
}
