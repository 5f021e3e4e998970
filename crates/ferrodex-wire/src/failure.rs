//! The one classifier. Every way that a send can go wrong becomes a [`Failure`], and nothing else reads an
//! upstream's error JSON.
//!
//! Gateways wrap errors, quote them and change their status, so the words count first and the status last.

mod delay;
mod envelope;
mod quotes;
mod rejection;

use std::time::Duration;

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::Json;
use crate::model::request::Request;
pub(crate) use delay::span;
use envelope::Report;
pub use rejection::{Reference, Rejection, RejectionKind};

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// The upstream's own words, or ferrodex's if `from_upstream` is false.
    pub message: String,
    pub from_upstream: bool,
    /// The HTTP status, or the one that an error frame stated.
    pub status: Option<u16>,
    pub code: Option<String>,
    pub retry_after: Option<Duration>,
    /// What was rejected, if `kind` is `Rejected`.
    pub rejection: Option<Rejection>,
    /// The upstream's error object, whose other members a client of the same protocol may act on.
    pub fields: Map<String, Value>,
}

/// The result of [`Failure::for_request`].
#[derive(Debug, Clone)]
pub struct ClassifiedFailure {
    /// Its message is complete, for the client.
    pub failure: Failure,
    /// The message without conversation text, for the log.
    pub log_message: String,
}

/// What to do about an output limit that a model refused as too high.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitFix {
    /// The error states the model's own cap.
    LowerTo(u64),
    /// The error states no cap, so the limit is left to the provider.
    Omit,
}

/// The serialised names are part of the request log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureKind {
    /// Something replayed from the history was refused.
    Rejected,
    /// The request is larger than the model or server takes.
    Overflow,
    /// `previous_response_id` is not known.
    UnknownContinuation,
    /// The key or login is wrong, missing or not allowed.
    Auth,
    /// The account has no balance. Waiting does not help.
    Quota,
    /// The ChatGPT plan's allowance is used up until a reset.
    PlanLimit,
    RateLimited,
    UnknownModel,
    /// A policy or safety refusal.
    Policy,
    /// Any other fault of the request.
    Invalid,
    /// The upstream is overloaded or broken.
    Server,
    /// No connection could be made.
    Unreachable,
    /// The upstream would not or could not carry this request over a WebSocket.
    SocketUnusable,
    /// The reply ended before its terminal event.
    Cut,
    /// The upstream went silent.
    Stalled,
    /// Stands for a kind that a later version wrote to the log. The classifier never returns it.
    #[serde(other)]
    Unknown,
}

impl FailureKind {
    /// Whether the same request may well succeed if it is sent again.
    pub fn is_transient(self) -> bool {
        use FailureKind::*;
        matches!(self, RateLimited | Server | Unreachable | SocketUnusable | Cut | Stalled)
    }
}

