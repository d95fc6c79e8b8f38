//! `gk lsp`.

use std::io::{self, Write};

use anyhow::Result;

/// Runs the language server, which an editor starts and talks to on the standard input and output
#[derive(clap::Args)]
pub struct Lsp {
    /// Changes nothing; some editors pass it to every server
    #[arg(long)]
    stdio: bool,
}

impl Lsp {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        Ok(gk_lsp::serve(io::stdin(), out, gk_ops::SOURCES)?)
    }
}
