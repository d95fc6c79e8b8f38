//! `gk check`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::for_each_file;
use crate::spec;

/// Reports the mistakes in specs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gk check conv2d.gk flip.gk")]
pub struct Check {
    /// The specs, each of which is compiled by itself
    #[arg(required = true, value_name = "SPEC")]
    specs: Vec<PathBuf>,
}

impl Check {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        for_each_file(&self.specs, |path| {
            spec::compile(path, None)?;
            Ok(writeln!(out, "{}: ok", path.display())?)
        })
    }
}
