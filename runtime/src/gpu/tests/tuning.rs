//! Choosing a plan, and remembering the choice.

use std::process::Stdio;
use std::{fs, thread};

use super::fake::{capturing, child, fake, in_child, isolated, passed};
use super::*;
use crate::gpu::statistics;
use crate::plan::{Buffer, MapKind, TensorMap};

const TIMED: [&str; 3] = ["micros=30", "micros=20", "micros=25"];

#[test]
fn each_level_finds_what_it_looks_for() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let mut all = plans(&TIMED);
        all.push(plan("dark horse", 900.0, vec![kernel("micros=7", &[])]));
        let run = |tuning| (launch(&executable(&stream, all.clone(), tuning), &stream).unwrap(), statistics().tunings);
        assert_eq!((run(Tuning::Off), statistics().compiles, fake().launches), (("micros=30".into(), 0), 1, 1));
        assert_eq!(run(Tuning::Fast), ("micros=20".into(), 1));
        assert_eq!(run(Tuning::Full), ("dark horse".into(), 2));
        assert_eq!(run(Tuning::Fast), ("dark horse".into(), 2));
        assert_eq!(run(Tuning::Off), ("micros=30".into(), 2));
        assert_eq!((statistics().compiles, fake().allocated), (5, 0));
    });
}

#[test]
fn a_plan_that_is_fast_only_by_itself_loses() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let both = executable(&stream, plans(&["micros=28 again=4", "micros=29"]), Tuning::Fast);
        assert_eq!(launch(&both, &stream).unwrap(), "micros=29");
    });
}

#[test]
fn plans_that_fail_are_skipped_and_counted() {
    isolated("", || {
        let stream = Stream::new(0).unwrap();
        let kind = MapKind::Box(vec![257]);
        let map = TensorMap {
            buffer: Buffer::Scratch,
            offset: 0,
            dtype: DType::U8,
            sizes: vec![8],
            strides: vec![],
            steps: vec![1],
            kind,
            swizzled: true,
        };
        let mut all = plans(&["#error here", "threads", "shared", "map", "micros=50", "refused"]);
        all[1].kernels[0].threads = 2048;
        all[2].kernels[0].shared_bytes = 300_000;
        all[3].kernels[0].maps.push(map);
        let run = |plans: &[Plan], tuning| launch(&executable(&stream, plans.to_vec(), tuning), &stream);
        assert_eq!((run(&all, Tuning::Off).unwrap().as_str(), statistics().failures), ("micros=50", 4));
        assert_eq!((run(&all, Tuning::Full).unwrap().as_str(), statistics().failures), ("micros=50", 9));
        let message = run(&all[..4], Tuning::Fast).unwrap_err().to_string();
        for part in ["no plan for filter at test.gk:3", "`test`:\n#error here", "2048 threads", "- map: "] {
            assert!(message.contains(part), "{message}");
        }
    });
}

#[test]
fn a_plan_that_kills_the_card_is_named() {
    if in_child() {
        let stream = Stream::new(0).unwrap();
        let result = launch(&executable(&stream, plans(&["a", "faults", "b"]), Tuning::Fast), &stream);
        return assert!(matches!(result, Err(GpuError::Driver { code: 700, .. })));
    }
    let printed = passed(child(tempfile::tempdir().unwrap().path(), "").output());
    assert!(printed.contains("stopped at faults"), "{printed}");
}

#[test]
fn a_capture_compiles_but_leaves_tuning_for_later() {
    isolated("", || {
        let (stream, other) = (Stream::new(0).unwrap(), Stream::new(0).unwrap());
        let captured = executable(&stream, plans(&TIMED), Tuning::Fast);
        capturing(&stream, || {
            assert_eq!([launch(&captured, &stream).unwrap(), launch(&captured, &stream).unwrap()], ["micros=30"; 2]);
            assert_eq!((fake().launches, captured.is_settled()), (2, false));
            assert_eq!(launch(&executable(&other, plans(&TIMED[..2]), Tuning::Fast), &other).unwrap(), "micros=20");
        });
        assert_eq!((launch(&captured, &stream).unwrap().as_str(), captured.is_settled()), ("micros=20", true));
        let again = executable(&stream, plans(&TIMED), Tuning::Fast);
        assert_eq!(capturing(&stream, || launch(&again, &stream)).unwrap(), "micros=20");
    });
}

