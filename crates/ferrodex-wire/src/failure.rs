//! Turns every way in which a send can fail into a [`Failure`]. No other module reads an upstream's error JSON.
//!
//! `envelope` parses the error body, and `classify` decides what it means, with the help of `phrases`, `rejection` and
//! `delay`. An error may quote the request, so [`Failure::for_request`] classifies it again without the
//! conversation text that `quotes` finds in it.

mod classify;
mod delay;
mod envelope;
mod hints;
mod phrases;
mod quotes;
mod rejection;

use std::time::Duration;

use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::Json;
use crate::model::request::Request;
use classify::Classification;
pub(crate) use delay::parse_duration;
use envelope::ErrorDetails;
pub use hints::{LimitFix, Mention};
use quotes::{Author, SharedPhrases};
pub use rejection::{Rejection, RejectionKind, RejectionReference};

/// The WebSocket close code for a message that is too large for its receiver.
const CLOSE_MESSAGE_TOO_BIG: u16 = 1009;
/// A shorter secret could be a part of an ordinary word, so it is replaced only where it is a whole word.
const MIN_SECRET_BYTES: usize = 6;
const NOT_BEGUN: &str = "request_not_begun";
/// Stands in for a secret.
const REDACTED: &str = "[redacted]";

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
    /// This field is public only so that other crates can write `..Failure::new(..)`.
    pub evidence: FailureEvidence,
}

/// What the classifier keeps of an upstream's error for its own later use.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FailureEvidence(Evidence);

#[derive(Debug, Clone, Default, PartialEq)]
enum Evidence {
    /// ferrodex reports the failure itself.
    #[default]
    None,
    /// The error has not been compared with its request yet.
    Unchecked(Box<UpstreamError>),
    /// The error has been compared with its request, and the upstream itself wrote this part of the message.
    Checked(Box<str>),
}

/// An upstream's error as it arrived.
#[derive(Debug, Clone, PartialEq)]
struct UpstreamError {
    delivery: ErrorDelivery,
    innermost: ErrorDetails,
    /// The layers that hold the next one in their message, from the outside in.
    wrappers: Vec<ErrorDetails>,
}

/// How an error arrived, with what that says apart from the body.
#[derive(Debug, Clone, Copy, PartialEq)]
enum ErrorDelivery {
    Http { status: u16, retry_after: Option<Duration>, forbids_retry: bool },
    Payload,
    Close { code: u16 },
}

