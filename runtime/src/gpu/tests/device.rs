//! The driver, streams and memory.

use std::{env, fs, ptr};

use super::fake::{capturing, child, fake, in_child, isolated, passed, set_room};
use super::*;
use crate::plan::Target;

#[test]
fn each_missing_piece_is_an_error_that_says_what_to_do() {
    if in_child() {
        let result =
            Stream::new(1).and_then(|stream| launch(&executable(&stream, plans(&["a"]), Tuning::Off), &stream));
        return println!("{}", result.unwrap_err());
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so.1"), "not a library").unwrap();
    for (shell, message) in [
        ("export LD_LIBRARY_PATH=$GK_CACHE_DIR", "install NVIDIA's driver"),
        ("export FAKE_VERSION=11080", "supports CUDA 11.8, but gk needs 12.0"),
        ("export FAKE_CARDS=0", "no CUDA card 1: the driver sees 0"),
        ("export FAKE_CARDS=1", "no CUDA card 1: the driver sees 1"),
        ("export GK_NVRTC=$GK_CACHE_DIR", "no NVRTC that suits the driver"),
        ("export GK_NVRTC=$GK_CACHE_DIR/libcuda.so.1", "libcuda.so.1 as NVRTC"),
        ("export FAKE_VERSION=12080", "no NVRTC that suits the driver"),
    ] {
        let printed = passed(child(folder.path(), shell).output());
        assert!(printed.contains(message), "{shell}: {printed}");
    }
    assert!(GpuError::NoNvrtc { major: 12 }.to_string().contains(r#"pip install "nvidia-cuda-nvrtc-cu12""#));
}

fn fill_and_copy(stream: &Stream) {
    let pattern: Vec<u8> = (1..=16).collect();
    for element in [&pattern[..1], &pattern[..2], &pattern[..4], &pattern[..8], &pattern, &[7; 8]] {
        let count = 100_003;
        let mut host = vec![0xaa; (count + 2) * element.len()];
        let memory = stream.allocate(host.len()).unwrap();
        assert_eq!(memory.address() % 256, 0);
        // SAFETY: all three stay inside the allocation.
        unsafe {
            stream.upload(memory.address(), &host).unwrap();
            stream.fill(memory.address() + element.len(), element, count).unwrap();
            stream.download(memory.address(), &mut host).unwrap();
        }
        let edge = vec![0xaa; element.len()];
        assert!(host == [edge.clone(), element.repeat(count), edge].concat(), "{element:?}");
    }
    assert_ne!(stream.allocate(0).unwrap().address(), 0);
    assert!(matches!(stream.allocate(1 << 44), Err(GpuError::OutOfMemory { ordinal: 0, .. })));
}

#[test]
fn fills_and_copies_touch_exactly_their_bytes() {
    isolated("", || {
        fill_and_copy(&Stream::new(0).unwrap());
        assert_eq!(fake().allocated, 0);
    });
}

#[test]
#[cfg(feature = "cudarc")]
#[ignore = "needs a GPU"]
fn gpu_fills_and_copies_touch_exactly_their_bytes() {
    fill_and_copy(&Stream::new(0).unwrap());
    let users = cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
    fill_and_copy(&Stream::from_cudarc(users).unwrap());
}

#[test]
fn two_cards_work_and_the_callers_context_is_kept() {
    isolated("", || {
        // SAFETY: zero is the default stream.
        let streams = [Stream::new(0).unwrap(), unsafe { Stream::from_raw(1, 0) }.unwrap()];
        assert_eq!((streams[1].target(), streams[1].name()), (&Target::H100, "Fake H100"));
        let current = || {
            let mut context = ptr::null_mut();
            // SAFETY: `context` is writable.
            unsafe { streams[0].card.driver.cuCtxGetCurrent(&mut context) }.unwrap();
            context
        };
        let use_both = || {
            let before = current();
            for stream in &streams {
                launch(&executable(stream, plans(&["a", "b"]), Tuning::Fast), stream).unwrap();
                stream.wait_for(&streams[0]).unwrap();
                assert_eq!(current(), before);
            }
        };
        use_both();
        let _other = streams[1].card.enter().unwrap();
        use_both();
    });
}

#[test]
fn a_capture_can_allocate_and_drop_but_not_wait() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let earlier = stream.allocate(100).unwrap();
        capturing(&stream, || {
            drop((earlier, stream.allocate(20).unwrap()));
            assert!(matches!(stream.synchronize(), Err(GpuError::Capturing)));
        });
        assert_eq!(fake().allocated, 100);
        let _later = stream.allocate(3).unwrap();
        assert_eq!(fake().allocated, 3);
    });
}

#[test]
fn a_full_card_runs_untuned() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let run = || launch(&executable(&stream, plans(&["micros=9", "micros=5"]), Tuning::Fast), &stream).unwrap();
        set_room(1000);
        assert_eq!(run(), "micros=9");
        set_room(1 << 32);
        assert_eq!(run(), "micros=5");
    });
}

#[test]
fn sources_are_written_out_on_request() {
    isolated("export GK_SOURCE_DIR=$GK_CACHE_DIR/sources", || {
        let stream = Stream::new(0).unwrap();
        launch(&executable(&stream, plans(&["the text"]), Tuning::Off), &stream).unwrap();
        let folder = fs::read_dir(env::var("GK_SOURCE_DIR").unwrap()).unwrap().next().unwrap().unwrap().path();
        let mut files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let source = files.find(|path| path.extension().is_some_and(|extension| extension == "cu")).unwrap();
        assert!(fs::read_to_string(source).unwrap().ends_with("the text"));
        assert!(crate::plan::HEADERS.iter().all(|(name, _)| folder.join(name).is_file()));
    });
}
