//! Lowers gk's IR to CUDA source and Rust launchers.

pub mod cuda;
