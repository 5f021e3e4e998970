//! What users of version 0.1.0 rely on: commands, config keys, JSON fields, metrics and stored data.
//!
//! That release wrote the files in `release/`, which never change. These tests let the binary add things and reword
//! its prose, and fail if it removes or renames anything.

mod databases;
mod help;
mod installation;
mod json;
mod metrics;
mod schema;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// One line for each thing that an output offers, such as a flag or a field. The line leaves out all prose.
type Features = BTreeSet<String>;

fn release_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/release").join(name)
}

fn release_text(name: &str) -> String {
    fs::read_to_string(release_path(name)).unwrap_or_else(|error| panic!("cannot read release/{name}: {error}"))
}

fn release_json(name: &str) -> Value {
    serde_json::from_str(&release_text(name)).unwrap()
}

#[track_caller]
fn assert_still_offered(subject: &str, released: &Features, current: &Features) {
    assert!(!released.is_empty(), "found nothing to compare in the release's {subject}");
    let missing: Vec<_> = released.difference(current).collect();
    assert!(missing.is_empty(), "{subject} lacks what the release offered: {missing:#?}");
}
