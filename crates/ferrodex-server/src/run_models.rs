//! Remembers which routed model each Codex, and each session of Claude Code, is running on, so that its background work can follow.
//!
//! Codex asks a native model for a thread's title and for commit messages, with the user's prompt or diff in the
//! request. Such a request names no thread but its own. It belongs to the turn that the same Codex began last.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodex_core::digest::Digest;
use hashlink::LruCache;

/// Beyond this many, the run that was heard from longest ago is forgotten.
const MAX_RUNS: usize = 1024;
const MAX_MODEL_BYTES: usize = 256;

pub(crate) struct RunModels(Mutex<LruCache<Digest, String>>);

/// Identifies one user's installation of Codex, or session of Claude Code.
pub(crate) struct RunId(Digest);

impl RunId {
    pub(crate) fn new(key_name: Option<&str>, id: Option<&str>) -> Self {
        Self(Digest::derive("run", [key_name, id].map(|part| part.unwrap_or_default().as_bytes())))
    }
}

impl Default for RunModels {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_RUNS)))
    }
}

impl RunModels {
    /// Records that the user has begun a turn. `routed_model` is `None` if that turn may go to a native model.
    pub(crate) fn begin_turn(&self, run: &RunId, routed_model: Option<&str>) {
        match routed_model.filter(|model| model.len() <= MAX_MODEL_BYTES) {
            Some(model) => self.lock().insert(run.0, model.to_owned()),
            None => self.lock().remove(&run.0),
        };
    }

    pub(crate) fn routed_model(&self, run: &RunId) -> Option<String> {
        self.lock().get(&run.0).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, LruCache<Digest, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
