//! The ops that tests can name.

use std::path::Path;
use std::sync::OnceLock;

use gk::call::Program;
use gk_compiler::gradient::Request;
use gk_compiler::{CompiledOp, Shipped};
use gk_ir::Op;

/// Where two ops have one name, the later folder's counts. A shipped op also has its name after `shipped/`.
const FOLDERS: [&str; 4] =
    ["../ops", "../ops/python/yardstick/fused/specs", "../ops/examples/specs", "tests/emulator/specs"];

/// The shipped ops, the benchmark's, the examples and the emulator's own, private ones too.
pub struct Specs(Vec<(String, Entry)>);

struct Entry {
    program: Program,
    written: Op,
    derived: OnceLock<Program>,
}

fn entry(CompiledOp { op, cuda, written, .. }: CompiledOp) -> (String, Entry) {
    (op.name.clone(), Entry { program: Program::new(op, cuda), written, derived: OnceLock::new() })
}

impl Specs {
    /// Compiles them all.
    pub fn load() -> Self {
        let folders = FOLDERS.iter().flat_map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir());
        let files = folders.flatten().map(|entry| entry.unwrap().path());
        let specs = files.filter(|file| file.extension().is_some_and(|extension| extension == "gk"));
        let compile =
            |spec| gk_compiler::compile_files(&[spec], &Shipped::read()).unwrap_or_else(|why| panic!("{why}")).ops;
        Self(specs.flat_map(compile).map(entry).collect())
    }

    /// The ops in a text.
    pub fn of(text: &str) -> Self {
        let compiled =
            gk_compiler::compile_text("test.gk", text, &Shipped::read()).unwrap_or_else(|why| panic!("{why}"));
        Self(compiled.ops.into_iter().map(entry).collect())
    }

    /// Every op.
    pub fn all(&self) -> impl Iterator<Item = &Program> {
        self.0.iter().map(|(_, entry)| &entry.program)
    }

    /// The op of this name.
    pub fn get(&self, op: &str) -> &Program {
        &self.entry(op).program
    }

    fn entry(&self, op: &str) -> &Entry {
        let found = match op.strip_prefix("shipped/") {
            Some(op) => self.0.iter().find(|(name, _)| name == op),
            None => self.0.iter().rfind(|(name, _)| name == op),
        };
        &found.unwrap_or_else(|| panic!("there is no op `{op}`")).1
    }

    /// The op that is derived for all the gradients of this one.
    pub fn derived(&self, op: &str) -> &Program {
        let Entry { written, derived, .. } = self.entry(op);
        derived.get_or_init(|| {
            let compiled = gk_compiler::compile_gradient(written, &Request::all(written));
            compiled.map(|compiled| Program::new(compiled.op, compiled.cuda)).unwrap_or_else(|why| panic!("{why}"))
        })
    }
}
