//! One call of an op.

use candle_core::{Error, Result, Tensor, bail};
use gk::call::Program;
use gk_ir::Op;

use crate::argument::{Argument, Given};
use crate::gradient;

/// The ops of one `gk::ops!`, with the private ones that their gradients call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library(&'static [&'static Program]);

impl Library {
    pub fn get(self, name: &str) -> Result<(&'static Program, &'static Op)> {
        for &program in self.0 {
            let op = program.op().map_err(Error::wrap)?;
            if op.name == name {
                return Ok((program, op));
            }
        }
        bail!("there is no op `{name}`")
    }
}

/// A call that is being put together. [`op!`](crate::op) starts one.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `call` or `call_all`"]
pub struct Call {
    library: Library,
    name: &'static str,
    in_order: Vec<Given>,
    by_name: Vec<(String, Given)>,
}

impl Call {
    #[doc(hidden)]
    pub fn new(programs: &'static [&'static Program], name: &'static str) -> Self {
        let name = name.trim_start_matches("r#");
        Self { library: Library(programs), name, in_order: Vec::new(), by_name: Vec::new() }
    }

    /// Gives the next parameter its argument.
    pub fn arg(mut self, argument: impl Into<Argument>) -> Self {
        self.in_order.push(argument.into().0);
        self
    }

    /// Gives a parameter its argument, by the name that it has in the spec.
    pub fn with(mut self, name: &str, argument: impl Into<Argument>) -> Self {
        self.by_name.push((name.into(), argument.into().0));
        self
    }

    /// Runs an op that has one output.
    pub fn call(self) -> Result<Tensor> {
        match self.library.get(self.name)?.1.outputs.len() {
            1 => Ok(self.call_all()?.remove(0)),
            count => bail!("{} has {count} outputs, so it needs `call_all`", self.name),
        }
    }

    /// Runs the op, and gives its outputs, which are contiguous. It changes the tensors of `mut` parameters.
    pub fn call_all(self) -> Result<Vec<Tensor>> {
        let Self { library, name, in_order: mut arguments, by_name } = self;
        let (params, given) = (&library.get(name)?.1.params, arguments.len());
        if given > params.len() {
            bail!("{name} has {} parameters, but was given {given} arguments", params.len());
        }
        arguments.resize(params.len(), Given::OMITTED);
        let mut taken = Vec::from_iter(0..given);
        for (key, argument) in by_name {
            let Some(position) = params.iter().position(|param| param.name == key) else {
                let names: Vec<_> = params.iter().map(|param| &*param.name).collect();
                bail!("{name} has no parameter `{key}`; it has {}", names.join(", "))
            };
            if taken.contains(&position) {
                bail!("{name}: `{key}` is given twice");
            }
            taken.push(position);
            arguments[position] = argument;
        }
        gradient::tracked(library, name, arguments)
    }
}
