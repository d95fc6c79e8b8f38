//! What happens to the whole process: forks, interruptions and its environment.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::fake::{fake, isolated};
use super::*;
use crate::call::{Program, Value, interruptible};
use crate::gpu::statistics;
use crate::{Device, Error, Tensor};

/// Runs `test` in a forked child, which is killed if it hangs.
#[track_caller]
fn forked(test: impl FnOnce()) {
    // SAFETY: the child runs only the test, and never returns to the harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// Copies a matrix by launching a grid.
fn transposed(rows: usize, device: &Device) -> crate::Result<Vec<u8>> {
    let tensor = Tensor::from_slice(&[1_u8, 2].repeat(rows), &[rows, 2], device)?;
    tensor.transpose(0, 1)?.to_vec()
}

#[test]
fn a_child_runs_cpu_calls_whatever_other_threads_were_doing() {
    isolated("", || {
        let check =
            |rows| assert!(transposed(rows, &Device::cpu()).unwrap() == [vec![1; rows], vec![2; rows]].concat());
        // This starts the thread pool.
        check(20_000);
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scopeguard::defer! { done.store(true, Relaxed) }
            // Once the cache is full, each new size holds its lock to look for one to evict.
            scope.spawn(|| (2..1200).cycle().take_while(|_| !done.load(Relaxed)).for_each(check));
            for _ in 0..100 {
                forked(|| check(20_000));
            }
        });
    });
}

#[test]
fn a_child_cannot_use_the_cards_of_a_parent_that_did() {
    isolated("", || {
        forked(|| assert_eq!(transposed(2, &Device::best().unwrap()).unwrap().len(), 4));
        let device = Device::cuda(0).unwrap();
        let tensor = Tensor::zeros(DType::U8, &[2, 2], &device).unwrap();
        let lent = tensor.to(&device.with_new_stream().unwrap()).unwrap();
        forked(|| {
            let results = [
                Device::best().map(drop),
                Device::cuda(1).map(drop),
                device.synchronize(),
                transposed(2, &device).map(drop),
                tensor.transpose(0, 1).unwrap().contiguous().map(drop),
            ];
            assert!(results.iter().all(|result| matches!(result, Err(Error::Gpu(GpuError::Forked)))), "{results:?}");
            drop((lent, tensor));
            assert_eq!(fake().allocated, 4);
            assert_eq!(transposed(2, &Device::cpu()).unwrap(), [1, 1, 2, 2]);
        });
    });
}

#[test]
fn a_child_of_a_parent_with_no_card_gets_the_cpu() {
    isolated("export FAKE_CARDS=0", || {
        assert_eq!(Device::best().unwrap(), Device::cpu());
        forked(|| assert_eq!(Device::best().unwrap(), Device::cpu()));
    });
}

#[test]
fn tuning_can_be_interrupted_and_taken_up_again() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let count = 4 * thread::available_parallelism().unwrap().get() + 4;
        let texts: Vec<_> = (0..count).map(|n| format!("slowly micros={}", 1000 - n)).collect();
        let tuned = executable(&stream, plans(&texts.iter().map(String::as_str).collect::<Vec<_>>()), Tuning::Full);
        let handler = || {
            let stream = Stream::new(0).unwrap();
            let first_call = launch(&executable(&stream, plans(&["a"]), Tuning::Off), &stream);
            matches!(first_call, Err(GpuError::Reentered))
        };
        assert!(interruptible(handler, || launch(&tuned, &stream)).is_none());
        assert!(statistics().compiles < count as u64 && fake().allocated == 0);
        assert_eq!(interruptible(|| false, || launch(&tuned, &stream).unwrap()).as_ref(), texts.last());
        assert_eq!(statistics().compiles, count as u64 + 1);
    });
}

/// Whether a `dot` of f32 that asks for TF32 and for the tensor cores gets them.
fn uses_tf32() -> bool {
    let device = Device::cuda(0).unwrap().with_tf32(true).with_schedule(Schedule::Mma).with_tuning(Tuning::Off);
    let [input, weight] = [&[1, 64, 64][..], &[64, 64]].map(|shape| Tensor::zeros(DType::F32, shape, &device).unwrap());
    let program = Program::new(OPS[0].clone(), vec![String::new()]);
    let prepared = program.prepare(&[(&input).into(), (&weight).into(), Value::Int(1)]).unwrap();
    prepared.call(&device, &[Some(&input), Some(&weight)]).unwrap();
    statistics().launches.contains_key(&Schedule::Mma)
}

#[test]
fn nvidias_override_turns_tf32_off() {
    isolated("export NVIDIA_TF32_OVERRIDE=0", || assert!(!uses_tf32()));
}

#[test]
fn other_values_of_nvidias_override_leave_tf32_on() {
    isolated("export NVIDIA_TF32_OVERRIDE=1", || assert!(uses_tf32()));
}
