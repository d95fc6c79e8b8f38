//! Every form of a random spec, and that form's printed text, gives what the spec gives on the CPU device.
//!
//! The inputs are small whole numbers, so every sum is exact in any order and the results must be equal.
//! `GK_RANDOM_SEEDS`, such as `100..200`, picks the specs.

use std::collections::BTreeSet;
use std::env;

use fastrand::Rng;
use gk::call::{Program, Value};
use gk::{Device, Tensor, f16};
use gk_compiler::Shipped;
use gk_ir::{Op, Step};
use rayon::prelude::*;

use crate::compile;

const HEAD: &str = "op random<T: float>(x: T[N, C, L], other: T[N, C, L], w: T[K, C, R], v: T[K, C, R], gain: T[C], \
    square: T[K, K], stride: int, padding: int) -> (y: T[N, K, P] like x, z: T[N, K, P] = 3) {\n    let P = L + stride;\n";

/// Draws specs in the manner of a one-dimensional convolution, with everything that the passes handle round it.
struct Writer(Rng);

impl Writer {
    fn pick(&mut self, choices: &[&str]) -> String {
        (*self.0.choice(choices).unwrap()).to_owned()
    }

    fn position(&mut self) -> String {
        let along = self.pick(&[
            "p + r - padding",
            "p * stride + r",
            "p + padding - r",
            "p - 2 * r + 1",
            "(p + r) * stride",
            "p",
            "r",
        ]);
        let bent =
            ["@", "@", "(@) / 2", "(@) / stride", "(@) % L", "min(max(@, 0), L - 1)", "if @ < 0 { 1 } else { @ }"];
        self.pick(&bent).replace('@', &along)
    }

    fn left(&mut self) -> String {
        let (position, channel) = (self.position(), self.pick(&["c", "c", "c", "c / 2", "c % stride", "C - 1 - c"]));
        let load = format!("(x[n, {channel}, {position}] else {})", self.pick(&["0", "0", "0", "1"]));
        let value = self.pick(&[
            "@",
            "@",
            "max(@ * gain[c], 0)",
            "@ + (other[n, c, p] else 0)",
            "if c < 2 { @ } else { other[n, c - 2, p + r] else 0 }",
            "if p + r - padding in L { @ + 1 } else { 0 }",
            "@ - max_of d in C { x[n, d, p] else 0 }",
            "@ * sum d in C { gain[d] }",
            "@ + k as T",
            "if (p + padding - r) % stride == 0 { x[n, c, (p + padding - r) / stride] else 0 } else { 0 }",
            "if (p - r) % 2 == 0 && c > 0 { @ } else { 0 }",
            "if (2 * p - r + padding) % stride == 0 { x[n, c, (2 * p - r + padding) / stride] else 0 } else { 0 }",
        ]);
        self.pick(&["(@) as T", "(@) as T", "@"]).replace('@', &value.replace('@', &load))
    }

    fn dot(&mut self) -> String {
        let rights = [
            "w[k, c, r]",
            "v[k, c, r]",
            "w[k, c, R - 1 - r]",
            "(w[k, c, r] * gain[c]) as T",
            "v[k / 2, c, r]",
            "v[k, c, p % 2] else 0",
        ];
        let mut factors = [self.left(), self.pick(&rights)];
        if self.0.u8(..4) == 0 {
            factors = ["x[n, c, p + r - padding] else 0".into(), self.pick(&rights[..2])];
        }
        if self.0.u8(..4) == 0 {
            factors.reverse();
        }
        format!("dot (r, c) in (R, C) {{ {} }}", factors.join(", "))
    }

    fn value(&mut self) -> String {
        let shape = self.pick(&[
            "@",
            "@",
            "@ - $",
            "@ * sqrt(abs(square[k, 0]) + 1) + (other[n, 0, p] else 1) / 4",
            "@ + sum c in C { x[n, c, p] else 0 }",
            "@ * abs(max_of c in C { w[k, c, 0] } - 1)",
            "dot c in C { x[n, c, p] else 0, w[k, c, 0] } + dot c in C { x[n, c, p] else 0, v[k, c, 0] }",
            "dot j in K { dot c in C { x[n, c, p] else 0, w[j, c, 0] } as T, square[k, j] }",
            "max_of j in K { dot c in C { x[n, c, p] else 0, v[j, c, 0] } + square[k, j] }",
            "if p % 2 == 0 { @ } else { $ }",
        ]);
        shape.replace('@', &self.dot()).replace('$', &self.dot())
    }

    /// A transposed convolution, some of whose phases have no taps if the stride is the greater.
    fn transposed(&mut self) -> String {
        let at = self.pick(&["(p + padding - r)", "(p - 2 * r)", "(r - p + padding)"]);
        let left = format!("if {at} % stride == 0 {{ x[n, c, {at} / stride] else 0 }} else {{ 0 }}");
        self.pick(&["@", "@ + gain[0]", "max(@, 1)"])
            .replace('@', &format!("dot (r, c) in (R, C) {{ {left}, w[k, c, r] }}"))
    }

