//! Bundles: the plans and cubins for a program's calls, built ahead so that it needs only the driver.
//!
//! A launch is still proved and planned when it is first met. The bundle says which plan to take, and has a kernel only
//! under the digest of its source. So no bundle can make a launch run a kernel that was not written for it.

mod format;
mod lookup;
mod recording;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub(super) use self::lookup::{Identity, Lookup};
pub use self::recording::Recording;
pub(super) use self::recording::note;
pub(crate) use self::recording::{is_planning_ahead, plan_ahead};
use super::nvrtc::HEADERS_DIGEST;
use crate::Result;
use crate::replace::replace;

/// Kernels and plans that were built ahead. A [`Recording`] or `gk bundle` makes one.
///
/// ```no_run
/// gk::Bundle::open("model.gkb")?.install();
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Bundle {
    maker: Maker,
    /// By [`Identity::key`].
    launches: BTreeMap<String, Entry>,
    /// By [`lookup::kernel_key`].
    cubins: BTreeMap<String, Arc<Vec<u8>>>,
}

/// The gk that made a bundle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Maker {
    version: String,
    /// The digest of its device library.
    library: String,
}

/// One launch on one kind of card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    card: String,
    op: String,
    /// The digest of the op's CUDA.
    spec: String,
    /// For people: the grid's tensors and integers.
    call: String,
    /// The plan's label.
    plan: String,
    /// The names of the sizes that its kernels take as arguments.
    passed: Vec<String>,
}

/// Why a bundle could not be made, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum BundleError {
    /// The file could not be read or written.
    #[error("cannot {verb} the bundle {}: {cause}", path.display())]
    File { verb: &'static str, path: PathBuf, cause: io::Error },
    /// The bytes do not start as a bundle's do.
    #[error("{name} is not a bundle: it does not start with `{}`", format::MAGIC)]
    Unrecognized { name: String },
    /// A later gk wrote it.
    #[error("{name} has the format {format}, and this gk reads up to {}: update gk", format::VERSION)]
    Newer { name: String, format: u32 },
    /// It is not as it was written.
    #[error("{name} is damaged: {reason}; copy it again, as a binary file, or build it again")]
    Damaged { name: String, reason: String },
    /// Another [`Recording`] has not finished.
    #[error("a bundle is being recorded already, and there can be only one recording at a time")]
    Recording,
}

/// Counts the bundles that were installed, and the recordings that began or ended.
static CHANGES: AtomicUsize = AtomicUsize::new(0);

/// Executables are keyed by this, so that a launch which was met before such a change is met anew after it.
pub(super) fn changes() -> usize {
    CHANGES.load(Ordering::Acquire)
}

fn mark_change() {
    CHANGES.fetch_add(1, Ordering::Release);
}

impl Maker {
    fn this() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), library: HEADERS_DIGEST.to_string() }
    }
}

impl Bundle {
    /// Reads a bundle from a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| BundleError::File { verb: "read", path: path.into(), cause })?;
        Ok(format::decode(&bytes, &path.display().to_string())?)
    }

    /// Reads a bundle from memory, such as that of `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(format::decode(bytes, "the data")?)
    }

    /// The bytes of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        format::encode(self)
    }

    /// Writes it to a file. If that fails, the file keeps its old contents.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Ok(replace(path, &self.to_bytes()).map_err(|cause| BundleError::File {
            verb: "write",
            path: path.into(),
            cause,
        })?)
    }

    /// Makes every later call that it covers use it, on all threads. Of several bundles, the latest comes first.
    ///
    /// Its cubins are code. Install only a bundle that you would trust as a library.
    pub fn install(self) {
        lookup::install(self);
        mark_change();
    }

    /// One line for each launch that it covers, with the card and the plan. The wording may change.
    pub fn launches(&self) -> Vec<String> {
        let describe = |Entry { card, call, plan, .. }: &Entry| format!("{card}: {call}: {plan}");
        let mut lines: Vec<_> = self.launches.values().map(describe).collect();
        lines.sort();
        lines
    }
}

impl std::fmt::Debug for Bundle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (launches, kernels) = (self.launches.len(), self.cubins.len());
        write!(f, "a bundle of {launches} launches and {kernels} kernels, by gk {}", self.maker.version)
    }
}
