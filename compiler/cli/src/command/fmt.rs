//! `gk fmt`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gk::replace::replace;
use gk_dsl::{Disk, Loader};
use similar::TextDiff;

use super::for_each_file;

const EXAMPLES: &str = "\
Examples:
  gk fmt fused.gk
  gk fmt --check *.gk
  gk fmt - < fused.gk";

/// Sets the indentation and spacing of specs, and keeps their comments and line breaks
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Fmt {
    /// The files to rewrite; `-` formats the standard input to the standard output
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show what would change, and fail if anything would
    #[arg(long)]
    check: bool,
}

impl Fmt {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        for_each_file(&self.files, |path| self.file(path, out))
    }

    fn file(&self, path: &Path, out: &mut impl Write) -> Result<()> {
        let is_piped = path == "-";
        let path = if is_piped { Path::new("<stdin>") } else { path };
        let name = path.to_string_lossy();
        let text = if is_piped { io::read_to_string(io::stdin()) } else { Disk::default().read(path) };
        let text = text.with_context(|| format!("cannot read {name}"))?;
        let formatted = gk_dsl::format(path, &text)?;
        match (self.check, formatted == text) {
            (true, false) => {
                write!(out, "{}", TextDiff::from_lines(&text, &formatted).unified_diff().header(&name, &name))?;
                bail!("{name} is not formatted")
            }
            (false, _) if is_piped => Ok(out.write_all(formatted.as_bytes())?),
            (false, false) => replace(path, formatted.as_bytes()).with_context(|| format!("cannot write {name}")),
            (_, true) => Ok(()),
        }
    }
}
