//! The launcher and the CUDA of each shipped op.

#[test]
fn generated_code() {
    // Only the modules of other specs compile the files of private ops for `grad` lines.
    let names = gk_ops::SOURCES.iter().map(|(name, _)| name).filter(|name| !name.ends_with("_backward.gk"));
    let specs: Vec<_> = names.map(|name| format!("../ops/{name}")).collect();
    let compiled = gk_compiler::compile_files(&specs, &gk_compiler::Shipped::read()).unwrap();
    insta::with_settings!({ snapshot_path => "../ops", prepend_module_to_snapshot => false, omit_expression => true }, {
        compiled.snapshots().into_iter().for_each(|(name, text)| insta::assert_snapshot!(name, text));
    });
}
