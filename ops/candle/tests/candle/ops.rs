//! Ops of the tests' own spec.

use candle_core::{DType, Result, Tensor, Var};
use gk_candle::op;

use crate::{DEVICE, assert_close, assert_same, variable, wavy};

gk::ops!("tests/candle/specs.gk");

#[test]
fn six_inputs_get_the_gradients_of_two_outputs() -> Result<()> {
    let all: [Var; 6] = std::array::from_fn(|seed| variable(5, seed));
    let [a, b, c, d, e, f] = all.each_ref().map(Var::as_tensor);
    let outputs = all.iter().fold(op!(self::blend), |call, input| call.arg(input)).call_all()?;
    let expected = (((a * b)? * c)? + ((d * e)? * f)?)?.broadcast_mul(&(a * e)?.sum_all()?);
    assert_same(outputs[0].broadcast_mul(&outputs[1]), expected, &all);
    Ok(())
}

#[test]
fn an_input_can_be_repeated_untracked_or_absent() -> Result<()> {
    let (x, fixed) = (variable(5, 0), wavy(5, 1));
    let outputs = op!(self::blend).arg(&x).arg(&x).arg(&fixed).arg(&x).arg(&x).call_all()?;
    assert_same(Ok(outputs[0].clone()), x.sqr()? * (fixed + 1.0)?, &[x]);
    Ok(())
}

#[test]
fn a_written_gradient_can_read_the_other_output() -> Result<()> {
    let x = variable(4, 0);
    let outputs = op!(self::circle).arg(&x).call_all()?;
    assert_same(&outputs[0] * &outputs[1], x.sin()? * x.cos()?, &[x]);
    Ok(())
}

#[test]
fn views_are_read_in_place_and_outputs_are_contiguous() -> Result<()> {
    let whole = variable((4, 5, 3), 0);
    let view = whole.narrow(0, 1, 3)?.narrow(2, 1, 2)?.permute((2, 0, 1))?;
    let flipped = op!(gk_ops::flip).arg(&view).arg([0, -1]).call()?;
    assert!(flipped.is_contiguous());
    assert_same(Ok(flipped), view.contiguous()?.flip(&[0, 2]), &[whole]);
    Ok(())
}

#[test]
fn masks_are_bytes() -> Result<()> {
    let (x, keep) = (Tensor::new(&[1f32, 2., 3.], &DEVICE)?, Tensor::new(&[1u8, 1, 0], &DEVICE)?);
    assert_eq!(op!(self::above).arg(&x).arg(&keep).with("least", 1.5).call_all()?[0].to_vec1::<u8>()?, [0, 1, 0]);
    Ok(())
}

#[test]
fn a_mut_parameter_changes_its_view_alone() -> Result<()> {
    let (whole, gradient) = (wavy((2, 3), 0), wavy(3, 1));
    op!(self::descend).arg(&whole.get(1)?).arg(&gradient).arg(0.5).call_all()?;
    let before = wavy((2, 3), 0);
    assert_close(&whole, &Tensor::stack(&[before.get(0)?, (before.get(1)? - (gradient * 0.5)?)?], 0)?);
    Ok(())
}

#[test]
fn each_mistake_is_named() -> Result<()> {
    let (x, tracked, keep) = (wavy(3, 0), variable(3, 0), Tensor::ones(3, DType::U8, &DEVICE)?);
    let backward = |outputs: Result<Vec<Tensor>>| outputs?[1].sum_all()?.backward().map(|_| Vec::new());
    let circle = || op!(self::circle).arg(&x);
    for (result, cause) in [
        (circle().call().map(|_| Vec::new()), "circle has 2 outputs"),
        (circle().arg(&wavy(4, 0)).call_all(), "`unused` has size 4"),
        (circle().arg(&x).arg(&x).call_all(), "was given 3 arguments"),
        (circle().with("y", 1).call_all(), "no parameter `y`; it has x, unused"),
        (circle().with("x", &x).call_all(), "`x` is given twice"),
        (circle().arg(2).call_all(), "`unused`"),
        (op!(self::circle).call_all(), "`x`"),
        (op!(self::circle).arg(&x.to_dtype(DType::U32)?).call_all(), "`x` has type U32"),
        (op!(self::above).arg(&x).arg(&keep).arg(&x).call_all(), "`least` must not be a tensor"),
        (op!(self::descend).arg(&x).arg(&x).arg(1).call_all(), "shares its storage"),
        (op!(self::descend).arg(&tracked).arg(&x).arg(1).call_all(), "`detach`"),
        (backward(op!(self::above).arg(&tracked).arg(&keep).call_all()), "add `grad above;`"),
        (backward(circle().arg(&tracked).call_all()), "no line for `unused`"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "no {cause:?} in {message:?}");
    }
    Ok(())
}
