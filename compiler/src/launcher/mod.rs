//! Emits the Rust launchers of a module's ops.
//!
//! Each op becomes a function, and a module of the same name with its other launchers and its types, so nothing that
//! is generated for one op can collide with the name of another.

mod backward;
mod docs;
mod expr;
mod names;
mod params;
mod signature;
mod steps;

use std::collections::HashMap;

use gk_ir::{Grad, Op};
use names::{Namer, Names};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::CompiledOp;

/// The launchers of all the ops in a module.
pub(crate) struct Launchers<'a> {
    all: Vec<Launcher<'a>>,
    positions: HashMap<&'a str, usize>,
}

struct Launcher<'a> {
    op: &'a Op,
    cuda: &'a [String],
    names: Names,
}

impl<'a> Launchers<'a> {
    pub fn new(ops: &'a [CompiledOp]) -> Self {
        let mut namer = Namer::for_ops();
        let launcher = |CompiledOp { op, cuda, .. }: &'a CompiledOp| Launcher {
            op,
            cuda,
            names: Names::new(op, namer.fresh(&op.name)),
        };
        let positions = ops.iter().enumerate().map(|(position, compiled)| (&*compiled.op.name, position)).collect();
        Self { all: ops.iter().map(launcher).collect(), positions }
    }

    fn get(&self, op: &str) -> &Launcher<'a> {
        &self.all[self.positions[op]]
    }

    /// What `gk::ops!` expands to. The items have a module to themselves, out of reach of the user's own names.
    pub fn expansion(&self, sources: Vec<TokenStream>) -> TokenStream {
        let modules: Vec<_> = self.all.iter().map(|launcher| &launcher.names.op).collect();
        let Some(first) = modules.first() else { return quote!(const _: &[(&str, &str)] = &[#(#sources),*];) };
        let outer = format_ident!("gk_ops_{first}");
        let items = self.all.iter().map(|launcher| launcher.items(self, launcher.embedded()));
        quote! {
            #[allow(dead_code, non_snake_case, rustdoc::all)]
            #[allow(clippy::all, clippy::nursery, clippy::pedantic, clippy::restriction)]
            mod #outer {
                use ::gk::{Device, Result, Tensor};

                #(#items)*

                #[doc(hidden)]
                pub static PROGRAMS: &[&::gk::call::Program] = &[#(&#modules::PROGRAM),*];
                #[doc(hidden)]
                pub const SOURCES: &[(&str, &str)] = &[#(#sources),*];
            }
            #[allow(ambiguous_glob_reexports)]
            pub use #outer::*;
        }
    }

    /// Each op's items as source text, without its IR and its CUDA.
    pub fn listings(&self) -> Vec<String> {
        let print = |tokens: TokenStream| match syn::parse2(tokens) {
            Ok(file) => prettyplease::unparse(&file),
            Err(error) => unreachable!("a launcher is not Rust: {error}"),
        };
        self.all.iter().map(|launcher| print(launcher.items(self, quote!(IR, CUDA)))).collect()
    }
}

impl Launcher<'_> {
    /// The arguments of `Program::embedded`.
    fn embedded(&self) -> TokenStream {
        let json = serde_json::to_string(self.op).unwrap_or_else(|_| unreachable!("the IR is plain data"));
        let (ir, cuda) = (format!("{} {json}", env!("CARGO_PKG_VERSION")), self.cuda);
        quote!(#ir, &[#(#cuda),*])
    }

    fn items(&self, all: &Launchers<'_>, embedded: TokenStream) -> TokenStream {
        let (name, public) = (&self.names.op, !self.op.private);
        let function = public.then(|| self.function());
        let into = (public && !self.op.outputs.is_empty()).then(|| self.function_into());
        let options = match &self.op.grad {
            Some(Grad::Via(other)) if self.has_options() => {
                let other = &all.get(other).names.op;
                Some(quote!(pub use super::#other::Options;))
            }
            _ => self.options(),
        };
        let (launch, backward) = (self.launch_function(), self.backward(all));
        let doc = docs::attributes(&match public {
            true => format!("The other launchers of [`{name}()`], and their types."),
            false => self.op.doc.clone(),
        });
        let visibility = public.then(|| quote!(pub));
        quote! {
            #function

            #doc
            #visibility mod #name {
                use ::gk::call::prelude::*;

                pub(super) static PROGRAM: Program = Program::embedded(#embedded);

                #options
                #into
                #launch
                #backward
            }
        }
    }

    fn outputs(&self) -> Vec<&Ident> {
        self.op.outputs.iter().map(|output| &self.names.tensors[output.0]).collect()
    }

    fn result_type(&self) -> TokenStream {
        steps::tuple(self.op.outputs.iter().map(|_| quote!(Tensor)).collect())
    }

    fn function(&self) -> TokenStream {
        let (name, doc, result) = (&self.names.op, docs::attributes(&self.documentation()), self.result_type());
        let arguments = self.arguments(quote!(#name::));
        let passed = arguments.iter().map(|argument| &argument.name);
        let unsupplied = self.op.outputs.iter().map(|_| quote!(None));
        quote! {
            #doc
            pub fn #name(#(#arguments),*) -> Result<#result> {
                #name::launch(#(#passed,)* #(#unsupplied),*)
            }
        }
    }

    fn function_into(&self) -> TokenStream {
        let doc = docs::attributes(&format!(
            "Runs `{}` with the caller's own outputs, which may have any strides.\n\n\
             Each must have the op's type and shape for it, and overlap neither itself nor another argument.",
            self.op.name
        ));
        let (outputs, arguments) = (self.outputs(), self.arguments(quote!()));
        let passed = arguments.iter().map(|argument| &argument.name);
        quote! {
            #doc
            pub fn into(#(#outputs: &mut Tensor,)* #(#arguments),*) -> Result<()> {
                self::launch(#(#passed,)* #(Some(#outputs)),*)?;
                Ok(())
            }
        }
    }
}
