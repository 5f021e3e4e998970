//! The turns that are running now, for `ferrodex status`, the dashboard, and a stop that waits for them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodex_core::turn::AdmittedRequest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

const MAX_MODEL_CHARS: usize = 128;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenTurn {
    /// Identifies it in `DELETE /api/turns/NUMBER`.
    #[serde(default)]
    pub number: u64,
    /// The model id that the client asked for.
    pub model: String,
    pub thread: Option<String>,
    pub started_at: Timestamp,
    /// The end of the latest limit that it has waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_until: Option<Timestamp>,
}

impl OpenTurn {
    pub(crate) fn of(admitted: &AdmittedRequest) -> Self {
        Self {
            number: 0,
            model: admitted.request.model.chars().take(MAX_MODEL_CHARS).collect(),
            thread: admitted.client.thread.as_ref().map(|thread| thread.id().to_owned()),
            started_at: admitted.arrived_at,
            waits_until: None,
        }
    }

    /// The end of the limit that it is waiting for, if it is waiting.
    pub(crate) fn waiting_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.waits_until.filter(|until| *until > now)
    }
}

/// The limit on connections bounds its size.
pub(crate) struct OpenTurns {
    /// Each turn has a token that ends its wait for a limit.
    turns: Mutex<BTreeMap<u64, (OpenTurn, CancellationToken)>>,
    next_number: AtomicU64,
}

/// The numbers start at random, so that a page from before a restart, or from another replica, stops no other turn.
impl Default for OpenTurns {
    fn default() -> Self {
        Self { turns: Mutex::default(), next_number: AtomicU64::new(fastrand::u64(..1 << 48)) }
    }
}

impl OpenTurns {
    /// Returns the turn's number, and the token that [`Self::stop_waiting`] fires.
    pub(crate) fn add(&self, turn: OpenTurn) -> (u64, CancellationToken) {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let stop_waiting = CancellationToken::new();
        self.lock().insert(number, (OpenTurn { number, ..turn }, stop_waiting.clone()));
        (number, stop_waiting)
    }

    pub(crate) fn set_waiting(&self, number: u64, until: Timestamp) {
        self.lock().entry(number).and_modify(|(turn, _)| turn.waits_until = Some(until));
    }

    /// Makes a turn that waits for a limit fail. Returns false if no such turn is waiting.
    pub(crate) fn stop_waiting(&self, number: u64, now: Timestamp) -> bool {
        let turns = self.lock();
        let Some((_, stop_waiting)) = turns.get(&number).filter(|(turn, _)| turn.waiting_until(now).is_some()) else {
            return false;
        };
        stop_waiting.cancel();
        true
    }

    pub(crate) fn remove(&self, number: u64) {
        self.lock().remove(&number);
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<OpenTurn> {
        self.lock().values().map(|(turn, _)| turn.clone()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, (OpenTurn, CancellationToken)>> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