    fn spec(&mut self, value: fn(&mut Self) -> String) -> String {
        let body = self.pick(&[
            "y[n, k, p] = @;",
            "let total = @; y[n, k, p] = total; z[n, k, p] = max(total, 0);",
            "y[n, k, p] = @; z[n, k, p] = $;",
            "mask k <= p { y[n, k, p] = @; }",
            "if k < p { y[n, k, p] = @; } else { let less = $; y[n, k, p] = less; z[n, k, p] = -less; }",
            "let total = @; if k < 1 { y[n, k, p] = total; } else { z[n, k - 1, p] = total; }",
            "mask p / 4 * 4 + 3 in P { y[n, k, p / 4 * 4 + p % 2 * 2 + p / 2 % 2] = @; }",
            "mask p + 1 in P { y[n, k, p + 1] = @; }",
            "if n == 0 { y[n, k, p] = @; } else { z[n, k, p] = $; }",
            "var total: acc(T) = 0; for round in 2 { total += @; } y[n, k, p] = total;",
            "let first = @; y[n, k, p] = first; z[n, k, p] = first + $;",
        ]);
        let body = body.replace('@', &value(self)).replace('$', &value(self));
        let grid = self.pick(&[
            "grid block (n, p) in (N, P), block k in K { @ }",
            "grid n in N, block p in P, block k in K { @ }",
            "grid block (n, p) in (N, P) { grid block k in K { @ } }",
        ]);
        format!("{HEAD}    {}\n}}\n", grid.replace('@', &body))
    }

    fn arguments(&mut self) -> (Vec<Tensor>, [i64; 2]) {
        let [n, c, l, k, r] = [1..=2, 1..=4, 1..=7, 1..=4, 1..=4].map(|sizes| self.0.usize(sizes));
        let shapes: [&[usize]; 6] = [&[n, c, l], &[n, c, l], &[k, c, r], &[k, c, r], &[c], &[k, k]];
        let tensors = shapes.map(|shape| {
            let values: Vec<_> = (0..shape.iter().product()).map(|_| f16::from(self.0.i8(-2..=2))).collect();
            Tensor::from_slice(&values, shape, &Device::cpu()).unwrap()
        });
        (tensors.into(), [self.0.i64(1..=3), self.0.i64(0..=2)])
    }
}

fn run(program: &Program, (tensors, integers): &(Vec<Tensor>, [i64; 2])) -> gk::Result<Vec<Vec<f16>>> {
    let values: Vec<_> = tensors.iter().map(Value::from).chain(integers.map(Value::Int)).collect();
    let inputs: Vec<_> = tensors.iter().map(Some).collect();
    let outputs = program.prepare(&values)?.call(&Device::cpu().with_checking(true), &inputs)?;
    outputs.iter().map(Tensor::to_vec).collect()
}

/// Gives the words in the names of the forms that ran.
fn check(seed: u64) -> Vec<String> {
    let mut writer = Writer(Rng::with_seed(seed));
    let spec = writer.spec(if seed % 8 == 7 { Writer::transposed } else { Writer::value });
    let op = compile(&spec).op;
    let calls = [(); 3].map(|()| writer.arguments());
    // A form's `require` says where it applies.
    let is_unmet = |why: &gk::Error| {
        ["does not divide", "every phase has taps", "a factor in common", "only one phase"]
            .iter()
            .any(|words| why.to_string().contains(words))
    };
    let applies = |result: &gk::Result<_>| !result.as_ref().is_err_and(is_unmet);
    let results = |op: &Op| {
        let program = Program::new(op.clone(), vec![String::new(); op.grids.len()]);
        let results = calls.each_ref().map(|call| Some(run(&program, call)).filter(applies).transpose());
        results.map(|result| result.unwrap_or_else(|why| panic!("seed {seed}: {why}\n{op}")))
    };
    let (expected, mut words) = (results(&op), Vec::new());
    for form in &op.forms {
        // These sums are exact however short they are, and results can be reordered whether or not that pays.
        let is_advice = |why: String| ["fewer than", "no taps"].iter().any(|words| why.contains(words));
        let mut form = form.clone();
        form.steps.retain(|step| !matches!(step, Step::Require(.., why) if is_advice(format!("{why:?}"))));
        let rewritten = op.with_form(&form);
        let printed =
            gk_dsl::compile("form.gk".as_ref(), &rewritten.to_string(), &Shipped::read()).unwrap().ops.remove(0);
        let found = results(&rewritten);
        assert_eq!(results(&printed), found, "seed {seed}, as printed\n{spec}\n{rewritten}");
        for (found, expected) in found.iter().zip(&expected).filter(|(found, _)| found.is_some()) {
            assert_eq!(found, expected, "seed {seed}\n{spec}\n{rewritten}");
            words.extend(form.name.split('-').map(str::to_owned));
        }
    }
    words
}

#[test]
fn every_form_of_a_random_spec_agrees_with_the_spec() {
    let read = |text: String| text.split_once("..").map(|(low, high)| low.parse().unwrap()..high.parse().unwrap());
    let seeds = env::var("GK_RANDOM_SEEDS").ok().map_or(0..100, |text| read(text).expect("a range such as 0..8"));
    let words: BTreeSet<_> = seeds.into_par_iter().flat_map(check).collect();
    assert_eq!(
        Vec::from_iter(words),
        [
            "inline",
            "invariants",
            "like",
            "limbs",
            "phases",
            "plain",
            "reordered",
            "shared",
            "sparse",
            "split",
            "strips",
            "subpixel",
            "sweep"
        ]
    );
}
