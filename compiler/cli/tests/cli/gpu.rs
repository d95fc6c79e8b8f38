//! The paths that use a card: on the runtime's fake driver, which runs no kernel, and on a real one.

use std::fs;
use std::process::{Command, Output};

use crate::{Folder, assert_has, failed, passed};

const LAYER: &str = "conv2d.gk input=f16:2x64x9x9:channels-last weight=64x64x1x1:channels-last bias=64 --device cuda";

#[cfg(target_os = "linux")]
fn on_fake_driver(line: &str) -> Output {
    let folder = Folder::new().with("a.gk", crate::forms::SPEC);
    let (home, source) =
        (folder.0.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../runtime/src/gpu/tests/fake_cuda.c"));
    let flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "libcuda.so.1", source];
    passed(Command::new("cc").args(flags).current_dir(home).output().unwrap());
    fs::copy(home.join("libcuda.so.1"), home.join("libnvrtc.so.13")).unwrap();
    folder
        .command(line)
        .envs(["LD_LIBRARY_PATH", "GK_NVRTC", "GK_CACHE_DIR"].map(|name| (name, home)))
        .output()
        .unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn bench_names_the_card_and_the_plan() {
    let printed = passed(on_fake_driver(&format!("bench {LAYER} --schedule mma --tune off --seconds 0")));
    assert_has(&printed, "conv2d on cuda:0 (Fake H100)");
    assert_eq!(printed.matches("\nplan        mma ").count(), 1, "{printed}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_slow_dot_costs_one_warning() {
    let output =
        on_fake_driver("bench a.gk --op wide x=f16:1024x1024 w=1024x1024 --device cuda --tune off --seconds 0");
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert_eq!(warnings.matches("a.gk:5: this `dot` does not run on the tensor cores").count(), 1, "{warnings}");
}

#[test]
#[cfg(target_os = "linux")]
fn check_fails_when_the_card_computes_nothing() {
    let complaint = failed(on_fake_driver(&format!("run {LAYER} --tune off --check")));
    assert_has(&complaint, "`output` differs between the GPU and the CPU device");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_agrees_with_the_cpu_device_and_can_be_timed() {
    let run = |line: String| passed(Folder::new().command(&line).env_remove("CUDA_VISIBLE_DEVICES").output().unwrap());
    assert_has(&run(format!("run {LAYER} --check")), "`output` agrees with the CPU device");
    assert_has(&run(format!("bench {LAYER} --seconds 0.1")), "FLOP/s");
}
