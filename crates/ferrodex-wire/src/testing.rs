//! What the tests of several modules share.

pub(crate) mod upstream;

use proptest::test_runner::{Config, RngSeed};

use crate::json::Document;

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn document(source: &str) -> Document {
    Document::parse(source.to_owned().into()).unwrap()
}