/// The result of [`Failure::for_request`].
#[derive(Debug, Clone)]
pub struct ClassifiedFailure {
    /// Its message is complete, for the client.
    pub failure: Failure,
    /// The message without conversation text, for the log.
    pub log_message: String,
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
            evidence: FailureEvidence::default(),
        }
    }

    /// Reads an HTTP reply with a status other than success.
    pub fn from_http(status: u16, headers: &HeaderMap, body: &[u8], now: jiff::Timestamp) -> Self {
        let retry_after = delay::from_headers(headers, now);
        let forbids_retry = headers.get("x-should-retry").is_some_and(|value| value == "false");
        // AWS gives a limit on the account the status 400, and names it only in this header.
        let is_aws_limit =
            headers.get("x-amzn-errortype").is_some_and(|name| name.as_bytes().starts_with(b"ServiceQuota"));
        let status = if is_aws_limit { 429 } else { status };
        Self::read(ErrorDelivery::Http { status, retry_after, forbids_retry }, body)
    }

    /// The failure that an event or a socket message reports, if it reports one.
    pub fn in_event(event: Json<'_>) -> Option<Self> {
        envelope::is_error(event).then(|| Self::from_payload(event.bytes()))
    }

    /// Reads a payload that is known to be an error, or that is not JSON at all.
    pub fn from_payload(payload: &[u8]) -> Self {
        Self::read(ErrorDelivery::Payload, payload)
    }

    /// Reads a WebSocket close frame that arrived before the response was complete.
    pub fn from_close(code: u16, reason: &str) -> Self {
        Self::read(ErrorDelivery::Close { code }, reason.as_bytes())
    }

    fn read(delivery: ErrorDelivery, body: &[u8]) -> Self {
        let (mut innermost, mut wrappers) = ErrorDetails::read(body);
        if let ErrorDelivery::Http { status, .. } = delivery {
            for layer in wrappers.iter_mut().chain([&mut innermost]) {
                layer.status = Some(status);
            }
        }
        let failure = Self::from_layer(delivery, &innermost, classify::classify(&innermost, &innermost.message));
        let error = UpstreamError { delivery, innermost, wrappers };
        Self { evidence: FailureEvidence(Evidence::Unchecked(Box::new(error))), ..failure }
    }

    /// Combines one layer of an error body, its classification and the way in which the error arrived.
    fn from_layer(delivery: ErrorDelivery, layer: &ErrorDetails, classification: Classification) -> Self {
        let message = match layer.status {
            _ if !layer.message.is_empty() => layer.message.clone(),
            Some(status) => format!("HTTP {status} with no message"),
            None => "an error with no message".to_owned(),
        };
        let mut failure = Self {
            from_upstream: true,
            status: layer.status,
            code: layer.codes.first().cloned(),
            retry_after: classification.retry_after,
            rejection: classification.rejection,
            fields: layer.fields.clone(),
            ..Self::new(classification.kind, message)
        };
        let close_message =
            |code: u16| format!("the socket was closed with code {code} {}", layer.message).trim_end().to_owned();
        match delivery {
            ErrorDelivery::Http { status, retry_after, forbids_retry } => {
                failure.retry_after = retry_after.or(failure.retry_after).max(layer.least_delay);
                // A balance does not come back by itself, so this is a limit on the spending in flight.
                if status == 402 && retry_after.is_some() {
                    failure.kind = FailureKind::RateLimited;
                }
                if failure.kind == FailureKind::Server && forbids_retry {
                    failure.kind = FailureKind::Invalid;
                }
                if (300..400).contains(&status) {
                    failure.message =
                        format!("HTTP {status}: a redirect, which ferrodex does not follow; correct `baseUrl`");
                }
            }
            ErrorDelivery::Close { code: CLOSE_MESSAGE_TOO_BIG } => {
                failure.kind = FailureKind::SocketUnusable;
                failure.message = close_message(CLOSE_MESSAGE_TOO_BIG);
            }
            ErrorDelivery::Close { code } if failure.kind == FailureKind::Server => {
                failure.kind = FailureKind::Cut;
                failure.message = close_message(code);
            }
            ErrorDelivery::Close { .. } | ErrorDelivery::Payload => {}
        }
        failure
    }

    /// The message without its quotes of the request, once [`Self::for_request`] has found them.
    fn unquoted_message(&self) -> &str {
        match &self.evidence.0 {
            Evidence::Checked(message) => message,
            Evidence::None | Evidence::Unchecked(_) => &self.message,
        }
    }

    /// Classifies the failure again without what it quotes from `request`, so that conversation text decides nothing.
    /// Call [`Self::redact`] first. This takes time in proportion to the request, so it must not run on an event thread.
    /// It starts again from the upstream's error, so it overwrites earlier changes to any field but `message`.
    ///
    /// A failure that has been through here already keeps its classification, and only gets a log message.
    pub fn for_request(self, request: &Request) -> ClassifiedFailure {
        if !self.from_upstream {
            return ClassifiedFailure { log_message: self.message.clone(), failure: self };
        }
        let message = envelope::capped(&self.message);
        let Evidence::Unchecked(error) = &self.evidence.0 else {
            let log_message = SharedPhrases::find(&[&message], request).log_message(&message);
            return ClassifiedFailure { failure: self, log_message };
        };

        let mut messages = vec![message.as_str(), &error.innermost.message];
        messages.extend(error.wrappers.iter().map(|wrapper| wrapper.message.as_str()));
        let shared = SharedPhrases::find(&messages, request);

        // If the JSON in a wrapper's message is only a quote, that wrapper is the real error.
        let quoting_wrapper = error.wrappers.iter().find(|wrapper| {
            wrapper.nested.as_ref().is_some_and(|bytes| !shared.attribute(&wrapper.message).has_upstream_word(bytes))
        });
        let layer = quoting_wrapper.unwrap_or(&error.innermost);
        let attributed = shared.attribute(&layer.message);
        let certain = attributed.keeping(Author::Upstream);
        let possible = attributed.keeping(Author::Either);
        let classification = classify::classify_with_doubt(layer, &certain, &possible, request);

        let mut failure = Self::from_layer(error.delivery, layer, classification);
        failure.evidence = FailureEvidence(Evidence::Checked(certain.into()));
        let log_message = match quoting_wrapper {
            Some(wrapper) => shared.log_message(&wrapper.message),
            None => {
                failure.message = self.message;
                shared.log_message(&message)
            }
        };
        ClassifiedFailure { failure, log_message }
    }

    /// The failure of a request that an HTTP/2 server turned away before it began, as when it closes a connection.
    pub fn not_begun() -> Self {
        let message = "the server closed the connection before it began the request";
        Self { code: Some(NOT_BEGUN.to_owned()), ..Self::new(FailureKind::Cut, message) }
    }

    /// The failure of a reply in which the arguments of a call broke off, or are not JSON.
    pub fn malformed_call() -> Self {
        let message =
            "the model wrote a tool call whose arguments are not complete JSON, so no call was run; ask again";
        Self { code: Some("malformed_function_call".to_owned()), ..Self::new(FailureKind::Server, message) }
    }

    /// Whether only this one send went wrong, which says nothing about the next: the model wrote a malformed call, or
    /// the server [never began](Self::not_begun).
    pub fn is_one_off(&self) -> bool {
        let Some(code) = &self.code else { return false };
        match self.kind {
            FailureKind::Server => phrases::Meaning::MalformedCall.is_in(&code.to_lowercase()),
            FailureKind::Cut => code == NOT_BEGUN && !self.from_upstream,
            _ => false,
        }
    }

    /// When a ChatGPT plan's usage limit resets.
    pub fn resets_at(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.fields.get("resets_at")?.as_i64()?).ok()
    }

    /// Replaces each of `secrets` wherever the upstream repeated it.
    pub fn redact<'a>(&mut self, secrets: impl IntoIterator<Item = &'a str>) {
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            self.message = redacted(&self.message, secret);
            if self.code.as_ref().is_some_and(|code| has_secret(code, secret)) {
                self.code = None;
            }
            envelope::remove_fields_with(secret, &mut self.fields);
            match &mut self.evidence.0 {
                Evidence::None => {}
                Evidence::Unchecked(error) => {
                    error.innermost.redact(secret);
                    for wrapper in &mut error.wrappers {
                        wrapper.redact(secret);
                    }
                }
                Evidence::Checked(message) => *message = redacted(message, secret).into(),
            }
        }
    }
}

/// The offsets at which `text` repeats `secret`.
fn secret_offsets<'a>(text: &'a str, secret: &'a str) -> impl Iterator<Item = usize> {
    let is_in_word = |neighbour: Option<char>| neighbour.is_some_and(|c| c.is_alphanumeric() || c == '_');
    text.match_indices(secret).map(|(start, _)| start).filter(move |&start| {
        let is_whole_word =
            !is_in_word(text[..start].chars().next_back()) && !is_in_word(text[start + secret.len()..].chars().next());
        secret.len() >= MIN_SECRET_BYTES || is_whole_word
    })
}

fn has_secret(text: &str, secret: &str) -> bool {
    secret_offsets(text, secret).next().is_some()
}

/// Returns `text` with a mark in place of each occurrence of `secret`, which must not be empty.
pub fn redacted(text: &str, secret: &str) -> String {
    let mut result = String::new();
    let mut copied_until = 0;
    for start in secret_offsets(text, secret) {
        result.push_str(&text[copied_until..start]);
        result.push_str(REDACTED);
        copied_until = start + secret.len();
    }
    result + &text[copied_until..]
}

#[cfg(test)]
mod tests;
