//! Every form of a random spec whose reductions use one another gives what the spec gives, but for rounding.
//!
//! The specs are in f64, so a mistake in the algebra is far larger than that rounding.

use fastrand::Rng;
use gk::call::{Program, Value};
use gk::{Device, Tensor};
use gk_ir::Op;
use rayon::prelude::*;

use crate::compile;

const HEAD: &str = "op random(x: f64[M, N], q: f64[M, D], k: f64[N, D], v: f64[N, E], scale: float, window: int) \
    -> (y: f64[M, E], z: f64[M])";

fn spec(rng: &mut Rng) -> String {
    let mut pick = |choices: &[&str]| (*rng.choice(choices).unwrap()).to_owned();
    let plain = pick(&["x[i, j]", "dot d in D { q[i, d], k[j, d] }", "dot d in D { q[i, d], k[j, d] } + x[i, j]"]);
    let bent = pick(&["@", "scale * (@)", "(@) / 3", "2 * tanh(@)", "-(@)", "@ + (i - j) as f64"]).replace('@', &plain);
    let masked = ["@", "@", "if j <= i { @ } else { -inf }", "if j == 0 || i - j < window { @ } else { -inf }"];
    let (score, range) = (pick(&masked).replace('@', &bent), pick(&["N", "N", "min(i + 1, N)", "min(window, N)"]));
    let [first, second, term, row, column] = match pick(&["max", "max", "min", "mean"]).as_str() {
        "mean" => [
            format!("sum j in {range} {{ {bent} }} / {range} as f64"),
            pick(&["(@ - first) * (@ - first)", "(@ - first) * (x[i, j] - first)", "abs(@ - first)", "@ * first"]),
            pick(&["@ - first", "@", "(@ - first) * second"]),
            "first + second".into(),
            "@".into(),
        ]
        .map(|text| if text == "@" { text } else { text.replace('@', &format!("({bent})")) }),
        extreme => {
            let (score, shifted) = match extreme {
                "max" => (score, pick(&["exp(@ - first)", "exp(2 * (@ - first))", "exp(@ - first) * x[i, j]"])),
                _ => (bent.clone(), pick(&["exp(first - @)", "exp(@ - first)"])),
            };
            let shifted = shifted.replace('@', &format!("({score})"));
            [
                format!("{extreme}_of j in {range} {{ {score} }}"),
                shifted.clone(),
                pick(&["@", "@", "@ / second", "@ + 1", "@ * first"]).replace('@', &shifted),
                pick(&["first + log(abs(second))", "second"]),
                pick(&["@ / second", "@"]),
            ]
        }
    };
    let term = term.replace('@', &bent);
    let mixed = pick(&["dot j in # { @, v[j, e] }", "sum j in # { (@) * v[j, e] }"]).replace('#', &range);
    let column = column.replace('@', &mixed.replace('@', &term));
    format!(
        "{HEAD} {{ grid block i in M {{ let first = {first}; let second = sum j in {range} {{ {second} }}; \
         z[i] = {row}; grid block e in E {{ y[i, e] = {column}; }} }} }}"
    )
}

/// Gives how many of the forms that it checked have a sweep.
fn check(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let spec = spec(&mut rng);
    let op = compile(&spec).op;
    let [m, n, d, e] = [(); 4].map(|()| rng.usize(1..=5));
    let tensors = [[m, n], [m, d], [n, d], [n, e]].map(|shape| {
        let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| rng.f64() * 4.0 - 2.0).collect();
        Tensor::from_slice(&values, &shape, &Device::cpu()).unwrap()
    });
    let scalars = [Value::Float(rng.f64() * 4.0 - 2.0), Value::Int(rng.i64(1..=3))];
    let values: Vec<_> = tensors.iter().map(Value::from).chain(scalars).collect();
    let run = |op: &Op| -> Vec<f64> {
        let prepared = Program::new(op.clone(), vec![String::new(); op.grids.len()]).prepare(&values).unwrap();
        let outputs = prepared.call(&Device::cpu().with_checking(true), &tensors.each_ref().map(Some)).unwrap();
        outputs.iter().flat_map(|output| output.to_vec::<f64>().unwrap()).collect()
    };
    let expected = run(&op);
    for form in op.forms.iter().filter(|form| form.singles.is_empty()) {
        let rewritten = op.with_form(form);
        for (found, expected) in run(&rewritten).iter().zip(&expected) {
            let is_close = (found - expected).abs() <= 1e-9 * expected.abs().max(1.0);
            assert!(is_close, "seed {seed}: {found} is not {expected}\n{spec}\n{rewritten}");
        }
    }
    op.forms.iter().filter(|form| form.name.contains("sweep")).count()
}

#[test]
fn one_pass_agrees_with_the_spec() {
    let swept = (0..200).into_par_iter().map(check).filter(|&sweeps| sweeps > 0).count();
    assert!(swept >= 100, "only {swept} specs have a sweep");
}
