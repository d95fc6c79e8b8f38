//! The ops that cases can name.

use std::collections::HashMap;
use std::path::Path;

use gk::call::Program;
use gk_ir::GridId;

use crate::toolchain::files_in;

const FOLDERS: [&str; 1] = ["../ops"];

pub struct Specs(HashMap<String, Program>);

impl Specs {
    pub fn load() -> Self {
        let files = FOLDERS.iter().flat_map(|folder| files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)));
        let specs = files.filter(|file| file.extension().is_some_and(|extension| extension == "gk"));
        let ops = specs.flat_map(|spec| gk_dsl::compile_file(spec).unwrap_or_else(|why| panic!("{why}")).ops);
        let programs = ops.map(|op| {
            let cuda = (0..op.grids.len()).map(|grid| gk_compiler::cuda::emit(&op, GridId(grid))).collect();
            (op.name.clone(), Program::new(op, cuda))
        });
        Self(programs.collect())
    }

    pub fn get(&self, op: &str) -> &Program {
        self.0.get(op).unwrap_or_else(|| panic!("there is no op `{op}`"))
    }
}
