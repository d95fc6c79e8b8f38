//! Files that `fmt` and `run` write over.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::{Folder, assert_has, failed};

const UNTIDY: &str = "fn  twice(x)=2*x;\n";
const RUN: &str = "run flip.gk input=1000 dims=0 -o";

#[test]
fn a_write_that_fails_leaves_the_old_file_and_no_other() {
    let folder = Folder::new().with("a.gk", UNTIDY).with("y.npy", UNTIDY).with("y.safetensors", UNTIDY);
    let lines = [("fmt", "a.gk", 0), (RUN, "y.npy", 0), (RUN, "y.safetensors", 1), (RUN, "new.npy", 1)];
    for (line, file, blocks) in lines {
        let script = format!("ulimit -f {blocks}; exec \"$0\" {line} {file}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_gk")]).current_dir(&folder.0).env("CUDA_VISIBLE_DEVICES", "");
        assert_has(&failed(shell.output().unwrap()), &format!("cannot write {file}: File too large"));
    }
    let files = fs::read_dir(&folder.0).unwrap().map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
    assert_eq!(files.collect::<Vec<_>>(), [UNTIDY; 3]);
}

#[test]
fn links_and_permissions_stay() {
    let folder = Folder::new().with("a.gk", UNTIDY).with("usual", "");
    let path = |name| folder.0.path().join(name);
    let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode() & 0o777;
    fs::set_permissions(path("a.gk"), Permissions::from_mode(0o751)).unwrap();
    fs::create_dir(path("links")).unwrap();
    let links =
        [("../a.gk", "links/a.gk"), ("links/a.gk", "b.gk"), ("later", "y.npy"), ("/dev/null", "null.npy"), ("o", "o")];
    links.iter().for_each(|(target, link)| symlink(target, path(link)).unwrap());
    symlink("o", path("loop.npy")).unwrap();

    folder.passes("fmt b.gk");
    assert_eq!((folder.read("a.gk"), mode("a.gk")), (b"fn twice(x) = 2 * x;\n".into(), 0o751));
    folder.passes(&format!("{RUN} y.npy -o null.npy"));
    assert!(folder.read("later").starts_with(b"\x93NUMPY") && mode("later") == mode("usual"));
    folder.fails(&format!("{RUN} loop.npy"), "symbolic links");
    assert!(links.iter().all(|(_, link)| path(link).is_symlink()));
}

#[test]
fn one_output_does_not_replace_another() {
    let call = "run max_pool2d.gk --op max_pool2d_with_indices input=1x1x4x4 kernel_size=2";
    Folder::new().fails(&format!("{call} -o output=y.safetensors -o indices=./y.safetensors"), "would replace");
}
