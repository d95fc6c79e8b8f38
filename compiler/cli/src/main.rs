//! The `gk` command.

mod call;
mod command;
mod data;
mod spec;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use gk_compiler::Diagnostics;

use crate::command::{bench, bundle, check, emit, explain, fmt, lsp, run};

const EXAMPLES: &str = "\
Examples:
  gk check conv2d.gk
  gk run mv.gk input=4x8 vec=8 --check
  gk explain conv2d.gk input=f16:32x128x28x28 weight=128x128x3x3 --card a100

A spec is a path, or else the name of one that ships with gk, as in these examples.";

/// Checks, formats, runs, times, explains and bundles op specs
#[derive(Parser)]
#[command(name = "gk", version, after_help = EXAMPLES)]
enum Command {
    Check(check::Check),
    Fmt(fmt::Fmt),
    Emit(emit::Emit),
    Run(run::Run),
    Bench(bench::Bench),
    Explain(explain::Explain),
    Bundle(bundle::Bundle),
    Lsp(lsp::Lsp),
}

fn main() -> ExitCode {
    // A write past the limit on a file's size is then an error, which is reported and cleaned up after.
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    let out = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Check(command) => command.execute(out),
        Command::Fmt(command) => command.execute(out),
        Command::Emit(command) => command.execute(out),
        Command::Run(command) => command.execute(out),
        Command::Bench(command) => command.execute(out),
        Command::Explain(command) => command.execute(out),
        Command::Bundle(command) => command.execute(out),
        Command::Lsp(command) => command.execute(out),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    report(&error);
    ExitCode::FAILURE
}

/// Prints an error with its causes, unless it is only that the reader of our output, such as `head`, has gone.
fn report(error: &anyhow::Error) {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return;
    }
    // There is nowhere to report that this failed.
    let _ = match error.downcast_ref::<Diagnostics>() {
        Some(diagnostics) => writeln!(io::stderr(), "{diagnostics}"),
        None => writeln!(io::stderr(), "error: {error:#}"),
    };
}
