//! A bounded map that many threads read.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use foldhash::fast::FixedState;

use crate::fork::PerProcess;

/// Values by a key of words. When it is full, the value that has gone longest unused makes way. It is empty in
/// a forked child.
#[derive(Debug)]
pub struct Cache<T> {
    capacity: usize,
    state: PerProcess<RwLock<State<T>>>,
}

struct State<T> {
    /// Each value, with the clock's reading when it was last used. A random seed would be made under a lock.
    entries: HashMap<Box<[i64]>, (Arc<T>, AtomicU64), FixedState>,
    /// Counts insertions alone, so that a hit has no shared counter to raise.
    clock: u64,
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self { entries: HashMap::default(), clock: 0 }
    }
}

impl<T> Cache<T> {
    /// An empty cache that holds at most this many values.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: PerProcess::new() }
    }

    /// The value for a key.
    pub fn get(&self, key: &[i64]) -> Option<Arc<T>> {
        let state = self.state.get().read().unwrap_or_else(PoisonError::into_inner);
        let (value, used) = state.entries.get(key)?;
        used.store(state.clock, Relaxed);
        Some(Arc::clone(value))
    }

    /// Stores a value, unless another thread came first: all threads end up with the same one.
    pub fn insert(&self, key: &[i64], value: T) -> Arc<T> {
        let mut state = self.state.get().write().unwrap_or_else(PoisonError::into_inner);
        let State { entries, clock } = &mut *state;
        if entries.len() >= self.capacity && !entries.contains_key(key) {
            let oldest = entries.iter().min_by_key(|(_, (_, used))| used.load(Relaxed)).map(|(key, _)| key.clone());
            oldest.map(|oldest| entries.remove(&oldest));
        }
        let (value, _) = entries.entry(key.into()).or_insert_with(|| (Arc::new(value), AtomicU64::new(*clock)));
        *clock += 1;
        Arc::clone(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_stays_and_the_longest_unused_goes() {
        let cache = Cache::new(2);
        assert_eq!(
            [cache.insert(&[1], 'a'), cache.insert(&[2], 'b'), cache.insert(&[2], 'c')].map(|v| *v),
            ['a', 'b', 'b']
        );
        cache.get(&[1]);
        cache.insert(&[3], 'd');
        assert_eq!([1, 2, 3].map(|key| cache.get(&[key]).map(|value| *value)), [Some('a'), None, Some('d')]);
    }
}
