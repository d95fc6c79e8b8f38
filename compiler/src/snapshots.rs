//! Snapshot tests of the code that specs compile to.

use std::path::Path;

pub use insta;

use crate::{Diagnostics, Shipped, compile_files};

/// Compares the launcher and the CUDA of each op in some specs with [insta](https://insta.rs) snapshots.
///
/// Paths are relative to the crate's manifest folder, as in `gk::ops!`, and can also be given as one list.
/// The snapshots are `OP.rs.snap` and `OP.cu.snap`, in a `snapshots` folder beside the test's file.
/// `INSTA_UPDATE=always cargo test` writes them.
///
/// ```no_run
/// #[test]
/// fn generated_code() {
///     gk_compiler::assert_snapshots!("fused.gk");
/// }
/// ```
#[macro_export]
#[allow(clippy::test_attr_in_doctest, reason = "the example is a test")]
macro_rules! assert_snapshots {
    ($($path:literal),+ $(,)?) => {
        $crate::assert_snapshots!([$($path),+])
    };
    ($paths:expr) => {
        match $crate::snapshots::texts(::std::env!("CARGO_MANIFEST_DIR"), &$paths) {
            Ok(texts) => $crate::snapshots::insta::with_settings!(
                { prepend_module_to_snapshot => false, omit_expression => true },
                { texts.into_iter().for_each(|(name, text)| $crate::snapshots::insta::assert_snapshot!(name, text)) }
            ),
            Err(diagnostics) => ::std::panic!("{diagnostics}"),
        }
    };
}

/// The name and the text of each snapshot.
pub fn texts(folder: &str, paths: &[impl AsRef<Path>]) -> Result<Vec<(String, String)>, Diagnostics> {
    let paths: Vec<_> = paths.iter().map(|path| Path::new(folder).join(path)).collect();
    let compiled = compile_files(&paths, &Shipped::read())?;
    let texts = compiled.ops.iter().zip(compiled.launchers()).flat_map(|(compiled, launcher)| {
        let name = &compiled.op.name;
        [(format!("{name}.rs"), launcher), (format!("{name}.cu"), compiled.cuda.join("\n"))]
    });
    Ok(texts.collect())
}
