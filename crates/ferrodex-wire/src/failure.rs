//! Turns every way in which a send can fail into a [`Failure`]. No other module reads an upstream's error JSON.
//!
//! `envelope` parses the error body, and `classify` decides what it means, with the help of `phrases`, `rejection` and
//! `delay`. `quotes` finds the conversation text that an error quotes.

mod classify;
mod delay;
mod envelope;
mod phrases;
mod quotes;
mod rejection;

use std::time::Duration;

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::Json;
use crate::model::request::Request;
pub(crate) use delay::span;
use envelope::ErrorDetails;
pub use rejection::{Reference, Rejection, RejectionKind};

/// The WebSocket close code for a message that is too large for its receiver.
const CLOSE_MESSAGE_TOO_BIG: u16 = 1009;
/// A shorter secret is a placeholder, and replacing it would damage ordinary words.
const MIN_SECRET_BYTES: usize = 6;

/// Why a send or a turn failed.
#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// The upstream's message, or ferrodex's if `from_upstream` is false.
    pub message: String,
    pub from_upstream: bool,
    /// The HTTP status, or the one that an error frame stated.
    pub status: Option<u16>,
    /// The most specific code, type or reason that the error states.
    pub code: Option<String>,
    /// How long the upstream asks us to wait before the next send.
    pub retry_after: Option<Duration>,
    /// What was rejected, if `kind` is `Rejected`.
    pub rejection: Option<Rejection>,
    /// The upstream's error object, since a client of the same protocol may act on its other fields.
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

/// The cause of a failure. The serialised names are part of the request log.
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
    /// The ChatGPT plan's usage limit is reached until it resets.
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
    /// A failure that ferrodex reports itself.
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

    /// Reads an HTTP reply with a status other than success.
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

    /// Reads a payload that is known to be an error, or that is not JSON at all.
    pub fn from_payload(payload: &[u8]) -> Self {
        Self::classify(None, payload)
    }

    /// Reads a WebSocket close frame that arrived before the response was complete.
    pub fn from_close(code: u16, reason: &str) -> Self {
        let mut failure = Self::from_payload(reason.as_bytes());
        failure.kind = match failure.kind {
            _ if code == CLOSE_MESSAGE_TOO_BIG => FailureKind::SocketUnusable,
            FailureKind::Server => FailureKind::Cut,
            _ => return failure,
        };
        failure.message = format!("the socket was closed with code {code} {reason}").trim_end().to_owned();
        failure
    }

    fn classify(http_status: Option<u16>, body: &[u8]) -> Self {
        let mut details = ErrorDetails::read(body);
        details.status = http_status.or(details.status);
        let classification = classify::classify(&details, &details.message);
        let message = match details.status {
            _ if !details.message.is_empty() => details.message,
            Some(status) => format!("HTTP {status} with no message"),
            None => "an error with no message".to_owned(),
        };
        Self {
            kind: classification.kind,
            message,
            from_upstream: true,
            status: details.status,
            code: details.codes.into_iter().next(),
            retry_after: classification.retry_after,
            rejection: classification.rejection,
            fields: details.fields,
        }
    }

    /// Whether the request was refused only because it set a reasoning effort for a model that cannot reason.
    pub fn refuses_effort(&self) -> bool {
        self.kind == FailureKind::Invalid
            && phrases::contains_any(&self.message.to_lowercase(), phrases::EFFORT_REFUSED)
    }

    /// How to change an output limit of `asked`, if that is the only reason why the request was refused.
    pub fn output_limit_fix(&self, asked: u64) -> Option<LimitFix> {
        if self.kind != FailureKind::Invalid {
            return None;
        }
        classify::output_limit_fix(&self.message, asked)
    }

    /// Reads the failure in the light of the `request` that caused it, since upstreams quote requests in their errors.
    /// This takes time in proportion to the request.
    pub fn for_request(self, request: &Request) -> ClassifiedFailure {
        let log_message =
            if self.from_upstream { quotes::without_echoes(&self.message, request) } else { self.message.clone() };
        ClassifiedFailure { failure: self, log_message }
    }

    /// When a ChatGPT plan's usage limit resets.
    pub fn resets_at(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.fields.get("resets_at")?.as_i64()?).ok()
    }

    /// Replaces each of `secrets` wherever the upstream repeated it.
    pub fn redact<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>) {
        for secret in secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES) {
            self.message = self.message.replace(secret, "[redacted]");
            if self.code.as_ref().is_some_and(|code| code.contains(secret)) {
                self.code = None;
            }
            self.fields.retain(|name, value| !name.contains(secret) && !value.to_string().contains(secret));
        }
    }
}

#[cfg(test)]
mod tests;
