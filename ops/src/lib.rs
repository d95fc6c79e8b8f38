//! Convolutions, pooling and other ops with PyTorch's semantics, written in gk.

gk::ops!("conv1d.gk", "conv2d.gk", "conv_transpose1d.gk", "flip.gk", "max_pool2d.gk", "mv.gk", "outer.gk");
