//! Random calls of the ops that have a `dot`, in the words of `cases.txt`.
//!
//! Sizes are mostly those at which a fast loader or epilogue applies, but which fill no whole tile.

use fastrand::Rng;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn join(numbers: &[usize], by: &str) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(by)
}

/// Mostly in the `usual` layout.
fn tensor(rng: &mut Rng, shape: &[usize], usual: &str) -> String {
    let rare = [":last", "", ":permuted", ":padded", ":stepped", ":offset"];
    join(shape, "x") + if rng.usize(..6) == 0 { pick(rng, &rare[usize::from(shape.len() < 3)..]) } else { usual }
}

fn channels(rng: &mut Rng) -> usize {
    pick(rng, &[1, 2, 3, 4, 4, 6, 7, 8, 8, 10, 12, 16, 16, 20, 24, 32, 40, 48, 64, 64, 72, 88, 136])
}

/// The input's size along one dimension, and the window's size, stride, padding and dilation.
fn window(rng: &mut Rng, sizes: &[usize]) -> [usize; 5] {
    let (taps, dilation) = (pick(rng, &[1, 1, 2, 3, 3, 3, 4, 5]), pick(rng, &[1, 1, 1, 1, 2, 3]));
    let reach = dilation * (taps - 1) + 1;
    let padding = pick(rng, &[0, reach / 2, reach / 2, 1, 3]);
    [pick(rng, sizes).max(reach), taps, pick(rng, &[1, 1, 1, 2, 2, 3]), padding, dilation]
}

pub fn draw(rng: &mut Rng) -> String {
    const IMAGE: &[usize] = &[1, 4, 5, 7, 8, 9, 12, 14, 16, 19, 24];
    const SIGNAL: &[usize] = &[1, 9, 32, 45, 64, 72, 100, 131, 200, 264];
    let op = pick(rng, &["conv2d", "conv2d", "conv2d", "conv1d", "conv_transpose1d", "conv_transpose1d"]);
    let (groups, layout) = (pick(rng, &[1, 1, 1, 1, 2, 3, 8, 16]), pick(rng, &["", ":last"]));
    let [inputs, outputs] = [(); 2].map(|()| channels(rng).min(192 / groups / 4 * 4));
    let mut windows = match op {
        "conv2d" => vec![window(rng, IMAGE), window(rng, IMAGE)],
        _ => vec![window(rng, SIGNAL)],
    };
    let mut filters = [groups * outputs, inputs];
    let mut extra = String::new();
    if op == "conv_transpose1d" {
        let [_, taps, stride, padding, dilation] = &mut windows[0];
        *stride = pick(rng, &[1, 2, 2, 3, 4, 5, 8]);
        *taps = pick(rng, &[*taps, *stride, 2 * *stride, 2 * *stride]);
        *padding = (*padding).min(*dilation * (*taps - 1) / 2);
        (filters, extra) = ([groups * inputs, outputs], format!("output_padding={}", rng.usize(..*stride)));
    }
    let [sizes, taps, strides, paddings, dilations] =
        [0, 1, 2, 3, 4].map(|i| Vec::from_iter(windows.iter().map(|w| w[i])));
    let (batch, dtype) = (rng.usize(1..4), pick(rng, &["f16", "f16", "f16", "bf16", "f32", "f32 tf32"]));
    let input = tensor(rng, &[&[batch, groups * inputs], &sizes[..]].concat(), layout);
    let weight = tensor(rng, &[&filters, &taps[..]].concat(), layout);
    let bias = if rng.usize(..4) > 0 { tensor(rng, &[groups * outputs], "") } else { String::new() };
    let [stride, padding, dilation] = [strides, paddings, dilations].map(|numbers| join(&numbers, ","));
    let (card, gradients) = (pick(rng, &["h100", "h100", "h100", "h100", "a100"]), pick(rng, &["", "grad"]));
    format!(
        "{op} {dtype} {input} {weight} {bias} stride={stride} padding={padding} dilation={dilation} groups={groups} \
         {extra} {card} {gradients}"
    )
}
