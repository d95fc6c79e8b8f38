//! Convolutions, pooling, attention, norms and other ops with PyTorch's semantics, written in gk.

gk::ops!(
    "attention.gk",
    "avg_pool2d.gk",
    "channel_sum.gk",
    "conv1d.gk",
    "conv2d.gk",
    "conv3d.gk",
    "conv_transpose1d.gk",
    "conv_transpose2d.gk",
    "conv_transpose3d.gk",
    "flip.gk",
    "max_pool1d.gk",
    "max_pool2d.gk",
    "max_pool3d.gk",
    "mv.gk",
    "norm.gk",
    "outer.gk",
    "softmax.gk",
);
