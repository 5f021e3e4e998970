//! Words a failure so that the client takes the right action.
//!
//! Codex acts on the form of an error, not on its words: a 401 refreshes the ChatGPT login, a 500 is sent thirty
//! times, a 429 loses its message, and a socket's `error` with no status hangs the turn.

use serde_json::{Map, Value};

use crate::failure::FailureKind;
use crate::reply::ClientError;

pub(super) struct Wording {
    /// If set, the client is best told by this HTTP status, or by an `error` message with it.
    /// Otherwise it is best told by `response.failed`.
    pub(super) status: Option<u16>,
    pub(super) error: Value,
}

/// The error object that OpenAI's SDKs read, on any route.
pub(crate) fn error_for_sdk(notice: &ClientError) -> Value {
    word(notice, false).error
}

pub(super) fn word(notice: &ClientError, is_codex: bool) -> Wording {
    let failure = &notice.failure;
    let is_ours_to_word =
        matches!(failure.kind, FailureKind::Rejected | FailureKind::Overflow | FailureKind::UnknownContinuation);
    let has_status = failure.status.is_some_and(|status| status >= 400)
        || matches!(failure.kind, FailureKind::Auth | FailureKind::PlanLimit);
    let is_understood = has_status || (failure.code.is_some() && failure.kind != FailureKind::Invalid);
    if notice.own_login && failure.from_upstream && is_understood && !is_ours_to_word {
        // Codex knows its own backend's errors, down to the plan's reset time.
        let mut error = failure.fields.clone();
        error.insert("message".into(), failure.message.as_str().into());
        error.retain(|key, value| key != "code" || !value.is_number());
        if let Some(code) = failure.code.as_deref().filter(|_| failure.fields.is_empty()) {
            error.insert("code".into(), code.into());
        }
        return Wording { status: has_status.then(|| notice.status()), error: error.into() };
    }

    let (type_name, code) = match failure.kind {
        FailureKind::Overflow => ("invalid_request_error", "context_length_exceeded"),
        FailureKind::UnknownContinuation => ("invalid_request_error", "previous_response_not_found"),
        FailureKind::RateLimited | FailureKind::PlanLimit if notice.retry || !is_codex => {
            ("rate_limit_error", "rate_limit_exceeded")
        }
        _ if notice.retry => ("server_error", "server_error"),
        // The one code at which Codex stops and shows the message as it is.
        _ if is_codex => ("invalid_request_error", "invalid_prompt"),
        FailureKind::UnknownModel => ("invalid_request_error", "model_not_found"),
        FailureKind::Auth => ("permission_error", "provider_auth_failed"),
        FailureKind::Quota => ("insufficient_quota", "insufficient_quota"),
        _ => ("invalid_request_error", "invalid_prompt"),
    };
    let message = match failure.retry_after.filter(|_| code == "rate_limit_exceeded") {
        // Codex takes its delay from these words.
        Some(delay) => format!("Try again in {}s. {}", delay.as_secs_f64(), failure.message),
        None => failure.message.clone(),
    };
    let param = failure.fields.get("param").filter(|_| !failure.from_upstream).cloned().unwrap_or_default();
    let members = [("message", message.into()), ("type", type_name.into()), ("param", param), ("code", code.into())];
    Wording {
        status: if is_codex { (!notice.retry).then_some(400) } else { Some(notice.status()) },
        error: members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>().into(),
    }
}
