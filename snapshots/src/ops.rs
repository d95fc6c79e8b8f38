//! The launcher and the CUDA of each shipped op.

#[test]
fn generated_code() {
    let specs: Vec<_> = gk_ops::SOURCES.iter().map(|(name, _)| format!("../ops/{name}")).collect();
    insta::with_settings!({ snapshot_path => "../ops" }, { gk_compiler::assert_snapshots!(specs) });
}
