//! Which module answers which route. Handlers take the raw `Request` and read it with [`crate::listener::body::read`].

use std::sync::Arc;

use axum::Router;
use axum::extract::{self, Request};
use axum::response::Response;
use axum::routing::{get, post};
use http::{Method, StatusCode, Uri};

use crate::admin::{dashboard, health};
use crate::proxy::passthrough;
use crate::state::State;
use crate::{error_response, metrics, models, proxy};

pub(crate) fn router(state: &Arc<State>) -> Router {
    Router::new()
        .route("/healthz", get(health::healthz))
        .route("/readyz", get(health::readyz))
        .route("/v1/responses", get(proxy::websocket::upgrade).post(proxy::http::responses))
        .route("/v1/responses/compact", post(proxy::http::compact))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::one))
        .route("/v1/messages", post(proxy::http::messages))
        .route("/v1/messages/count_tokens", post(proxy::token_count::count_tokens))
        .route("/v1/chat/completions", post(proxy::http::chat_completions))
        .route("/metrics", get(metrics::answer))
        .merge(dashboard::router(state))
        .fallback(other)
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::clone(state))
}

async fn other(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    if passthrough::takes(&request) {
        return passthrough::answer(&state, request).await.unwrap_or_else(error_response::respond);
    }
    let message = format!("Unknown endpoint: {} {}", request.method(), request.uri().path());
    error_response::respond(error_response::new(StatusCode::NOT_FOUND, "not_found", &message))
}

async fn wrong_method(method: Method, uri: Uri) -> Response {
    let message = format!("{} does not take {method}", uri.path());
    error_response::respond(error_response::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", &message))
}
