//! Builds the runner and the kernels with the host's compiler. Each is kept under `target`, named by its sources.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::NamedTempFile;

const COMPILER: &str = "g++";

/// The runner checks its own accesses, so it is linked with the sanitizers but not slowed by them.
const RUNNER_FLAGS: &str = "-std=c++17 -O3 -Wall -fno-sanitize=all -c";
const RUNNER_LINK_FLAGS: &str = "-fsanitize=address,undefined -rdynamic -ldl";

/// Kernels run once on small tensors, so the time to compile them counts most. `bounds` checks their local arrays.
/// Plans say `using Probe = Probe<..>`, which NVRTC takes, and this compiler only when it is permissive.
const KERNEL_FLAGS: &str = "-x c++ -std=c++17 -O0 -g1 -w -Wno-psabi -fpermissive -fmax-errors=3 -pipe -fPIC -shared -nostdlib \
    -fvisibility-inlines-hidden -Wl,-Bsymbolic -fno-exceptions -fno-rtti -fno-strict-aliasing \
    -ftrivial-auto-var-init=pattern -fsanitize=address,alignment,bounds-strict,signed-integer-overflow,return \
    -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope --param=asan-stack=0 --param=asan-globals=0 \
    -include builtins.h";

pub struct Toolchain {
    cache: PathBuf,
    /// The device library, with the stand-ins in their places: each name in an `#include`, and its text.
    headers: BTreeMap<String, String>,
    include: PathBuf,
    runner: PathBuf,
}

impl Toolchain {
    pub fn get() -> &'static Self {
        static TOOLCHAIN: LazyLock<Toolchain> = LazyLock::new(Toolchain::new);
        &TOOLCHAIN
    }

    fn new() -> Self {
        let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/emulator");
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulator");
        let mut headers: BTreeMap<_, _> =
            gk::plan::HEADERS.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        for prefix in ["", "gk/"] {
            headers.extend(
                texts_in(&home.join("include").join(prefix))
                    .into_iter()
                    .map(|(name, text)| (format!("{prefix}{name}"), text)),
            );
        }
        let include = cache.join(format!("include-{}", digest(&headers)));
        headers.iter().for_each(|(name, text)| keep(&include.join(name), text));

        let sources = texts_in(&home.join("runner"));
        let runner = cache
            .join(format!("runner-{}", digest((&sources, &headers["machine.h"], RUNNER_FLAGS, RUNNER_LINK_FLAGS))));
        // One unit, so that the standard library's headers are read once.
        let (unit, object) = (runner.with_extension("cc"), runner.with_extension("o"));
        let parts = sources.keys().filter(|name| name.ends_with(".cc"));
        keep(&unit, &parts.map(|name| format!("#include \"{name}\"\n")).collect::<String>());
        build(&object, &unit, RUNNER_FLAGS, &[&include, &home.join("runner")])
            .and_then(|()| build(&runner, &object, RUNNER_LINK_FLAGS, &[]))
            .unwrap_or_else(|why| panic!("{why}"));
        Self { cache, headers, include, runner }
    }

    pub fn runner(&self) -> Command {
        Command::new(&self.runner)
    }

    /// Gives the path of a kernel's shared object. Its source lies beside it.
    pub fn compile(&self, source: &str, name: &str, sm: u32) -> Result<PathBuf, String> {
        let source = format!("#define __CUDA_ARCH__ {sm}0\n{source}\nEMULATOR_ENTRY({name})\n");
        let mut included = BTreeSet::from([&*self.headers["builtins.h"]]);
        self.find_included(&source, &mut included);
        let path = self.cache.join(format!("kernels/{name}-{}.cu", digest((&source, included, KERNEL_FLAGS))));
        keep(&path, &source);
        let module = path.with_extension("so");
        build(&module, &path, KERNEL_FLAGS, &[&self.include]).map(|()| module)
    }

    /// A change to a header then rebuilds only the kernels that use it.
    fn find_included<'a>(&'a self, source: &str, texts: &mut BTreeSet<&'a str>) {
        let names = source.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
        for text in names.filter_map(|name| self.headers.get(name)) {
            if texts.insert(text) {
                self.find_included(text, texts);
            }
        }
    }
}

/// The name and the text of each file in a folder.
fn texts_in(folder: &Path) -> BTreeMap<String, String> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    files.map(|path| (path.file_name().unwrap().to_str().unwrap().into(), fs::read_to_string(&path).unwrap())).collect()
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Has `make` write a file that is not there yet. It appears whole, since other threads may want it too.
fn create(path: &Path, make: impl FnOnce(&Path) -> Result<(), String>) -> Result<(), String> {
    if !path.exists() {
        let folder = path.parent().unwrap();
        fs::create_dir_all(folder).unwrap();
        let temporary = NamedTempFile::new_in(folder).unwrap().into_temp_path();
        make(&temporary)?;
        temporary.persist(path).unwrap();
    }
    Ok(())
}

fn keep(path: &Path, text: &str) {
    create(path, |path| fs::write(path, text).map_err(|why| why.to_string())).unwrap();
}

fn build(output: &Path, input: &Path, flags: &str, folders: &[&Path]) -> Result<(), String> {
    create(output, |output| {
        let mut command = Command::new(COMPILER);
        command.args(flags.split_whitespace()).arg(input).arg("-o").arg(output);
        command.args(folders.iter().flat_map(|folder| [Path::new("-I"), folder]));
        let done = command.output().unwrap_or_else(|why| panic!("cannot run {COMPILER}: {why}"));
        let complaint = || format!("{}\ncannot build {}", excerpt(&done.stderr), input.display());
        done.status.success().then_some(()).ok_or_else(complaint)
    })
}

/// The start of a tool's complaint, without the sanitizer's map of memory or the full names of templates.
pub fn excerpt(complaint: &[u8]) -> String {
    let complaint = String::from_utf8_lossy(complaint);
    let lines = complaint.lines().take_while(|line| !line.starts_with("Shadow bytes"));
    let lines = lines.filter(|line| !line.is_empty() && !line.contains("required from") && !line.contains("/runner-"));
    lines.take(24).map(|line| line.chars().take(300).collect()).collect::<Vec<String>>().join("\n")
}
