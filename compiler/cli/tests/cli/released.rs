//! Specs that were written for a release still give what that release gave.
//!
//! Each folder of `tests/released` is named for a release's commit, and never changes. Its `runs.txt` is what that
//! release's `gk` printed. The specs in its `examples` use today's shipped functions.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Folder, assert_has, passed};

fn releases() -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    fs::read_dir(folder).unwrap().map(|release| release.unwrap().path())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', '\n', ',', '[', ']']).filter(|word| !word.is_empty())
}

/// Floats may differ in their last bits, since the order of a sum is not promised.
fn agree(found: &str, expected: &str) -> bool {
    match (found.parse::<f64>(), expected.parse::<f64>()) {
        (Ok(a), Ok(b)) if expected.contains('.') => (a - b).abs() <= 1e-6 * (1.0 + b.abs()),
        _ => found == expected,
    }
}

#[test]
fn released_specs_give_the_same_results() {
    let mut count = 0;
    for release in releases() {
        for run in fs::read_to_string(release.join("runs.txt")).unwrap().split("$ gk ").skip(1) {
            let (line, expected) = run.split_once('\n').unwrap();
            let found = passed(Folder::new().command(line).current_dir(&release).output().unwrap());
            let same = words(&found).count() == words(expected).count()
                && words(&found).zip(words(expected)).all(|(found, expected)| agree(found, expected));
            assert!(same, "gk {line}\ngave\n{found}but the release gave\n{expected}");
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn each_op_of_a_released_spec_can_be_named_in_the_shipped_one() {
    let folder = Folder::new();
    for release in releases() {
        for file in fs::read_dir(release.join("ops")).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            let output = folder.command(&format!("emit --ir ops/{name}")).current_dir(&release).output().unwrap();
            for op in serde_json::from_str::<Vec<gk_ir::Op>>(&passed(output)).unwrap() {
                assert_has(&folder.passes(&format!("emit --lowered {name} --op {}", op.name)), &op.name);
            }
        }
    }
}
