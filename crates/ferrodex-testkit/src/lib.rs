//! What the tests of ferrodex stand on. It shares no code with the product, so that it can judge it.
//!
//! - [`Vendor`]: what each provider refuses, as a plain function on a request body.
//! - [`Upstream`]: a vendor on a loopback port, answering from a script of [`Part`]s, [`Frame`]s and statuses.
//! - [`Rig`]: the real binary in a scratch home, with one upstream per [`Route`] and a client that acts as Codex does.
//! - [`Reply`]: what that client got, and what Codex would make of it.
//! - [`Browser`]: Chromium, for the dashboard.
//! - [`Codex`], [`ClaudeCode`] and [`Sdks`]: the real clients, run against a rig.
//! - [`Terminal`]: an interactive program in a pseudo-terminal, and its screen.
//! - [`Team`]: two replicas on a real [`Postgres`], behind the real [`Nginx`]. A [`DatabaseRelay`] to it can fail.
//! - [`items`]: Responses items and tools as Codex sends them.
//!
//! Nothing here reaches beyond loopback.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a harness reports a fault by failing the test")]
#![expect(clippy::collapsible_match, reason = "`refuse!` expands to an `if`")]

mod browser;
mod client;
mod clients;
#[cfg(unix)]
mod database_relay;
mod envelope;
pub mod items;
mod json;
mod ollama;
#[cfg(unix)]
mod postgres;
mod process;
mod reply;
mod rig;
mod script;
#[cfg(unix)]
mod team;
#[cfg(unix)]
mod terminal;
mod upstream;
mod vendor;

pub use browser::Browser;
pub use client::{Caller, Socket, Streaming, Transport, login};
pub use clients::{ClaudeCode, Codex, CodexRun, Sdks, skip};
#[cfg(unix)]
pub use database_relay::DatabaseRelay;
pub use envelope::Envelope;
pub use json::strings;
pub use ollama::Ollama;
#[cfg(unix)]
pub use postgres::Postgres;
#[cfg(unix)]
pub use process::spare_port;
pub use process::{Output, finish, signal};
pub use reply::{Reaction, Reply};
pub use rig::{Rig, Route};
pub use script::{Answer, Frame, Part, chunk, created, failed, invalid};
#[cfg(unix)]
pub use team::{Nginx, Team, certify};
#[cfg(unix)]
pub use terminal::Terminal;
pub use upstream::{Purpose, Sent, Settings, Upstream};
pub use vendor::{Context, Issued, Profile, Rejection, TURN_STATE, UNDECRYPTABLE, Vendor};

/// How long any wait may last before the test fails. It is generous because it measures nothing.
pub const WAIT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// Names the row of a table that a test is at. The runner shows the names if the test fails, and the last one failed.
#[expect(clippy::print_stderr, reason = "the test runner captures it")]
pub fn case(row: impl std::fmt::Debug) {
    eprintln!("case {row:?}");
}

/// Asks again and again until `holds`, for what another process does in its own time.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Awaits `future`, failing the test if `what` never happens.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}
