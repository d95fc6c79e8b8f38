//! The ops that tests can name.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;

use gk::call::Program;
use gk_compiler::gradient::Request;
use gk_compiler::{CompiledOp, Shipped};
use gk_ir::Op;

/// Where two ops have one name, the later folder's counts, and within one the earlier file's. A
/// shipped op also has its name after `shipped/`.
const FOLDERS: [&str; 4] =
    ["../ops", "../ops/python/yardstick/fused/specs", "../ops/examples/specs", "tests/emulator/specs"];

/// The shipped ops, the benchmark's, the examples and the emulator's own, private ones too.
pub struct Specs(Vec<(String, Entry)>);

struct Entry {
    program: Program,
    written: Op,
    derived: OnceLock<(Option<Program>, Program)>,
}

fn entry(CompiledOp { op, cuda, written, .. }: CompiledOp) -> (String, Entry) {
    (op.name.clone(), Entry { program: Program::new(op, cuda), written, derived: OnceLock::new() })
}

impl Specs {
    /// Compiles them all.
    pub fn load() -> Self {
        let files = FOLDERS.iter().flat_map(|folder| {
            let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
            BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path())).into_iter().rev()
        });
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

    /// The programs of [`training`], with the op itself for the first if it saves nothing.
    pub fn derived(&self, op: &str) -> [&Program; 2] {
        let Entry { program, written, derived } = self.entry(op);
        let (saving, backward) = derived.get_or_init(|| {
            let ((saving, backward), program) = (training(written), |op: CompiledOp| Program::new(op.op, op.cuda));
            (saving.map(program), program(backward))
        });
        [saving.as_ref().unwrap_or(program), backward]
    }
}

/// What Python runs for all the gradients of an op: the forward op that saves for them, if any, and the backward op.
pub fn training(op: &Op) -> (Option<CompiledOp>, CompiledOp) {
    let saving = gk_compiler::compile_saving(op, &Request::all(op));
    let forward = saving.as_ref().map_or(op, |saving| &saving.written);
    let request = Request { saved: forward.outputs[op.outputs.len()..].into(), ..Request::all(op) };
    let backward = gk_compiler::compile_gradient(forward, &request).unwrap_or_else(|why| panic!("{why}"));
    (saving, backward)
}
