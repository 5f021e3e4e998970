//! Helpers that the tests of several modules share.

pub(crate) mod upstream;

use proptest::test_runner::{Config, RngSeed};

use crate::json::Document;

/// A property test configuration with a fixed seed, so that every run tries the same cases.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn document(source: &str) -> Document {
    Document::parse(source.to_owned().into()).unwrap()
}
