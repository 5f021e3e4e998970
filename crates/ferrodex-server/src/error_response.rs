//! Errors that take the place of a whole HTTP reply.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use ferrodex_core::memory::MemoryFull;
use ferrodex_wire::model::request::RequestError;
use ferrodex_wire::protocols::gemini;
use ferrodex_wire::reply::ErrorResponse;
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::api_style::ApiStyle;

/// An error that ferrodex reports itself, in a shape that the clients of OpenAI's and Anthropic's protocols can read.
pub(crate) fn new(status: StatusCode, code: &str, message: &str) -> ErrorResponse {
    with_param(None, status, code, message)
}

/// For a request that could not be read.
pub(crate) fn of_field(error: &RequestError) -> ErrorResponse {
    with_param(Some(&error.field), StatusCode::BAD_REQUEST, "invalid_request", &error.to_string())
}

/// For a request that does not fit under `maxInFlightBytes`. The client is told to try again in a second.
pub(crate) fn of_full_memory(full: MemoryFull) -> ErrorResponse {
    let mut error = new(StatusCode::SERVICE_UNAVAILABLE, "too_many_bytes_in_flight", &full.to_string());
    error.retry_after = Some(Duration::from_secs(1));
    error
}

fn with_param(field: Option<&str>, status: StatusCode, code: &str, message: &str) -> ErrorResponse {
    let kind = match status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::FORBIDDEN => "permission_error",
        _ if status.is_server_error() => "server_error",
        _ => "invalid_request_error",
    };
    let body = json!({"type": "error", "error": {"message": message, "type": kind, "param": field, "code": code}});
    let retry = status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT;
    ErrorResponse { status: status.as_u16(), retry_after: None, retry, body: body.to_string().into() }
}

/// Like [`respond`], in the form that the caller reads.
pub(crate) fn respond_in(style: ApiStyle, mut error: ErrorResponse) -> Response {
    if style == ApiStyle::Gemini {
        let body: Value = serde_json::from_slice(&error.body).unwrap_or_default();
        // A turn's error is in Google's form already.
        if !body["error"]["status"].is_string() {
            let message = body["error"]["message"].as_str().unwrap_or_default();
            error.body = gemini::error_body(error.status, message, error.retry_after);
        }
    }
    respond(error)
}

pub(crate) fn respond(error: ErrorResponse) -> Response {
    let mut response = Response::new(Body::from(error.body));
    *response.status_mut() = StatusCode::from_u16(error.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-should-retry", HeaderValue::from_static(if error.retry { "true" } else { "false" }));
    if let Some(wait) = error.retry_after {
        let seconds_rounded_up = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
        headers.insert(header::RETRY_AFTER, seconds_rounded_up.into());
    }
    response
}
