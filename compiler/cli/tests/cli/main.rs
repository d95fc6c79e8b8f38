//! The `gk` binary, run as a user would run it.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod bundles;
mod calls;
mod effects;
mod files;
mod forms;
mod gpu;
mod overwriting;
mod released;
mod specs;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

/// An empty folder to run commands in, with no card in sight.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gk"));
        command.args(line.split_whitespace()).current_dir(&self.0).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    #[track_caller]
    fn passes(&self, line: &str) -> String {
        passed(self.command(line).output().unwrap())
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        assert_has(&failed(self.command(line).output().unwrap()), cause);
    }
}

/// The standard output of a command that succeeded.
#[track_caller]
fn passed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The standard error of a command that failed, and did not panic.
#[track_caller]
fn failed(output: Output) -> String {
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {complaint}", output.status);
    complaint
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn the_examples_in_the_help_work() {
    let folder = Folder::new();
    for command in ["", "check", "emit", "run", "bench", "explain"] {
        let help = folder.passes(&format!("{command} --help"));
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  gk ")).collect();
        assert!(!examples.is_empty(), "{help}");
        examples.into_iter().for_each(|example| assert!(!folder.passes(example).is_empty()));
    }
    folder.fails("", "Usage");
}
