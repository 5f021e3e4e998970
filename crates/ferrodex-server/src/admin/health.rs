//! `/healthz` and `/readyz`, in the shapes that scripts written for OpenCodex read.

use std::sync::Arc;

use axum::{Json, extract};
use http::{Extensions, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::listener::auth::AuthenticatedKey;
use crate::state::State;

pub(crate) async fn healthz(extract::State(state): extract::State<Arc<State>>, extensions: Extensions) -> Json<Value> {
    let mut report = report(&state, if state.stopping.is_cancelled() { "draining" } else { "ok" });
    if !state.needs_key() || AuthenticatedKey::of(&extensions).is_operators() {
        report["providers"] = json!(state.health.health(Timestamp::now()));
    }
    report
}

/// Turns go on without the store, so its outage does not make a replica unready, once that has read the keys.
pub(crate) async fn readyz(extract::State(state): extract::State<Arc<State>>) -> (StatusCode, Json<Value>) {
    let (code, status) = match (state.draining.is_cancelled(), state.knows_its_keys()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "pending"),
        _ => (StatusCode::OK, "ready"),
    };
    (code, report(&state, status))
}

fn report(state: &State, status: &str) -> Json<Value> {
    let mut store = state.store.health();
    // These routes need no key, and an error may name a path.
    store.error.take_if(|_| state.needs_key());
    Json(json!({
        "status": status,
        "service": "ferrodex",
        "version": env!("CARGO_PKG_VERSION"),
        "uptime": state.started.elapsed().as_secs_f64(),
        "pid": std::process::id(),
        "port": state.address.port(),
        "store": store,
    }))
}
