//! Which file, and which format, an argument or an output names.

use std::fs;
use std::path::{Path, absolute};

use anyhow::{Context, Result, bail, ensure};
use gk::replace::replace;
use gk::{DType, Tensor};

use super::{Array, npy, safetensors};

const NPY: &str = ".npy";
const SAFETENSORS: &str = ".safetensors";

/// The tensor for the parameter `name`, on the CPU, if `text` names a file.
pub fn read(text: &str, name: &str) -> Result<Option<Tensor>> {
    let contents = |path: &str| fs::read(path).context("cannot read the file");
    Ok(Some(match text.rfind(&format!("{SAFETENSORS}:")).map(|at| text.split_at(at + SAFETENSORS.len())) {
        Some((path, key)) => safetensors::decode(&contents(path)?, &key[1..], false)?,
        None if text.ends_with(SAFETENSORS) => safetensors::decode(&contents(text)?, name, true)?,
        None if text.ends_with(NPY) => npy::decode(&contents(text)?)?,
        None => return Ok(None),
    }))
}

/// A file for some of a call's outputs.
pub struct Destination<'a> {
    path: &'a str,
    /// Their positions.
    outputs: Vec<usize>,
}

impl<'a> Destination<'a> {
    /// Reads `[NAME=]FILE`, and checks that the file can hold those of the outputs, which are given by name and type.
    pub fn new(text: &'a str, outputs: &[(&str, DType)]) -> Result<Self> {
        let names: Vec<_> = outputs.iter().map(|(name, _)| *name).collect();
        let (path, chosen) = match text.split_once('=').filter(|(name, _)| !name.contains('/')) {
            Some((name, path)) => match names.iter().position(|known| *known == name) {
                Some(position) => (path, vec![position]),
                None => bail!("there is no output `{name}`; the op has {}", names.join(", ")),
            },
            None => (text, (0..outputs.len()).collect()),
        };
        if path.ends_with(NPY) {
            let [only] = chosen[..] else { bail!("{path} can hold one output; name it, as in {}={path}", names[0]) };
            npy::type_name(outputs[only].1)?;
        } else {
            ensure!(path.ends_with(SAFETENSORS), "cannot write {path}: its name must end in {NPY} or {SAFETENSORS}");
            chosen.iter().try_for_each(|&position| safetensors::type_name(outputs[position].1).map(drop))?;
        }
        Ok(Self { path, outputs: chosen })
    }

    /// Fails if writing this would lose an output that `earlier` has saved.
    pub fn check_after(&self, earlier: &Self) -> Result<()> {
        let keeps_all = earlier.outputs.iter().all(|output| self.outputs.contains(output));
        ensure!(
            keeps_all || absolute(self.path)? != absolute(earlier.path)?,
            "one output would replace another in {}; a {SAFETENSORS} file with no NAME= holds them all",
            self.path
        );
        Ok(())
    }

    pub fn write(&self, results: &[(&str, Array)]) -> Result<()> {
        let chosen: Vec<_> = self.outputs.iter().map(|&position| &results[position]).collect();
        let bytes = if self.path.ends_with(NPY) { npy::encode(&chosen[0].1)? } else { safetensors::encode(&chosen)? };
        replace(Path::new(self.path), &bytes).with_context(|| format!("cannot write {}", self.path))
    }
}
