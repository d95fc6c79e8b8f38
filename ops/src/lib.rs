//! Convolutions, pooling and other ops with PyTorch's semantics, written in gk.
