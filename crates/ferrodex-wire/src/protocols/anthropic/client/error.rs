//! Turns a failure into the Messages error that makes the client take the right action.
//!
//! Claude Code compacts its history only if a 400 contains a certain phrase, and it hides the message of a 404. After
//! an error inside a stream, it retries as a stream only if the type is `overloaded_error`.

use crate::ClientKind;
use crate::failure::FailureKind;
use crate::reply::ClientError;

/// The phrase that makes Claude Code compact its history.
const TOO_LONG: &str = "prompt is too long";
/// The phrase that makes Claude Code lower `max_tokens`, which loses no history.
const LIMIT_TOO_HIGH: &str = "`max_tokens` exceed context limit";

/// An error as a Messages client receives it.
pub(super) struct AnthropicError {
    pub(super) status: u16,
    pub(super) type_name: &'static str,
    pub(super) message: String,
}

/// How an error reaches the client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ErrorDelivery {
    /// As the status and body of the HTTP reply.
    HttpResponse,
    /// As an `error` event in a stream that has already begun.
    StreamEvent,
}

pub(super) fn to_protocol_error(
    client_error: &ClientError,
    client: ClientKind,
    delivery: ErrorDelivery,
) -> AnthropicError {
    let kind = client_error.failure.kind;
    let message = &client_error.failure.message;
    let would_hide_message =
        kind == FailureKind::UnknownModel && client == ClientKind::ClaudeCode && !client_error.own_login;
    let status = if would_hide_message { 400 } else { client_error.status() };
    let type_name = match status {
        _ if delivery == ErrorDelivery::StreamEvent && client_error.retry => "overloaded_error",
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        503 | 529 => "overloaded_error",
        504 => "timeout_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let needs_phrase =
        kind == FailureKind::Overflow && !message.starts_with(TOO_LONG) && !message.contains(LIMIT_TOO_HIGH);
    let message = if needs_phrase { format!("{TOO_LONG}: {message}") } else { message.clone() };
    AnthropicError { status, type_name, message }
}
