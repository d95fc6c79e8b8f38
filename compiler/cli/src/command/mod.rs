//! The subcommands. Each is its options, and an `execute` that writes to the standard output.

pub mod bench;
pub mod bundle;
pub mod check;
pub mod emit;
pub mod explain;
pub mod fmt;
pub mod lsp;
pub mod run;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Does something to each file, and goes on after a failure so that all are reported.
fn for_each_file(paths: &[PathBuf], mut work: impl FnMut(&Path) -> Result<()>) -> Result<()> {
    if let [only] = paths {
        return work(only);
    }
    let failed = paths.iter().filter_map(|path| work(path).err()).inspect(crate::report).count();
    ensure!(failed == 0, "{failed} of {} files failed", paths.len());
    Ok(())
}

/// A number to three digits, with an SI prefix before its unit.
fn scaled(value: f64, unit: &str) -> String {
    const PREFIXES: [&str; 10] = ["n", "µ", "m", "", "k", "M", "G", "T", "P", "E"];
    let power = if value > 0.0 { ((value * 1.0005).log10() / 3.0).floor().clamp(-3.0, 6.0) as i32 } else { 0 };
    let value = value / 1000_f64.powi(power);
    let decimals = if value.fract() == 0.0 { 0 } else { usize::from(value < 9.995) + usize::from(value < 99.95) };
    format!("{value:.decimals$} {}{unit}", PREFIXES[(power + 3) as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_get_three_digits_and_a_prefix() {
        let shown = [0.0, 1.234e-5, 48.0, 999_900.0, 6.543e14].map(|value| scaled(value, "s"));
        assert_eq!(shown, ["0 s", "12.3 µs", "48 s", "1.00 Ms", "654 Ts"]);
    }
}
