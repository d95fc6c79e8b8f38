//! The macro that compiles gk specs during a build.
