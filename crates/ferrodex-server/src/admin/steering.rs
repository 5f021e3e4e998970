//! The API calls with which the operator overrides the proxy's choice of targets.

use std::sync::Arc;

use axum::Json;
use axum::extract::{self, Path};
use ferrodex_core::display::counted;
use ferrodex_core::thread::ThreadId;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::state::State;

#[derive(Deserialize)]
pub(crate) struct ThreadPath {
    id: String,
    /// The name of the thread's client key.
    key: Option<String>,
}

/// `DELETE /api/cooldowns`, and `/api/cooldowns/PROVIDER`.
pub(crate) async fn end_cooldowns(
    extract::State(state): extract::State<Arc<State>>,
    provider: Option<Path<String>>,
) -> Json<Value> {
    // Other replicas may have started cooldowns that no turn of this one has looked up yet.
    if let Ok(mut database) = state.store.database().await {
        state.health.adopt(database.latest_cooldowns().await.unwrap_or_default());
    }
    let ended = state.health.end_cooldowns(provider.as_ref().map(|name| name.as_str()), Timestamp::now());
    state.store.publish_health(state.health.take_updates());
    let message = format!("Ended {}.", counted(ended as u64, "cooldown"));
    Json(json!({"ok": true, "ended": ended, "message": message}))
}

/// `DELETE /api/threads/ID/affinity`, and `/api/threads/ID/affinity/KEY`.
pub(crate) async fn end_affinity(
    extract::State(state): extract::State<Arc<State>>,
    Path(ThreadPath { id, key }): Path<ThreadPath>,
) -> Json<Value> {
    if let Some(thread) = ThreadId::new(key.as_deref(), &id) {
        for combo in state.config.load().settings.combos.keys() {
            state.health.end_affinity(combo, &thread, Timestamp::now());
        }
        state.store.publish_health(state.health.take_updates());
    }
    Json(json!({"ok": true, "message": "The thread's next turn goes where a new thread's would."}))
}
