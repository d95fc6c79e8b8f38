//! The macros that compile gk specs during a build. Use them as `gk::ops!` and `gk::snapshot_tests!`.

use std::env;
use std::path::{self, Path, PathBuf};

use gk_compiler::{Compiled, Shipped};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{LitStr, Token};

/// Compiles spec files, and defines a launcher for each of their ops.
///
/// Paths are relative to the folder of the crate's `Cargo.toml`. Editing one of the files, or one that it `use`s,
/// rebuilds the crate, and a mistake in one is a compile error.
///
/// An op called `scale` gets:
///
/// | Item | What it is |
/// |---|---|
/// | `scale(..)` | Checks the arguments, allocates the outputs and runs the op |
/// | `scale::Options` | The parameters that have defaults, if any do, each set by a method of its name |
/// | `scale::into(..)` | The same as `scale`, with outputs that the caller supplies as its first arguments |
/// | `scale::backward(..)` | The gradients that a `scale::Wanted` asks for, if the op has a `grad` |
///
/// A name that Rust or the launcher has a use for, such as `type` or `options`, gains an underscore.
#[proc_macro]
pub fn ops(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Defines a test for each launcher and each op's CUDA, which compares it with an [insta](https://insta.rs) snapshot.
///
/// It needs gk's `snapshots` feature, and takes the same paths as [`ops!`]. The tests are in a module called
/// `generated_code`. The snapshots are `OP.rs.snap` and `OP.cu.snap`, in a `snapshots` folder beside the calling file.
/// `INSTA_UPDATE=always cargo test` writes them.
#[proc_macro]
pub fn snapshot_tests(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let tests = expand_tests(input.into()).unwrap_or_else(syn::Error::into_compile_error);
    quote!(#[cfg(test)] #[allow(non_snake_case)] mod generated_code { #tests }).into()
}

fn expand(input: TokenStream) -> syn::Result<TokenStream> {
    let (compiled, sources) = compile(input)?;
    // A macro cannot raise a warning on stable Rust, but cargo shows what it prints.
    compiled.warnings.iter().for_each(|warning| eprintln!("{warning}\n"));
    Ok(compiled.expansion(sources))
}

fn expand_tests(input: TokenStream) -> syn::Result<TokenStream> {
    let (compiled, sources) = compile(input)?;
    let tests = compiled.snapshots().into_iter().map(|(name, text)| {
        let test = format_ident!("{}", name.replace('.', "_"));
        quote! {
            #[test]
            fn #test() {
                ::gk::insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
                    ::gk::insta::assert_snapshot!(#name, #text);
                });
            }
        }
    });
    Ok(quote!(const _: &[(&str, &str)] = &[#(#sources),*]; #(#tests)*))
}

/// Compiles the specs that a macro names, and gives the [`source`] of each file that was read.
fn compile(input: TokenStream) -> syn::Result<(Compiled, Vec<TokenStream>)> {
    let literals = Punctuated::<LitStr, Token![,]>::parse_terminated.parse2(input)?;
    if literals.is_empty() {
        return Err(syn::Error::new(Span::call_site(), r#"name at least one spec, as in `gk::ops!("scale.gk")`"#));
    }
    let folder = crate_folder();
    let paths: Vec<_> = literals.iter().map(|literal| folder.join(literal.value())).collect();
    let loader = Shipped::read();
    let compiled = gk_compiler::compile_files(&paths, &loader).map_err(|diagnostics| {
        // rustc puts its own "error: " first.
        let text = diagnostics.to_string();
        syn::Error::new(Span::call_site(), text.strip_prefix("error: ").unwrap_or(&text))
    })?;
    let files = compiled.files.iter().map(PathBuf::as_path).chain(loader.used());
    let sources = files.map(source).collect::<syn::Result<_>>()?;
    Ok((compiled, sources))
}

/// Relative to where rustc runs if it can be, so that errors cite specs as they cite Rust files.
fn crate_folder() -> PathBuf {
    let folder = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let relative = env::current_dir().ok().and_then(|here| folder.strip_prefix(here).ok().map(Path::to_owned));
    relative.unwrap_or(folder)
}

/// A spec's name and its text. Including the text is also what makes cargo watch the file.
fn source(path: &Path) -> syn::Result<TokenStream> {
    let absolute = path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    let absolute = absolute.ok_or_else(|| syn::Error::new(Span::call_site(), format!("{path:?} is not UTF-8")))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(quote!((#name, include_str!(#absolute))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand_spec(folder: &Path, text: &str) -> syn::Result<String> {
        let path = folder.join("spec.gk");
        std::fs::write(&path, text).unwrap();
        let path = path.to_str();
        expand(quote!(#path)).map(|tokens| tokens.to_string())
    }

    #[test]
    fn the_expansion_is_stable_and_watches_every_file_that_it_read() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("own.gk"), "fn twice(x) = 2 * x;").unwrap();
        let spec = r#"use "own.gk"; use "window.gk";
            op ones(n: int) -> y: f32[twice(n)] { grid block i in twice(n) { y[i] = 1; } }"#;
        let expansion = expand_spec(folder.path(), spec).unwrap();
        assert_eq!(expansion, expand_spec(folder.path(), spec).unwrap());
        let watched: Vec<_> =
            expansion.split("include_str").skip(1).filter_map(|rest| rest.split('"').nth(1)).collect();
        let names: Vec<_> = watched.iter().filter_map(|path| Path::new(path).file_name()).collect();
        assert_eq!(names, ["spec.gk", "own.gk", "window.gk"]);
    }

    #[test]
    fn a_mistake_is_shown_with_its_place_and_its_line() {
        let spec = "op ones(n: int) -> y: f32[n] {\n    grid block i in n { y[j] = 1; }\n}";
        let error = expand_spec(tempfile::tempdir().unwrap().path(), spec).unwrap_err().to_string();
        assert!(error.contains("spec.gk:2:27") && error.contains("{ y[j] = 1; }"), "{error}");
        assert!(expand(quote!("missing.gk")).unwrap_err().to_string().contains("missing.gk"));
        assert!(expand(quote!()).unwrap_err().to_string().contains("at least one spec"));
    }
}
