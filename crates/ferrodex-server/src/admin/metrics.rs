//! `GET /metrics`.

use std::sync::Arc;

use axum::extract;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;

use crate::state::State;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn scrape(extract::State(state): extract::State<Arc<State>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPENMETRICS)], state.metrics.encode(&state.store.health()))
}
