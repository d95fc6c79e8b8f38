//! A bundle's file: the line `gk-bundle VERSION CHECKSUM`, a line of JSON, and the cubins end to end.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Bundle, BundleError, Entry, Maker};
use crate::gpu::digest::Digest;

pub const MAGIC: &str = "gk-bundle";
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    maker: Maker,
    launches: BTreeMap<String, Entry>,
    /// The key and the length of each.
    cubins: Vec<(String, usize)>,
}

pub fn encode(Bundle { maker, launches, cubins }: &Bundle) -> Vec<u8> {
    let lengths = cubins.iter().map(|(key, cubin)| (key.clone(), cubin.len())).collect();
    let manifest = Manifest { maker: maker.clone(), launches: launches.clone(), cubins: lengths };
    let mut contents = format!("{}\n", serde_json::json!(manifest)).into_bytes();
    cubins.values().for_each(|cubin| contents.extend_from_slice(cubin));
    [format!("{MAGIC} {VERSION} {}\n", Digest::of(&contents)).into_bytes(), contents].concat()
}

/// `name` is for messages.
pub fn decode(bytes: &[u8], name: &str) -> Result<Bundle, BundleError> {
    let damaged = |reason: &str| BundleError::Damaged { name: name.into(), reason: reason.into() };
    let rest = bytes.strip_prefix(MAGIC.as_bytes()).ok_or_else(|| BundleError::Unrecognized { name: name.into() })?;
    let (head, contents) = first_line(rest).ok_or_else(|| damaged("it ends in its first line"))?;
    let head = String::from_utf8_lossy(head);
    let (format, checksum) = head.trim_start().split_once(' ').unwrap_or_default();
    match format.parse() {
        Ok(VERSION) if checksum == Digest::of(contents).to_string() => {}
        Ok(format) if format > VERSION => return Err(BundleError::Newer { name: name.into(), format }),
        _ => return Err(damaged("its contents do not match its checksum")),
    }

    let (json, mut rest) = first_line(contents).ok_or_else(|| damaged("it has no manifest"))?;
    let manifest: Manifest = serde_json::from_slice(json).map_err(|error| damaged(&error.to_string()))?;
    let mut cubins = BTreeMap::new();
    for (key, length) in manifest.cubins {
        let cubin = rest.split_off(..length).ok_or_else(|| damaged("it is shorter than its manifest says"))?;
        cubins.insert(key, Arc::new(cubin.to_vec()));
    }
    Ok(Bundle { maker: manifest.maker, launches: manifest.launches, cubins })
}

fn first_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    Some((&bytes[..end], &bytes[end + 1..]))
}
