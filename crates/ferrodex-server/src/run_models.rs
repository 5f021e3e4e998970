//! Remembers which routed model each Codex, Gemini CLI or session of Claude Code is running on, so that its background
//! work can follow.
//!
//! Codex asks a native model for a thread's title and for commit messages, with the user's prompt or diff in the
//! request. Such a request names no thread but its own. It belongs to the turn that the same Codex began last. A title
//! is asked for together with that turn and may arrive first, so it waits for the turn.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrodex_core::digest::Digest;
use ferrodex_core::routing::RoutingMemory;
use hashlink::LruCache;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// Beyond this many, the run that was heard from longest ago is forgotten.
const MAX_RUNS: usize = 1024;
const MAX_MODEL_BYTES: usize = 256;

/// How far apart a turn and the background work that is sent with it may arrive.
pub(crate) const MAX_ARRIVAL_GAP: Duration = Duration::from_secs(3);

pub(crate) struct RunModels {
    runs: Mutex<LruCache<Digest, Run>>,
    turn_began: Notify,
}

struct Run {
    routed_model: Option<String>,
    /// That of the latest turn's thread.
    memory: RoutingMemory,
    /// `None` after a warm-up, since the user may still pick another model.
    prompted_at: Option<Instant>,
}

/// Identifies one user's installation of Codex, run of Gemini CLI, or session of Claude Code.
pub(crate) struct RunId(Digest);

impl RunId {
    pub(crate) fn new(key_name: Option<&str>, id: Option<&str>) -> Self {
        Self(Digest::derive("run", [key_name, id].map(|part| part.unwrap_or_default().as_bytes())))
    }
}

impl Default for RunModels {
    fn default() -> Self {
        Self { runs: Mutex::new(LruCache::new(MAX_RUNS)), turn_began: Notify::new() }
    }
}

impl RunModels {
    /// Records that the user has begun a turn. `routed_model` is `None` if that turn may go to a native model.
    pub(crate) fn begin_turn(&self, run: &RunId, routed_model: Option<&str>, memory: RoutingMemory, is_warm_up: bool) {
        let routed_model = routed_model.filter(|model| model.len() <= MAX_MODEL_BYTES).map(str::to_owned);
        self.lock().insert(run.0, Run { routed_model, memory, prompted_at: (!is_warm_up).then(Instant::now) });
        self.turn_began.notify_waiters();
    }

    pub(crate) fn routed_model(&self, run: &RunId) -> Option<String> {
        self.lock().get(&run.0)?.routed_model.clone()
    }

    pub(crate) fn memory(&self, run: &RunId) -> RoutingMemory {
        self.lock().get(&run.0).map(|run| run.memory.clone()).unwrap_or_default()
    }

    /// Waits for up to [`MAX_ARRIVAL_GAP`] until `run` has a turn that is no older than `max_age`.
    pub(crate) async fn wait_for_turn(&self, run: &RunId, max_age: Duration) {
        let has_turn =
            || self.lock().get(&run.0).and_then(|run| run.prompted_at).is_some_and(|at| at.elapsed() <= max_age);
        let wait = async {
            loop {
                let turn_began = self.turn_began.notified();
                if has_turn() {
                    return;
                }
                turn_began.await;
            }
        };
        let _ = timeout(MAX_ARRIVAL_GAP, wait).await;
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Digest, Run>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_title_that_overtakes_its_turn_follows_that_turn_and_not_the_warm_up() {
        let (models, run) = (RunModels::default(), RunId::new(None, Some("installation")));
        models.begin_turn(&run, None, RoutingMemory::default(), true);
        let title = async {
            models.wait_for_turn(&run, MAX_ARRIVAL_GAP).await;
            models.routed_model(&run)
        };
        let turn = async {
            sleep(Duration::from_secs(1)).await;
            models.begin_turn(&run, Some("local/m"), RoutingMemory::default(), false);
        };
        assert_eq!(tokio::join!(title, turn).0.as_deref(), Some("local/m"));
    }
}
