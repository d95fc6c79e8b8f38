//! Outputs, fills, defaults and backward launchers.

use gk::{DType, Device, Error, Refusal, Tensor};
use gk_ops::{conv2d, flip, max_pool2d_with_indices};

use crate::{counting, cpu, message, tensor, values, zeros};

gk::ops!("tests/ops/specs/features.gk");

pub fn check_fills(device: &Device) {
    let input = counting(&[3]).to(device).unwrap();
    let options = spread::Options::new();
    assert_eq!(values(&spread(&input, &options).unwrap()), [0.0, -1.0, 1.0, -1.0, 2.0, -1.0]);

    let wide = Tensor::from_slice(&[9.0_f32; 12], &[12], device).unwrap();
    spread::into(&mut wide.step(0, -2).unwrap(), &input, &options).unwrap();
    assert_eq!(values(&wide), [9.0, -1.0, 9.0, 2.0, 9.0, -1.0, 9.0, 1.0, 9.0, -1.0, 9.0, 0.0]);

    for (run, expected) in [(true, [1.0, 11.0, 11.0]), (false, [0.5; 3])] {
        let (late, idle) = stages(&input, &stages::Options::new().run(run)).unwrap();
        assert_eq!((values(&late), values(&idle)), (expected.into(), vec![7.0; 2]));
    }
}

#[test]
fn what_no_grid_stores_to_is_filled() {
    check_fills(&cpu());
}

#[test]
fn a_supplied_output_shows_nothing_stale() {
    let mut output = tensor(&[9_i8; 4], &[4]);
    spread::into(&mut output, &tensor(&[5_i8, 6], &[2]), &spread::Options::new()).unwrap();
    assert_eq!(output.to_vec::<i8>().unwrap(), [5, -1, 6, -1]);
}

#[test]
fn an_output_may_share_a_buffer_with_an_input_that_it_does_not_overlap() {
    let buffer = counting(&[6]);
    flip::into(&mut buffer.narrow(0, 3, 3).unwrap(), &buffer.narrow(0, 0, 3).unwrap(), &[0]).unwrap();
    assert_eq!(values(&buffer), [0.0, 1.0, 2.0, 2.0, 1.0, 0.0]);
}

#[test]
fn a_reader_never_sees_a_write_in_progress() {
    let inputs = [1.0_f32, 2.0].map(|value| tensor(&[value; 4096], &[4096]));
    let shared = zeros(&[4096]);
    let busy = |error| assert!(matches!(error, Error::Refused { reason: Refusal::Busy { .. }, .. }), "{error}");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for input in inputs.iter().cycle().take(200) {
                flip::into(&mut shared.clone(), input, &[0]).unwrap_or_else(busy);
            }
        });
        while !writer.is_finished() {
            shared.to_vec::<f32>().map_or_else(busy, |seen| assert!(seen.iter().all(|value| *value == seen[0])));
        }
    });
}

#[test]
fn outputs_take_the_order_of_their_input() {
    let (image, weight, options) = (zeros(&[1, 2, 4, 4]), zeros(&[3, 2, 2, 2]), conv2d::Options::new());
    let last = image.channels_last().unwrap();
    assert_eq!(conv2d(&image, &weight, None, &options).unwrap().strides(), [27, 9, 3, 1]);
    assert_eq!(conv2d(&last, &weight, None, &options).unwrap().strides(), [27, 1, 9, 3]);
    let (output, indices) = max_pool2d_with_indices(&last, [2, 2], &Default::default()).unwrap();
    assert_eq!([output.strides(), indices.strides()], [[8, 1, 4, 2]; 2]);
    assert_eq!(indices.dtype(), DType::I64);
}

#[test]
fn a_default_can_follow_an_earlier_parameter() {
    let shape = |options| conv2d(&zeros(&[1, 1, 2, 2]), &zeros(&[1; 4]), None, &options).unwrap().shape()[2..].to_vec();
    assert_eq!(shape(conv2d::Options::new().padding([1, 2])), [4, 6]);
    assert_eq!(shape(conv2d::Options::new().padding([1, 2]).padding_end([0, 0])), [3, 4]);
}

#[test]
fn floats_are_arguments_of_a_launch_and_not_part_of_its_plan() {
    let run = |options| ramp(3, &options, &cpu());
    assert_eq!(values(&run(ramp::Options::new()).unwrap()), [0.0, 0.5, 1.0]);
    assert_eq!(values(&run(ramp::Options::new().start(12.0)).unwrap()), [12.0, 12.25, 12.5]);
    assert!(message(run(ramp::Options::new().slope(50.25))).starts_with("ramp: the ramp ends at 100.5"));
    assert!(message(ramp(-1, &ramp::Options::new(), &cpu())).contains("negative size"));
}

#[test]
fn packs_bind_between_sizes() {
    let output = row_dots(&counting(&[2, 3, 2]), &counting(&[3, 2]), Some(&counting(&[3]))).unwrap();
    assert_eq!((output.shape(), values(&output)), (&[3, 2][..], vec![1.0, 7.0, 14.0, 44.0, 43.0, 97.0]));
    assert_eq!(values(&row_dots(&counting(&[1, 2]), &counting(&[2]), None).unwrap()), [1.0]);
    assert!(message(row_dots(&zeros(&[2]), &zeros(&[2]), None)).contains("`a` must have at least 2 dimensions"));
    assert!(message(row_dots(&zeros(&[1, 3, 2]), &zeros(&[4, 2]), None)).contains("`b` has sizes [4]"));
    assert!(message(row_dots(&zeros(&[1, 3]), &zeros(&[2]), None)).contains("`a` has size 3 where it must have 2"));
}

