//! From CUDA source to a cubin. This needs no GPU.

mod library;
mod locate;
mod release;
mod workers;

use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Instant;
use std::{env, fs, io};

pub use locate::add_nvrtc_folder;
pub use workers::{serve_as_worker, set_worker_command};

use self::library::{Job, Nvrtc};
use self::release::{Release, identity};
use self::workers::Request;
use super::cache::{Cache, Shelf};
use super::digest::Digest;
use super::driver::Driver;
use super::log::report;
use super::{GpuError, lock, statistics};
use crate::plan::{HEADERS, Target};

/// The newest major version that gk looks for.
const NEWEST: u32 = 13;
const OPTIONS: [&str; 4] = ["-std=c++17", "-default-device", "-lineinfo", "--ptxas-options=-v"];

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cubin {
    /// The ELF file.
    pub image: Vec<u8>,
    /// What NVRTC and ptxas said.
    pub log: String,
    /// The registers of one thread.
    pub registers: u32,
    /// The local memory of one thread.
    pub stack_bytes: u32,
    /// The bytes of registers that it stores to local memory for want of room.
    pub spill_bytes: u32,
}

impl Cubin {
    fn new(image: Vec<u8>, log: String) -> Self {
        let most = |unit: &str| {
            let before = |(at, _)| log[..at].rsplit(' ').next()?.parse::<u32>().ok();
            log.match_indices(unit).filter_map(before).max().unwrap_or(0)
        };
        let [registers, stack_bytes, spill_bytes] =
            [" registers", " bytes stack frame", " bytes spill stores"].map(most);
        Self { image, log, registers, stack_bytes, spill_bytes }
    }

    /// The log, a zero byte, and the image.
    fn to_entry(&self) -> Vec<u8> {
        [self.log.as_bytes(), &[0], &self.image].concat()
    }

    fn from_entry(entry: &[u8]) -> Option<Self> {
        let end = entry.iter().position(|byte| *byte == 0)?;
        Some(Self::new(entry[end + 1..].to_vec(), String::from_utf8_lossy(&entry[..end]).into_owned()))
    }
}

/// An NVRTC, which is loaded only when something has to be compiled.
pub struct Compiler {
    path: PathBuf,
    /// Covers all that goes into a cubin but its source and architecture.
    pub(super) digest: Digest,
    /// Where to write sources for profilers to find.
    sources: Option<PathBuf>,
    library: OnceLock<Result<Nvrtc, String>>,
}

