//! The project's own tooling: a real control plane for tests and the demo, and the generators.

pub mod bench;
pub mod demo;
pub mod generate;
pub mod harness;

use std::path::{Path, PathBuf};

/// A path in the checkout.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new(".")).join(path)
}
