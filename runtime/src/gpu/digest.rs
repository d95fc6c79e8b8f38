//! Keys and checksums.

use std::fmt::{self, Debug};

use twox_hash::XxHash3_128;

/// A 128-bit hash that is the same on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Digest(pub u128);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(XxHash3_128::oneshot(bytes.as_ref()))
    }

    /// The digest of these bytes after those so far.
    pub fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        Self::of([self.0.to_le_bytes(), Self::of(bytes).0.to_le_bytes()].as_flattened())
    }

    /// The digest of a value, as `Debug` prints it, after the bytes so far.
    pub fn and_value(self, value: impl Debug) -> Self {
        self.and(format!("{value:?}"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
