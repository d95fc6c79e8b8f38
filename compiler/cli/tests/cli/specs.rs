//! `check`, `fmt` and `emit`.

use std::fs::File;

use crate::{Folder, assert_has, failed, passed};

const DOUBLE: &str = "// Twice.\nop double(x: f32[N]) -> y: f32[N] {\n    grid block i in N { y[i] = 2 * x[i]; }\n}\n";

#[test]
fn check_reports_every_file() {
    let folder = Folder::new().with("good.gk", DOUBLE).with("bad.gk", DOUBLE.replace("x[i]", "x[i, i]"));
    assert_eq!(folder.passes("check good.gk good.gk"), "good.gk: ok\ngood.gk: ok\n");
    let output = folder.command("check bad.gk good.gk gone.gk").output().unwrap();
    assert_eq!(output.stdout, b"good.gk: ok\n");
    let complaint = failed(output);
    for part in ["--> bad.gk:3:", "cannot read gone.gk", "error: 2 of 3 files failed"] {
        assert_has(&complaint, part);
    }
}

#[test]
fn a_spec_can_use_the_shipped_ones_and_a_file_hides_one() {
    let folder = Folder::new().with("own.gk", format!("use \"conv2d.gk\";\n{DOUBLE}")).with("window.gk", DOUBLE);
    folder.passes("check own.gk");
    for (name, _) in gk_ops::SOURCES {
        folder.passes(&format!("check {name}"));
    }
    assert_has(&folder.passes("emit --cuda window.gk"), "double");
}

#[test]
fn fmt_rewrites_or_shows_a_diff() {
    let untidy = DOUBLE.replace("    ", "\t").replace(" * ", "*");
    let folder = Folder::new().with("a.gk", &untidy).with("broken.gk", "op (");
    let output = folder.command("fmt --check a.gk").output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "\n+    grid block i in N { y[i] = 2 * x[i]; }");
    assert_has(&failed(output), "a.gk is not formatted");
    assert_eq!(folder.read("a.gk"), untidy.as_bytes());

    let piped = File::open(folder.0.path().join("a.gk")).unwrap();
    assert_eq!(passed(folder.command("fmt -").stdin(piped).output().unwrap()), DOUBLE);

    folder.fails("fmt broken.gk a.gk", "broken.gk:1:");
    assert_eq!([folder.read("a.gk"), folder.read("broken.gk")], [DOUBLE.as_bytes(), b"op ("]);
    folder.passes("fmt --check a.gk");
    folder.fails("fmt conv2d.gk", "cannot read conv2d.gk");
}

#[test]
fn emit_prints_one_form() {
    let folder = Folder::new().with("double.gk", DOUBLE);
    assert_has(&folder.passes("emit --cuda double.gk"), "// double, double.gk:3");
    assert_has(&folder.passes("emit --rust double.gk"), "pub fn double(x: &Tensor) -> Result<Tensor>");
    let ops: Vec<gk_ir::Op> = serde_json::from_str(&folder.passes("emit --ir mv.gk --op mv_backward_vec")).unwrap();
    assert_eq!(ops.iter().map(|op| &*op.name).collect::<Vec<_>>(), ["mv_backward_vec"]);
    folder.fails("emit double.gk", "--cuda");
    folder.fails("emit --cuda --rust double.gk", "cannot be used with");
    folder.fails("emit --ir double.gk --op triple", "no op `triple`; it has double");
}

#[test]
fn a_closed_pipe_is_not_worth_a_message() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(failed(Folder::new().command("emit --cuda flip.gk").stdout(writer).output().unwrap()), "");
}
