//! `gk emit`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use gk_compiler::CompiledOp;

use crate::spec;

const EXAMPLES: &str = "\
Examples:
  gk emit --cuda conv2d.gk
  gk emit --rust conv2d.gk --op conv2d
  gk emit --ir flip.gk";

/// Prints what a spec compiles to
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("form").required(true)))]
pub struct Emit {
    /// The spec
    spec: PathBuf,
    /// The CUDA of each grid
    #[arg(long, group = "form")]
    cuda: bool,
    /// The other forms in which each grid can run, as specs
    #[arg(long, group = "form")]
    forms: bool,
    /// The op that is derived for all of its gradients, as a spec
    #[arg(long, group = "form")]
    gradient: bool,
    /// Each op as it runs, with its `+=` stores turned into sums, as a spec
    #[arg(long, group = "form")]
    lowered: bool,
    /// The Rust launchers
    #[arg(long, group = "form")]
    rust: bool,
    /// The typed IR, as a JSON list of ops. Its form may change in any release
    #[arg(long, group = "form")]
    ir: bool,
    /// Only this op
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
}

impl Emit {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let compiled = spec::compile(&self.spec, self.op.as_deref())?;
        let chosen = match &self.op {
            Some(name) => spec::select(&compiled, &self.spec, Some(name)).map(|only| only..only + 1)?,
            None => 0..compiled.ops.len(),
        };
        let ops = compiled.ops[chosen.clone()].iter();
        let text = if self.cuda {
            ops.flat_map(|compiled| compiled.cuda.clone()).collect::<Vec<_>>().join("\n")
        } else if self.forms {
            let forms: Vec<_> = ops.map(CompiledOp::forms).filter(|forms| !forms.is_empty()).collect();
            if forms.is_empty() { "// Every grid runs as it is written.\n".into() } else { forms.join("\n") }
        } else if self.gradient {
            let public = ops.filter(|compiled| self.op.is_some() || !compiled.op.private);
            public.map(CompiledOp::gradient).collect::<Result<Vec<_>, _>>()?.join("\n")
        } else if self.lowered {
            ops.map(|compiled| compiled.op.to_string()).collect::<Vec<_>>().join("\n")
        } else if self.rust {
            compiled.launchers()[chosen].join("\n")
        } else {
            serde_json::to_string_pretty(&ops.map(|compiled| &compiled.op).collect::<Vec<_>>())? + "\n"
        };
        Ok(out.write_all(text.as_bytes())?)
    }
}
