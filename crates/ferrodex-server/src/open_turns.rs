//! The turns that are running now, for `ferrodex status` and for a stop that waits for them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodex_core::turn::AdmittedRequest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_MODEL_CHARS: usize = 128;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenTurn {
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
            model: admitted.request.model.chars().take(MAX_MODEL_CHARS).collect(),
            thread: admitted.client.thread.as_ref().map(|thread| thread.id().to_owned()),
            started_at: admitted.arrived_at,
            waits_until: None,
        }
    }
}

/// The limit on connections bounds its size.
#[derive(Default)]
pub(crate) struct OpenTurns {
    turns: Mutex<BTreeMap<u64, OpenTurn>>,
    next_number: AtomicU64,
}

impl OpenTurns {
    /// Returns the number by which to [`remove`](Self::remove) the turn.
    pub(crate) fn add(&self, turn: OpenTurn) -> u64 {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        self.lock().insert(number, turn);
        number
    }

    pub(crate) fn set_waiting(&self, number: u64, until: Timestamp) {
        self.lock().entry(number).and_modify(|turn| turn.waits_until = Some(until));
    }

    pub(crate) fn remove(&self, number: u64) {
        self.lock().remove(&number);
    }

    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<OpenTurn> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, OpenTurn>> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