impl Failure {
    /// A failure in ferrodex's own words.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            from_upstream: false,
            status: None,
            code: None,
            retry_after: None,
            rejection: None,
            fields: Map::new(),
        }
    }

    /// An HTTP reply with a status other than success.
    pub fn from_http(status: u16, headers: &HeaderMap, body: &[u8], now: jiff::Timestamp) -> Self {
        let mut failure = Self::classify(Some(status), body);
        failure.retry_after = delay::from_headers(headers, now).or(failure.retry_after);
        if failure.kind == FailureKind::Server && headers.get("x-should-retry").is_some_and(|value| value == "false") {
            failure.kind = FailureKind::Invalid;
        }
        if (300..400).contains(&status) {
            failure.message = format!("HTTP {status}: a redirect, which ferrodex does not follow; correct `baseUrl`");
        }
        failure
    }

    /// The failure that an event or a socket message reports, if it reports one.
    pub fn in_event(event: Json<'_>) -> Option<Self> {
        envelope::is_error(event).then(|| Self::from_payload(event.bytes()))
    }

    /// A payload that is known to be an error, or that is not JSON at all.
    pub fn from_payload(payload: &[u8]) -> Self {
        Self::classify(None, payload)
    }

    /// A WebSocket close in mid-response.
    pub fn from_close(code: u16, reason: &str) -> Self {
        let mut failure = Self::from_payload(reason.as_bytes());
        if code == 1009 || failure.kind == FailureKind::Server {
            failure.kind = if code == 1009 { FailureKind::SocketUnusable } else { FailureKind::Cut };
            failure.message = format!("the socket was closed with code {code} {reason}").trim_end().to_owned();
        }
        failure
    }

    fn classify(http_status: Option<u16>, body: &[u8]) -> Self {
        let Report { message, codes, status, retry_after, members } = Report::read(body);
        let status = http_status.or(status);
        let words = format!("{} {message}", codes.join(" ")).to_lowercase();
        let kind = kind_of(status, &words);
        // An overflow or a policy refusal may name a position too, and is no reason to replace what stands there.
        // Nor is a server's own fault, unless a gateway has put that status on a complaint.
        let is_outage = status >= Some(500) && !["invalid", "found", "missing"].iter().any(|word| words.contains(word));
        let is_vague =
            matches!(kind, FailureKind::Invalid | FailureKind::UnknownModel | FailureKind::Server) && !is_outage;
        let rejection = Rejection::read(&message, &words, members.get("param").and_then(Value::as_str))
            .filter(|rejection| is_vague || rejection.kind != RejectionKind::Item);
        let kind = if rejection.is_some() { FailureKind::Rejected } else { kind };
        let message = match (message.is_empty(), status) {
            (false, _) => message,
            (true, Some(status)) => format!("HTTP {status} with no message"),
            (true, None) => "an error with no message".to_owned(),
        };
        let retry_after = retry_after.or_else(|| delay::in_words(&words));
        Self {
            kind,
            message,
            from_upstream: true,
            status,
            code: codes.into_iter().next(),
            retry_after,
            rejection,
            fields: members,
        }
    }

    /// Whether the request was refused only for asking a model to reason that cannot.
    pub fn refuses_effort(&self) -> bool {
        let words = self.message.to_lowercase();
        self.kind == FailureKind::Invalid && NO_EFFORT.iter().any(|phrase| words.contains(phrase))
    }

    /// How to change an output limit of `asked`, if that is the only reason why the request was refused.
    pub fn output_limit_fix(&self, asked: u64) -> Option<LimitFix> {
        let words = self.message.to_lowercase().replace([' ', '_'], "");
        let names_limit = ["maxtokens", "maxoutputtokens", "maxcompletiontokens"].iter().any(|it| words.contains(it));
        let is_too_high =
            [">", "range", "toolarge", "lessthan", "atmost", "exceed"].iter().any(|it| words.contains(it));
        let numbers = self.message.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        let cap = numbers.filter(|number| (1024..asked).contains(number)).max();
        // Gemini states the first number that is too high.
        let cap = cap.map(|cap| cap - u64::from(words.contains("(exclusive)")));
        (self.kind == FailureKind::Invalid && names_limit && is_too_high)
            .then(|| cap.map_or(LimitFix::Omit, LimitFix::LowerTo))
    }

    /// Reads the failure in the light of the `request` that caused it, since upstreams quote requests in their errors.
    /// This takes time in proportion to the request.
    pub fn for_request(self, request: &Request) -> ClassifiedFailure {
        let log_message =
            if self.from_upstream { quotes::without_echoes(&self.message, request) } else { self.message.clone() };
        ClassifiedFailure { failure: self, log_message }
    }

    /// When a ChatGPT plan's allowance returns.
    pub fn resets_at(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.fields.get("resets_at")?.as_i64()?).ok()
    }

    /// Replaces each of `secrets` wherever the upstream repeated it.
    pub fn redact<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>) {
        // Anything shorter is a placeholder, and replacing it would mangle ordinary words.
        for secret in secrets.into_iter().filter(|secret| secret.len() >= 6) {
            self.message = self.message.replace(secret, "[redacted]");
            self.code.take_if(|code| code.contains(secret));
            self.fields.retain(|name, value| !name.contains(secret) && !value.to_string().contains(secret));
        }
    }
}

const OVERFLOW: &[&str] = &[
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
    "exceeds the maximum number of tokens",
];
const QUOTA: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient_balance",
    "insufficient credits",
    "credit balance is too low",
    "arrearage",
    "billing_error",
    "exceeded_current_quota",
];
const AUTH: &[&str] =
    &["invalid_api_key", "api_key_invalid", "api key not valid", "incorrect api key", "authentication_error"];
const RATE: &[&str] = &["rate_limit", "rate limit", "resource_exhausted", "too many requests"];
const POLICY: &[&str] = &["content_policy", "content_filter", "cyber_policy", "content management policy"];
const NO_EFFORT: &[&str] =
    &["does not support thinking", "does not support parameter reasoningeffort", "unsupported parameter: 'reasoning"];
const BUSY: &[&str] = &["overloaded", "slow_down"];

/// `words` is the codes and the message, in lower case.
fn kind_of(status: Option<u16>, words: &str) -> FailureKind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    match status {
        _ if says(&["previous_response_not_found", "invalid `previous_response_id`", "previous response with id"]) => {
            FailureKind::UnknownContinuation
        }
        _ if says(&["websocket_connection_limit_reached"]) => FailureKind::SocketUnusable,
        _ if says(&["usage_limit_reached", "usage_not_included"]) => FailureKind::PlanLimit,
        _ if says(QUOTA) => FailureKind::Quota,
        Some(429) => FailureKind::RateLimited,
        _ if says(OVERFLOW) => FailureKind::Overflow,
        Some(413) => FailureKind::Overflow,
        _ if says(POLICY) => FailureKind::Policy,
        _ if says(AUTH) => FailureKind::Auth,
        _ if says(RATE) => FailureKind::RateLimited,
        _ if says(&["model_not_found", "model is not supported when using codex"]) => FailureKind::UnknownModel,
        _ if says(BUSY) => FailureKind::Server,
        Some(401 | 403) => FailureKind::Auth,
        Some(402) => FailureKind::Quota,
        Some(404) => FailureKind::UnknownModel,
        Some(408 | 409 | 425 | 500..) => FailureKind::Server,
        // Groq's way to say that the model wrote a malformed call, which another try may not.
        _ if says(&["tool_use_failed"]) => FailureKind::Server,
        Some(300..) => FailureKind::Invalid,
        _ if says(&["invalid_request", "invalid_prompt", "invalid_argument", "invalid-argument", "invalid params"]) => {
            FailureKind::Invalid
        }
        _ if words.contains("invalid 'input[") => FailureKind::Invalid,
        _ => FailureKind::Server,
    }
}

#[cfg(test)]
mod tests;
