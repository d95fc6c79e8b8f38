//! The launcher and the CUDA of each shipped op.

#[test]
fn generated_code() {
    let specs: Vec<_> = gk_ops::SOURCES.iter().map(|(name, _)| format!("../ops/{name}")).collect();
    let compiled = gk_compiler::compile_files(&specs, &gk_compiler::Shipped::read()).unwrap();
    insta::with_settings!({ snapshot_path => "../ops", prepend_module_to_snapshot => false, omit_expression => true }, {
        compiled.snapshots().into_iter().for_each(|(name, text)| insta::assert_snapshot!(name, text));
    });
}
