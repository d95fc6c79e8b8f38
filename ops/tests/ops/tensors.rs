//! Tensors and their views.

use gk::{DType, Device, Tensor};

use crate::{counting, cpu, message, tensor, values};

pub fn check_views(device: &Device) {
    let matrix = counting(&[3, 4]).to(device).unwrap();
    let views = [
        (matrix.transpose(0, 1).unwrap().narrow(0, 1, 2), vec![2, 3], vec![1, 5, 9, 2, 6, 10]),
        (matrix.step(0, -2).unwrap().step(1, 3), vec![2, 2], vec![8, 11, 0, 3]),
        (matrix.narrow(1, 3, 1).unwrap().expand(&[1, 3, 2]), vec![1, 3, 2], vec![3, 3, 7, 7, 11, 11]),
        (matrix.narrow(1, 0, 2).unwrap().reshape(&[2, 3]), vec![2, 3], vec![0, 1, 4, 5, 8, 9]),
        (
            matrix.reshape(&[2, 3, 2]).unwrap().permute(&[2, 0, 1]).unwrap().narrow(0, 1, 1),
            vec![1, 2, 3],
            vec![1, 3, 5, 7, 9, 11],
        ),
        (matrix.narrow(0, 3, 0), vec![0, 4], vec![]),
    ];
    for (view, shape, expected) in views {
        let (view, expected) = (view.unwrap(), expected.into_iter().map(f64::from).collect::<Vec<_>>());
        assert_eq!((view.shape(), values(&view)), (&shape[..], expected.clone()));
        assert_eq!(values(&view.to(&cpu()).unwrap()), expected);
    }
    assert_eq!(Tensor::zeros(DType::I16, &[3], device).unwrap().to_vec::<i16>().unwrap(), [0; 3]);
}

#[test]
fn views_pick_the_right_elements() {
    check_views(&cpu());
}

#[test]
fn a_layout_is_copied_only_when_it_must_be() {
    let image = counting(&[2, 3, 2, 2]);
    let last = image.channels_last().unwrap();
    assert_eq!((last.strides(), values(&last)), (&[12, 1, 6, 3][..], values(&image)));
    assert!(last.is_channels_last() && !last.is_contiguous() && !image.is_channels_last());
    assert_eq!(last.channels_last().unwrap().address(), last.address());
    assert_eq!(image.reshape(&[24]).unwrap().address(), image.address());
    assert_eq!(last.contiguous().unwrap().strides(), image.strides());
}

#[test]
fn every_type_moves_bit_for_bit() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Bool) {
        let bytes: Vec<u8> = (0..3 * dtype.size() as u8).map(|byte| !byte).collect();
        let reversed = Tensor::from_bytes(&bytes, dtype, &[3], &cpu()).unwrap().step(0, -1).unwrap();
        assert_eq!(reversed.to_bytes().unwrap(), bytes.rchunks(dtype.size()).collect::<Vec<_>>().concat(), "{dtype}");
    }
    let flags = Tensor::from_bytes(&[0, 7], DType::Bool, &[2], &cpu()).unwrap();
    assert_eq!((flags.to_vec::<bool>().unwrap(), flags.to_bytes().unwrap()), (vec![false, true], vec![0, 1]));
}

#[test]
fn borrowed_memory_is_read_in_place() {
    let memory = [1_i32, 2, 3, 4];
    let last = memory.as_ptr() as usize + 12;
    // SAFETY: both elements are in `memory`, which outlives the tensor; the second call is refused.
    let [good, odd] = [last, last - 1].map(|at| unsafe { Tensor::from_raw(at, DType::I32, &[2], &[-2], &cpu()) });
    assert_eq!(good.unwrap().to_vec::<i32>().unwrap(), [4, 2]);
    assert!(message(odd).contains("not aligned for type i32"));
}

#[test]
fn bad_arguments_are_named() {
    let matrix = counting(&[2, 3]);
    for (result, expected) in [
        (Tensor::from_slice(&[1_u8], &[2], &cpu()), "from_slice: expected 2 elements, but got 1"),
        (matrix.permute(&[1, 1]), "permute: `dims` has dimension 1 twice"),
        (matrix.transpose(0, 2), "transpose: dimension 2 in `dim` is out of range for 2 dimensions"),
        (matrix.narrow(1, 2, usize::MAX), "are out of range for a dimension of size 3"),
        (matrix.step(0, 0), "step: `step` must be positive or negative, but is 0"),
        (matrix.expand(&[4, 3]), "expand: shape [2, 3] cannot become [4, 3]"),
        (matrix.expand(&[usize::MAX, 2, 3]), "expand: `tensor` is too large"),
        (matrix.reshape(&[5]), "reshape: shape [2, 3] cannot become [5]"),
        (Tensor::zeros(DType::U8, &[1; 64], &cpu()), "has 64 dimensions, over the limit of 63"),
        (Tensor::zeros(DType::U8, &[1 << 60], &cpu()), "out of memory on cpu"),
    ] {
        let message = message(result);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(message(tensor(&[1_u8], &[]).to_vec::<f32>()), "to_vec: `tensor` has type u8, but must have type f32");
}

#[test]
fn tensors_devices_and_errors_cross_threads() {
    let (matrix, device) = (counting(&[2]), cpu());
    let error = std::thread::scope(|scope| scope.spawn(|| matrix.to(&device)?.narrow(1, 0, 0)).join().unwrap());
    assert!(matches!(error, Err(gk::Error::Refused { reason: gk::Refusal::AxisRange { axis: 1, rank: 1, .. }, .. })));
}
