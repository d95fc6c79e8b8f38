//! Which release of NVRTC a file is, and what that can compile for. Only the first look at a release loads it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use object::{Object, ReadCache};
use serde::{Deserialize, Serialize};

use super::library::Nvrtc;
use crate::gpu::cache::{Cache, Shelf};
use crate::gpu::digest::Digest;

/// What a library says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Release {
    pub major: u32,
    pub minor: u32,
    /// The compute capabilities that it compiles for, such as 90.
    pub sms: Vec<u32>,
}

impl Release {
    /// The release of a file, and the library if it had to be loaded to find that out.
    pub fn of(path: &Path, identity: Digest) -> Result<(Self, Option<Nvrtc>), String> {
        let stored = Cache::global().and_then(|cache| cache.get(Shelf::Compilers, identity));
        if let Some(release) = stored.and_then(|entry| serde_json::from_slice(&entry).ok()) {
            return Ok((release, None));
        }
        let nvrtc = Nvrtc::load(path)?;
        if let (Some(cache), Ok(entry)) = (Cache::global(), serde_json::to_vec(&nvrtc.release)) {
            cache.put(Shelf::Compilers, identity, &entry);
        }
        Ok((nvrtc.release.clone(), Some(nvrtc)))
    }

    /// Says why it cannot serve a card of `sm` under a driver for this major version of CUDA, if it cannot.
    pub fn check(&self, sm: u32, driver: u32) -> Result<(), String> {
        let fault = if self.major < 12 {
            "gk needs 12.0 or later".into()
        } else if self.major > driver {
            format!("the driver supports only CUDA {driver}")
        } else if !self.sms.contains(&sm) {
            format!("it does not compile for sm_{sm}")
        } else {
            return Ok(());
        };
        Err(format!("it is version {}.{}, and {fault}", self.major, self.minor))
    }
}

/// Tells releases apart, wherever they are installed. The linker's build id saves reading 100 MB.
pub(super) fn identity(path: &Path) -> io::Result<Digest> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let contents = ReadCache::new(file);
    Ok(match object::File::parse(&contents).and_then(|elf| elf.build_id()) {
        Ok(Some(id)) => Digest::of(id).and_value(size),
        _ => Digest::of(fs::read(path)?),
    })
}
