//! `gk bundle`. The runtime's tests launch from bundles.

use gk::{DType, Device, Recording, Tensor};

use crate::{Folder, assert_has};

#[test]
fn a_mistake_in_the_calls_is_named_with_its_line() {
    for (calls, cause) in [
        ("# none\n", "calls.txt lists no calls"),
        ("\nmv.gk input=4x8 vec=9", "calls.txt:2: mv: `vec` has size 9"),
        ("mv.gk input={M}x8 vec=8", "input={M}x8"),
        ("mv.gk input=4x8 vec=8 --sizes M=1,2", "no argument has `{M}`"),
        ("mv.gk input={M}x8 vec=8 --sizes M=1..8", "as in N=1..=8"),
        ("mv.gk input={M}x8 vec=8 --sizes M=8..=1", "rising ranges"),
        ("mv.gk input={M}x8 vec=8 --sizes M=1..=9000000000000", "more than 4096 calls"),
        ("mv.gk input=4x8 vec=8 --fast", "calls.txt:1: unexpected argument '--fast'"),
        ("'mv.gk input=4x8", "quotation mark"),
        ("missing.gk x=4", "missing.gk"),
    ] {
        Folder::new().with("calls.txt", calls).fails("bundle calls.txt -o app.gkb --card h100", cause);
    }
    let folder = Folder::new().with("calls.txt", "mv.gk input=4x8 vec=8").with("wide.txt", [0xff, 0xfe, b'm', 0]);
    folder.fails("bundle calls.txt -o app.gkb", "name one with --card");
    folder.fails("bundle calls.txt -o app.gkb --card h1", "must be one of: t4, a100");
    folder.fails("bundle calls.txt -o ./calls.txt --card h100", "would overwrite calls.txt");
    folder.fails("bundle wide.txt -o app.gkb --card h100", "UTF-8");
    folder.fails("bundle --list calls.txt", "calls.txt is not a bundle");
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_builds_the_same_bundle_for_the_command_and_for_a_launcher() {
    let calls = "\u{feff}# Saved on Windows.\r\nmv.gk input={M}x8 vec=8 --sizes M=3..=5,9\r\n";
    let folder = Folder::new().with("calls.txt", calls);
    assert_has(&folder.passes("bundle calls.txt -o app.gkb --card t4 --card H100"), "a bundle of 8 launches");
    assert_has(&folder.passes("bundle --list app.gkb"), "t4: mv at mv.gk:10 (input: f32 [9, 8] with strides [8, 1];");

    let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape, &Device::cpu()).unwrap();
    let recording = Recording::start(&["t4", "h100"]).unwrap();
    [3, 4, 5, 9].into_iter().for_each(|rows| drop(gk_ops::mv(&zeros(&[rows, 8]), &zeros(&[8])).unwrap()));
    assert!(recording.finish().unwrap().to_bytes() == folder.read("app.gkb"));
}
