//! Which module answers which route. Handlers take the raw `Request` and read it with [`crate::listener::body::read`].

use std::sync::Arc;

use axum::Extension;
use axum::Router;
use axum::extract::{self, Request};
use axum::response::Response;
use axum::routing::{get, head, post};
use http::StatusCode;

use crate::admin::{dashboard, health, metrics};
use crate::api_style::ApiStyle;
use crate::listener::auth::CallerIdentity;
use crate::proxy::passthrough;
use crate::state::{RequestConfig, State};
use crate::{error_response, models, proxy, warm_connections};

pub(crate) fn router(state: &Arc<State>) -> Router {
    Router::new()
        .route("/healthz", get(health::healthz))
        .route("/readyz", get(health::readyz))
        .route("/v1/responses", get(proxy::websocket::upgrade).post(proxy::http::responses))
        .route("/v1/responses/compact", post(proxy::http::compact))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::one).post(proxy::gemini::call))
        .route("/v1beta/models", get(models::list))
        .route("/v1beta/models/{*id}", get(models::one).post(proxy::gemini::call))
        .route("/v1/messages", post(proxy::http::messages))
        .route("/v1/messages/count_tokens", post(proxy::token_count::count_tokens))
        .route("/v1/chat/completions", post(proxy::http::chat_completions))
        .route("/v1/alpha/search", post(proxy::sidecars::codex_search))
        .route("/api/hello", head(hello))
        .route("/metrics", get(metrics::scrape))
        .merge(dashboard::router(state))
        .fallback(relay_or_not_found)
        .method_not_allowed_fallback(wrong_method)
        .with_state(Arc::clone(state))
}

/// Claude Code calls this as it starts.
async fn hello(extract::State(state): extract::State<Arc<State>>, request: Request) -> StatusCode {
    if CallerIdentity::of(request.extensions()).is_owner {
        tokio::spawn(warm_connections::connect_to_recent(state));
    }
    StatusCode::NO_CONTENT
}

async fn relay_or_not_found(
    extract::State(state): extract::State<Arc<State>>,
    Extension(config): RequestConfig,
    request: Request,
) -> Response {
    if passthrough::should_relay(&request) {
        return passthrough::relay(&state, &config, request).await.unwrap_or_else(error_response::respond);
    }
    let message = format!("Unknown endpoint: {} {}", request.method(), request.uri().path());
    error_response::respond_in(
        ApiStyle::of(request.extensions()),
        error_response::new(StatusCode::NOT_FOUND, "not_found", &message),
    )
}

async fn wrong_method(request: Request) -> Response {
    let message = format!("{} does not take {}", request.uri().path(), request.method());
    let error = error_response::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", &message);
    error_response::respond_in(ApiStyle::of(request.extensions()), error)
}
