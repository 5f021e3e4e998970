//! Errors that take the place of a whole HTTP reply.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use ferrodex_core::memory::MemoryFull;
use ferrodex_wire::model::request::RequestError;
use ferrodex_wire::reply::ErrorResponse;
use http::{HeaderValue, StatusCode, header};
use serde_json::json;

/// A refusal in ferrodex's own words, in a shape that the clients of every protocol read.
pub(crate) fn new(status: StatusCode, code: &str, message: &str) -> ErrorResponse {
    naming(None, status, code, message)
}

/// For a request that could not be read.
pub(crate) fn of_field(error: &RequestError) -> ErrorResponse {
    naming(Some(&error.field), StatusCode::BAD_REQUEST, "invalid_request", &error.to_string())
}

/// For a request that does not fit under `maxInFlightBytes`. The client is told to try again in a second.
pub(crate) fn of_full_memory(full: MemoryFull) -> ErrorResponse {
    let mut error = new(StatusCode::SERVICE_UNAVAILABLE, "too_many_bytes_in_flight", &full.to_string());
    error.retry_after = Some(Duration::from_secs(1));
    error
}

fn naming(field: Option<&str>, status: StatusCode, code: &str, message: &str) -> ErrorResponse {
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

pub(crate) fn respond(refusal: ErrorResponse) -> Response {
    let mut response = Response::new(Body::from(refusal.body));
    *response.status_mut() = StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-should-retry", HeaderValue::from_static(if refusal.retry { "true" } else { "false" }));
    if let Some(wait) = refusal.retry_after {
        headers.insert(header::RETRY_AFTER, wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0)).into());
    }
    response
}
