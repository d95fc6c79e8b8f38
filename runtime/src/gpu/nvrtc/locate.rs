//! Finds the files that may be NVRTC, without loading them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, iter};

use crate::gpu::lock;

/// The library's names, newest first. The last is too old to use, but an error should say that it was seen.
const NAMES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"];
/// Where a toolkit, a Python environment or a package folder keeps libraries.
const LIBRARY_FOLDERS: [&str; 5] = ["", "lib64", "lib", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"];
const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/local/cuda", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr"];

static ADDED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder to look for NVRTC in: one that holds the library, or a `site-packages` that holds PyPI's package.
pub fn add_nvrtc_folder(folder: impl Into<PathBuf>) {
    lock(&ADDED).push(folder.into());
}

/// The files that `GK_NVRTC` allows, or else all that can be found, in order of preference. Some may come twice.
pub(super) fn candidates() -> Box<dyn Iterator<Item = PathBuf>> {
    match chosen() {
        Some(path) if path.is_file() => Box::new(iter::once(path)),
        Some(folder) => Box::new(search(&folder)),
        None => Box::new(folders().filter(|folder| folder.is_absolute()).flat_map(|folder| search(&folder))),
    }
}

/// The file or folder that the user chose.
pub(super) fn chosen() -> Option<PathBuf> {
    variable("GK_NVRTC")
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let added = lock(&ADDED).clone();
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    loaded()
        .into_iter()
        .chain(added)
        .chain(["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable))
        .chain(variable("LD_LIBRARY_PATH").into_iter().flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()))
        .chain(SYSTEM_FOLDERS.map(PathBuf::from))
        .chain(environments.flat_map(|prefix| site_packages(&prefix).chain([prefix])))
        // These two start programs, so they come last.
        .chain(iter::once_with(python_path).flatten())
        .chain(iter::once_with(loader_cache).flatten())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn search(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = NAMES.map(|name| LIBRARY_FOLDERS.map(|inner| folder.join(inner).join(name)));
    files.into_iter().flatten().filter(|file| file.is_file())
}

fn site_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    pythons.map(|entry| entry.path().join("site-packages"))
}

/// The folders of the copies that are in this process already, such as PyTorch's.
fn loaded() -> Vec<PathBuf> {
    folders_in_listing(&String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()))
}

fn loader_cache() -> Vec<PathBuf> {
    folders_in_listing(&output_of("/sbin/ldconfig", &["-p"]))
}

/// The folders of NVRTC in a text whose lines end with absolute paths.
fn folders_in_listing(listing: &str) -> Vec<PathBuf> {
    let folder = |line: &str| line.get(line.find('/')?..line.rfind("/libnvrtc.so")?).map(PathBuf::from);
    listing.lines().filter_map(folder).collect()
}

/// The module folders of the `python3` on the path.
fn python_path() -> Vec<PathBuf> {
    output_of("python3", &["-c", "import sys; print(*sys.path, sep='\\n')"]).lines().map(PathBuf::from).collect()
}

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environments_versions_are_found_newest_first() {
        let prefix = tempfile::tempdir().unwrap();
        let packages = prefix.path().join("lib/python3.12/site-packages");
        let files =
            ["nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"].map(|file| packages.join(file));
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        assert_eq!(site_packages(prefix.path()).flat_map(|folder| search(&folder)).collect::<Vec<_>>(), files);
        assert_eq!(search(prefix.path()).next(), None);
    }

    #[test]
    fn listings_of_the_process_and_of_the_loader_give_folders() {
        let listing = "7f10-7f20 r-xp 00000000 08:01 42   /my env/lib/libnvrtc.so.13\n\
                       7f30-7f40 r--p 00000000 08:01 43   /other/libnvrtc-builtins.so.13.0\n\
                       \tlibnvrtc.so.12 (libc6,x86-64) => /opt/cuda/lib64/libnvrtc.so.12\n";
        assert_eq!(folders_in_listing(listing), ["/my env/lib", "/opt/cuda/lib64"].map(PathBuf::from));
    }
}
