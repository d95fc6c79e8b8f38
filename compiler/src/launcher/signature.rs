//! The start of a launcher, which binds types and sizes to the arguments and checks that they agree.

use gk_ir::{Binder, Dim, ParamKind};
use proc_macro2::{Ident, TokenStream};
use quote::quote;

use super::Launcher;
use super::expr::variant;
use super::names::Namer;

impl Launcher<'_> {
    /// The statements that give every parameter's variables, type parameter, size and pack their values.
    pub(super) fn bind(&self) -> TokenStream {
        let (axes, others): (Vec<_>, Vec<_>) =
            self.params().partition(|(param, _)| matches!(param.kind, ParamKind::Axes(..)));
        let [axes, others] = [axes, others].map(|params| {
            params.into_iter().filter_map(|(param, name)| self.bind_parameter(param, name)).collect::<TokenStream>()
        });
        let signature = self.op.signature();
        let types = signature.iter().filter_map(|input| self.bind_type(input));
        let mut spare = self.names.spare.clone();
        let sizes = signature.iter().map(|input| self.bind_sizes(input, &mut spare));
        let op = &self.op.name;
        quote! {
            let check = Check::new(#op);
            #others
            #(#types)*
            #(#sizes)*
            #axes
        }
    }

    fn bind_type(&self, input: &Binder) -> Option<TokenStream> {
        let ty = input.binds_type?;
        let (name, class) = (&self.names.types[ty.0], variant("Class", self.op.types[ty.0].class));
        let (label, tensor) = (&self.op.tensors[input.tensor.0].name, &self.names.tensors[input.tensor.0]);
        Some(quote!(let #name = check.class(#label, #tensor, #class)?;))
    }

    fn bind_sizes(&self, input: &Binder, spare: &mut Namer) -> TokenStream {
        let (tensor, name) = (&self.op.tensors[input.tensor.0], &self.names.tensors[input.tensor.0]);
        let (label, dtype) = (&tensor.name, self.dtype(&tensor.elem));
        let mut checks =
            Vec::from_iter(input.binds_type.is_none().then(|| quote!(check.dtype(#label, #name, #dtype)?;)));
        let mut sizes: Vec<Ident> = Vec::new();
        for (position, (dim, &binds)) in tensor.dims.iter().zip(&input.binds_dims).enumerate() {
            let declared = match dim {
                Dim::Pack(pack) => Some(&self.names.packs[pack.0]),
                Dim::Size(_) => dim.var().map(|var| &self.names.vars[&var]),
            };
            let size = match declared {
                Some(declared) if binds => declared.clone(),
                Some(declared) => spare.fresh(&format!("{name}_{declared}")),
                None => spare.fresh(&format!("{name}_{position}")),
            };
            match dim {
                _ if binds => {}
                Dim::Pack(_) => checks.push(quote!(check.pack(#label, #size, #declared)?;)),
                Dim::Size(expected) => {
                    let variable = dim.var().map(|var| &self.op.vars[var.0].name);
                    let variable = variable.map_or(quote!(None), |variable| quote!(Some(#variable)));
                    let expected = self.expr(expected);
                    checks.push(quote!(check.size(#label, #size, #variable, #expected)?;));
                }
            }
            sizes.push(size);
        }
        let (pattern, read) = match tensor.dims.iter().position(|dim| matches!(dim, Dim::Pack(_))) {
            Some(position) => {
                let (before, pack, after) = (&sizes[..position], &sizes[position], &sizes[position + 1..]);
                (quote!(([#(#before),*], #pack, [#(#after),*])), quote!(check.sizes_with_pack(#label, #name)))
            }
            None => (quote!([#(#sizes),*]), quote!(check.sizes(#label, #name))),
        };
        if tensor.is_optional() {
            quote! {
                let #pattern = #name.map_or(Ok(Default::default()), |#name| #read)?;
                if let Some(#name) = #name { #(#checks)* }
            }
        } else {
            quote!(let #pattern = #read?; #(#checks)*)
        }
    }
}
