//! Writes errors in Google's form, with the status that makes the client take the right action.

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use crate::client_kind::ClientKind;
use crate::reply::ClientError;

/// Gemini CLI sends a request again, up to ten times, at every 429 and 5xx. It stops and shows the message at a 400.
pub(super) fn status_for(client_error: &ClientError, client: ClientKind) -> u16 {
    match client_error.status() {
        429 | 500.. if client == ClientKind::GeminiCli && !client_error.retry => 400,
        status => status,
    }
}

/// The body of an error. Google's clients read the delay from it, and not from a header.
pub fn error_body(status: u16, message: &str, retry_after: Option<Duration>) -> Bytes {
    let name = match status {
        401 => "UNAUTHENTICATED",
        402 => "FAILED_PRECONDITION",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        408 | 504 => "DEADLINE_EXCEEDED",
        429 => "RESOURCE_EXHAUSTED",
        500 => "INTERNAL",
        501.. => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    let mut error = json!({"code": status, "message": message, "status": name});
    if let Some(delay) = retry_after {
        let delay = format!("{}s", delay.as_secs_f64().ceil());
        error["details"] = json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]);
    }
    json!({"error": error}).to_string().into()
}
