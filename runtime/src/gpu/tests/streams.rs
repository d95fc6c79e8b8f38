//! The order of work between streams, threads and graph captures.

use std::thread;

use super::fake::{capturing, fake, in_capture, isolated};
use super::*;
use crate::{Device, Error, Tensor};

fn raw(handle: usize) -> Device {
    // SAFETY: the tests pass only the handles of default streams.
    unsafe { Device::from_raw_stream(0, handle) }.unwrap()
}

fn new_stream() -> Device {
    Device::cuda(0).unwrap().with_new_stream().unwrap()
}

fn zeros(device: &Device) -> Tensor {
    Tensor::zeros(DType::U8, &[100], device).unwrap()
}

/// Queues 50 microseconds of work.
fn work(device: &Device) {
    let stream = device.stream().unwrap();
    launch(&executable(stream, plans(&["micros=50"]), Tuning::Off), stream).unwrap();
}

/// When the work so far ends.
fn end(device: &Device) -> u64 {
    device.synchronize().unwrap();
    fake().waited_until
}

fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn the_per_thread_stream_keeps_its_order_across_threads() {
    isolated("", || {
        let device = raw(2);
        let tensor = zeros(&device);
        work(&device);
        elsewhere(|| work(&device));
        assert_eq!(elsewhere(|| end(&device)), 100);

        work(&device);
        elsewhere(|| tensor.to_bytes().unwrap());
        assert_eq!(fake().waited_until, 150);

        work(&device);
        let guest = new_stream();
        let lent = elsewhere(|| tensor.to(&guest).unwrap());
        work(&guest);
        assert_eq!(end(&guest), 250);
        elsewhere(|| drop(lent));
        elsewhere(|| drop(tensor));
        assert_eq!((fake().freed_at, fake().allocated), (250, 0));
    });
}

#[test]
fn a_thread_waits_for_its_own_stream_before_it_ends() {
    isolated("", || {
        elsewhere(|| work(&raw(2)));
        assert_eq!(fake().waited_until, 50);
    });
}

#[test]
fn a_capture_of_one_threads_stream_leaves_the_others_out() {
    isolated("", || {
        let device = raw(2);
        let stream = device.stream().unwrap();
        elsewhere(|| work(&device));
        capturing(stream, || {
            work(&device);
            assert_eq!(fake().waited_until, 50);
            elsewhere(|| work(&device));
        });
        assert_eq!(elsewhere(|| end(&device)), 100);
    });
}

#[test]
fn the_legacy_stream_has_two_handles() {
    isolated("", || {
        assert_eq!(raw(0), raw(1));
        assert_ne!(raw(0), raw(2));
        work(&raw(1));
        assert_eq!(elsewhere(|| end(&raw(0))), 50);
    });
}

#[test]
fn the_host_waits_for_a_loan_to_a_capture() {
    isolated("", || {
        let (home, guest) = (new_stream(), new_stream());
        let tensor = zeros(&home);
        work(&home);
        capturing(guest.stream().unwrap(), || {
            drop(tensor.to(&guest).unwrap());
            assert_eq!((fake().waited_until, home.stream().unwrap().is_capturing().unwrap()), (50, false));
        });
    });
}

#[test]
fn a_capture_lends_only_within_itself() {
    isolated("", || {
        let (home, guest) = (new_stream(), new_stream());
        let (tensor, stream) = (zeros(&home), guest.stream().unwrap());
        let refused = || matches!(tensor.to(&guest), Err(Error::Gpu(GpuError::CaptureBoundary)));
        in_capture(1, home.stream().unwrap(), || {
            assert!(refused() && !stream.is_capturing().unwrap());
            assert!(in_capture(2, stream, refused));
            in_capture(1, stream, || {
                let lent = zeros(&home).to(&guest).unwrap();
                work(&guest);
                drop(lent);
                assert_eq!((fake().freed_at, fake().allocated), (50, 100));
            });
        });
    });
}

#[test]
fn a_loan_that_ends_during_a_capture_is_freed_after_the_guests_work() {
    isolated("", || {
        for captured in [&[0][..], &[1], &[0, 1]] {
            let devices = [new_stream(), new_stream()];
            let streams = devices.each_ref().map(|device| device.stream().unwrap());
            let lent = zeros(&devices[0]).to(&devices[1]).unwrap();
            work(&devices[1]);
            let drop_it = || {
                drop(lent);
                for (position, stream) in streams.iter().enumerate() {
                    assert_eq!(stream.is_capturing().unwrap(), captured.contains(&position));
                }
                assert_eq!(fake().allocated, 100);
            };
            capturing(streams[captured[0]], || capturing(streams[captured[captured.len() - 1]], drop_it));
            let _next = streams[0].allocate(1).unwrap();
            assert_eq!((fake().allocated, fake().freed_at.max(fake().waited_until)), (1, 50), "{captured:?}");
        }
    });
}
