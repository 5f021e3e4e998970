//! Turns a failure into the Responses error that makes the client take the right action.
//!
//! Codex acts on the status and code of an error, not on its message. At a 401 it refreshes the ChatGPT login. At a 500
//! it sends the request thirty times. At a 429 it drops the message. A WebSocket `error` with no status hangs its turn.

use serde_json::{Map, Value};

use crate::ClientKind;
use crate::failure::FailureKind;
use crate::reply::ClientError;

/// An error as a Responses client receives it.
pub(super) struct ResponsesError {
    /// If this is set, the error is best sent as an HTTP reply with this status, or as a WebSocket `error` message that
    /// states it. Otherwise it is best sent in a `response.failed` event.
    pub(super) status: Option<u16>,
    pub(super) error: Value,
}

/// Returns the error object that OpenAI's SDKs read. It is the same on every route.
pub(crate) fn error_for_sdk(client_error: &ClientError) -> Value {
    to_protocol_error(client_error, ClientKind::Sdk).error
}

pub(super) fn to_protocol_error(client_error: &ClientError, client: ClientKind) -> ResponsesError {
    upstream_error(client_error).unwrap_or_else(|| own_error(client_error, client))
}

/// Returns the upstream's error almost unchanged, if it concerns the client's own login and the client can act on it.
/// Codex knows its own backend's errors, down to the time at which a plan's limit resets.
fn upstream_error(client_error: &ClientError) -> Option<ResponsesError> {
    let failure = &client_error.failure;
    let needs_own_error =
        matches!(failure.kind, FailureKind::Rejected | FailureKind::Overflow | FailureKind::UnknownContinuation);
    let has_status = failure.status.is_some_and(|status| status >= 400)
        || matches!(failure.kind, FailureKind::Auth | FailureKind::PlanLimit);
    let is_understood = has_status || (failure.code.is_some() && failure.kind != FailureKind::Invalid);
    if !client_error.own_login || !failure.from_upstream || !is_understood || needs_own_error {
        return None;
    }
    let mut error = failure.fields.clone();
    error.insert("message".into(), failure.message.as_str().into());
    error.retain(|key, value| key != "code" || !value.is_number());
    if failure.fields.is_empty()
        && let Some(code) = failure.code.as_deref()
    {
        error.insert("code".into(), code.into());
    }
    Some(ResponsesError { status: has_status.then(|| client_error.status()), error: error.into() })
}

/// Builds an error whose type, code and status are chosen for the effect that they have on `client`.
fn own_error(client_error: &ClientError, client: ClientKind) -> ResponsesError {
    let failure = &client_error.failure;
    let is_codex = client == ClientKind::Codex;
    let (type_name, code) = match failure.kind {
        FailureKind::Overflow => ("invalid_request_error", "context_length_exceeded"),
        FailureKind::UnknownContinuation => ("invalid_request_error", "previous_response_not_found"),
        FailureKind::RateLimited | FailureKind::PlanLimit if client_error.retry || !is_codex => {
            ("rate_limit_error", "rate_limit_exceeded")
        }
        _ if client_error.retry => ("server_error", "server_error"),
        // This is the only code at which Codex stops and shows the message unchanged.
        _ if is_codex => ("invalid_request_error", "invalid_prompt"),
        FailureKind::UnknownModel => ("invalid_request_error", "model_not_found"),
        FailureKind::Auth => ("permission_error", "provider_auth_failed"),
        FailureKind::Quota => ("insufficient_quota", "insufficient_quota"),
        _ => ("invalid_request_error", "invalid_prompt"),
    };
    let message = match failure.retry_after.filter(|_| code == "rate_limit_exceeded") {
        // Codex parses its retry delay from this phrase.
        Some(delay) => format!("Try again in {}s. {}", delay.as_secs_f64(), failure.message),
        None => failure.message.clone(),
    };
    let param = failure.fields.get("param").filter(|_| !failure.from_upstream).cloned().unwrap_or_default();
    let fields = [("message", message.into()), ("type", type_name.into()), ("param", param), ("code", code.into())];
    ResponsesError {
        status: if is_codex { (!client_error.retry).then_some(400) } else { Some(client_error.status()) },
        error: fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>().into(),
    }
}
