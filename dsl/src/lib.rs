//! The gk language: spec text in, typed IR out.
