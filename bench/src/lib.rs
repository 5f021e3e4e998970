//! What the benchmarks send and answer. `docs/performance.md` says how to run them.
//!
//! - [`workload`] makes Codex-shaped requests, each with a script for its reply.
//! - [`mock`] is the provider that plays the script, in the [`wire`] form of any protocol.
//! - [`load`] sends the requests, and verifies each reply.

pub mod load;
pub mod mock;
pub mod wire;
pub mod workload;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
