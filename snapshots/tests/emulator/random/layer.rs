//! Random calls of the shipped ops and the examples, in the words of `cases.txt`.
//!
//! Sizes are mostly those at which a fast loader or epilogue applies, but which fill no whole tile.

use fastrand::Rng;

const CHANNELS: &[usize] = &[1, 2, 3, 4, 4, 6, 7, 8, 8, 10, 12, 16, 16, 20, 24, 32, 40, 48, 64, 64, 72, 88, 136];
const IMAGE: &[usize] = &[1, 4, 5, 7, 8, 9, 12, 14, 16, 19, 24];
const SIGNAL: &[usize] = &[1, 9, 32, 45, 64, 72, 100, 131, 200, 264];

pub fn draw(rng: &mut Rng) -> String {
    let makers: &[fn(&mut Draw) -> String] = &[conv, conv, conv, transposed, transposed, fused, product, pool, rows];
    let (dtype, layout) = (pick(rng, &["f16", "f16", "f16", "bf16", "f32", "f32 tf32"]), pick(rng, &["", ":last"]));
    let call = pick(rng, makers)(&mut Draw { rng: rng.fork(), layout });
    let card = pick(rng, &["h100", "h100", "h100", "h100", "h100 wide", "a100", "a100", "t4"]);
    call.replacen(' ', &format!(" {dtype} "), 1) + " " + card
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn join(numbers: &[usize], by: &str) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(by)
}

struct Draw {
    rng: Rng,
    /// The layout of most of its tensors that have channels.
    layout: &'static str,
}

/// A window along one dimension of the input.
#[derive(Clone, Copy)]
struct Window {
    size: usize,
    taps: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    fn tensor(&mut self, shape: &[usize]) -> String {
        let layouts = ["", ":permuted", ":padded", ":stepped", ":offset", ":backwards", ":broadcast", ":last"];
        let (usual, others) = if shape.len() > 2 { (self.layout, &layouts[..]) } else { ("", &layouts[..7]) };
        join(shape, "x") + if self.rng.usize(..6) == 0 { self.pick(others) } else { usual }
    }

    fn bias(&mut self, count: usize) -> String {
        if self.rng.usize(..4) > 0 { self.tensor(&[count]) } else { String::new() }
    }

    fn window(&mut self, sizes: &[usize]) -> Window {
        let (taps, dilation) = (self.pick(&[1, 1, 2, 3, 3, 3, 4, 5]), self.pick(&[1, 1, 1, 1, 2, 3]));
        let (reach, stride) = (dilation * (taps - 1) + 1, self.pick(&[1, 1, 1, 2, 2, 3]));
        let padding = self.pick(&[0, reach / 2, reach / 2, 1, 3]);
        Window { size: self.pick(sizes).max(reach), taps, stride, padding, dilation }
    }

    /// The groups, and the input and output channels of each.
    fn channels(&mut self) -> [usize; 3] {
        let groups = self.pick(&[1, 1, 1, 1, 2, 3, 8, 16]);
        let [inputs, outputs] = [(); 2].map(|()| self.pick(CHANNELS).min(192 / groups));
        [groups, inputs, outputs]
    }

    /// An input, a weight whose shape starts with `filters`, and the windows' arguments.
    fn operands(&mut self, leading: [usize; 2], filters: [usize; 2], windows: &[Window]) -> String {
        let each = |part: fn(&Window) -> usize| windows.iter().map(part).collect::<Vec<_>>();
        let input = self.tensor(&[&leading[..], &each(|window| window.size)].concat());
        let weight = self.tensor(&[&filters[..], &each(|window| window.taps)].concat());
        format!("{input} {weight} {}", arguments(windows))
    }
}

fn arguments(windows: &[Window]) -> String {
    let list = |part: fn(&Window) -> usize| join(&windows.iter().map(part).collect::<Vec<_>>(), ",");
    format!("stride={} padding={} dilation={}", list(|w| w.stride), list(|w| w.padding), list(|w| w.dilation))
}

