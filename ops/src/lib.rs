//! Convolutions, pooling, attention, norms and other ops with PyTorch's semantics, written in gk.

gk::ops!(
    "attention.gk",
    "conv1d.gk",
    "conv2d.gk",
    "conv_transpose1d.gk",
    "flip.gk",
    "max_pool2d.gk",
    "mv.gk",
    "norm.gk",
    "outer.gk",
    "softmax.gk",
);
