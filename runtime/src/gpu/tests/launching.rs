//! What reaches the driver in a launch.

use gk_ir::ViewId;

use super::fake::{fake, isolated};
use super::*;
use crate::gpu::{Overrides, statistics};
use crate::plan::{Buffer, MapKind, TensorMap};

fn map(buffer: Buffer, rows: u64, kind: MapKind) -> TensorMap {
    TensorMap {
        buffer,
        offset: 32,
        dtype: DType::F16,
        sizes: vec![64, rows, 1],
        strides: vec![128, 128 * rows],
        steps: vec![1; 3],
        kind,
        swizzled: true,
    }
}

#[test]
fn arguments_are_laid_out_as_kernels_expect() {
    isolated("export GK_PASS_SIZES=1", || {
        let stream = Stream::new(0).unwrap();
        let window = MapKind::Window { lower: vec![-1], upper: vec![-1], channels: 64, pixels: 128 };
        let maps =
            vec![map(Buffer::View(ViewId(1)), 1024, MapKind::Box(vec![64, 8, 1])), map(Buffer::Scratch, 1023, window)];
        let kernel =
            Kernel { maps, cluster: 2, blocks: 6, shared_bytes: 200_000, ..kernel("", &[size("extent 0", 8)]) };
        let mut bound = filter(4, 4, 100);
        bound.views[1].as_mut().unwrap().offset = -64;
        let plans = vec![Plan { scratch_bytes: 512, ..plan("only", 1.0, vec![kernel]) }];
        let settings = Settings::new(Preferences::default(), Tuning::Fast);
        let executable = Executable::from_plans(&stream, &bound, plans, 0, "", settings, &History::new());
        for base in [0x1000, 0x8000] {
            let mut scratch = |bytes| Ok(base * 16 + bytes);
            // SAFETY: the fake driver runs no kernel.
            unsafe { executable.launch(&stream, &[base, 2 * base, 0], &[1.5], Some(&mut scratch)) }.unwrap();
            let (last, base) = (fake(), base as u64);
            assert_eq!([last.blocks, last.threads, last.shared, last.cluster, last.overlaps], [6, 128, 200_000, 2, 1]);
            assert_eq!(last.args[..7], [2 * base - 32, 1 << 21, 6, 3, 64, 64, 3]);
            assert_eq!(last.args[16..23], [16 * base + 544, 0, 6, 3, 64, 128, 3], "under 128 KiB, bit 85 is cleared");
            assert_eq!(
                last.args[32..40],
                [base, 2 * base - 64, 0, 16 * base + 512, 1.5_f64.to_bits(), 8, 3 << 32 | 1, 0]
            );
        }
        let counts = statistics();
        assert_eq!(
            (counts.compiles, counts.plans[&Schedule::Point], counts.launches[&Schedule::Point], counts.labels["only"]),
            (1, 1, 2, 2)
        );
    });
}

#[test]
fn empty_grids_and_kernels_launch_nothing() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        assert_eq!(launch(&executable(&stream, Vec::new(), Tuning::Fast), &stream).unwrap(), "");
        assert_eq!(fake().launches, 0);
        let kernels = vec![kernel("a", &[]), Kernel { blocks: 0, ..kernel("b", &[]) }, kernel("c", &[])];
        launch(&executable(&stream, vec![Plan { scratch_bytes: 64, ..plan("", 1.0, kernels) }], Tuning::Off), &stream)
            .unwrap();
        assert_eq!((fake().launches, fake().allocated), (2, 0));
    });
}

#[test]
fn overrides_pick_plans_and_change_the_settings() {
    isolated("export GK_PLAN=window", || {
        let stream = Stream::new(0).unwrap();
        let run = || launch(&executable(&stream, plans(&["box", "window", "gather"]), Tuning::Off), &stream).unwrap();
        let settings = || Settings::new(Preferences::default(), Tuning::Off);
        let (first, environment) = (settings(), Overrides::get());
        assert_eq!(run(), "window");
        for (wanted, label) in [("ath", "gather"), ("halo", "box"), ("2", "gather"), ("4", "window")] {
            Overrides { plan: Some(wanted.into()), no_overlap: true, ..Overrides::default() }.set();
            assert_eq!((run().as_str(), fake().overlaps), (label, 0));
            assert_ne!(settings(), first);
        }
        environment.set();
        assert_eq!(settings(), first);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tunes_and_runs_kernels_with_arguments() {
    let text = |repeats: u32| {
        format!(
            r#"struct alignas(64) Args {{ double* buffers[4]; double value; }};
            extern "C" __global__ void test(Args args) {{
                asm volatile(WAIT ::: "memory");
                for (int i = 0; i < {repeats}; ++i) __nanosleep(1000);
                args.buffers[2][blockIdx.x * 128 + threadIdx.x] = args.value + {repeats};
            }}"#
        )
    };
    let stream = Stream::new(0).unwrap();
    let wait = if stream.target().sm >= 90 { "\"griddepcontrol.wait;\"" } else { "\"\"" };
    let plans = [200, 1, 100].map(|n| plan(&n.to_string(), 20.0, vec![kernel(&text(n).replace("WAIT", wait), &[])]));
    let executable = executable(&stream, plans.into(), Tuning::Full);
    let (output, mut host) = (stream.allocate(384 * 8).unwrap(), vec![0; 384 * 8]);
    // SAFETY: the kernels write the 384 elements of the third view, and touch no other.
    unsafe {
        executable.launch(&stream, &[0, 0, output.address()], &[0.5], None).unwrap();
        stream.download(output.address(), &mut host).unwrap();
    }
    assert_eq!(executable.label().unwrap(), "1");
    assert_eq!(host, 1.5_f64.to_le_bytes().repeat(384));
}
