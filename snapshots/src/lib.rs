//! Snapshots of everything that gk generates.
