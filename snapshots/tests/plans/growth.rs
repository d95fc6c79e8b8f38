//! Long specs compile, plan and pass through NVRTC in a time that is in step with their length.

use std::time::{Duration, Instant};

use gk::plan::{Preferences, Target};
use gk_snapshots::{Line, Specs};

use crate::{Call, faults};

/// Many times what any of them takes, so that a busy machine passes.
const PATIENCE: Duration = Duration::from_secs(60);

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|i| line(i) + "\n").collect()
}

fn specs() -> Vec<(&'static str, String)> {
    let op = |body: String| format!("op long(x: f32[N]) -> y: f32[200, N] {{ grid block i in N {{\n{body}\n}} }}");
    let choices = lines(60, |i| format!("let a{i} = if a{0} > 3 {{ a{0} - 1 }} else {{ a{0} + 1 }};", i - 1));
    let additions = lines(200, |k| format!("t += x[i + {k}] else 0;"));
    let doubling = lines(11, |i| format!("fn f{i}(v) = f{0}(f{0}(v));", i - 1));
    let dots = lines(8, |k| format!("t += dot k in 64 {{ (x[i + k] else 0) * {k}, x[j + k + {k}] else 0 }};"));
    let minima = lines(60, |i| format!("let a{} = min(a{i}, a{});", i + 1, i - 1));
    let looped = "var t: f32 = 0;\nfor k in a61 { t += x[k] else 0; }\ny[0, i] = t;";
    vec![
        ("an extent of chained minima", op(format!("let (a0, a1) = (i % 7, i % 5);\n{minima}{looped}"))),
        ("chained choices", op(format!("let a0 = i;\n{choices}y[0, i] = x[a60] else 0;"))),
        ("additions", op(format!("var t: f32 = 0;\n{additions}y[0, i] = t;"))),
        ("stores", op(lines(200, |k| format!("y[{}, i] = x[i] * {k};", k - 1)))),
        ("doubling functions", format!("fn f0(v) = v * v;\n{doubling}{}", op("y[0, i] = f11(x[i]);".into()))),
        ("dots", op(format!("grid block j in 200 {{ var t: f32 = 0;\n{dots}y[j, i] = t; }}"))),
    ]
}

fn in_time(finish: impl Fn(&Call<'_>, &gk::plan::Plan)) {
    for (name, text) in specs() {
        let (start, specs) = (Instant::now(), Specs::of(&text));
        let program = specs.get("long");
        let prepared = program.prepare(&Line::parse("long f32 100000").arguments(program.op().unwrap())).unwrap();
        let call = Call { name: name.into(), program, prepared, preferences: Preferences::default() };
        finish(&call, &call.plans(&Target::H100, None)[0][0]);
        println!("{name}: {:?}", start.elapsed());
        assert!(start.elapsed() < PATIENCE, "{name} took {:?}", start.elapsed());
    }
}

#[test]
fn long_specs_are_planned_in_time() {
    in_time(|_, _| {});
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_long_specs_in_time() {
    in_time(|call, plan| assert_eq!(faults(call, plan, &Target::H100, true), [""; 0]));
}
