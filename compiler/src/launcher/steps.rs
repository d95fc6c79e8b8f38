//! The body of a launcher: the op's host steps, in order.

use gk_ir::{Dim, ExprKind, GridId, Piece, Role, Step, TensorId, Type};
use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::params::Argument;
use super::{Launcher, expr};

impl Launcher<'_> {
    /// The function behind the op's public launchers. It allocates each output that it is not given.
    pub(super) fn launch_function(&self) -> TokenStream {
        let outputs = self.outputs();
        let supplied = outputs.iter().map(|output| Argument::new(output, quote!(Option<&Tensor>)));
        let arguments = self.arguments(quote!()).into_iter().chain(supplied);
        let (bind, result) = (self.bind(), self.result_type());
        let (checks, rest) = self.op.steps.split_at(self.op.steps.iter().take_while(|step| is_check(step)).count());
        let (checks, start, rest) = (self.steps(checks), self.start_call(), self.steps(rest));
        let (updated, value) = (self.op.updated.iter().map(|id| &self.names.tensors[id.0]), tuple(self.outputs()));
        quote! {
            pub(super) fn launch(#(#arguments),*) -> Result<#result> {
                #(let #updated = &*#updated;)*
                #bind
                #checks
                #start
                #rest
                call.finish()?;
                Ok(#value)
            }
        }
    }

    fn start_call(&self) -> TokenStream {
        let device = self.device();
        let named = |id: TensorId, tensor: TokenStream| {
            let label = &self.op.tensors[id.0].name;
            quote!((#label, #tensor))
        };
        let read = self.op.signature().into_iter().map(|input| input.tensor).filter(|id| !self.op.updated.contains(id));
        let inputs = read.map(|id| named(id, self.optional(id)));
        let supplied = self.op.outputs.iter().zip(self.outputs()).map(|(&id, name)| named(id, quote!(#name)));
        let outputs = supplied.chain(self.op.updated.iter().map(|&id| named(id, self.optional(id))));
        quote! {
            let mut call = Call::new(&PROGRAM, #device, Arguments {
                inputs: &[#(#inputs),*],
                outputs: &[#(#outputs),*],
            })?;
        }
    }

    /// The device that the op runs on.
    pub(super) fn device(&self) -> TokenStream {
        let leading = self.leading_input().map(|input| &self.names.tensors[input.0]);
        leading.map_or(quote!(device), |input| quote!(#input.device()))
    }

    /// One of the op's tensors, as an `Option<&Tensor>`.
    pub(super) fn optional(&self, id: TensorId) -> TokenStream {
        let name = &self.names.tensors[id.0];
        match self.op.tensors[id.0].role {
            Role::Input { optional: true } => quote!(#name),
            Role::Fresh { .. } => quote!(Some(&#name)),
            _ => quote!(Some(#name)),
        }
    }

    pub(super) fn steps<'s>(&self, steps: impl IntoIterator<Item = &'s Step>) -> TokenStream {
        steps.into_iter().map(|step| self.step(step)).collect()
    }

    fn step(&self, step: &Step) -> TokenStream {
        match step {
            Step::Let(_, var, value) => {
                let (name, value) = (&self.names.vars[var], self.expr(value));
                quote!(let #name = #value;)
            }
            Step::Check(at, var, value) => {
                let (at, label) = (self.op.cite(*at), &self.op.vars[var.0].name);
                let (name, value) = (&self.names.vars[var], self.expr(value));
                quote!(check.equal(#at, #label, #name, #value)?;)
            }
            Step::Require(at, condition, message) => {
                let (at, condition, message) = (self.op.cite(*at), self.expr(condition), self.message(message));
                quote!(require!(check, #at, #condition, #message);)
            }
            Step::Allocate(tensor) => self.allocate(*tensor),
            Step::Launch(grid) => self.launch(quote!(launch), *grid),
            Step::Prove(grid) => self.launch(quote!(prove), *grid),
            Step::If(_, condition, then, otherwise) => {
                let (condition, then) = (self.expr(condition), self.steps(then));
                let otherwise = (!otherwise.is_empty()).then(|| self.steps(otherwise)).into_iter();
                quote!(if #condition { #then } #(else { #otherwise })*)
            }
        }
    }

    /// The arguments of a `format!`.
    fn message(&self, pieces: &[Piece]) -> TokenStream {
        let (mut template, mut values) = (String::new(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Text(text) => template += &text.replace('{', "{{").replace('}', "}}"),
                Piece::Value(gk_ir::Expr { kind: ExprKind::Var(var), .. }) => {
                    template += &format!("{{{}}}", self.names.vars[var]);
                }
                Piece::Value(value) => {
                    template += "{}";
                    values.push(self.expr(value));
                }
            }
        }
        quote!(#template #(, #values)*)
    }

    /// A tensor's declared shape, as a `&[i64]`.
    pub(super) fn shape(&self, id: TensorId) -> TokenStream {
        let run = |dims: &[Dim]| {
            let items = dims.iter().map(|dim| match dim {
                Dim::Size(size) => self.expr(size),
                Dim::Pack(pack) => quote::ToTokens::to_token_stream(&self.names.packs[pack.0]),
            });
            if let [Dim::Pack(_)] = dims { quote!(#(#items)*) } else { quote!(&[#(#items),*]) }
        };
        let runs = self.op.tensors[id.0].dims.chunk_by(|a, b| matches!((a, b), (Dim::Size(_), Dim::Size(_))));
        match &runs.map(run).collect::<Vec<_>>()[..] {
            [] => quote!(&[]),
            [only] => only.clone(),
            runs => quote!(&<[&[i64]]>::concat(&[#(#runs),*])),
        }
    }

    fn allocate(&self, id: TensorId) -> TokenStream {
        let (tensor, name) = (&self.op.tensors[id.0], &self.names.tensors[id.0]);
        let Role::Fresh { like, fill } = &tensor.role else { unreachable!("only fresh tensors are allocated") };
        let supplied = if self.op.outputs.contains(&id) { quote!(#name) } else { quote!(None) };
        let (label, dtype, shape) = (&tensor.name, self.dtype(&tensor.elem), self.shape(id));
        let (like, fill) = (like.map_or(quote!(None), |like| self.optional(like)), expr::fill(fill.as_ref()));
        quote! {
            let #name = call.tensor(#supplied, Declared {
                name: #label, dtype: #dtype, shape: #shape, like: #like, fill: #fill,
            })?;
        }
    }

    fn launch(&self, method: TokenStream, id: GridId) -> TokenStream {
        let grid = &self.op.grids[id.0];
        let (mut integers, mut floats) = (Vec::new(), Vec::new());
        for var in &grid.captures {
            let name = &self.names.vars[var];
            match &self.op.vars[var.0].ty {
                Type::Index => integers.push(quote!(#name)),
                ty if *ty == Type::BOOL => integers.push(quote!(i64::from(#name))),
                _ => floats.push(name),
            }
        }
        let (position, types, packs) = (Literal::usize_unsuffixed(id.0), &self.names.types, &self.names.packs);
        let views = grid.views.iter().map(|view| self.optional(view.tensor));
        quote! {
            call.#method(Launch {
                grid: #position,
                types: &[#(#types),*],
                packs: &[#(#packs),*],
                integers: &[#(#integers),*],
                floats: &[#(#floats),*],
                views: &[#(#views),*],
            })?;
        }
    }
}

/// Whether a step only computes and checks, and so needs no device.
pub(super) fn is_check(step: &Step) -> bool {
    match step {
        Step::Let(..) | Step::Check(..) | Step::Require(..) => true,
        Step::Allocate(_) | Step::Launch(_) | Step::Prove(_) => false,
        Step::If(_, _, then, otherwise) => then.iter().chain(otherwise).all(is_check),
    }
}

/// One item as it is, and any other number as a tuple.
pub(super) fn tuple(items: Vec<impl quote::ToTokens>) -> TokenStream {
    if items.len() == 1 { quote!(#(#items)*) } else { quote!((#(#items),*)) }
}
