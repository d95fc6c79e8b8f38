//! The CUDA device.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use gk::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use gk::cudarc::driver::{CudaContext, CudaStream};
use gk::{DType, Device, Schedule, Tensor};
use gk_ops::{conv2d, flip};
use serde_json::json;

use crate::pytorch::{Case, Recorded, cases, rounded_cases};
use crate::{counting, cpu, floats, message, values};

/// cudarc waits for the whole card when it makes a first stream, which would spoil another test's capture.
static CAPTURE: Mutex<()> = Mutex::new(());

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
fn effects_and_derived_gradients_work_on_a_card() {
    crate::launchers::check_effects(&card());
    crate::launchers::check_derived_gradients(&card());
    rounded_cases().iter().for_each(|case| case.check_rounded(&card()));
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
    let _alone = CAPTURE.lock().unwrap_or_else(PoisonError::into_inner);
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

/// Each step is queued by a new thread, while the card is still busy with the steps before it.
#[test]
#[ignore = "needs a GPU"]
fn tensors_on_the_per_thread_stream_pass_between_threads() {
    fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        // Unlike `join`, a scope does not wait while the thread ends, which is when that waits for its stream.
        let mut result = None;
        thread::scope(|scope| drop(scope.spawn(|| result = Some(work()))));
        result.unwrap()
    }
    let stream = CudaContext::new(0).unwrap().per_thread_stream();
    for round in 0..4 {
        let mut expected: Vec<i32> = (round..round + (1 << 25)).collect();
        let mut tensor = Tensor::from_cudarc(stream.clone_htod(&expected).unwrap(), &[expected.len()]).unwrap();
        for _ in 0..5 {
            tensor = elsewhere(|| (0..51).fold(tensor, |tensor, _| flip(&tensor, &[0]).unwrap()));
        }
        expected.reverse();
        assert!(elsewhere(|| tensor.to_vec::<i32>().unwrap()) == expected, "round {round}");
    }
}

/// Captures `work` on a stream, and runs the graph. Other tests go on meanwhile, so only this thread is restricted.
fn capture_and_run(stream: &Arc<CudaStream>, work: impl FnOnce()) {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    work();
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags).unwrap().unwrap();
    graph.launch().unwrap();
    stream.synchronize().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn loans_respect_the_boundary_of_a_capture() {
    let _alone = CAPTURE.lock().unwrap_or_else(PoisonError::into_inner);
    let context = CudaContext::new(0).unwrap();
    let [stream, side] = [(); 2].map(|()| context.new_stream().unwrap());
    let [captured, forked] = [&stream, &side].map(|stream| Device::from_cudarc(Arc::clone(stream)).unwrap());
    let outside = card().with_new_stream().unwrap();
    let input = flip(&counting(&[3]).to(&outside).unwrap(), &[0]).unwrap();
    let [mut first, second] = [(); 2].map(|()| Tensor::zeros(DType::F32, &[3], &captured).unwrap());
    let earlier_loans = [input.to(&captured).unwrap(), first.to(&outside).unwrap()];

    capture_and_run(&stream, || {
        flip::into(&mut first, &input.to(&captured).unwrap(), &[0]).unwrap();
        drop(earlier_loans);
        assert!(message(first.to(&outside)).contains("outside that capture"));
        // This would fail if the stream had been drawn into the capture.
        assert_eq!(values(&input), [2.0, 1.0, 0.0]);

        // The loans' end joins the side stream again, without which the capture could not end.
        side.join(&stream).unwrap();
        flip::into(&mut second.to(&forked).unwrap(), &first.to(&forked).unwrap(), &[0]).unwrap();
    });
    assert_eq!([values(&first), values(&second)], [[0.0, 1.0, 2.0], [2.0, 1.0, 0.0]]);
}
