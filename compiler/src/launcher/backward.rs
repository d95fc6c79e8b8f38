//! Backward launchers, from `grad` blocks.

use std::collections::HashSet;

use gk_ir::{Grad, GradLine, ParamKind, Role, TensorId};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::params::Argument;
use super::steps::{is_check, tuple};
use super::{Launcher, Launchers, docs};

impl Launcher<'_> {
    /// `backward`, with the types that it takes and gives.
    pub(super) fn backward(&self, all: &Launchers<'_>) -> Option<TokenStream> {
        Some(match self.op.grad.as_ref()? {
            Grad::Lines(lines) => {
                let (types, function) = (self.gradient_types(lines), self.backward_by_lines(lines, all));
                quote!(#types #function)
            }
            Grad::Via(other) => self.backward_via(all.get(other)),
            Grad::Derived(_) => unreachable!("it has been replaced by lines"),
        })
    }

    /// Each upstream gradient, with its output.
    fn upstreams(&self) -> Vec<(TensorId, TensorId)> {
        let upstream = |(id, tensor): (usize, &gk_ir::Tensor)| match tensor.role {
            Role::Upstream(output) => Some((TensorId(id), output)),
            _ => None,
        };
        self.op.tensors.iter().enumerate().filter_map(upstream).collect()
    }

    /// The outputs that the op's `grad` lines use.
    fn saved_outputs(&self) -> Vec<TensorId> {
        let Some(Grad::Lines(lines)) = &self.op.grad else { return Vec::new() };
        let is_used =
            |&output: &TensorId| lines.iter().any(|line| line.arguments.contains(&gk_ir::Argument::Tensor(output)));
        self.op.outputs.iter().copied().filter(is_used).collect()
    }

    fn gradient_types(&self, lines: &[GradLine]) -> TokenStream {
        let mut seen = HashSet::new();
        let inputs: Vec<_> = lines.iter().flat_map(|line| &line.inputs).filter(|input| seen.insert(*input)).collect();
        let names: Vec<_> = inputs.iter().map(|input| &self.names.tensors[input.0]).collect();
        let [asks, gives] = ["Whether to compute the gradient of", "The gradient of"].map(|words| {
            let doc = |input: &&TensorId| docs::attributes(&format!("{words} `{}`.", self.op.tensors[input.0].name));
            inputs.iter().map(doc).collect::<Vec<_>>()
        });
        quote! {
            #[doc = " Which gradients [`backward`] computes."]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[must_use]
            #[non_exhaustive]
            pub struct Wanted { #(#names: bool),* }

            impl Wanted {
                #[doc = " Every gradient."]
                pub const ALL: Self = Self { #(#names: true),* };
                #[doc = " No gradient."]
                pub const NONE: Self = Self { #(#names: false),* };

                #(
                    #asks
                    pub fn #names(mut self, wanted: bool) -> Self {
                        self.#names = wanted;
                        self
                    }
                )*
            }

            #[doc = " What [`backward`] gives. A gradient is `None` if it was not wanted, or if its input is absent."]
            #[derive(Clone, Debug, Default)]
            #[non_exhaustive]
            pub struct Gradients { #(#gives pub #names: Option<Tensor>),* }
        }
    }

    fn backward_by_lines(&self, lines: &[GradLine], all: &Launchers<'_>) -> TokenStream {
        let mut given = self.upstreams();
        given.extend(self.saved_outputs().into_iter().map(|output| (output, output)));
        let mut doc = format!("The gradients of `{}`. After `wanted` it takes:\n\n", self.op.name);
        let (mut arguments, mut checks) = (Vec::new(), Vec::new());
        for (tensor, output) in given {
            let (label, name) = (&self.op.tensors[tensor.0].name, &self.names.tensors[tensor.0]);
            let declared = &self.op.tensors[output.0];
            doc += &match tensor == output {
                true => format!("- `{name}`, as the forward call gave it\n"),
                false => format!("- `{name}`, the gradient of `{}`\n", declared.name),
            };
            let (dtype, shape) = (self.dtype(&declared.elem), self.shape(output));
            checks.push(quote!(check.tensor(#label, #name, #dtype, #shape)?;));
            arguments.push(Argument::new(name, quote!(&Tensor)));
        }
        arguments.extend(self.arguments(quote!()));
        let doc = docs::attributes(&(doc + "- the forward call's arguments"));
        let (bind, steps) = (self.bind(), self.steps(self.op.steps.iter().filter(|step| is_check(step))));
        let lines = (0..lines.len()).map(|position| self.grad_line(lines, position, all));
        quote! {
            #doc
            pub fn backward(wanted: Wanted, #(#arguments),*) -> Result<Gradients> {
                #bind
                #steps
                #(#checks)*
                let mut gradients = Gradients::default();
                #(#lines)*
                Ok(gradients)
            }
        }
    }

    fn grad_line(&self, lines: &[GradLine], position: usize, all: &Launchers<'_>) -> TokenStream {
        let (line, callee) = (&lines[position], all.get(&lines[position].op));
        let module = &callee.names.op;
        let (mut arguments, mut options) = (Vec::new(), quote!(&super::#module::Options::new()));
        for ((param, name), argument) in callee.params().zip(&line.arguments) {
            let value = match (argument, &param.kind) {
                (gk_ir::Argument::Tensor(tensor), ParamKind::Tensor(wanted)) => {
                    self.pass(*tensor, callee.op.tensors[wanted.0].is_optional())
                }
                (gk_ir::Argument::Scalars(exprs), kind) => self.scalars(kind, exprs),
                _ if param.default.is_some() => continue,
                _ => quote!(None),
            };
            match param.default {
                Some(_) => options.extend(quote!(.#name(#value))),
                None => arguments.push(value),
            }
        }
        arguments.extend(callee.has_options().then_some(options));
        arguments.extend(callee.leading_input().is_none().then(|| self.device()));
        let gives = |lines: &[GradLine], input| lines.iter().any(|other| other.inputs.contains(input));
        let (mut needs, mut results, mut keeps) = (Vec::new(), Vec::new(), Vec::new());
        let mut spare = self.names.spare.clone();
        for id in &line.inputs {
            let (input, tensor) = (&self.names.tensors[id.0], &self.op.tensors[id.0]);
            let present = tensor.is_optional().then(|| quote!(&& #input.is_some()));
            let missing = gives(&lines[..position], id).then(|| quote!(&& gradients.#input.is_none()));
            let need = needs.push_mut(quote!(wanted.#input #present #missing));
            let (label, argument) = (format!("d({})", tensor.name), self.pass(*id, false));
            let only = line.inputs.len() == 1;
            let result =
                results.push_mut(if only { format_ident!("gradient") } else { spare.fresh(&format!("d{input}")) });
            let keep = quote!(gradients.#input = Some(check.gradient(#label, #argument, #result)?););
            keeps.push(if only { keep } else { quote!(if #need { #keep }) });
        }
        let has_substitutes = line.inputs.iter().all(|id| gives(&lines[position + 1..], id));
        let condition = if has_substitutes { quote!(#(#needs)&&*) } else { quote!(#(#needs)||*) };
        let (results, unsupplied) = (tuple(results), line.inputs.iter().map(|_| quote!(None)));
        quote! {
            if #condition {
                let #results = super::#module::launch(#(#arguments,)* #(#unsupplied),*)?;
                #(#keeps)*
            }
        }
    }

    /// One of the backward launcher's tensors, as the argument of a parameter that may be optional.
    fn pass(&self, id: TensorId, optional: bool) -> TokenStream {
        let (tensor, name) = (&self.op.tensors[id.0], &self.names.tensors[id.0]);
        let label = &tensor.name;
        match (tensor.is_optional(), optional) {
            (false, true) => quote!(Some(#name)),
            (true, false) => quote!(check.given(#label, #name)?),
            _ => quote!(#name),
        }
    }

    /// The backward launcher of `grad a = b;`. The two ops share their `Options`.
    fn backward_via(&self, other: &Launcher<'_>) -> TokenStream {
        let (module, mut spare) = (&other.names.op, self.names.spare.clone());
        let mut fresh = |tensor: &TensorId| spare.fresh(&other.op.tensors[tensor.0].name);
        let upstreams: Vec<_> = other.upstreams().iter().map(|(upstream, _)| fresh(upstream)).collect();
        let arguments = self.arguments(quote!());
        let passed: Vec<_> = arguments.iter().map(|argument| &argument.name).collect();
        let (is_saved, mut saved) = (other.saved_outputs(), Vec::new());
        let pattern = other.op.outputs.iter().map(|output| match is_saved.contains(output) {
            true => quote::ToTokens::to_token_stream(saved.push_mut(fresh(output))),
            false => quote!(_),
        });
        let (pattern, unsupplied) = (tuple(pattern.collect()), other.op.outputs.iter().map(|_| quote!(None)));
        let forward =
            (!saved.is_empty()).then(|| quote!(let #pattern = super::#module::launch(#(#passed,)* #(#unsupplied),*)?;));
        let mut doc = format!("The gradients of `{}`, from those of its outputs and its arguments.", self.op.name);
        if forward.is_some() {
            doc +=
                &format!("\n\nThis first runs `{module}`. To save that work, call that op and its `backward` instead.");
        }
        let doc = docs::attributes(&doc);
        quote! {
            pub use super::#module::{Gradients, Wanted};

            #doc
            pub fn backward(wanted: Wanted, #(#upstreams: &Tensor,)* #(#arguments),*) -> Result<Gradients> {
                #forward
                super::#module::backward(wanted, #(#upstreams,)* #(&#saved,)* #(#passed),*)
            }
        }
    }
}
