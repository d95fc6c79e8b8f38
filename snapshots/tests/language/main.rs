//! The exact errors of `dsl/tests/fail`, and the results of `dsl/tests/pass`. A new test is a new file there.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::path::{Path, PathBuf};
use std::{fs, io};

use gk::call::{Program, Value};
use gk::{DType, Device, Tensor, f16};
use gk_dsl::{Disk, Loader};
use gk_ir::{Op, ParamKind};

/// Reads specs from one folder, so that messages name them without it.
struct Folder(&'static str);

impl Folder {
    fn specs(&self) -> Vec<PathBuf> {
        let names = fs::read_dir(self.0).unwrap().map(|entry| PathBuf::from(entry.unwrap().file_name()));
        let specs: Vec<_> = names.filter(|name| name.extension().is_some_and(|extension| extension == "gk")).collect();
        assert!(!specs.is_empty());
        specs
    }
}

impl Loader for Folder {
    fn read(&self, path: &Path) -> io::Result<String> {
        Disk::default().read(&Path::new(self.0).join(path))
    }
}

#[test]
fn diagnostics() {
    let folder = Folder("../dsl/tests/fail");
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path("../../diagnostics");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for spec in folder.specs() {
        let errors = gk_compiler::compile_files(&[&spec], &folder).unwrap_err();
        settings.bind(|| insta::assert_snapshot!(spec.file_stem().unwrap().to_str().unwrap(), errors));
    }
}

/// An op's doc comment says what it does with `[1, 2, 3, 4]`: it `gives` these outputs, or `refuses` with these words.
#[test]
fn results() {
    let folder = Folder("../dsl/tests/pass");
    let ops = folder.specs().into_iter().flat_map(|spec| gk_compiler::compile_files(&[spec], &folder).unwrap().ops);
    for op in ops.map(|compiled| compiled.op).filter(|op| !op.doc.is_empty()) {
        match (op.doc.split_once(' ').unwrap(), run(&op)) {
            (("gives", expected), Ok(outputs)) => assert_eq!(outputs.join("; "), expected, "{}", op.name),
            (("refuses", words), Err(error)) => assert!(error.to_string().contains(words), "{error}"),
            (_, outcome) => panic!("{}: {outcome:?}", op.name),
        }
    }
}

fn run(op: &Op) -> gk::Result<Vec<String>> {
    let device = Device::cpu().with_checking(true);
    let x = Tensor::from_slice(&[1f32, 2., 3., 4.], &[4], &device)?;
    let mut inputs = vec![None; op.params.iter().filter(|param| matches!(param.kind, ParamKind::Tensor(_))).count()];
    inputs[0] = Some(&x);
    let program = Program::new(op.clone(), vec![String::new(); op.grids.len()]);
    let outputs = program.prepare(&[Value::from(&x)])?.call(&device, &inputs)?;
    outputs.iter().chain(op.updated.first().map(|_| &x)).map(show).collect()
}

fn show(tensor: &Tensor) -> gk::Result<String> {
    fn list<T: ToString>(values: Vec<T>) -> String {
        values.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
    }
    Ok(match tensor.dtype() {
        DType::Bool | DType::U8 => list(tensor.to_bytes()?),
        DType::I8 => list(tensor.to_vec::<i8>()?),
        DType::I32 => list(tensor.to_vec::<i32>()?),
        DType::I64 => list(tensor.to_vec::<i64>()?),
        DType::F16 => list(tensor.to_vec::<f16>()?),
        _ => list(tensor.to_vec::<f32>()?),
    })
}
