//! The disk cache: a folder of checksummed files, each named by its key. No fault in it is ever an error.

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::digest::Digest;
use super::log::report;

/// The version of the format, which names the folder and starts each file.
const VERSION: &str = "gk-v1";
const DEFAULT_LIMIT_MIB: u64 = 1024;
/// The least room that a file takes on a disk.
const BLOCK: u64 = 4096;
/// The folder in which files are written before they are given their names.
const UNFINISHED: &str = "unfinished";
/// How long until an unfinished file counts as abandoned, and until a use of an entry is worth recording.
const A_WHILE: Duration = Duration::from_secs(3600);

/// A kind of entry.
#[derive(Clone, Copy)]
pub(super) enum Shelf {
    Compilers,
    Kernels,
    Tuning,
}

impl Shelf {
    const ALL: [Self; 3] = [Self::Compilers, Self::Kernels, Self::Tuning];

    fn folder(self) -> &'static str {
        match self {
            Self::Compilers => "compilers",
            Self::Kernels => "kernels",
            Self::Tuning => "tuning",
        }
    }
}

pub(super) struct Cache {
    root: PathBuf,
    limit: u64,
    /// The bytes written since the folder was last measured.
    unmeasured: AtomicU64,
    warned_of_reading: AtomicBool,
    warned_of_writing: AtomicBool,
}

impl Cache {
    /// The cache that the environment asks for, if any.
    pub fn global() -> Option<&'static Self> {
        static CACHE: LazyLock<Option<Cache>> = LazyLock::new(Cache::from_environment);
        CACHE.as_ref()
    }

    fn from_environment() -> Option<Self> {
        let limit_mib = env::var("GK_CACHE_MAX_MB").map_or(DEFAULT_LIMIT_MIB, |text| {
            text.parse().unwrap_or_else(|_| {
                report!(WARN, "cache", "GK_CACHE_MAX_MB is `{text}`, not a whole number; using {DEFAULT_LIMIT_MIB}");
                DEFAULT_LIMIT_MIB
            })
        });
        if limit_mib == 0 {
            return None;
        }
        let chosen = env::var_os("GK_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let Some(folder) = chosen.or_else(|| Some(dirs::cache_dir()?.join("gk"))) else {
            report!(WARN, "cache", "there is no home folder to keep compiled kernels in: set GK_CACHE_DIR");
            return None;
        };
        Some(Self::new(&std::path::absolute(&folder).unwrap_or(folder), limit_mib.saturating_mul(1 << 20)))
    }

    fn new(folder: &Path, limit: u64) -> Self {
        Self {
            root: folder.join(VERSION),
            limit,
            // The first write measures, or many short processes could outgrow the limit between them.
            unmeasured: AtomicU64::new(limit / 2),
            warned_of_reading: AtomicBool::new(false),
            warned_of_writing: AtomicBool::new(false),
        }
    }

    fn path(&self, shelf: Shelf, key: Digest) -> PathBuf {
        self.root.join(shelf.folder()).join(key.to_string())
    }

    /// What was stored under a key, if it is still there and intact.
    pub fn get(&self, shelf: Shelf, key: Digest) -> Option<Vec<u8>> {
        let path = self.path(shelf, key);
        read(&path, key)
            .inspect_err(|error| {
                let absent = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
                if !absent && !self.warned_of_reading.swap(true, Relaxed) {
                    report!(WARN, "cache", "cannot use {} ({error}); making it again", path.display());
                }
            })
            .ok()
    }

    /// Stores an entry if it can, in place of any other under its key.
    pub fn put(&self, shelf: Shelf, key: Digest, contents: &[u8]) {
        if let Err(error) = self.write(shelf, key, contents)
            && !self.warned_of_writing.swap(true, Relaxed)
        {
            let root = self.root.display();
            report!(
                WARN,
                "cache",
                "cannot write to {root} ({error}), so later runs will start slowly: set GK_CACHE_DIR"
            );
        }
        let bytes = (contents.len() as u64).max(BLOCK);
        if self.unmeasured.fetch_add(bytes, Relaxed) + bytes > self.limit / 16 {
            self.unmeasured.store(0, Relaxed);
            self.trim();
        }
    }

    /// Renaming makes the entry appear whole. It is not synced: the checksum catches what a power cut leaves.
    fn write(&self, shelf: Shelf, key: Digest, contents: &[u8]) -> io::Result<()> {
        let unfinished = self.root.join(UNFINISHED);
        fs::create_dir_all(&unfinished)?;
        fs::create_dir_all(self.root.join(shelf.folder()))?;
        // Opened by hand, since tempfile's own permissions would keep other users from sharing the entry.
        let mut file = tempfile::Builder::new().make_in(unfinished, |path| File::create_new(path))?;
        file.write_all(&[&header(key, contents), contents].concat())?;
        file.persist(self.path(shelf, key))?;
        Ok(())
    }

    /// Removes abandoned files, and the entries that were used longest ago if the cache is nearly full.
    fn trim(&self) {
        let files = |folder| {
            fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten().filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len().max(BLOCK), entry.path()))
            })
        };
        for (_, _, path) in files(UNFINISHED).filter(|(modified, ..)| is_old(*modified)) {
            let _ = fs::remove_file(path);
        }
        let mut entries: Vec<_> = Shelf::ALL.iter().flat_map(|shelf| files(shelf.folder())).collect();
        entries.sort();
        let mut kept = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            kept += bytes;
            // The margin is for what gets written before the next trim.
            if kept > self.limit - self.limit / 8 {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn is_old(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age > A_WHILE)
}

/// The first line of a file. The key is in it so that a file under the wrong name is not believed.
fn header(key: Digest, contents: &[u8]) -> Vec<u8> {
    format!("{VERSION} {key} {}\n", Digest::of(contents)).into_bytes()
}

fn read(path: &Path, key: Digest) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.read_to_end(&mut bytes)?;
    let contents = bytes.split_off(header(key, &[]).len().min(bytes.len()));
    if bytes != header(key, &contents) {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is damaged"));
    }
    if file.metadata().and_then(|metadata| metadata.modified()).is_ok_and(is_old) {
        let _ = file.set_modified(SystemTime::now());
    }
    Ok(contents)
}
