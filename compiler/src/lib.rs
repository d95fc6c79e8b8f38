//! Lowers gk's IR to CUDA source and Rust launchers.
//!
//! ```
//! use gk_compiler::{Shipped, compile_text};
//!
//! let spec = "op double<T: float>(x: T[N]) -> y: T[N] { grid block i in N { y[i] = 2 * x[i]; } }";
//! let compiled = compile_text("double.gk", spec, &Shipped::read())?;
//! assert_eq!(compiled.ops[0].cuda.len(), 1);
//! assert!(compiled.launchers()[0].contains("pub fn double(x: &Tensor) -> Result<Tensor>"));
//! # Ok::<(), gk_compiler::Diagnostics>(())
//! ```
//!
//! The loader says what `use` can reach. Under cargo, as in a macro or a test, that is [`Shipped`]. A program that is
//! installed has no sources to read, and passes `Disk::with_library(gk_ops::SOURCES)`.

pub mod cuda;
#[doc(hidden)]
pub mod gradient;
mod launcher;
mod lower;
pub mod passes;
mod shipped;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use gk_dsl::{Diagnostic, Diagnostics, Disk, Loader};
use gk_ir::{Grad, GridId, Op};
use gradient::Request;
use launcher::Launchers;
use lower::Origin;
use proc_macro2::TokenStream;
pub use shipped::Shipped;

/// Some specs, compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The specs' own ops in the order written, then the private ones that their gradients need.
    pub ops: Vec<CompiledOp>,
    /// The files that were given or read, but for those of the loader's library.
    pub files: Vec<PathBuf>,
    /// The places where a spec may not mean what its author thinks.
    pub warnings: Vec<Diagnostic>,
}

/// What the runtime needs of an op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompiledOp {
    /// Its IR.
    pub op: Op,
    /// The CUDA source of each of its grids, those of its forms included.
    pub cuda: Vec<String>,
    /// Its IR before it was lowered, which its gradients are derived from.
    #[doc(hidden)]
    pub written: Op,
}

/// Compiles spec files together. What they share appears once.
pub fn compile_files(paths: &[impl AsRef<Path>], loader: &dyn Loader) -> Result<Compiled, Diagnostics> {
    gk_dsl::compile_files(paths, loader).and_then(Compiled::new)
}

/// Compiles a spec file, with the op `named` if a file that it uses has that.
#[doc(hidden)]
pub fn compile_with_op(path: &Path, named: Option<&str>, loader: &dyn Loader) -> Result<Compiled, Diagnostics> {
    gk_dsl::compile_with_op(&[path], named, loader).and_then(Compiled::new)
}

/// Compiles the text of a spec. `path` names it in messages, and its `use` lines start from that folder.
pub fn compile_text(path: impl AsRef<Path>, text: &str, loader: &dyn Loader) -> Result<Compiled, Diagnostics> {
    gk_dsl::compile(path.as_ref(), text, loader).and_then(Compiled::new)
}

/// Compiles an op that computes some gradients of another.
#[doc(hidden)]
pub fn compile_gradient(op: &Op, request: &Request) -> Result<CompiledOp, Diagnostics> {
    let derived = gradient::derive(op, request).map_err(|why| why.report(op, &no_gradient(op)))?;
    CompiledOp::new(derived, Origin::Derived)
}

/// Compiles an op that gives what `op` does, and then what is worth saving for the gradients of a request.
#[doc(hidden)]
pub fn compile_saving(op: &Op, request: &Request) -> Option<CompiledOp> {
    CompiledOp::new(gradient::saving(op, request)?, Origin::Written).ok()
}

fn no_gradient(op: &Op) -> String {
    format!("cannot derive the gradient of `{}`", op.name)
}

impl CompiledOp {
    fn new(written: Op, origin: Origin) -> Result<Self, Diagnostics> {
        let mut op = written.clone();
        lower::lower(&mut op, origin)
            .map_err(|why| why.report(&op, &format!("cannot compile the `+=` of `{}`", op.name)))?;
        passes::add_forms(&mut op);
        let emit = |grid: usize| match op.grids[grid].accumulated.is_empty() {
            true => cuda::emit(&op, GridId(grid)),
            false => String::new(),
        };
        Ok(Self { cuda: (0..op.grids.len()).map(emit).collect(), op, written })
    }

    /// The op that is derived for all of this one's gradients, as a spec.
    pub fn gradient(&self) -> Result<String, Diagnostics> {
        let (op, request) = (&self.written, Request::all(&self.written));
        if request.inputs.is_empty() || request.outputs.is_empty() {
            return Ok(format!("// `{}` does not take floats and give floats, so it has no gradient.\n", op.name));
        }
        Ok(gradient::derive(op, &request).map_err(|why| why.report(op, &no_gradient(op)))?.to_string())
    }

    /// The op once for each of its forms, as a spec. It is empty if there are none.
    pub fn forms(&self) -> String {
        let op = &self.op;
        let print = |form: &gk_ir::Form| {
            let grid = if op.written_grids().len() > 1 { format!("_grid{}", form.of.0 + 1) } else { String::new() };
            let name = format!("{}{grid}_{}", op.name, form.name.replace('-', "_"));
            let at = op.cite(op.grids[form.of.0].at);
            let head = format!("// The form `{}` of the grid at {}.", form.name, at.escape_default());
            format!("{head}\n{}", Op { name, ..op.with_form(form) })
        };
        op.forms.iter().map(print).collect::<Vec<_>>().join("\n")
    }
}

impl Compiled {
    fn new(gk_dsl::Module { ops: written, files, warnings, .. }: gk_dsl::Module) -> Result<Self, Diagnostics> {
        let mut names: HashSet<_> = written.iter().map(|op| op.name.clone()).collect();
        let (mut ops, mut derived) = (Vec::new(), Vec::new());
        for mut op in written.iter().cloned() {
            if let Some(Grad::Derived(name)) = &op.grad
                && let Some(definition) = written.iter().find(|other| other.name == *name)
            {
                let callees = gradient::derive_lines(&mut op, definition, &mut names);
                derived.extend(callees.map_err(|why| why.report(definition, &no_gradient(&op)))?);
            }
            ops.push(CompiledOp::new(op, Origin::Written)?);
        }
        for op in derived {
            ops.push(CompiledOp::new(op, Origin::Derived)?);
        }
        Ok(Self { ops, files, warnings })
    }

    /// The Rust source of each op's launchers, formatted, with the names `IR` and `CUDA` in place of those texts.
    pub fn launchers(&self) -> Vec<String> {
        Launchers::new(&self.ops).listings()
    }

    /// The name and the text of each snapshot: `OP.rs` for an op's launchers, and `OP.cu` for its CUDA.
    pub fn snapshots(&self) -> Vec<(String, String)> {
        let texts = self.ops.iter().zip(self.launchers()).flat_map(|(CompiledOp { op, cuda, .. }, launcher)| {
            [(format!("{}.rs", op.name), launcher), (format!("{}.cu", op.name), cuda.join("\n"))]
        });
        texts.collect()
    }

    /// The items that `gk::ops!` expands to. Each of `sources` is an expression for a spec's name and text.
    #[doc(hidden)]
    pub fn expansion(&self, sources: Vec<TokenStream>) -> TokenStream {
        Launchers::new(&self.ops).expansion(sources)
    }
}
