//! A compiled op.

use std::borrow::Cow;
use std::sync::Arc;

use gk_ir::Op;
use once_cell::race::OnceBox;
use serde::Deserialize;

use super::cache::Cache;
use super::executable::{Executable, Key, Place, prove};
use crate::gpu::History;
use crate::grid::Binding;
use crate::{Error, Result};

/// How many executables an op keeps. One that has made way is planned again, but not compiled or tuned again.
const EXECUTABLES: usize = 1024;

/// An op's IR, the CUDA of its grids, and the executables made from them so far.
#[derive(Debug)]
pub struct Program {
    json: &'static str,
    cuda: &'static [&'static str],
    loaded: OnceBox<Arc<Loaded>>,
}

#[derive(Debug)]
pub(super) struct Loaded {
    pub op: Op,
    cuda: Vec<Cow<'static, str>>,
    histories: Vec<History>,
    executables: Cache<Executable>,
    proofs: Cache<()>,
}

impl Program {
    /// An op that `gk::ops!` compiled. `json` is the compiler's version, a space and the IR, and is parsed on first use.
    pub const fn embedded(json: &'static str, cuda: &'static [&'static str]) -> Self {
        Self { json, cuda, loaded: OnceBox::new() }
    }

    /// An op compiled at run time, with the CUDA of each of its grids.
    pub fn new(op: Op, cuda: Vec<String>) -> Self {
        let loaded = Loaded::new(op, cuda.into_iter().map(Cow::Owned).collect());
        Self { json: "", cuda: &[], loaded: OnceBox::with_value(Box::new(loaded)) }
    }

    /// The op's IR.
    pub fn op(&self) -> Result<&Op> {
        Ok(&self.loaded()?.op)
    }

    /// The CUDA of each of the op's grids.
    pub fn cuda(&self) -> Result<Vec<&str>> {
        Ok(self.loaded()?.cuda.iter().map(|source| &**source).collect())
    }

    pub(super) fn loaded(&self) -> Result<&Arc<Loaded>> {
        self.loaded.get_or_try_init(|| {
            let op = parse(self.json).map_err(|reason| Error::Program { reason })?;
            Ok(Box::new(Loaded::new(op, self.cuda.iter().copied().map(Cow::Borrowed).collect())))
        })
    }
}

impl Loaded {
    fn new(op: Op, cuda: Vec<Cow<'static, str>>) -> Arc<Self> {
        let histories = op.grids.iter().map(|_| History::new()).collect();
        Arc::new(Self { op, cuda, histories, executables: Cache::new(EXECUTABLES), proofs: Cache::new(EXECUTABLES) })
    }

    /// Proves a grid safe for the binding that `key` stands for, unless that has been done.
    pub fn prove(&self, key: &Key, binding: impl FnOnce() -> Binding) -> Result<()> {
        if self.proofs.get(&key.0).is_none() {
            self.proofs.insert(&key.0, prove(&self.op, &binding()).map(drop)?);
        }
        Ok(())
    }

    /// The executable for `key`, which stands for `place` and for the binding that `binding` gives.
    pub fn executable(
        &self,
        key: &Key,
        place: &Place<'_>,
        binding: impl FnOnce() -> Binding,
    ) -> Result<Arc<Executable>> {
        if let Some(executable) = self.executables.get(&key.0) {
            return Ok(executable);
        }
        let binding = binding();
        let cuda: Vec<_> = self.cuda.iter().map(|source| &**source).collect();
        let history = (self.histories.get(binding.grid.0))
            .filter(|_| cuda.len() == self.op.grids.len())
            .ok_or_else(|| Error::Program { reason: format!("{} has no grid {}", self.op.name, binding.grid.0) })?;
        Ok(self.executables.insert(&key.0, Executable::new(&self.op, &binding, &cuda, history, place)?))
    }
}

fn parse(embedded: &str) -> Result<Op, String> {
    let (version, json) = embedded.split_once(' ').unwrap_or_default();
    if version != env!("CARGO_PKG_VERSION") {
        return Err(format!("it is from version {version:?}"));
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    // The checker bounds how deep an op nests, and what it accepts must never fail here.
    deserializer.disable_recursion_limit();
    Op::deserialize(&mut deserializer).map_err(|error| error.to_string())
}
