//! Tuning results, in memory and on disk.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::gpu::cache::{Cache, Shelf};
use crate::gpu::digest::Digest;
use crate::gpu::{Tuning, lock};

/// How many results stay in memory, where they also serve when the disk cannot.
const REMEMBERED: usize = 1 << 14;

static RECENT: Mutex<BTreeMap<Digest, Vec<String>>> = Mutex::new(BTreeMap::new());

/// The labels that have won under a key, when tuned at least this hard.
pub(super) fn winners(key: Digest, tuning: Tuning) -> Vec<String> {
    let levels: &[Tuning] = match tuning {
        Tuning::Off => &[],
        Tuning::Fast => &[Tuning::Full, Tuning::Fast],
        Tuning::Full => &[Tuning::Full],
    };
    levels.iter().flat_map(|level| read(key.and(level.name()))).collect()
}

/// Adds a winner. A key of a varying family can have several, since no plan suits every alignment.
pub(super) fn add(key: Digest, tuning: Tuning, label: &str) {
    let key = key.and(tuning.name());
    let mut labels = read(key);
    labels.push(label.into());
    if let Some(cache) = Cache::global() {
        cache.put(Shelf::Tuning, key, labels.join("\n").as_bytes());
    }
    let mut recent = lock(&RECENT);
    if recent.len() >= REMEMBERED {
        recent.clear();
    }
    recent.insert(key, labels);
}

fn read(key: Digest) -> Vec<String> {
    let recent = lock(&RECENT).get(&key).cloned();
    let stored = || Cache::global()?.get(Shelf::Tuning, key);
    recent.unwrap_or_else(|| String::from_utf8_lossy(&stored().unwrap_or_default()).lines().map(String::from).collect())
}
