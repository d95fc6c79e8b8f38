//! Parameters: those with no default are arguments, and the others are the fields of `Options`.

use gk_ir::{Expr, ExprKind, Param, ParamKind, TensorId};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, quote};

use super::expr::scalar_type;
use super::{Launcher, docs};

/// An argument of a generated function.
pub(super) struct Argument {
    pub name: TokenStream,
    pub ty: TokenStream,
}

impl Argument {
    pub fn new(name: impl ToTokens, ty: TokenStream) -> Self {
        Self { name: name.into_token_stream(), ty }
    }
}

impl ToTokens for Argument {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { name, ty } = self;
        tokens.extend(quote!(#name: #ty));
    }
}

impl<'a> Launcher<'a> {
    pub(super) fn params(&self) -> impl Iterator<Item = (&'a Param, &Ident)> {
        self.op.params.iter().zip(&self.names.params)
    }

    pub(super) fn has_options(&self) -> bool {
        self.op.params.iter().any(|param| param.default.is_some())
    }

    /// The input whose device the op runs on. An op that has none takes a device.
    pub(super) fn leading_input(&self) -> Option<TensorId> {
        self.op.signature().first().map(|input| input.tensor).filter(|input| !self.op.tensors[input.0].is_optional())
    }

    /// What every launcher of the op takes. `module` is the path to the op's module, with its `::`.
    pub(super) fn arguments(&self, module: TokenStream) -> Vec<Argument> {
        let plain = self.params().filter(|(param, _)| param.default.is_none());
        let mut arguments: Vec<_> = plain.map(|(param, name)| Argument::new(name, self.rust_type(param))).collect();
        arguments.extend(self.has_options().then(|| Argument::new(quote!(options), quote!(&#module Options))));
        arguments.extend(self.leading_input().is_none().then(|| Argument::new(quote!(device), quote!(&Device))));
        arguments
    }

    fn rust_type(&self, param: &Param) -> TokenStream {
        match &param.kind {
            ParamKind::Tensor(tensor) if self.op.updated.contains(tensor) => quote!(&mut Tensor),
            ParamKind::Tensor(tensor) if self.op.tensors[tensor.0].is_optional() => quote!(Option<&Tensor>),
            ParamKind::Tensor(_) => quote!(&Tensor),
            ParamKind::Scalar(var) => scalar_type(&self.op.vars[var.0].ty),
            ParamKind::Tuple(vars) => {
                let length = Literal::usize_unsuffixed(vars.len());
                quote!([i64; #length])
            }
            ParamKind::Axes(..) => quote!(&[i64]),
        }
    }

    /// The argument that gives a scalar parameter's variables the values of `exprs`.
    pub(super) fn scalars(&self, kind: &ParamKind, exprs: &[Expr]) -> TokenStream {
        let values = exprs.iter().map(|expr| self.expr(expr));
        match kind {
            ParamKind::Tuple(_) => quote!([#(#values),*]),
            ParamKind::Axes(..) => quote!(&axes_of(#(#values)*)),
            _ => quote!(#(#values)*),
        }
    }

    /// The statement that gives a scalar parameter's variables their values.
    pub(super) fn bind_parameter(&self, param: &Param, name: &Ident) -> Option<TokenStream> {
        let is_plain = |expr: &Expr| matches!(expr.kind, ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Var(_));
        let default =
            param.default.as_ref().map(|exprs| (self.scalars(&param.kind, exprs), exprs.iter().all(is_plain)));
        let value = match (&param.kind, default) {
            (ParamKind::Tensor(_) | ParamKind::Scalar(_), None) => return None,
            (_, None) => quote!(#name),
            (ParamKind::Axes(..), Some((default, _))) => quote!(options.#name.as_ref().unwrap_or(#default)),
            (_, Some((default, true))) => quote!(options.#name.unwrap_or(#default)),
            (_, Some((default, false))) => quote!(if let Some(#name) = options.#name { #name } else { #default }),
        };
        Some(match &param.kind {
            ParamKind::Tuple(vars) => {
                let vars = vars.iter().map(|var| &self.names.vars[var]);
                quote!(let [#(#vars),*] = #value;)
            }
            ParamKind::Axes(_, pack) => {
                let (label, pack) = (&param.name, &self.names.packs[pack.0]);
                quote!(let #name = check.axes(#label, #value, #pack.len())?;)
            }
            _ => quote!(let #name = #value;),
        })
    }

    /// `Options` and its methods.
    pub(super) fn options(&self) -> Option<TokenStream> {
        let (mut fields, mut methods) = (Vec::new(), Vec::new());
        for (param, name) in self.params() {
            let Some(default) = &param.default else { continue };
            let doc = docs::attributes(&format!("{}\n\n{}", param.doc, self.describe_default(param, default)));
            let ty = self.rust_type(param);
            let (field, value) = match param.kind {
                ParamKind::Axes(..) => (quote!(Vec<i64>), quote!(#name.to_vec())),
                _ => (ty.clone(), quote!(#name)),
            };
            fields.push(quote!(pub(super) #name: Option<#field>));
            methods.push(quote! {
                #doc
                pub fn #name(mut self, #name: #ty) -> Self {
                    self.#name = Some(#value);
                    self
                }
            });
        }
        let doc = docs::attributes(&format!("The parameters of `{}` that have defaults.", self.op.name));
        self.has_options().then_some(quote! {
            #doc
            #[derive(Clone, Debug, Default, PartialEq)]
            #[must_use]
            #[non_exhaustive]
            pub struct Options { #(#fields),* }

            impl Options {
                #[doc = " The defaults."]
                pub fn new() -> Self {
                    Self::default()
                }

                #(#methods)*
            }
        })
    }

    fn describe_default(&self, param: &Param, default: &[Expr]) -> String {
        let is_given_by = |other: &&Param| {
            let ParamKind::Tuple(vars) = &other.kind else { return false };
            default.iter().map(|expr| expr.kind.clone()).eq(vars.iter().copied().map(ExprKind::Var))
        };
        let describe = |expr: &Expr| match expr.kind {
            ExprKind::Var(var) => Some(self.op.vars[var.0].name.clone()),
            ExprKind::Int(value) if expr.ty == gk_ir::Type::BOOL => Some((value != 0).to_string()),
            ExprKind::Int(value) => Some(value.to_string()),
            ExprKind::Float(bits) => Some(format!("{:?}", f64::from_bits(bits))),
            _ => None,
        };
        let values: Option<Vec<_>> = default.iter().map(describe).collect();
        match (self.op.params.iter().find(is_given_by), values, &param.kind) {
            (Some(other), ..) => format!("The default is `{}`.", other.name),
            (_, Some(values), ParamKind::Tuple(_)) => format!("The default is `[{}]`.", values.join(", ")),
            (_, Some(values), ParamKind::Scalar(_)) => format!("The default is `{}`.", values.concat()),
            _ => "The spec computes the default.".into(),
        }
    }
}