#[test]
fn after_compiling_ahead_the_first_launch_only_times() {
    isolated("export GK_CACHE_MAX_MB=0", || {
        let stream = Stream::new(0).unwrap();
        // Together they have more kernels than stay loaded when idle, and each has more than it can afford.
        let ahead = |launch: usize| {
            let kernels = |n| (0..4).map(|k| kernel(&format!("micros={} of {launch}.{k}", 30 - n), &[])).collect();
            let plans = (0..4).map(|n| plan(&format!("{launch}.{n}"), 20.0, kernels(n))).collect();
            executable(&stream, plans, Tuning::Fast)
        };
        let all: Vec<_> = (0..20).map(ahead).collect();
        all.iter().chain(&all).for_each(|executable| executable.compile().unwrap());
        assert_eq!((statistics().compiles, fake().launches), (20 * 3 * 4 + 1, 0));
        for (nth, executable) in all.iter().enumerate() {
            assert_eq!(launch(executable, &stream).unwrap(), format!("{nth}.2"));
            executable.compile().unwrap();
        }
        assert_eq!((statistics().compiles, statistics().tunings), (20 * 3 * 4 + 1, 20));
    });
}

#[test]
fn eight_threads_tune_once() {
    isolated("", || {
        let shared = executable(&Stream::new(0).unwrap(), plans(&TIMED), Tuning::Fast);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(launch(&shared, &Stream::new(0).unwrap()).unwrap(), "micros=20"));
            }
        });
        let counts = statistics();
        assert_eq!((counts.tunings, counts.compiles, counts.labels["micros=20"]), (1, 4, 8));
    });
}

#[test]
fn losing_kernels_are_unloaded_in_time_and_winning_ones_never() {
    isolated("export GK_CACHE_MAX_MB=0", || {
        let stream = Stream::new(0).unwrap();
        for round in 0..10 {
            let texts: Vec<_> = (0..30).map(|n| format!("micros={} in round {round}", 5 + 10 * n)).collect();
            let texts: Vec<_> = texts.iter().map(String::as_str).collect();
            launch(&executable(&stream, plans(&texts), Tuning::Full), &stream).unwrap();
        }
        assert_eq!(fake().modules, 128 + 10);
    });
}

/// Tunes one launch, and prints what that took.
fn first_call() {
    let stream = Stream::new(0).unwrap();
    assert_eq!(launch(&executable(&stream, plans(&TIMED), Tuning::Fast), &stream).unwrap(), "micros=20");
    let loaded = fs::read_to_string("/proc/self/maps").unwrap().contains("libnvrtc");
    println!("{} compiles, {} tunings, NVRTC loaded: {loaded}", statistics().compiles, statistics().tunings);
}

const COLD: &str = "4 compiles, 1 tunings, NVRTC loaded: true";
const WARM: &str = "0 compiles, 0 tunings, NVRTC loaded: false";

#[test]
fn eight_processes_share_a_cache_that_can_be_moved() {
    if in_child() {
        return first_call();
    }
    let folder = tempfile::tempdir().unwrap();
    let (here, there) = (folder.path().join("here"), folder.path().join("there"));
    let start = |_| child(&here, "").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    for process in [(); 8].map(start) {
        let printed = passed(process.unwrap().wait_with_output());
        assert!(!printed.contains("warning"), "{printed}");
    }
    fs::rename(&here, &there).unwrap();
    assert!(passed(child(&there, "").output()).contains(WARM));
    let other_nvrtc = "cp $GK_NVRTC/libnvrtc.so.13 $GK_CACHE_DIR; export GK_NVRTC=$GK_CACHE_DIR";
    assert!(passed(child(&there, other_nvrtc).output()).contains(WARM));
    assert!(passed(child(&there, &format!("{other_nvrtc}; echo >> $GK_NVRTC/libnvrtc.so.13")).output()).contains(COLD));
}

#[test]
fn a_faulty_cache_costs_one_warning() {
    if in_child() {
        return first_call();
    }
    let cache = tempfile::tempdir().unwrap();
    let run = |shell: &str, outcome, warnings| {
        let printed = passed(child(cache.path(), shell).output());
        assert!(
            printed.contains(outcome) && printed.matches("gk cache: warning").count() == warnings,
            "{shell}: {printed}"
        );
    };
    run("trap '' XFSZ; ulimit -f 0", COLD, 1);
    run("export GK_CACHE_DIR=/dev/null/cache", COLD, 1);
    run("", COLD, 0);
    run("for file in $GK_CACHE_DIR/*/[kt]*/*; do echo >> $file; done", COLD, 1);
    run("", WARM, 0);
}

#[test]
fn the_log_shows_each_plan_with_its_estimate_and_time() {
    if in_child() {
        return first_call();
    }
    let printed = passed(child(tempfile::tempdir().unwrap().path(), "export GK_LOG=1").output());
    for line in [
        "gk compile: test for sm_90a",
        "#2 micros=25: estimated 20.0 us, measured 25.0 us",
        "runs micros=20 (the fastest)",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
}
