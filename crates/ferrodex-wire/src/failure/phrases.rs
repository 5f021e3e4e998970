//! The codes and phrases by which providers' errors are recognised. All are in lower case.

/// Whether `text`, which must be in lower case, contains one of `phrases`.
pub(super) fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Every list of phrases that can decide a failure's kind or its repair.
pub(super) const ALL: &[&[&str]] = &[
    OVERFLOW,
    QUOTA,
    AUTH,
    RATE_LIMIT,
    POLICY,
    EFFORT_REFUSED,
    OVERLOADED,
    ENCRYPTED_PART,
    REASONING,
    IMAGE,
    NAMES_AN_ID,
    UNKNOWN_CONTINUATION,
    SOCKET_LIMIT,
    PLAN_LIMIT,
    UNKNOWN_MODEL,
    MALFORMED_CALL,
    INVALID,
];
/// The lists of phrases that put a key or a target on cooldown for every conversation.
pub(super) const CAUSE_COOLDOWN: &[&[&str]] = &[QUOTA, AUTH, RATE_LIMIT, OVERLOADED, PLAN_LIMIT];

pub(super) const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "context_window_exceeded",
    "exceed_context_size",
    "request_too_large",
    "maximum context length",
    "maximum prompt length",
    "exceeds the context window",
    "context window exceeds",
    "exceeds the available context",
    "exceed context limit",
    "than the context length",
    "than the model's context length",
    "exceeded model token limit",
    "range of input length",
    "reduce the length of the messages",
    "prompt exceeds max length",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "exceeds the context length",
    "context size has been exceeded",
    "maximum allowed input length",
    "exceeds the maximum number of tokens",
];
pub(super) const QUOTA: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient_balance",
    "insufficient credits",
    "credit balance is too low",
    "arrearage",
    "billing_error",
    "exceeded_current_quota",
];
pub(super) const AUTH: &[&str] =
    &["invalid_api_key", "api_key_invalid", "api key not valid", "incorrect api key", "authentication_error"];
pub(super) const RATE_LIMIT: &[&str] = &["rate_limit", "rate limit", "resource_exhausted", "too many requests"];
pub(super) const POLICY: &[&str] = &["content_policy", "content_filter", "cyber_policy", "content management policy"];
pub(super) const EFFORT_REFUSED: &[&str] =
    &["does not support thinking", "does not support parameter reasoningeffort", "unsupported parameter: 'reasoning"];
pub(super) const OVERLOADED: &[&str] = &["overloaded", "slow_down"];

pub(super) const ENCRYPTED_PART: &[&str] = &["encrypted function output content"];
pub(super) const REASONING: &[&str] = &[
    "invalid_encrypted_content",
    "the encrypted content",
    "encrypted content could not be",
    "encrypted content is not supported",
    "was not issued to this caller",
    "thinking_signature_invalid",
    "could not decode the compaction blob",
    "could not decrypt the provided encrypted_content",
    "created under a different azure openai resource",
    "does not belong to this connection",
    "invalid `signature` in `thinking`",
    "invalid `data` in `redacted_thinking`",
    "blocks in the latest assistant message cannot be modified",
    "each thinking block must contain",
    "expected `thinking` or `redacted_thinking`",
    "corrupted thought signature",
    "invalid thought signature",
    "thought signature is not valid",
];
pub(super) const IMAGE: &[&str] = &[
    "does not represent a valid image",
    "data url with an image mime type",
    "image urls are not currently supported",
    "could not process image",
    "unable to process input image",
    "unknown variant `image_url`",
    "does not support image",
    "support image input",
    // Paths to an image, which may lie inside a tool's result.
    ".image.source",
    ".image_url",
    ".inline_data",
];
pub(super) const NAMES_AN_ID: &[&str] = &[
    "item with id",
    "duplicate item found",
    "was provided without its required",
    "no tool output found for",
    "no tool call found for",
    "did not have response messages",
    "`tool_use` ids were found without",
];

pub(super) const UNKNOWN_CONTINUATION: &[&str] =
    &["previous_response_not_found", "invalid `previous_response_id`", "previous response with id"];
pub(super) const SOCKET_LIMIT: &[&str] = &["websocket_connection_limit_reached"];
pub(super) const PLAN_LIMIT: &[&str] = &["usage_limit_reached", "usage_not_included"];
pub(super) const UNKNOWN_MODEL: &[&str] = &["model_not_found", "model is not supported when using codex"];
/// Groq reports with this code that the model wrote a malformed call. Another send may succeed.
pub(super) const MALFORMED_CALL: &[&str] = &["tool_use_failed"];
pub(super) const INVALID: &[&str] =
    &["invalid_request", "invalid_prompt", "invalid_argument", "invalid-argument", "invalid params", "invalid 'input["];
/// These words show that a 5xx status was put on a complaint about the request, as some gateways do.
pub(super) const COMPLAINT: &[&str] = &["invalid", "found", "missing"];
