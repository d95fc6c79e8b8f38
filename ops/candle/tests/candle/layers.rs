//! The layers, each beside the one that it stands in for.

use candle_core::{D, DType, Module, Result, Tensor, Var};
use candle_nn::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, LayerNormConfig, Optimizer, SGD,
    VarBuilder, VarMap,
};
use gk_candle::nn;

use crate::{DEVICE, assert_close, assert_same, variable, wavy};

/// Runs `$body` with `$library` as gk's layers and then as candle's, on the same weights. Gives both, and the variables.
macro_rules! both {
    ($library:ident, $vb:ident => $body:expr) => {{
        let weights = VarMap::new();
        let $vb = VarBuilder::from_varmap(&weights, DType::F64, &DEVICE);
        let ours = {
            use gk_candle::nn as $library;
            $body
        };
        let theirs = {
            use candle_nn as $library;
            $body
        };
        let mut named = Vec::from_iter(weights.data().lock().unwrap().clone());
        named.sort_by(|a, b| a.0.cmp(&b.0));
        named.iter().enumerate().try_for_each(|(seed, (_, var))| var.set(&wavy(var.shape(), seed)))?;
        (ours, theirs, Vec::from_iter(named.into_iter().map(|(_, var)| var)))
    }};
}

#[track_caller]
fn check((ours, theirs, mut variables): (impl Module, impl Module, Vec<Var>), shape: &[usize]) {
    let input = variables.push_mut(variable(shape, 50)).as_tensor().clone();
    assert_same(ours.forward(&input), theirs.forward(&input), &variables);
}

#[test]
fn convolutions_give_candles_values_and_gradients() -> Result<()> {
    let config = Conv1dConfig { padding: 2, dilation: 2, ..Default::default() };
    check(both!(library, vb => library::conv1d(2, 3, 3, config, vb.clone())?), &[1, 2, 7]);
    let config = Conv2dConfig { padding: 1, stride: 2, groups: 2, ..Default::default() };
    check(both!(library, vb => library::conv2d(4, 6, 3, config, vb.clone())?), &[2, 4, 7, 7]);
    let config = ConvTranspose2dConfig { padding: 1, stride: 2, ..Default::default() };
    check(both!(library, vb => library::conv_transpose2d_no_bias(2, 3, 4, config, vb.clone())?), &[2, 2, 3, 3]);

    // candle has no gradient for this one.
    let config = ConvTranspose1dConfig { padding: 1, stride: 3, output_padding: 2, ..Default::default() };
    let (ours, theirs, _) = both!(library, vb => library::conv_transpose1d(2, 3, 4, config, vb.clone())?);
    assert_close(&ours.forward(&wavy((2, 2, 5), 0))?, &theirs.forward(&wavy((2, 2, 5), 0))?);
    Ok(())
}

#[test]
fn norms_give_candles_values_and_gradients() -> Result<()> {
    check(both!(library, vb => library::group_norm(2, 6, 1e-3, vb.clone())?), &[2, 6, 3, 2]);
    // candle's norms have a gradient only where their input is not contiguous.
    let input = variable((5, 3), 50);
    for remove_mean in [true, false] {
        let config = LayerNormConfig { remove_mean, ..Default::default() };
        let (ours, theirs, variables) = both!(library, vb => library::layer_norm(5, config, vb.clone())?);
        assert_same(
            ours.forward(&input.t()?),
            theirs.forward(&input.t()?),
            &[&variables[..], std::slice::from_ref(&input)].concat(),
        );
    }
    let (ours, theirs, variables) = both!(library, vb => library::rms_norm(5, 1e-3, vb.clone())?);
    assert_same(ours.forward(&input.t()?), theirs.forward(&input.t()?), &variables);
    Ok(())
}

#[test]
fn pools_and_softmax_give_candles_values_and_gradients() {
    let x = [variable((2, 3, 4, 6), 0)];
    // On a card, candle's own average pool divides in f32.
    assert_same(nn::avg_pool2d(&x[0], (2, 3), (2, 3)), x[0].reshape((2, 3, 2, 2, 2, 3)).unwrap().mean((3, 5)), &x);
    assert_same(nn::softmax_last_dim(&x[0]), candle_nn::ops::softmax(&x[0], D::Minus1), &x);
    let windows = x[0].reshape((2, 3, 2, 2, 3, 2)).unwrap();
    assert_same(nn::max_pool2d(&x[0], 2, 2), windows.max(5).unwrap().max(3), &x);
    assert_close(&nn::max_pool2d(&x[0], 3, 1).unwrap(), &x[0].max_pool2d_with_stride(3, 1).unwrap());
}

#[test]
fn attention_is_its_definition() -> Result<()> {
    let all = [variable((2, 4, 3, 5), 0), variable((2, 2, 3, 5), 1), variable((2, 2, 3, 5), 2), variable((3, 3), 3)];
    let [query, key, value, bias] = &all;
    let shared = |x: &Tensor| x.unsqueeze(2)?.repeat((1, 1, 2, 1, 1))?.flatten(1, 2);
    let kept = Tensor::tril2(3, DType::U8, &DEVICE)?;
    let scores = (query.matmul(&shared(key)?.t()?)? * 0.5)?.broadcast_add(&kept.to_dtype(DType::F64)?.log()?)?;
    let weighted = |scores: Tensor| candle_nn::ops::softmax(&scores, D::Minus1)?.matmul(&shared(value)?);
    assert_same(nn::sdpa(query, key, value, Some(bias), true, 0.5, 1.0), weighted(scores.broadcast_add(bias)?), &all);
    assert_same(nn::sdpa(query, key, value, Some(&kept), false, 0.5, 1.0), weighted(scores), &all[..3]);
    Ok(())
}

#[test]
fn training_gives_the_same_losses() -> Result<()> {
    let (images, targets) = (wavy((4, 2, 6, 6), 0), wavy((4, 2, 6, 6), 1));
    let config = Conv2dConfig { padding: 1, ..Default::default() };
    let (ours, theirs, variables) = both!(library, vb => candle_nn::seq()
        .add(library::conv2d(2, 4, 3, config, vb.pp("first"))?)
        .add(library::group_norm(2, 4, 1e-5, vb.pp("norm"))?)
        .add_fn(Tensor::tanh)
        .add(library::conv2d(4, 2, 3, config, vb.pp("last"))?));
    let losses = |network: &candle_nn::Sequential| {
        variables.iter().enumerate().try_for_each(|(seed, var)| var.set(&wavy(var.shape(), seed)))?;
        let mut optimizer = SGD::new(variables.clone(), 0.05)?;
        let step = |_| {
            let loss = candle_nn::loss::mse(&network.forward(&images)?, &targets)?;
            optimizer.backward_step(&loss).map(|()| loss.detach())
        };
        Tensor::stack(&(0..8).map(step).collect::<Result<Vec<_>>>()?, 0)
    };
    let found = losses(&ours)?;
    assert_close(&found, &losses(&theirs)?);
    assert!(found.get(7)?.to_scalar::<f64>()? < found.get(0)?.to_scalar::<f64>()? / 2.0, "{found}");
    Ok(())
}