impl Compiler {
    /// The first NVRTC that compiles for a kind of card, and whose cubins the driver, if there is one, can run.
    pub fn get(target: &Target) -> Result<&'static Self, GpuError> {
        static FOUND: Mutex<BTreeMap<u32, &Compiler>> = Mutex::new(BTreeMap::new());
        Ok(match lock(&FOUND).entry(target.sm) {
            Entry::Occupied(entry) => entry.get(),
            Entry::Vacant(entry) => entry.insert(Box::leak(Box::new(Self::find(target.sm)?))),
        })
    }

    fn find(sm: u32) -> Result<Self, GpuError> {
        let driver = Driver::get().map_or(u32::MAX, |driver| driver.version as u32 / 1000);
        let mut rejected: Vec<(PathBuf, String)> = Vec::new();
        for path in locate::candidates().map(|path| path.canonicalize().unwrap_or(path)) {
            if rejected.iter().all(|(seen, _)| *seen != path) {
                match Self::open(&path, sm, driver) {
                    Ok(compiler) => return Ok(compiler),
                    Err(reason) => {
                        report!(INFO, "compile", "passing over {}: {reason}", path.display());
                        rejected.push((path, reason));
                    }
                }
            }
        }
        let major = driver.min(NEWEST);
        Err(match locate::chosen() {
            _ if !rejected.is_empty() => GpuError::UnsuitableNvrtc { major, rejected },
            Some(path) => GpuError::BadNvrtc { path, reason: "it holds no NVRTC that suits the driver".into() },
            None => GpuError::NoNvrtc { major },
        })
    }

    fn open(path: &Path, sm: u32, driver: u32) -> Result<Self, String> {
        let identity = identity(path).map_err(|error| error.to_string())?;
        let (release, loaded) = Release::of(path, identity)?;
        release.check(sm, driver)?;
        let sources = env::var_os("GK_SOURCE_DIR").and_then(|folder| std::path::absolute(folder).ok());
        let sources = sources.map(|folder| folder.join(HEADERS_DIGEST.to_string()));
        let digest = HEADERS_DIGEST.and_value((identity, OPTIONS, &sources));
        report!(DEBUG, "compile", "using {}", path.display());
        let library = loaded.map_or_else(OnceLock::new, |nvrtc| OnceLock::from(Ok(nvrtc)));
        Ok(Self { path: path.into(), digest, sources, library })
    }

    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Compiles a source that can include [`HEADERS`]. `name` is for messages and line info.
    pub fn compile(&self, name: &str, source: &str, target: &Target) -> Result<Cubin, GpuError> {
        let start = Instant::now();
        let nvrtc = self.library.get_or_init(|| Nvrtc::load(&self.path)).as_ref();
        let nvrtc = nvrtc.map_err(|reason| GpuError::BadNvrtc { path: self.path.clone(), reason: reason.clone() })?;
        let mut options: Vec<_> = OPTIONS.map(String::from).into();
        options.push(format!("-arch={}", target.arch()));
        if nvrtc.release.major >= 13 {
            // Its own cache would store a second copy, and initialise the driver to do so.
            options.push("--no-cache".into());
        }
        statistics::COMPILES.raise();
        let (file, headers) = match self.publish(name, source) {
            Some((folder, file)) => {
                options.push(format!("--include-path={}", folder.display()));
                (file.to_string_lossy().into_owned(), &[][..])
            }
            None => (format!("{name}.cu"), HEADERS),
        };
        let headers = headers.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        let request =
            Request { library: self.path.clone().into(), job: Job { file, source: source.into(), headers, options } };
        let result = workers::compile(&request).unwrap_or_else(|| nvrtc.compile(&request.job));
        let (image, log) = result.map_err(|log| {
            if log.contains("failed to open libnvrtc-builtins") {
                GpuError::BadNvrtc { path: self.path.clone(), reason: "its libnvrtc-builtins is missing".into() }
            } else {
                GpuError::Compile { kernel: name.into(), log }
            }
        })?;
        let cubin = Cubin::new(image, log);
        let Cubin { registers, stack_bytes, spill_bytes, log, .. } = &cubin;
        let (arch, ms) = (target.arch(), start.elapsed().as_millis());
        report!(
            INFO,
            "compile",
            "{name} for {arch}: {ms} ms, {registers} registers, {stack_bytes} bytes of stack, {spill_bytes} spilled"
        );
        report!(DEBUG, "compile", "{log}");
        Ok(cubin)
    }

    /// As [`Self::compile`], through the disk cache.
    pub fn compile_cached(&self, name: &str, source: &str, target: &Target) -> Result<Cubin, GpuError> {
        let Some(cache) = Cache::global() else { return self.compile(name, source, target) };
        let key = self.digest.and(target.arch()).and(name).and(source);
        if let Some(cubin) = cache.get(Shelf::Kernels, key).and_then(|entry| Cubin::from_entry(&entry)) {
            statistics::CACHE_HITS.raise();
            report!(DEBUG, "compile", "{name} is in the cache as {key}");
            self.publish(name, source);
            return Ok(cubin);
        }
        let cubin = self.compile(name, source, target)?;
        cache.put(Shelf::Kernels, key, &cubin.to_entry());
        Ok(cubin)
    }

    /// Writes a source and the headers where `GK_SOURCE_DIR` asks, and gives their folder and the source's path.
    fn publish(&self, name: &str, source: &str) -> Option<(&Path, PathBuf)> {
        let folder = self.sources.as_deref()?;
        let file = format!("{name}-{}.cu", Digest::of(source));
        let mut files = HEADERS.iter().copied().chain([(file.as_str(), source)]);
        files
            .try_for_each(|(name, text)| write_once(&folder.join(name), text))
            .inspect_err(|error| report!(WARN, "compile", "cannot write sources to {}: {error}", folder.display()))
            .ok()?;
        Some((folder, folder.join(&file)))
    }
}

pub(super) static HEADERS_DIGEST: LazyLock<Digest> =
    LazyLock::new(|| HEADERS.iter().fold(Digest::of([]), |digest, (name, text)| digest.and(name).and(text)));

/// Another thread may be compiling from the file, so it must never be seen half written.
fn write_once(path: &Path, text: &str) -> io::Result<()> {
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, text)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_are_read_from_the_log_and_survive_the_cache() {
        let log = "ptxas info    : Function properties for k\n\
                   ptxas         .     48 bytes stack frame, 24 bytes spill stores, 32 bytes spill loads\n\
                   ptxas info    : Used 168 registers, used 1 barriers, 48 bytes cumulative stack size\n";
        let cubin = Cubin::new(vec![127, 0, 1], log.into());
        assert_eq!((cubin.registers, cubin.stack_bytes, cubin.spill_bytes), (168, 48, 24));
        assert_eq!(Cubin::from_entry(&cubin.to_entry()), Some(cubin));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_compiles_for_every_named_card() {
        let source = r#"extern "C" __global__ void pick(int* p) {
            int local[64];
            for (int i = 0; i < 64; ++i) local[p[i] & 63] = i;
            *p = local[*p & 63];
        }"#;
        for (_, target) in Target::NAMED {
            let cubin = Compiler::get(target).unwrap().compile("pick", source, target).unwrap();
            assert!(cubin.image.starts_with(b"\x7fELF"));
            assert!(cubin.registers > 0 && cubin.stack_bytes == 256 && cubin.spill_bytes == 0, "{}", cubin.log);
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_errors_carry_the_log() {
        let target = &Target::H100;
        let error = Compiler::get(target).unwrap().compile("broken", "\nint x = missing;", target).unwrap_err();
        assert!(error.to_string().contains(r#"broken.cu(2): error: identifier "missing" is undefined"#), "{error}");
    }
}
