//! The device library, embedded.

macro_rules! headers {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("gk/", $name, ".cuh"), include_str!(concat!("../cuda/", $name, ".cuh")))),*]
    };
}

/// The device library: each header's name in an `#include`, and its text.
pub const HEADERS: &[(&str, &str)] = headers![
    "constants",
    "core",
    "dot/bundle",
    "dot/chain",
    "dot/chain_pipeline",
    "dot/chain_wgmma",
    "dot/converted",
    "dot/epilogue",
    "dot/fold",
    "dot/gate",
    "dot/gather",
    "dot/patch",
    "dot/pipeline",
    "dot/repair",
    "dot/ring",
    "dot/split",
    "dot/stacked",
    "dot/staged",
    "dot/tile",
    "dot/tma",
    "dot/transformed",
    "dot/wgmma",
    "dot/interleaved",
    "footprint",
    "packet",
    "point",
    "probe",
    "ptx",
    "ptx_sm90",
    "repack",
    "scalar",
    "scan",
    "spec",
    "strided",
    "totals",
];
