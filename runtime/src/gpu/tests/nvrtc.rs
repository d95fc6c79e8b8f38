//! Choosing among releases of NVRTC, and telling them apart.

use std::fs;

use super::fake::{build, child, in_child, passed};
use super::*;
use crate::gpu::{Compiler, statistics};

/// Launches once, and prints which NVRTC served and what that took, or the error.
fn first_call() {
    let stream = Stream::new(0).unwrap();
    if let Err(error) = launch(&executable(&stream, plans(&["a", "b"]), Tuning::Off), &stream) {
        return println!("{error}");
    }
    let loaded = fs::read_to_string("/proc/self/maps").unwrap().contains("libnvrtc");
    let path = Compiler::get(stream.target()).unwrap().path().display();
    println!("{path} compiled {}, loaded: {loaded}", statistics().compiles);
}

#[test]
fn the_first_release_that_suits_the_card_and_the_driver_is_taken() {
    if in_child() {
        return first_call();
    }
    let cache = tempfile::tempdir().unwrap();
    let folder = cache.path().join("nvrtc");
    build(&folder, "libnvrtc.so.13", &[]);
    build(&folder, "libnvrtc.so.11.2", &["-DRELEASE=118"]);
    fs::write(folder.join("libnvrtc.so.12"), "not a library").unwrap();
    build(&folder.join("lib64"), "libnvrtc.so.12", &["-DRELEASE=126"]);
    build(&folder.join("lib"), "libnvrtc.so.12", &["-DRELEASE=128"]);
    let run = |variables: &str, expected: &[&str]| {
        let printed = passed(child(cache.path(), &format!("export {variables}")).env("GK_NVRTC", &folder).output());
        assert!(expected.iter().all(|part| printed.contains(part)) && !printed.contains("warning"), "{printed}");
    };
    run("FAKE_MAJOR=12", &["nvrtc/libnvrtc.so.13 compiled 1"]);
    run("FAKE_VERSION=12080", &["lib64/libnvrtc.so.12 compiled 1"]);
    run("FAKE_VERSION=12080 FAKE_MAJOR=12", &["lib/libnvrtc.so.12 compiled 1"]);
    run("FAKE_VERSION=12080 FAKE_MAJOR=12", &["lib/libnvrtc.so.12 compiled 0, loaded: false"]);
    run("FAKE_VERSION=12080 GK_NVRTC=$GK_NVRTC/libnvrtc.so.13", &["the driver supports only CUDA 12"]);

    fs::remove_dir_all(folder.join("lib")).unwrap();
    let message = [
        r#"pip install "nvidia-cuda-nvrtc-cu12" --upgrade"#,
        "libnvrtc.so.13 as NVRTC (it is version 13.0, and the driver supports only CUDA 12)",
        "nvrtc/libnvrtc.so.12 as NVRTC (",
        "lib64/libnvrtc.so.12 as NVRTC (it is version 12.6, and it does not compile for sm_120)",
        "libnvrtc.so.11.2 as NVRTC (it is version 11.8, and gk needs 12.0 or later)",
    ];
    run("FAKE_VERSION=12080 FAKE_MAJOR=12", &message);
}

#[test]
fn releases_of_one_size_do_not_share_kernels() {
    if in_child() {
        return first_call();
    }
    let cache = tempfile::tempdir().unwrap();
    let builds = [
        ["-Wl,--build-id=0x77777777", "-DRELEASE=126"],
        ["-Wl,--build-id=0x85858585", "-DRELEASE=126"],
        ["-Wl,--build-id=none", "-DRELEASE=126"],
        ["-Wl,--build-id=none", "-DRELEASE=125"],
    ];
    let sizes = builds.map(|options| {
        build(cache.path(), "libnvrtc.so.12", &options);
        for expected in ["compiled 1", "compiled 0"] {
            let printed = passed(child(cache.path(), "export GK_NVRTC=$GK_CACHE_DIR").output());
            assert!(printed.contains(expected), "{options:?}: {printed}");
        }
        fs::metadata(cache.path().join("libnvrtc.so.12")).unwrap().len()
    });
    assert_eq!([sizes[0], sizes[2]], [sizes[1], sizes[3]]);
}
