//! Passes on to Codex the 401 with which the ChatGPT backend refused a WebSocket upgrade.
//!
//! Codex refreshes its login only when an upgrade gets a 401. If the 401 comes inside an open socket, it retries six
//! times and then stops using sockets. But ferrodex has accepted the client's upgrade before it tries the backend's.
//! So it remembers the refusal, and gives it to that client's next upgrades.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodex_core::digest::Digest;
use http::{HeaderMap, HeaderValue};

/// At the first 401 Codex reads its login from disk again, and at the second it refreshes it. There is no third,
/// because a thread whose login cannot be refreshed can still use routed models.
const REFUSALS_PER_LOGIN: usize = 2;
/// Past this many, the oldest is forgotten, and that client refreshes its login only once it has fallen back to HTTP.
const MAX_PENDING: usize = 128;

/// The refusals that are still to be given, newest first. Each is for one thread with one token.
#[derive(Default)]
pub(crate) struct ExpiredLogins(Mutex<VecDeque<Digest>>);

impl ExpiredLogins {
    /// Notes that the backend refused the login in these upgrade headers.
    pub(crate) fn record(&self, upgrade: &HeaderMap) {
        let login = login_digest(upgrade);
        let mut pending = self.lock();
        pending.retain(|other| *other != login);
        pending.truncate(MAX_PENDING - REFUSALS_PER_LOGIN);
        for _ in 0..REFUSALS_PER_LOGIN {
            pending.push_front(login);
        }
    }

    /// Returns true if this upgrade is to be refused, and counts that refusal as given.
    pub(crate) fn take_refusal(&self, upgrade: &HeaderMap) -> bool {
        let login = login_digest(upgrade);
        let mut pending = self.lock();
        let Some(index) = pending.iter().position(|other| *other == login) else { return false };
        pending.remove(index);
        true
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Digest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn login_digest(upgrade: &HeaderMap) -> Digest {
    let values = ["authorization", "thread-id"].map(|name| upgrade.get(name).map_or(&[][..], HeaderValue::as_bytes));
    Digest::derive("login", values)
}