#[test]
fn host_arithmetic_rounds_down_and_is_checked() {
    assert_eq!(arithmetic(-7, 2, &cpu()).unwrap().to_vec::<i64>().unwrap(), [-10, 4, -7, -4_999_999_990, 8, 0]);
    assert!(message(arithmetic(1, 0, &cpu())).ends_with("divide by zero"));
    assert!(message(arithmetic(i64::MIN, 2, &cpu())).ends_with("overflows 64 bits"));
}

#[test]
fn an_access_out_of_range_names_its_line() {
    assert_eq!(values(&shifted(&counting(&[2]), 0).unwrap()), [0.0, 1.0]);
    let message = message(shifted(&counting(&[2]), 1));
    assert!(message.starts_with("shifted: features.gk:48: the index for dimension 0 of `input`"), "{message}");
}

#[test]
fn backward_computes_only_what_is_wanted() {
    let (image, bias) = (counting(&[1, 1, 2, 2]), zeros(&[1]));
    let computed = |wanted, bias| {
        let d = conv2d::backward(wanted, &zeros(&[1; 4]), &image, &image, bias, &conv2d::Options::new()).unwrap();
        [d.input, d.weight, d.bias].map(|gradient| gradient.is_some())
    };
    assert_eq!(computed(conv2d::Wanted::NONE.weight(true), Some(&bias)), [false, true, false]);
    assert_eq!(computed(conv2d::Wanted::ALL.weight(false), Some(&bias)), [true, false, true]);
    assert_eq!(computed(conv2d::Wanted::ALL, None), [true, true, false]);
}

#[test]
fn a_gradient_must_have_the_shape_of_its_input() {
    let gradients = shifted::backward(shifted::Wanted::ALL, &zeros(&[2]), &zeros(&[2]), 0);
    assert_eq!(message(gradients), "shifted: `d(input)` has sizes [4] where it must have [2]");
}

pub fn check_effects(device: &Device) {
    let place = |tensor: Tensor| tensor.to(device).unwrap();
    let (mut p, mut seen, g) =
        (place(counting(&[3])), place(tensor(&[7_i64; 3], &[3])), place(tensor(&[2_f32; 3], &[3])));
    step(&mut p, &mut seen, &g, &step::Options::new()).unwrap();
    assert_eq!((values(&p), values(&seen)), (vec![-1.0, 0.0, 1.0], vec![8.0; 3]));

    let counts = values(&tally(&place(tensor(&[3_u8, 255, 3], &[3]))).unwrap());
    assert_eq!((counts[3], counts[255], counts.iter().sum()), (2.0, 1.0, 3.0));

    let draw = |seed, device: &Device| values(&noise(5, seed, device).unwrap());
    assert_eq!(draw(0, device)[0], f64::from(0x6627_e8d5));
    assert_eq!(draw(i64::MIN + 1, device), draw(i64::MIN + 1, &cpu()));
    assert_ne!(draw(i64::MIN + 1, device), draw(1, device));
}

#[test]
fn ops_update_scatter_and_draw() {
    check_effects(&cpu());
}

#[test]
fn an_update_or_a_scatter_that_could_go_wrong_is_refused() {
    let (p, options) = (counting(&[3]), step::Options::new());
    let refusal = message(step(&mut p.clone(), &mut tensor(&[0_i64; 3], &[3]), &p, &options));
    assert!(refusal.contains("`p`") && refusal.contains("`g`"), "{refusal}");
    assert_eq!(values(&p), [0.0, 1.0, 2.0]);
    assert!(message(tally(&tensor(&[0_i32], &[1]))).contains("dimension 0 of `counts`"));
}

pub fn check_derived_gradients(device: &Device) {
    use squared_linear::{Options, Wanted, backward};

    let [x, w, bias, dy] =
        [counting(&[2, 2]), tensor(&[1_f32, 2.0], &[2]), counting(&[2]), tensor(&[1_f32, 2.0], &[2])]
            .map(|tensor| tensor.to(device).unwrap());
    let computed = |wanted, bias| {
        let d = backward(wanted, &dy, &x, &w, bias, &Options::new().scale(0.5)).unwrap();
        [d.x, d.w, d.bias].map(|gradient| gradient.as_ref().map(values))
    };
    let [dx, dw, dbias] = [vec![2.0, 4.0, 18.0, 36.0], vec![36.0, 56.0], vec![2.0, 18.0]].map(Some);
    assert_eq!(computed(Wanted::ALL, Some(&bias)), [dx.clone(), dw.clone(), dbias.clone()]);
    assert_eq!(computed(Wanted::ALL.w(false), Some(&bias)), [dx, None, dbias]);
    assert_eq!(computed(Wanted::NONE.w(true), Some(&bias)), [None, dw, None]);
    assert_eq!(computed(Wanted::ALL.x(false), None), [None, Some(vec![32.0, 50.0]), None]);
}

#[test]
fn one_line_in_a_spec_gives_backward() {
    check_derived_gradients(&cpu());
}
