//! The emulator must notice mistakes. Each kernel here is right, and then wrong after one edit.

use gk::DType;
use gk::grid::Layout;
use gk::plan::{Buffer, Fragment, Kernel, MapKind, Plan, Schedule, Target, TensorMap};
use gk_ir::ViewId;

use crate::job::{Job, Sizes};
use crate::memory::{Memory, Values};

/// Runs a kernel of `specimens.cu` that should copy one 64x64 tensor to another.
fn copy(specimen: &str, edit: (&str, &str), edit_map: fn(&mut TensorMap)) -> Result<(), String> {
    let source = include_str!("specimens.cu");
    assert!(edit.0.is_empty() || source.matches(edit.0).count() == 1, "`{}` is not in one place", edit.0);
    let map = |view| TensorMap {
        buffer: Buffer::View(ViewId(view)),
        offset: 0,
        dtype: DType::F16,
        sizes: vec![64, 64],
        strides: vec![128],
        steps: vec![1, 1],
        kind: MapKind::Box(vec![64, 64]),
        swizzled: true,
    };
    let mut maps = vec![map(0), map(1)];
    edit_map(&mut maps[0]);
    let source = vec![Fragment::Text(format!("#define SPECIMEN {specimen}\n{}", source.replace(edit.0, edit.1)))];
    let kernel = Kernel {
        name: "copy".into(),
        source,
        blocks: 2,
        threads: 128,
        cluster: 1,
        shared_bytes: 16400,
        maps,
        wiring: None,
    };
    let plan =
        Plan { label: String::new(), schedule: Schedule::Point, cost: 0.0, scratch_bytes: 0, kernels: vec![kernel] };

    let layout = Layout { dtype: DType::F16, shape: vec![64, 64], strides: vec![64, 1], misalignment: 0 };
    let mut tensors = [Memory::random(layout.clone(), Values::Normal, 0), Memory::poisoned(layout)].map(Some);
    Job::build(&plan, &Target::H100, Sizes::Known)?.run(&mut tensors, &[Some((0, 0)), Some((1, 0))], &[])?;
    let [from, to] = tensors.map(Option::unwrap);
    if from.bytes() == to.bytes() { Ok(()) } else { Err("the copy differs".into()) }
}

/// Each edit is the text to find, its replacement and part of the complaint.
fn notices(specimen: &str, edits: &[(&str, &str, &str)]) {
    copy(specimen, ("", ""), |_| ()).unwrap_or_else(|why| panic!("{why}"));
    for &(from, to, complaint) in edits {
        let found = copy(specimen, (from, to), |_| ()).expect_err(from);
        assert!(found.contains(complaint), "with `{to}` for `{from}`: {found}");
    }
}

#[test]
fn stray_accesses_are_noticed() {
    notices(
        "by_packets",
        &[
            ("unit < 512", "unit < 513", "heap-buffer-overflow"),
            ("load(from + 8 * unit)", "load(from + 8 * unit + 4)", "misaligned address"),
            ("ptx::follow_previous_kernel();", "", "before follow_previous_kernel"),
        ],
    );
}

#[test]
fn missing_waits_for_copies_are_noticed() {
    notices(
        "by_async_copies",
        &[
            ("wait_for_copies<0>", "wait_for_copies<1>", "differs"),
            ("ptx::sync_block();  // Copies have landed.", "", "differs"),
            ("copy_async<16>(base", "copy_async<16>(base + 16384", "outside the 16400 bytes"),
            ("copy_async<16>(base", "copy_async<16>(base + 8", "not aligned to 16"),
        ],
    );
}

#[test]
fn misuse_of_the_tma_and_wgmma_is_noticed() {
    notices(
        "by_multiplying",
        &[
            ("barrier_expect(barrier, 8192)", "barrier_expect(barrier, 8208)", "deadlock"),
            ("ptx::barrier_wait(barrier, 0);", "", "on their way"),
            ("barrier, {0, 0}", "barrier, {4, 0}", "multiple of 16 bytes"),
            ("ptx::fence_async();  // For the identity.", "", "wgmma uses shared memory"),
            ("wgmma_wait<0>();", "wgmma_wait<1>();", "ends before"),
            ("ptx::sync_group(0);  // Every warp has read the operands.", "", "differs"),
            ("base, {0, 0}", "base, {0, -1}", "negative"),
            ("ptx::wait_for_stores<0>();", "", "while a store"),
        ],
    );
}

#[test]
fn maps_that_the_driver_would_refuse_are_refused() {
    let refusal = |edit| copy("by_multiplying", ("", ""), edit).unwrap_err();
    assert!(refusal(|map| map.strides[0] = 136).contains("not a multiple of 16"));
    assert!(refusal(|map| map.offset = 8).contains("not aligned to 16"));
    assert!(refusal(|map| map.steps[1] = 9).contains("step is 9"));
    assert!(refusal(|map| map.kind = MapKind::Box(vec![64, 257])).contains("box is 257"));
    assert!(refusal(|map| map.offset = 16).contains("outside their tensor"));
}
