//! The passes. Each spec in `compiler/tests/passes` has a snapshot of its forms, and each in `compiler/tests/gradients`
//! one of its derived op. A new test is a new file there.

// Clippy does not count a test's helpers as tests.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod random;
mod scans;
mod sweeps;

use gk_compiler::{CompiledOp, Shipped};
use gk_snapshots::{Specs, training};

fn compile(text: &str) -> CompiledOp {
    let compiled = gk_compiler::compile_text("test.gk", text, &Shipped::read());
    compiled.unwrap_or_else(|why| panic!("{why}\n{text}")).ops.remove(0)
}

fn snapshot_each(folder: &str, describe: fn(&CompiledOp) -> String) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(format!("../../{folder}"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for entry in std::fs::read_dir(format!("../compiler/tests/{folder}")).unwrap() {
        let spec = entry.unwrap().path();
        let compiled = gk_compiler::compile_files(&[&spec], &Shipped::read()).unwrap_or_else(|why| panic!("{why}"));
        let texts: Vec<_> = compiled.ops.iter().map(describe).collect();
        settings.bind(|| insta::assert_snapshot!(spec.file_stem().unwrap().to_str().unwrap(), texts.join("\n")));
    }
}

#[test]
fn passes() {
    snapshot_each("passes", CompiledOp::forms);
}

#[test]
fn gradients() {
    snapshot_each("gradients", |compiled| {
        let (derived, (saving, backward)) = (compiled.gradient().unwrap(), training(&compiled.written));
        compile(&derived);
        let saving = saving.map_or(String::new(), |saving| format!("// Saving:\n{}\n", saving.op));
        format!("{derived}\n{saving}// Lowered:\n{}", backward.op)
    });
}

#[test]
fn every_op_and_form_prints_as_a_spec_that_compiles() {
    for op in Specs::load().all().map(|program| program.op().unwrap()) {
        assert_eq!(op.verify(), Ok(()), "{}", op.name);
        for way in op.forms.iter().map(|form| op.with_form(form)).chain([op.clone()]) {
            let again = compile(&way.to_string()).op;
            // Compiling joins the grids that a form has apart.
            let joined = again.forms.iter().filter(|form| form.name == gk_ir::Form::APART).count();
            let grids = again.written_grids().len();
            assert!((grids..=grids + joined).contains(&way.written_grids().len()), "{way}");
        }
    }
}
