//! `/healthz` and `/readyz`, in the shapes that scripts written for OpenCodex read.

use std::sync::Arc;

use axum::{Json, extract};
use http::{Extensions, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::listener::auth::CallerIdentity;
use crate::state::State;

pub(crate) async fn healthz(extract::State(state): extract::State<Arc<State>>, extensions: Extensions) -> Json<Value> {
    let status = if state.stopping.is_cancelled() { "draining" } else { "ok" };
    let caller = CallerIdentity::of(&extensions);
    let mut report = report(&state, status, &caller);
    if caller.is_owner || caller.is_operators() {
        report["providers"] = json!(state.health.health(Timestamp::now()));
    }
    report
}

/// Turns can run without the database, so an outage makes a replica unready only until it has first read the keys.
pub(crate) async fn readyz(
    extract::State(state): extract::State<Arc<State>>,
    extensions: Extensions,
) -> (StatusCode, Json<Value>) {
    let (code, status) = if state.draining.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else if state.has_loaded_keys() {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "pending")
    };
    (code, report(&state, status, &CallerIdentity::of(&extensions)))
}

fn report(state: &State, status: &str, caller: &CallerIdentity) -> Json<Value> {
    let mut store = state.store.health();
    if !caller.is_owner {
        // These routes need no key, and the error may name a path or a host.
        store.error = None;
    }
    Json(json!({
        "status": status,
        "service": "ferrodex",
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": state.started.elapsed().as_secs_f64(),
        "pid": std::process::id(),
        "port": state.address.port(),
        "store": store,
        "droppedLogLines": (state.options.dropped_log_lines)(),
    }))
}
