//! Every form of a random scan gives what the scan gives on the CPU device. All its values are exact.

use fastrand::Rng;
use gk::call::{Program, Value};
use gk::{Device, Tensor};
use gk_compiler::Shipped;
use gk_ir::Op;
use rayon::prelude::*;

use crate::compile;

/// Steps of `@`, from `a`, which is -1, 0 or 1, and `b`.
const STEPS: &[&str] = &[
    "@ += b;",
    "@ = b - @;",
    "@ *= if a == 0 { 1 } else { a };",
    "@ = a * @ + b;",
    "@ = (@ + b) * a - @ * (a - 1) * (a + 1);",
    "let kept = -@; @ = kept * a; @ -= b;",
    "mask a != 0 { @ += b; }",
    "if b == 2 { @ = a; } else { @ += a; }",
    "var next = b; mask b != 2 { next = @ + b; } @ = next;",
    "@ = if b == 2 { 0 } else { @ + a };",
    "@ = max(@, b * (t % 50) as $);",
    "@ = min(b * t as $, @);",
    "@ += sum d in 3 { (x[i, t + d] else 0) as $ };",
    "@ = b;",
];

/// Stores of `@`, and whether turns or what follows them can store to one element.
const STORES: &[(&str, bool)] = &[
    ("y[i, t] = @;", false),
    ("y[i, L - 1 - t] = @;", false),
    ("let s = L - 1 - t; mask a != 0 { y[i, s] = @; }", false),
    ("", false),
    ("y[i, t / 2] = @;", true),
    ("y[i, t] = @; mask t + 1 in L { y[i, t + 1] = -@; }", true),
    ("last[i] = @;", true),
];

fn spec(rng: &mut Rng) -> (String, bool) {
    let (ty, (store, collides)) = (*rng.choice(&["f32", "f64", "i64", "int"]).unwrap(), *rng.choice(STORES).unwrap());
    let mut body =
        ["g", "h"].map(|name| format!("if true {{ {} }}", rng.choice(STEPS).unwrap().replace('@', name))).to_vec();
    body.insert(rng.usize(0..=2), store.replace('@', "(g + h) as f64"));
    let text = format!(
        "op random(x: f32[M, L], z: f32[M, L]) -> (y: f64[M, L] = 0, last: f64[M]) {{
            grid block i in M {{
                var g: $ = 3;
                var h: $ = (z[i, 0] else 1) as $;
                scan t in L {{
                    let (a, b) = (x[i, t] as $, z[i, t] as $);
                    {}
                }}
                last[i] = (g - h) as f64;
            }}
        }}",
        body.join("\n")
    );
    (text.replace('$', ty), collides)
}

fn results(op: &Op, inputs: &[Tensor; 2]) -> Vec<Vec<f64>> {
    let program = Program::new(op.clone(), vec![String::new(); op.grids.len()]);
    let call = program.prepare(&inputs.each_ref().map(Value::from)).unwrap();
    let outputs = call.call(&Device::cpu().with_checking(true), &inputs.each_ref().map(Some));
    outputs.unwrap_or_else(|why| panic!("{why}\n{op}")).iter().map(|output| output.to_vec().unwrap()).collect()
}

#[test]
fn every_form_of_a_random_scan_agrees_with_the_scan() {
    (0..60).into_par_iter().for_each(|seed| {
        let mut rng = Rng::with_seed(seed);
        let (text, collides) = spec(&mut rng);
        let op = compile(&text).op;
        let chunked = op.forms.iter().filter(|form| form.name == "team" || form.name.starts_with("chunks")).count();
        assert_eq!(chunked, if collides { 0 } else { 4 }, "{text}");
        for length in [0, rng.usize(1..=17), rng.usize(250..=600)] {
            let inputs = [1, 2].map(|most| {
                // Zeros are rare, so that values carry across chunks.
                let mut draw =
                    |_| f32::from(if rng.u8(..40) == 0 { most - 1 + most / 2 } else { 2 * i8::from(rng.bool()) - 1 });
                Tensor::from_slice(&Vec::from_iter((0..2 * length).map(&mut draw)), &[2, length], &Device::cpu())
                    .unwrap()
            });
            let expected = results(&op, &inputs);
            for rewritten in op.forms.iter().map(|form| op.with_form(form)) {
                let printed = gk_dsl::compile("form.gk".as_ref(), &rewritten.to_string(), &Shipped::read());
                assert_eq!(results(&rewritten, &inputs), expected, "seed {seed}\n{text}\n{rewritten}");
                assert_eq!(
                    results(&printed.unwrap().ops[0], &inputs),
                    expected,
                    "seed {seed}, as printed\n{rewritten}"
                );
            }
        }
    });
}
