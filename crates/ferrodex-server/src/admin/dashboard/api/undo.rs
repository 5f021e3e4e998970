//! The calls that undo what the proxy decided by itself: what it has learned from refusals, and a turn's wait.

use axum::extract::Path;
use ferrodex_core::display::counted;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;

use super::{DashboardApiError, DashboardApiResult, JsonBody, done};
use crate::admin::dashboard::StateExtractor;

/// A client may choose any text as a thread's id, and a model's id may have slashes, so neither is in a path.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::admin::dashboard) struct ThreadChoice {
    thread: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::admin::dashboard) struct ModelChoice {
    /// A provider, or `provider/model`.
    model: String,
}

/// Does what `ferrodex custody forget THREAD` does.
pub(in crate::admin::dashboard) async fn forget_refusals(
    state: StateExtractor,
    body: JsonBody<ThreadChoice>,
) -> DashboardApiResult {
    let thread = body?.0.thread;
    let lifted = state.store.database().await?.forget_refusals(Some(&thread)).await?;
    done(&format!("Lifted {}.", counted(lifted, "mark")))
}

/// Does what `ferrodex quirks forget MODEL` does.
pub(in crate::admin::dashboard) async fn forget_quirks(
    state: StateExtractor,
    body: JsonBody<ModelChoice>,
) -> DashboardApiResult {
    let model = body?.0.model;
    let mut database = state.store.database().await?;
    let mut endpoints = database.quirks().await?;
    endpoints.retain(|endpoint| endpoint.is_of(&model));
    database.delete_quirks(&endpoints).await?;
    let count: usize = endpoints.iter().map(|endpoint| endpoint.document.quirks.len()).sum();
    done(&format!("Forgot {}.", counted(count as u64, "quirk")))
}

pub(in crate::admin::dashboard) async fn stop_waiting_turn(
    state: StateExtractor,
    Path(number): Path<u64>,
) -> DashboardApiResult {
    if !state.open_turns.stop_waiting(number, Timestamp::now()) {
        let message = "This turn is not waiting here. It may have gone on or ended.".to_owned();
        return Err(DashboardApiError::new(StatusCode::NOT_FOUND, "not_waiting", message));
    }
    done("Stopped the turn.")
}