fn conv(draw: &mut Draw) -> String {
    let ([groups, inputs, outputs], batch) = (draw.channels(), draw.rng.usize(1..4));
    let windows = match draw.rng.usize(..4) {
        0 => vec![draw.window(SIGNAL)],
        1 => vec![draw.window(&IMAGE[..3]), draw.window(&SIGNAL[..6])],
        _ => vec![draw.window(IMAGE), draw.window(IMAGE)],
    };
    let operands = draw.operands([batch, groups * inputs], [groups * outputs, inputs], &windows);
    let (bias, gradients) = (draw.bias(groups * outputs), draw.pick(&["", "grad", "grad"]));
    format!("conv{}d {operands} {bias} groups={groups} {gradients}", windows.len())
}

fn transposed(draw: &mut Draw) -> String {
    let ([groups, inputs, outputs], batch, window) = (draw.channels(), draw.rng.usize(1..4), draw.window(SIGNAL));
    let stride = draw.pick(&[1, 2, 2, 3, 4, 5, 8]);
    let taps = draw.pick(&[window.taps, stride, 2 * stride, 2 * stride]);
    let window = Window { stride, taps, padding: window.padding.min(window.dilation * (taps - 1) / 2), ..window };
    let operands = draw.operands([batch, groups * inputs], [groups * inputs, outputs], &[window]);
    let (bias, gradients, extra) = (draw.bias(groups * outputs), draw.pick(&["", "grad"]), draw.rng.usize(..stride));
    format!("conv_transpose1d {operands} {bias} groups={groups} output_padding={extra} {gradients}")
}

fn fused(draw: &mut Draw) -> String {
    let ([inputs, outputs], batch) = ([(); 2].map(|()| draw.pick(CHANNELS)), draw.rng.usize(1..4));
    let windows = [(); 2].map(|()| draw.window(IMAGE));
    let [p, q] = windows.map(|w| (w.size + 2 * w.padding - w.dilation * (w.taps - 1) - 1) / w.stride + 1);
    let operands = draw.operands([batch, inputs], [outputs, inputs], &windows);
    format!("conv2d_add_relu {operands} {} {}", draw.tensor(&[batch, outputs, p, q]), draw.bias(outputs))
}

fn product(draw: &mut Draw) -> String {
    let [m, k, n] = [(); 3].map(|()| draw.pick(&[CHANNELS, SIGNAL].concat()));
    match draw.rng.usize(..5) {
        0 => format!("outer {} {} exact grad", draw.tensor(&[m]), draw.tensor(&[n])),
        1 => format!("mv {} {} grad", draw.tensor(&[m, k * 3]), draw.tensor(&[k * 3])),
        2 => format!("bmm_gelu {} {} smooth", draw.tensor(&[3, m, k]), draw.tensor(&[3, k, n])),
        _ => format!("matmul {} {}", draw.tensor(&[m, k]), draw.tensor(&[k, n])),
    }
}

fn pool(draw: &mut Draw) -> String {
    let windows = [(); 2].map(|()| draw.window(IMAGE)).map(|w| Window { padding: w.padding.min(w.taps / 2), ..w });
    let shape = [draw.rng.usize(1..4), draw.pick(&CHANNELS[..16]), windows[0].size, windows[1].size];
    let (op, ceil) = (draw.pick(&["max_pool2d", "max_pool2d_with_indices grad"]), draw.rng.bool());
    let (input, taps) = (draw.tensor(&shape), join(&windows.map(|window| window.taps), ","));
    format!("{op} {input}:ties kernel_size={taps} {} ceil_mode={ceil} exact", arguments(&windows))
}

/// Ops along the last dimension.
fn rows(draw: &mut Draw) -> String {
    let shape = [draw.rng.usize(1..6), draw.pick(IMAGE), draw.pick(&[CHANNELS, SIGNAL].concat())];
    let input = draw.tensor(&shape);
    match draw.rng.usize(..3) {
        0 => format!("softmax {input} smooth"),
        1 => format!("layer_norm {input} {} eps=0.01 smooth", draw.bias(shape[2])),
        _ => format!("flip {input}:bits dims={}", draw.pick(&["0", "1", "2", "1,2", "0,2"])),
    }
}
