//! `/healthz` and `/readyz`, in the shapes that scripts written for OpenCodex read.

use std::sync::Arc;

use axum::{Json, extract};
use http::Extensions;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::guard::Admitted;
use crate::state::State;

pub(crate) async fn healthz(extract::State(state): extract::State<Arc<State>>, extensions: Extensions) -> Json<Value> {
    let mut report = report(&state, "ok");
    if !state.needs_key() || Admitted::of(&extensions).is_unscoped() {
        report["providers"] = json!(state.roster.health(Timestamp::now()));
    }
    report
}

/// Whatever answers is ready: the port opens only once the config is read, and turns go on without the store.
pub(crate) async fn readyz(extract::State(state): extract::State<Arc<State>>) -> Json<Value> {
    report(&state, "ready")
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
