//! Passes on the 401 with which the backend refused an upgrade.
//!
//! Codex refreshes its login when an upgrade gets a 401. A 401 inside a socket it retries six times, and then it gives
//! sockets up. But the client's upgrade is answered before the backend's is tried, so the 401 goes to its next ones.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use ferrodex_core::custody::ledger::Digest;
use http::{HeaderMap, HeaderValue};

/// At the first refusal Codex reads its login from disk again, and at the second it refreshes it. There are no more,
/// since a thread whose login cannot be refreshed may still use routed models.
const REFUSALS: usize = 2;
/// Past this many, the oldest is forgotten, and that client refreshes only once it has gone to HTTP.
const MAX_OWED: usize = 128;

/// The refusals that are owed, each to one thread with one token.
#[derive(Default)]
pub(crate) struct ExpiredLogins(Mutex<VecDeque<Digest>>);

impl ExpiredLogins {
    pub(super) fn note(&self, upgrade: &HeaderMap) {
        let mut owed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = key(upgrade);
        owed.retain(|other| *other != key);
        owed.truncate(MAX_OWED - REFUSALS);
        (0..REFUSALS).for_each(|_| owed.push_front(key));
    }

    /// Whether this upgrade is to be refused, which then counts as done.
    pub(super) fn refuses(&self, upgrade: &HeaderMap) -> bool {
        let mut owed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = key(upgrade);
        owed.iter().position(|other| *other == key).and_then(|at| owed.remove(at)).is_some()
    }
}

fn key(upgrade: &HeaderMap) -> Digest {
    Digest::derive(
        "login",
        ["authorization", "thread-id"].map(|name| upgrade.get(name).map_or(&[][..], HeaderValue::as_bytes)),
    )
}
