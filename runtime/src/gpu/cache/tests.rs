use std::os::unix::process::ExitStatusExt;

use super::*;
use crate::gpu::tests::fake::{child, in_child, passed};

const KEY: Digest = Digest(1);

fn open(folder: impl AsRef<Path>) -> Cache {
    Cache::new(folder.as_ref(), 1 << 20)
}

fn unfinished(cache: &Cache) -> Vec<PathBuf> {
    fs::read_dir(cache.root.join(UNFINISHED)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn age(path: &Path, hours: u32) {
    File::open(path).unwrap().set_modified(SystemTime::now() - A_WHILE * hours).unwrap();
}

#[test]
fn an_entry_is_found_only_under_its_own_key_and_shelf() {
    let folder = tempfile::tempdir().unwrap();
    open(&folder).put(Shelf::Kernels, KEY, b"cubin");
    let cache = open(&folder);
    assert_eq!(cache.get(Shelf::Kernels, KEY).unwrap(), b"cubin");
    assert_eq!((cache.get(Shelf::Tuning, KEY), cache.warned_of_reading.load(Relaxed)), (None, false));
    fs::copy(cache.path(Shelf::Kernels, KEY), cache.path(Shelf::Kernels, Digest(2))).unwrap();
    assert_eq!(cache.get(Shelf::Kernels, Digest(2)), None);
}

#[test]
fn every_truncation_and_every_changed_byte_is_a_miss_that_heals() {
    let folder = tempfile::tempdir().unwrap();
    let cache = open(&folder);
    cache.put(Shelf::Kernels, KEY, b"cubin");
    let path = cache.path(Shelf::Kernels, KEY);
    let intact = fs::read(&path).unwrap();
    for at in 0..intact.len() {
        let mut changed = intact.clone();
        changed[at] ^= 1;
        for damaged in [&intact[..at], &changed] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get(Shelf::Kernels, KEY), None);
        }
    }
    assert!(cache.warned_of_reading.load(Relaxed));
    cache.put(Shelf::Kernels, KEY, b"cubin");
    assert_eq!(cache.get(Shelf::Kernels, KEY).unwrap(), b"cubin");
}

#[test]
fn a_cache_that_cannot_be_written_can_still_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let cache = open(&folder);
    cache.put(Shelf::Kernels, KEY, b"old");
    // Permissions would not stop root, but a file in the place of a folder does.
    fs::remove_dir(cache.root.join(UNFINISHED)).unwrap();
    fs::write(cache.root.join(UNFINISHED), "").unwrap();
    cache.put(Shelf::Kernels, KEY, b"new");
    assert!(cache.warned_of_writing.load(Relaxed));
    assert_eq!(cache.get(Shelf::Kernels, KEY).unwrap(), b"old");
}

/// A limit on the size of files makes a write fail part way, or kills the writer there if it does not ignore SIGXFSZ.
#[test]
fn a_full_disk_or_a_killed_writer_leaves_the_old_entry() {
    if in_child() {
        return Cache::global().unwrap().put(Shelf::Kernels, KEY, &[7; 100_000]);
    }
    let folder = tempfile::tempdir().unwrap();
    let cache = open(&folder);
    cache.put(Shelf::Kernels, KEY, b"old");

    assert!(passed(child(folder.path(), "trap '' XFSZ; ulimit -f 8").output()).contains("warning: cannot write"));
    assert_eq!((cache.get(Shelf::Kernels, KEY).unwrap(), unfinished(&cache)), (b"old".to_vec(), vec![]));

    assert!(child(folder.path(), "ulimit -c 0; ulimit -f 8").output().unwrap().status.signal().is_some());
    assert_eq!(cache.get(Shelf::Kernels, KEY).unwrap(), b"old");
    cache.trim();
    let [remains] = &unfinished(&cache)[..] else { panic!("a fresh file may be another writer's, and must stay") };
    assert!(fs::metadata(remains).unwrap().len() > 0);
    age(remains, 2);

    passed(child(folder.path(), "").output());
    assert_eq!((cache.get(Shelf::Kernels, KEY).unwrap(), unfinished(&cache)), (vec![7; 100_000], vec![]));
}

#[test]
fn the_size_is_bounded_and_what_is_used_stays() {
    let folder = tempfile::tempdir().unwrap();
    let cache = open(&folder);
    for n in 0..100 {
        cache.put(Shelf::Kernels, Digest(n), &[0; 30_000]);
        age(&cache.path(Shelf::Kernels, Digest(n)), 200 - n as u32);
        assert!(cache.get(Shelf::Kernels, Digest(0)).is_some());
        let files = fs::read_dir(cache.root.join("kernels")).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= cache.limit);
    }
    assert_eq!([1, 80, 99].map(|n| cache.get(Shelf::Kernels, Digest(n)).is_some()), [false, true, true]);
}
