//! Bundles, from a recording to launches in a process that has no NVRTC.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{env, fs};

use super::fake::{child, fake, in_child, isolated, passed};
use crate::{Bundle, DType, Device, Recording, Result, Tensor, Tuning, statistics};

mod spec {
    crate::ops!("src/gpu/tests/bundles.gk");
}

const NO_NVRTC: &str = "export GK_NVRTC=/nowhere GK_CACHE_MAX_MB=0";

fn file() -> PathBuf {
    PathBuf::from(env::var_os("GK_CACHE_DIR").unwrap()).join("test.gkb")
}

fn call(rows: RangeInclusive<usize>, device: &Device) -> Result<()> {
    let zeros = |rows| Tensor::zeros(DType::F16, &[rows, 64], device);
    let options = spec::gated::Options::default();
    rows.into_iter().try_for_each(|rows| spec::gated(&zeros(rows)?, &zeros(64)?, &zeros(64)?, &options).map(drop))
}

/// Runs `build` in one child, and then the other closure in one with no NVRTC. Gives what the second printed.
fn built_then_used(build: impl FnOnce() -> Bundle, run: impl FnOnce(&Device)) -> String {
    if in_child() && file().exists() {
        Bundle::open(file()).unwrap().install();
        run(&Device::cuda(0).unwrap());
    } else if in_child() {
        build().save(file()).unwrap();
    } else {
        let folder = tempfile::tempdir().unwrap();
        passed(child(folder.path(), "").output());
        return passed(child(folder.path(), NO_NVRTC).output());
    }
    String::new()
}

fn record(cards: &[&str], rows: RangeInclusive<usize>, device: &Device) -> Bundle {
    let recording = Recording::start(cards).unwrap();
    call(rows, device).unwrap();
    recording.finish().unwrap()
}

#[test]
fn a_recorded_run_repeats_its_tuned_plans_with_only_the_driver() {
    let labels = || format!("{:?}", statistics().labels.keys());
    let build = || {
        let device = Device::cuda(0).unwrap().with_tuning(Tuning::Full);
        // A call that was met before the recording is in it too.
        call(200..=200, &device).unwrap();
        let bundle = record(&[], 200..=206, &device);
        assert!(statistics().tunings > 0);
        fs::write(file().with_extension("txt"), labels()).unwrap();
        bundle
    };
    built_then_used(build, |device| {
        call(200..=206, device).unwrap();
        assert!(fake().launches >= 7 && statistics().compiles == 0 && statistics().tunings == 0);
        assert_eq!(labels(), fs::read_to_string(file().with_extension("txt")).unwrap());
    });
}

#[test]
fn a_range_that_is_planned_without_a_card_shares_kernels_and_covers_each_size() {
    let build = || {
        let bundle = record(&["rtx5090", "h100"], 1..=40, &Device::cpu());
        assert_eq!((bundle.launches().len(), statistics().tunings), (80, 0));
        assert!(statistics().compiles < 40, "{bundle:?}");
        bundle
    };
    built_then_used(build, |device| {
        call(1..=40, device).unwrap();
        let message = call(41..=41, device).unwrap_err().to_string();
        for part in
            ["x: f16 [41, 64] with strides [64, 1]", "shift=0", "does not have this call", "Add the call", "NVRTC"]
        {
            assert!(message.contains(part), "{message}");
        }
    });
}

#[test]
fn a_bundle_for_another_card_is_never_run() {
    let printed = built_then_used(
        || record(&["rtx5090"], 8..=8, &Device::cpu()),
        |device| {
            assert!(call(8..=8, device).unwrap_err().to_string().contains("built for rtx5090, and this card is h100"));
            assert_eq!(fake().modules, 0);
        },
    );
    assert!(in_child() || printed.contains("warning: a bundle is not used for `gated`"), "{printed}");
}

/// The bundle with some text of its manifest changed, and a checksum to match.
fn altered(bundle: &Bundle, old: &str, new: &str) -> Bundle {
    let text = String::from_utf8(bundle.to_bytes()).unwrap();
    let contents = text.split_once('\n').unwrap().1.replace(old, new);
    Bundle::from_bytes(format!("gk-bundle 1 {}\n{contents}", crate::gpu::digest::Digest::of(&contents)).as_bytes())
        .unwrap()
}

#[test]
fn a_bundle_of_another_gk_is_never_run() {
    let build = || altered(&record(&["h100"], 8..=8, &Device::cpu()), r#""version":""#, r#""version":"0.0.1+"#);
    built_then_used(build, |device| {
        assert!(call(8..=8, device).unwrap_err().to_string().contains("since gk 0.0.1+"));
        assert_eq!(fake().modules, 0);
    });
}

#[test]
fn a_bundle_of_another_spec_is_never_run() {
    let build = || {
        let text = include_str!("bundles.gk");
        let op = gk_dsl::compile("bundles.gk".as_ref(), text, &gk_dsl::Disk::default()).unwrap().ops.remove(0);
        let (program, x) = (
            crate::call::Program::new(op, vec!["edited".into()]),
            Tensor::zeros(DType::F16, &[64, 64], &Device::cpu()),
        );
        let recording = Recording::start(&["h100"]).unwrap();
        program.prepare(&vec![(&x.unwrap()).into(); 3]).unwrap().plan(&Device::cpu()).unwrap();
        recording.finish().unwrap()
    };
    built_then_used(build, |device| {
        assert!(call(64..=64, device).unwrap_err().to_string().contains("built from another spec of `gated`"));
        assert_eq!(fake().modules, 0);
    });
}

#[test]
fn a_call_that_is_not_covered_compiles_if_it_can() {
    isolated("", || {
        record(&["h100"], 8..=8, &Device::cpu()).install();
        let compiles = |rows| {
            let before = statistics().compiles;
            call(rows..=rows, &Device::cuda(0).unwrap()).unwrap();
            statistics().compiles - before
        };
        assert!(compiles(8) == 0 && compiles(9) > 0);
    });
}

#[test]
fn there_is_one_recording_at_a_time() {
    isolated("", || {
        let first = Recording::start(&["h100"]).unwrap();
        assert!(Recording::start(&[]).unwrap_err().to_string().contains("only one recording"));
        call(8..=8, &Device::cpu()).unwrap();
        drop(first);
        assert_eq!(record(&["h100"], 9..=9, &Device::cpu()).launches().len(), 1);
    });
}

/// Every later gk must open this file.
const FORMAT_1: &[u8] = include_bytes!("format-1.gkb");

#[test]
fn the_first_format_opens_whole() {
    let bundle = Bundle::from_bytes(FORMAT_1).unwrap();
    assert_eq!(bundle.launches(), ["h100: copy at copy.gk:2 (input: f32 [8] with strides [1]): point"]);
    assert_eq!(Bundle::from_bytes(&bundle.to_bytes()).unwrap(), bundle);
    assert!(bundle.to_bytes().ends_with(b"\x7fELF\n\0one\x7fELF\r\0two"));
}

#[test]
fn any_damage_is_refused() {
    let refusal = |bytes: &[u8]| Bundle::from_bytes(bytes).unwrap_err().to_string();
    for position in 0..FORMAT_1.len() {
        let mut flipped = FORMAT_1.to_vec();
        flipped[position] ^= 0x40;
        let cause = if position < "gk-bundle".len() { "is not a bundle" } else { "is damaged" };
        assert!(refusal(&flipped).contains(cause) && refusal(&FORMAT_1[..position]).contains(cause), "{position}");
    }
    assert!(refusal(b"gk-bundle 2 anything\n").contains("has the format 2, and this gk reads up to 1"));
}
