//! Words a failure so that the client takes the right action.
//!
//! Claude Code compacts only at certain words in a 400, hides the message of a 404, and after an error in a stream
//! tries again as a stream only if the type is `overloaded_error`.

use crate::failure::FailureKind;
use crate::reply::ClientError;

const TOO_LONG: &str = "prompt is too long";
/// At these words Claude Code lowers `max_tokens`, which costs it no history.
const LIMIT_TOO_HIGH: &str = "`max_tokens` exceed context limit";

pub(super) struct Wording {
    pub(super) status: u16,
    pub(super) type_name: &'static str,
    pub(super) message: String,
}

pub(super) fn word(notice: &ClientError, is_claude_code: bool, is_in_stream: bool) -> Wording {
    let (kind, words) = (notice.failure.kind, &notice.failure.message);
    let status =
        if kind == FailureKind::UnknownModel && is_claude_code && !notice.own_login { 400 } else { notice.status() };
    let type_name = match status {
        _ if is_in_stream && notice.retry => "overloaded_error",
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
    let is_understood = kind != FailureKind::Overflow || words.starts_with(TOO_LONG) || words.contains(LIMIT_TOO_HIGH);
    Wording { status, type_name, message: if is_understood { words.clone() } else { format!("{TOO_LONG}: {words}") } }
}
