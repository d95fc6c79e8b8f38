//! How specs are saved, and how `use` finds them.

use std::fs;
use std::path::Path;

use gk_dsl::{Disk, compile_file, compile_files};

use crate::{SHIPPED, compile, compile_at, names, specs_in};

const USER: &str = "use \"lib.gk\";\nop f(x: f32[N]) -> y: f32[size()] = 0 {}";

#[test]
fn the_way_a_spec_is_saved_does_not_change_its_ir() {
    for (path, text) in specs_in(SHIPPED) {
        let expected = compile_at(&path, &text).unwrap();
        let saved = text.replace("    ", "\t").replace(";\n", "; // größe 尺寸 🦀 \"*/\\\n").replace('\n', "\r\n");
        assert_eq!(compile_at(&path, &format!("\u{feff}{}", saved.trim_end())).unwrap(), expected);
    }
}

#[test]
fn a_position_counts_characters_whatever_the_line_endings() {
    let errors =
        compile("\u{feff}op f(x: f32[N]) -> y: f32[N] = 0 {\r\n\trequire true, \"尺寸 {M}\";\r\n}").unwrap_err();
    let [error] = errors.as_slice() else { panic!("{errors}") };
    assert_eq!(
        (&*error.message, &*error.path, error.position),
        ("unknown name `M`", Path::new("test.gk"), Some((2, 21)))
    );
}

#[test]
fn use_prefers_a_neighbour_to_the_library() {
    let folder = tempfile::tempdir().unwrap();
    let [user, neighbour] = ["user.gk", "lib.gk"].map(|name| folder.path().join(name));
    fs::write(&user, USER).unwrap();
    let loader =
        Disk::with_library(&[("lib.gk", "use \"inner.gk\"; fn size() = one();"), ("inner.gk", "fn one() = 1;")]);
    let size =
        |text: &str| compile(&format!("op f(x: f32[N]) -> y: f32[{text}] = 0 {{}}")).unwrap().ops.remove(0).tensors;

    fs::write(folder.path().join("inner.gk"), "a library spec never sees this").unwrap();
    let module = compile_files(&[&user], &loader).unwrap();
    assert_eq!((&module.ops[0].tensors, &module.files[..]), (&size("1"), std::slice::from_ref(&user)));

    fs::write(&neighbour, "fn size() = 2;").unwrap();
    let module = compile_files(&[&user], &loader).unwrap();
    assert_eq!((&module.ops[0].tensors, module.files), (&size("2"), vec![user, neighbour]));
}

#[test]
fn a_spec_reached_on_disk_and_in_the_library_appears_once() {
    let folder = tempfile::tempdir().unwrap();
    let (user, sum) = (folder.path().join("a.gk"), Path::new(SHIPPED).join("channel_sum.gk"));
    let spec = "use \"channel_sum.gk\"; op f(b: f32[K]) -> y: f32[1, K] = 0 {} grad f(dy) { d(b) = channel_sum(dy); }";
    fs::write(&user, spec).unwrap();
    let text = fs::read_to_string(&sum).unwrap();
    let module = compile_files(&[user, sum], &Disk::with_library(&[("channel_sum.gk", &text)])).unwrap();
    assert_eq!(names(&module), ["f", "channel_sum"]);
}

#[test]
fn only_a_public_use_reaches_the_users_of_a_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.gk"), USER).unwrap();
    let compile = |lib| {
        let library = [
            ("lib.gk", lib),
            ("on.gk", "public use \"lib.gk\"; public use \"size.gk\";"),
            ("size.gk", "fn size() = 1;"),
        ];
        compile_files(&[folder.path().join("a.gk")], &Disk::with_library(&library))
    };
    assert_eq!(names(&compile("public use \"on.gk\";").unwrap()), ["f"]);
    assert!(compile("use \"on.gk\";").unwrap_err().to_string().contains("unknown function `size`"));
}

#[cfg(unix)]
#[test]
fn a_cycle_through_a_link_ends() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(".", folder.path().join("again")).unwrap();
    fs::write(folder.path().join("a.gk"), "use \"again/a.gk\";").unwrap();
    assert_eq!(compile_file(folder.path().join("a.gk")).unwrap().files.len(), 1);
}

#[test]
fn an_unreadable_file_is_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("latin1.gk"), b"\n// gr\xf6\xdfe").unwrap();
    fs::write(folder.path().join("large.gk"), " ".repeat(2 << 20)).unwrap();
    for (name, cause) in [
        ("latin1.gk", "line 2 is not UTF-8"),
        ("large.gk", "limit of 1048576 bytes"),
        ("missing.gk", "os error 2"),
        ("", "not a regular file"),
    ] {
        let message = compile_file(folder.path().join(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}
