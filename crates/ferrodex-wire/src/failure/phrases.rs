//! The table of the wordings by which providers' errors are recognised.
//!
//! A wording is only a shortcut to the right response. A refusal that is in none of these words is still rescued.

/// What a phrase says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Overflow,
    Quota,
    Auth,
    RateLimit,
    /// A limit of tokens a minute, which has the code of an empty balance.
    TokenRate,
    Policy,
    EffortRefused,
    Overloaded,
    EncryptedPart,
    Reasoning,
    Image,
    /// The model takes no image at all.
    NoImages,
    /// An item is refused, and named by its id.
    NamesAnId,
    UnknownContinuation,
    SocketLimit,
    PlanLimit,
    UnknownModel,
    /// The model wrote a malformed call. Another send may succeed.
    MalformedCall,
    Invalid,
    /// A local server's chat template or model cannot take the request. llama.cpp says that with a 500.
    UnfitForModel,
    RolesMustAlternate,
    EmptyText,
    BadRegex,
    /// A 5xx status was put on a complaint about the request, as some gateways do.
    Complaint,
    /// Names the output limit. These phrases and those of `TooHigh` have no spaces or underscores.
    OutputLimit,
    TooHigh,
}

impl Meaning {
    /// Whether `text`, which must be in lower case, has a phrase with this meaning.
    pub(super) fn is_in(self, text: &str) -> bool {
        phrases(|meaning| meaning == self).any(|phrase| text.contains(phrase))
    }

    /// Whether such a phrase decides a failure's kind or its repair by itself.
    pub(super) fn is_decisive(self) -> bool {
        !matches!(
            self,
            Self::NoImages | Self::Complaint | Self::EmptyText | Self::BadRegex | Self::OutputLimit | Self::TooHigh
        )
    }

    /// Whether such a phrase puts a key or a target on cooldown for every conversation.
    pub(super) fn causes_cooldown(self) -> bool {
        matches!(
            self,
            Self::Quota | Self::Auth | Self::RateLimit | Self::TokenRate | Self::Overloaded | Self::PlanLimit
        )
    }
}

/// The phrases whose meaning `is_wanted`.
pub(super) fn phrases(is_wanted: impl Fn(Meaning) -> bool) -> impl Iterator<Item = &'static str> {
    let rows = WORDINGS.iter().filter(move |(meaning, _)| is_wanted(*meaning));
    rows.flat_map(|(_, phrases)| phrases.iter().copied())
}

/// Error codes and pieces of messages, in lower case.
const WORDINGS: &[(Meaning, &[&str])] = &[
    (
        Meaning::Overflow,
        &[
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
            "too_many_prompt_tokens",
            "messages is too long",
            "input tokens exceed",
            "too many input tokens",
        ],
    ),
    (
        Meaning::Quota,
        &[
            "insufficient_quota",
            "insufficient balance",
            "insufficient_balance",
            "insufficient credits",
            "credit balance is too low",
            "arrearage",
            "billing_error",
            "exceeded_current_quota",
            "api usage limits",
            "spend_limit_reached",
        ],
    ),
    (
        Meaning::Auth,
        &["invalid_api_key", "api_key_invalid", "api key not valid", "incorrect api key", "authentication_error"],
    ),
    (
        Meaning::RateLimit,
        &[
            "rate_limit",
            "rate limit",
            "resource_exhausted",
            "too many requests",
            "throttlingexception",
            "too many tokens, please wait",
            "servicequotaexceeded",
        ],
    ),
    (
        Meaning::Policy,
        &[
            "content_policy",
            "content_filter",
            "cyber_policy",
            "bio_policy",
            "policy_violation",
            "content management policy",
        ],
    ),
    (
        Meaning::EffortRefused,
        &[
            "does not support thinking",
            "does not support parameter reasoningeffort",
            "unsupported parameter: 'reasoning",
        ],
    ),
    (Meaning::Overloaded, &["overloaded", "slow_down"]),
    (Meaning::EncryptedPart, &["encrypted function output content"]),
    (
        Meaning::Reasoning,
        &[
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
        ],
    ),
    (Meaning::NoImages, &["unknown variant `image_url`", "support image"]),
    (
        Meaning::Image,
        &[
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
        ],
    ),
    (
        Meaning::NamesAnId,
        &[
            "item with id",
            "duplicate item found",
            "was provided without its required",
            "no tool output found for",
            "no tool call found for",
            "did not have response messages",
            "`tool_use` ids were found without",
        ],
    ),
    (
        Meaning::UnknownContinuation,
        &["previous_response_not_found", "invalid `previous_response_id`", "previous response with id"],
    ),
    (Meaning::SocketLimit, &["websocket_connection_limit_reached"]),
    (Meaning::PlanLimit, &["usage_limit_reached", "usage_not_included"]),
    (
        Meaning::UnknownModel,
        &[
            "model_not_found",
            "model is not supported when using codex",
            "invalid_model",
            "supported api model names",
            "model not exist",
            "model identifier is invalid",
            "with on-demand throughput",
            // No model is served in this region.
            "location is not supported",
        ],
    ),
    (Meaning::TokenRate, &["error-code#token-limit", "allocated quota exceeded"]),
    (
        Meaning::MalformedCall,
        &["tool_use_failed", "malformed_function_call", "unexpected_tool_call", "malformed_tool_use"],
    ),
    (
        Meaning::Invalid,
        &[
            "invalid_request",
            "invalid_prompt",
            "invalid_argument",
            "invalid-argument",
            "invalid params",
            "invalid 'input[",
        ],
    ),
    (Meaning::UnfitForModel, &["jinja exception", "input is not supported"]),
    (Meaning::RolesMustAlternate, &["must alternate", "should alternate"]),
    (Meaning::EmptyText, &["must be non-empty", "must not be empty", "cannot be empty"]),
    (Meaning::BadRegex, &["regex", "regular expression"]),
    (Meaning::Complaint, &["invalid", "found", "missing"]),
    (Meaning::OutputLimit, &["maxtokens", "maxoutputtokens", "maxcompletiontokens"]),
    (Meaning::TooHigh, &[">", "range", "toolarge", "lessthan", "atmost", "exceed"]),
];
