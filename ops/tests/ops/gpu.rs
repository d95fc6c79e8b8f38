//! The CUDA device.

use std::sync::Arc;
use std::thread;

use gk::cudarc::driver::CudaContext;
use gk::{DType, Device, Schedule, Tensor};
use gk_ops::{conv2d, flip};
use serde_json::json;

use crate::pytorch::{Case, Recorded, cases};
use crate::{counting, cpu, floats, message, values};

fn card() -> Device {
    Device::cuda(0).unwrap()
}

/// Repeatable values from -1, 0 and 1, whose sums are exact in any order.
fn signs(shape: &[usize]) -> Recorded {
    let sign = |position: usize| ((position as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % 3;
    let values = (0..shape.iter().product()).map(|position| sign(position) as f64 - 1.0).collect();
    Recorded { shape: shape.into(), values }
}

/// A layer wide enough for every schedule, with the CPU device's results.
fn wide_case() -> Case {
    let mut case = Case {
        op: "conv2d".into(),
        options: [("padding".into(), json!([1, 1]))].into_iter().collect(),
        inputs: vec![signs(&[2, 64, 8, 8]), signs(&[64, 64, 3, 3]), signs(&[64])],
        upstream: signs(&[2, 64, 8, 8]),
        results: Vec::new(),
    };
    [case.results, _] = case.results_on(&cpu());
    case
}

fn check_under(schedule: Schedule) {
    let launches = || gk::statistics().launches.get(&schedule).copied().unwrap_or(0);
    let (device, before) = (card().with_schedule(schedule), launches());
    cases().into_iter().chain([wide_case()]).for_each(|case| case.check(&device));
    assert!(launches() > before, "no grid ran on the {} schedule", schedule.name());
}

#[test]
#[ignore = "needs a GPU"]
fn point_gives_pytorchs_values() {
    check_under(Schedule::Point);
}

#[test]
#[ignore = "needs a GPU"]
fn fma_gives_pytorchs_values() {
    check_under(Schedule::Fma);
}

#[test]
#[ignore = "needs a GPU of sm_80 or later"]
fn mma_gives_pytorchs_values() {
    check_under(Schedule::Mma);
}

#[test]
#[ignore = "needs a GPU of sm_90"]
fn wgmma_gives_pytorchs_values() {
    check_under(Schedule::Wgmma);
}

#[test]
#[ignore = "needs a GPU"]
fn views_and_fills_work_on_a_card() {
    crate::tensors::check_views(&card());
    crate::launchers::check_fills(&card());
}

#[test]
#[ignore = "needs a GPU"]
fn eight_threads_on_their_own_streams_give_the_single_threaded_bits() {
    // These values round, so another order of summing would show.
    let waves = |shape: &[usize]| {
        let values: Vec<_> = (0..shape.iter().product()).map(|position: usize| (position as f64).sin()).collect();
        floats(&values, DType::F16, shape, &card()).channels_last().unwrap()
    };
    let (input, weight) = (waves(&[4, 64, 14, 14]), waves(&[64, 64, 3, 3]));
    let bits = |device: &Device| {
        let (input, weight, options) = (input.to(device).unwrap(), weight.to(device).unwrap(), conv2d::Options::new());
        let output = conv2d(&input, &weight, None, &options).unwrap();
        let d = conv2d::backward(conv2d::Wanted::ALL, &output, &input, &weight, None, &options).unwrap();
        [output, d.input.unwrap(), d.weight.unwrap()].map(|tensor| tensor.to_bytes().unwrap())
    };
    // The threads go first, so that they also race to compile and tune.
    let threaded: Vec<_> = thread::scope(|scope| {
        let work = || {
            let device = card().with_new_stream().unwrap();
            (0..20).map(|_| bits(&device)).collect::<Vec<_>>()
        };
        [(); 8].map(|()| scope.spawn(work)).into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let expected = bits(&card());
    assert_eq!(threaded.iter().filter(|bits| **bits == expected).count(), 8 * 20);
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_buffers_are_used_in_place() {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let input = Tensor::from_cudarc(stream.clone_htod(&[1.0_f32, 2.0, 3.0]).unwrap(), &[3]).unwrap();
    let buffer = Arc::new(stream.alloc_zeros::<f32>(3).unwrap());
    flip::into(&mut Tensor::from_cudarc(Arc::clone(&buffer), &[3]).unwrap(), &input, &[0]).unwrap();
    assert_eq!(stream.clone_dtoh(&*buffer).unwrap(), [3.0, 2.0, 1.0]);
    assert_eq!(*input.device(), Device::from_cudarc(stream).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_must_share_a_card_and_a_stream() {
    let (host, other) = (counting(&[3]), card().with_new_stream().unwrap());
    let here = host.to(&card()).unwrap();
    let there = here.to(&other).unwrap();
    assert_eq!((there.address(), values(&there)), (here.address(), values(&host)));
    assert!(message(gk_ops::outer(&here, &host)).contains("`vec2` is on cpu, but the call runs on cuda:0"));
    assert!(message(gk_ops::outer(&here, &there)).contains("`vec2` is on another stream"));
}
