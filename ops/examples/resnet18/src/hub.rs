//! Files from the Hugging Face hub.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The path of one of a model's files, which is downloaded the first time. `HF_ENDPOINT` can name a mirror.
///
/// `curl` does the work: it knows the system's proxy and certificates, and spares the build a TLS library.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    let folder = dirs::cache_dir().context("there is no cache folder; give --weights")?.join("gk/models").join(model);
    let path = folder.join(file);
    if path.exists() {
        return Ok(path);
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
    eprintln!("downloading {url} to {}", folder.display());

    // It gets its name only when it is whole.
    let partial = fs::create_dir_all(&folder).and_then(|()| NamedTempFile::new_in(&folder));
    let partial = partial.with_context(|| format!("cannot write to {}", folder.display()))?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--silent", "--show-error", "--url", &url, "--output"]).arg(partial.path());
    let status = curl.status().context("cannot run curl; install it, or give --weights")?;
    ensure!(status.success(), "cannot download {url}; give --weights to use a file of your own");
    partial.persist(&path)?;
    Ok(path)
}
