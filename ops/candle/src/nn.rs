//! Layers and functions with the names and the arguments of `candle_nn`'s, which run gk's ops.
//!
//! A layer holds candle's own, so it loads the same weights and has the same accessors.

use std::ops::Deref;

use candle_core::{DType, Module, Result, Tensor, ToUsize2, bail};
use candle_nn::{
    Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, Init, LayerNormConfig, VarBuilder,
};

use crate::op;

/// Defines a layer round candle's, with its `new` and the functions that load it.
macro_rules! layer {
    ($name:ident($($new:ident: $type:ty),*), $($load:ident($($param:ident: $param_type:ty),*)),*) => {
        #[doc = concat!("As [`candle_nn::", stringify!($name), "`].")]
        #[derive(Clone, Debug)]
        pub struct $name(candle_nn::$name);

        impl $name {
            #[doc = concat!("As [`candle_nn::", stringify!($name), "::new`].")]
            pub fn new($($new: $type),*) -> Self {
                Self(candle_nn::$name::new($($new),*))
            }
        }

        impl From<candle_nn::$name> for $name {
            fn from(layer: candle_nn::$name) -> Self {
                Self(layer)
            }
        }

        impl Deref for $name {
            type Target = candle_nn::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        $(
            #[doc = concat!("As [`candle_nn::", stringify!($load), "()`].")]
            pub fn $load($($param: $param_type,)* vb: VarBuilder<'_>) -> Result<$name> {
                candle_nn::$load($($param,)* vb).map($name)
            }
        )*
    };
}

/// Defines a convolution. Each of `$option` is a field of its configuration and a parameter of its op.
macro_rules! convolution {
    ($name:ident, $config:ty, $op:ident, $no_bias:ident, $($option:ident)*) => {
        layer!(
            $name(weight: Tensor, bias: Option<Tensor>, config: $config),
            $op(in_channels: usize, out_channels: usize, kernel_size: usize, config: $config),
            $no_bias(in_channels: usize, out_channels: usize, kernel_size: usize, config: $config)
        );

        impl Module for $name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let call = op!(gk_ops::$op).arg(input).arg(self.weight()).arg(self.bias());
                call$(.with(stringify!($option), self.config().$option))*.call()
            }
        }
    };
}

convolution!(Conv1d, Conv1dConfig, conv1d, conv1d_no_bias, stride padding dilation groups);
convolution!(Conv2d, Conv2dConfig, conv2d, conv2d_no_bias, stride padding dilation groups);
convolution!(
    ConvTranspose1d, ConvTranspose1dConfig, conv_transpose1d, conv_transpose1d_no_bias,
    stride padding output_padding dilation groups
);
convolution!(
    ConvTranspose2d, ConvTranspose2dConfig, conv_transpose2d, conv_transpose2d_no_bias,
    stride padding output_padding dilation
);

impl Conv2d {
    /// As [`candle_nn::Conv2d::absorb_bn`].
    pub fn absorb_bn(&self, norm: &candle_nn::BatchNorm) -> Result<Self> {
        self.0.absorb_bn(norm).map(Self)
    }
}

layer!(
    LayerNorm(weight: Tensor, bias: Tensor, eps: f64),
    layer_norm(size: usize, config: impl Into<LayerNormConfig>),
    layer_norm_no_bias(size: usize, eps: f64)
);

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if self.remove_mean() {
            return op!(gk_ops::layer_norm).arg(input).arg(self.weight()).arg(self.bias()).arg(self.eps()).call();
        }
        let output = op!(gk_ops::rms_norm).arg(input).arg(self.weight()).arg(self.eps()).call()?;
        self.bias().map_or(Ok(output.clone()), |bias| output.broadcast_add(bias))
    }
}

layer!(RmsNorm(weight: Tensor, eps: f64), rms_norm(size: usize, eps: f64));

impl Module for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        op!(gk_ops::rms_norm).arg(input).arg(self.weight()).arg(self.eps()).call()
    }
}

/// As [`candle_nn::GroupNorm`].
#[derive(Clone, Debug)]
pub struct GroupNorm {
    weight: Tensor,
    bias: Tensor,
    groups: usize,
    eps: f64,
}

impl GroupNorm {
    /// As [`candle_nn::GroupNorm::new`].
    pub fn new(weight: Tensor, bias: Tensor, channels: usize, groups: usize, eps: f64) -> Result<Self> {
        if !channels.is_multiple_of(groups) {
            bail!("{channels} channels do not split into {groups} groups");
        }
        Ok(Self { weight, bias, groups, eps })
    }
}

/// As [`candle_nn::group_norm()`].
pub fn group_norm(groups: usize, channels: usize, eps: f64, vb: VarBuilder<'_>) -> Result<GroupNorm> {
    let weight = vb.get_with_hints(channels, "weight", Init::Const(1.0))?;
    GroupNorm::new(weight, vb.get_with_hints(channels, "bias", Init::Const(0.0))?, channels, groups, eps)
}

impl Module for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        op!(gk_ops::group_norm).arg(input).arg(self.groups).arg(&self.weight).arg(&self.bias).arg(self.eps).call()
    }
}

/// As [`Tensor::max_pool2d_with_stride`]. Of equal values in a window, the first gets the gradient.
pub fn max_pool2d(input: &Tensor, kernel_size: impl ToUsize2, stride: impl ToUsize2) -> Result<Tensor> {
    op!(gk_ops::max_pool2d).arg(input).arg(kernel_size.to_usize2()).arg(stride.to_usize2()).call()
}

/// As [`Tensor::avg_pool2d_with_stride`].
pub fn avg_pool2d(input: &Tensor, kernel_size: impl ToUsize2, stride: impl ToUsize2) -> Result<Tensor> {
    op!(gk_ops::avg_pool2d).arg(input).arg(kernel_size.to_usize2()).arg(stride.to_usize2()).call()
}

/// As [`candle_nn::ops::softmax_last_dim`], with a gradient.
pub fn softmax_last_dim(input: &Tensor) -> Result<Tensor> {
    op!(gk_ops::softmax).arg(input).call()
}

/// As [`candle_nn::ops::sdpa`], which runs only on Metal, with a gradient.
///
/// A `u8` mask keeps the scores where it is 1, and any other is added to them. `softcapping` must be 1, which is none.
/// With `do_causal` there must be as many queries as keys, since libraries disagree on how to align them otherwise.
pub fn sdpa(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    do_causal: bool,
    scale: f32,
    softcapping: f32,
) -> Result<Tensor> {
    let ((batch, heads, queries, _), (_, _, keys, _)) = (query.dims4()?, key.dims4()?);
    if softcapping != 1.0 {
        bail!("sdpa: `softcapping` is {softcapping}, but must be 1; a spec of your own can cap its scores");
    }
    if do_causal && queries != keys {
        bail!("sdpa: `do_causal` needs as many queries as keys, but there are {queries} and {keys}; give a mask");
    }
    let mask = mask.map(|mask| mask.broadcast_as((batch, heads, queries, keys))).transpose()?;
    let name = if mask.as_ref().is_some_and(|mask| mask.dtype() == DType::U8) { "keep" } else { "bias" };
    let call = op!(gk_ops::attention).arg(query).arg(key).arg(value).with(name, mask.as_ref());
    call.with("is_causal", do_causal).with("scale", scale).with("enable_gqa", true).call()
}
