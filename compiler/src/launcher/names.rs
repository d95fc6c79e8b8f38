//! Rust identifiers for the names in a spec.

use std::collections::HashMap;

use gk_ir::{Op, ParamKind, Step, VarId};
use proc_macro2::{Ident, Span};

/// What no identifier may be: keywords, and the prelude's variants, which a pattern would match rather than bind.
const KEYWORDS: &str = "_ abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self Self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield Err None Ok Some PROGRAMS SOURCES";

/// What an op's function and module would hide, or be mistaken for.
const BESIDE_OPS: &str = "core gk std Device Option Result Tensor";

/// What a launcher's own code names. Parameters are also methods of `Options` and `Wanted`.
const IN_LAUNCHERS: &str = "axes_of call check clone default device erf gradient gradients int maximum minimum new options volume wanted ALL NONE PROGRAM";

/// Hands out identifiers, each once.
#[derive(Clone)]
pub(super) struct Namer {
    reserved: &'static str,
    /// Each identifier so far, with how often it was asked for.
    taken: HashMap<String, usize>,
}

impl Namer {
    pub fn for_ops() -> Self {
        Self::avoiding(BESIDE_OPS)
    }

    fn avoiding(reserved: &'static str) -> Self {
        Self { reserved, taken: HashMap::new() }
    }

    /// `name`, with an underscore if it is reserved, and a number if it is taken.
    pub fn fresh(&mut self, name: &str) -> Ident {
        if KEYWORDS.split(' ').chain(self.reserved.split(' ')).any(|word| word == name) {
            return self.fresh(&format!("{name}_"));
        }
        match *self.taken.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1) {
            1 => Ident::new(name, Span::call_site()),
            count => self.fresh(&format!("{name}_{count}")),
        }
    }
}

/// The identifiers in one op's launchers. No two are equal, so none shadows another.
pub(super) struct Names {
    /// The op's function, and its module.
    pub op: Ident,
    pub params: Vec<Ident>,
    pub types: Vec<Ident>,
    pub packs: Vec<Ident>,
    pub tensors: Vec<Ident>,
    /// The host variables.
    pub vars: HashMap<VarId, Ident>,
    /// Gives identifiers that are none of these.
    pub spare: Namer,
}

impl Names {
    pub fn new(op: &Op, ident: Ident) -> Self {
        let mut namer = Namer::avoiding(IN_LAUNCHERS);
        let params: Vec<_> = op.params.iter().map(|param| namer.fresh(&param.name)).collect();
        let (mut inputs, mut vars, mut others) = (HashMap::new(), HashMap::new(), Vec::new());
        for (param, ident) in op.params.iter().zip(&params) {
            match &param.kind {
                ParamKind::Tensor(tensor) => inputs.extend([(tensor.0, ident.clone())]),
                ParamKind::Scalar(var) | ParamKind::Axes(var, _) => vars.extend([(*var, ident.clone())]),
                ParamKind::Tuple(items) => others.extend(items),
            }
        }
        let tensors = op.tensors.iter().enumerate();
        let tensors =
            tensors.map(|(id, tensor)| inputs.remove(&id).unwrap_or_else(|| namer.fresh(&tensor.name))).collect();
        let types = op.types.iter().map(|ty| namer.fresh(&ty.name)).collect();
        let packs = op.packs.iter().map(|pack| namer.fresh(pack)).collect();
        others.extend(
            op.signature().iter().flat_map(|input| &op.tensors[input.tensor.0].dims).filter_map(gk_ir::Dim::var),
        );
        collect_lets(&op.steps, &mut others);
        for var in others {
            vars.entry(var).or_insert_with(|| namer.fresh(&op.vars[var.0].name));
        }
        Self { op: ident, params, types, packs, tensors, vars, spare: namer }
    }
}

fn collect_lets(steps: &[Step], vars: &mut Vec<VarId>) {
    for step in steps {
        match step {
            Step::Let(_, var, _) => vars.push(*var),
            Step::If(_, _, then, otherwise) => [then, otherwise].into_iter().for_each(|arm| collect_lets(arm, vars)),
            _ => {}
        }
    }
}
