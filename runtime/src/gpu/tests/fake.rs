//! Runs a test again in a process of its own, whose CUDA driver and NVRTC are those of fake_cuda.c.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs, thread};

use libloading::Library;

use crate::gpu::Stream;
use crate::gpu::digest::Digest;
use crate::gpu::sys::CUstream;

const SOURCE: &str = include_str!("fake_cuda.c");

/// The folder of the built library.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = env::current_exe().unwrap().with_file_name(format!("fake-cuda-{}", Digest::of(SOURCE)));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(folder.parent().unwrap()).unwrap();
        build(draft.path(), "libcuda.so.1", &[]);
        fs::copy(draft.path().join("libcuda.so.1"), draft.path().join("libnvrtc.so.13")).unwrap();
        // If this fails, another run has built it meanwhile.
        let _ = fs::rename(&draft, &folder);
    }
    folder
});

/// Builds the library in a folder, under this name and with these further options for the C compiler.
pub fn build(folder: &Path, name: &str, options: &[&str]) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("fake.c"), SOURCE).unwrap();
    let arguments = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", name, "fake.c"];
    assert!(Command::new("cc").args(arguments).args(options).current_dir(folder).status().unwrap().success());
}

/// Whether this process was started by [`child`].
pub fn in_child() -> bool {
    env::var_os("GK_TEST_CHILD").is_some()
}

/// A command that runs the present test, after some shell commands, with this cache folder.
pub fn child(cache: &Path, shell: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{shell}\nexec \"$@\""), "sh"]).arg(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture", "--include-ignored"]);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GK_")) {
        command.env_remove(name);
    }
    command
        .env("GK_TEST_CHILD", "1")
        .env("GK_CACHE_DIR", cache)
        .env("GK_NVRTC", &*FOLDER)
        .env("LD_LIBRARY_PATH", &*FOLDER);
    command
}

/// What a child printed, given that its test ran and passed.
#[track_caller]
pub fn passed(output: std::io::Result<Output>) -> String {
    let output = output.unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && printed.contains("1 passed"), "{}\n{printed}", output.status);
    printed
}

/// Runs `test` in a child with an empty cache.
#[track_caller]
pub fn isolated(shell: &str, test: impl FnOnce()) {
    if in_child() {
        return test();
    }
    let cache = tempfile::tempdir().unwrap();
    passed(child(cache.path(), shell).output());
}

/// The fake driver's state, which ends with the last launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fake {
    pub launches: u64,
    pub modules: u64,
    pub allocated: u64,
    pub room: u64,
    /// The time on its stream of the last free.
    pub freed_at: u64,
    /// The time of the last point that the host waited for.
    pub waited_until: u64,
    pub blocks: u64,
    pub threads: u64,
    pub shared: u64,
    pub cluster: u64,
    pub overlaps: u64,
    pub args: [u64; 48],
}

fn symbol<T: Copy>(name: &str) -> T {
    // SAFETY: callers name the type that fake_cuda.c gives the symbol, and the library is never unloaded.
    unsafe { *Box::leak(Box::new(Library::new("libcuda.so.1").unwrap())).get(name).unwrap() }
}

pub fn fake() -> Fake {
    // SAFETY: no test looks while another thread is in the driver.
    unsafe { *symbol::<*mut Fake>("fake") }
}

/// Sets how many bytes the cards hold.
pub fn set_room(bytes: u64) {
    // SAFETY: as in `fake`.
    unsafe { (*symbol::<*mut Fake>("fake")).room = bytes }
}

pub fn capturing<T>(stream: &Stream, work: impl FnOnce() -> T) -> T {
    in_capture(1, stream, work)
}

/// Runs `work` while the stream is in the capture of this id.
pub fn in_capture<T>(id: c_int, stream: &Stream, work: impl FnOnce() -> T) -> T {
    let capture = |id| {
        let _current = stream.card.enter().unwrap();
        symbol::<extern "C" fn(CUstream, c_int)>("fake_capture")(stream.raw(), id);
    };
    capture(id);
    let result = work();
    capture(0);
    result
}
