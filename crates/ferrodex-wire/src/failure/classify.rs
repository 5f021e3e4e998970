//! The rules that decide what an upstream's error means.
//!
//! Gateways wrap errors and change their status, so the codes and the message usually count before the status.

use std::time::Duration;

use serde_json::Value;

use super::envelope::ErrorDetails;
use super::phrases::Meaning;
use super::{FailureKind, Rejection, RejectionKind, delay};
use crate::model::request::{Item, ItemKind, Request};

/// What an error means.
pub(super) struct Classification {
    pub(super) kind: FailureKind,
    pub(super) rejection: Option<Rejection>,
    pub(super) retry_after: Option<Duration>,
}

/// Classifies the error that has these `details` and this `message`.
pub(super) fn classify(details: &ErrorDetails, message: &str) -> Classification {
    let text = format!("{} {message}", details.codes.join(" ")).to_lowercase();
    let kind = kind_of(details.status, &text);
    let param = details.fields.get("param").and_then(Value::as_str);

    // A limit, a policy refusal or an outage may name a position or an image too, but neither is at fault.
    let is_outage = match details.status {
        Some(503 | 504 | 529) => true,
        _ if Meaning::Overloaded.is_in(&text) => true,
        Some(500..) => !Meaning::Complaint.is_in(&text),
        _ => false,
    };
    let rejection = Rejection::read(message, &text, param).filter(|rejection| match rejection.kind {
        RejectionKind::Item => is_unspecific(kind) && !is_outage,
        RejectionKind::Image => (is_unspecific(kind) || kind == FailureKind::Overflow) && !is_outage,
        // Gateways put any status on these, and no outage is reported in such words.
        RejectionKind::Parts | RejectionKind::Reasoning => true,
    });

    Classification {
        kind: if rejection.is_some() { FailureKind::Rejected } else { kind },
        rejection,
        retry_after: details.retry_after.or_else(|| delay::from_message(&text)).max(details.least_delay),
    }
}

/// Classifies an error that may quote the conversation. `certain` is the part of its message that the upstream wrote,
/// and `possible` also has the parts that it may have written.
///
/// The doubtful parts count only for the failures that end a thread if they are missed, and only if the rest of the
/// error names no other cause.
pub(super) fn classify_with_doubt(
    details: &ErrorDetails,
    certain: &str,
    possible: &str,
    request: &Request,
) -> Classification {
    let mut strict = classify(details, certain);
    let lenient = classify(details, possible);
    // If the upstream itself named an item, the doubtful parts may say that its image is the only thing at fault.
    if let (Some(named), Some(detailed)) = (&mut strict.rejection, &lenient.rejection)
        && named.kind == RejectionKind::Item
        && named.reference.position.is_some()
        && detailed.kind == RejectionKind::Image
    {
        named.kind = RejectionKind::Image;
    }
    let names_no_cause = is_unspecific(strict.kind) || strict.kind == FailureKind::Rejected;
    let rejects_opaque_value = lenient.kind == FailureKind::Rejected
        && lenient.rejection.as_ref().is_some_and(|rejection| is_of_opaque_value(rejection, request));
    let ends_thread_if_missed =
        rejects_opaque_value || matches!(lenient.kind, FailureKind::Overflow | FailureKind::UnknownContinuation);
    if names_no_cause && ends_thread_if_missed {
        Classification { retry_after: strict.retry_after, ..lenient }
    } else {
        strict
    }
}

/// Whether `rejection` is about an opaque value, by its wording or because it names the id of an item that holds one.
fn is_of_opaque_value(rejection: &Rejection, request: &Request) -> bool {
    let is_named_opaque_item = |item: &Item| {
        matches!(item.kind, ItemKind::Reasoning(_) | ItemKind::Compaction(_))
            && item.id.as_ref().is_some_and(|id| rejection.reference.ids.iter().any(|named| *id == named.as_str()))
    };
    match rejection.kind {
        RejectionKind::Parts | RejectionKind::Reasoning => true,
        RejectionKind::Item => rejection.reference.position.is_none() && request.items.iter().any(is_named_opaque_item),
        RejectionKind::Image => false,
    }
}

/// Whether `kind` is one that an error gets from its status when its message names no known cause.
fn is_unspecific(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::Invalid | FailureKind::UnknownModel | FailureKind::Server)
}

/// `text` is the codes and the message, in lower case. The first rule that applies decides.
fn kind_of(status: Option<u16>, text: &str) -> FailureKind {
    match status {
        _ if Meaning::UnknownContinuation.is_in(text) => FailureKind::UnknownContinuation,
        _ if Meaning::SocketLimit.is_in(text) => FailureKind::SocketUnusable,
        _ if Meaning::PlanLimit.is_in(text) => FailureKind::PlanLimit,
        _ if Meaning::TokenRate.is_in(text) => FailureKind::RateLimited,
        _ if Meaning::Quota.is_in(text) => FailureKind::Quota,
        Some(429) => FailureKind::RateLimited,
        Some(413) if Meaning::RateLimit.is_in(text) => FailureKind::RateLimited,
        _ if Meaning::Overflow.is_in(text) => FailureKind::Overflow,
        Some(413) => FailureKind::Overflow,
        _ if Meaning::Policy.is_in(text) => FailureKind::Policy,
        _ if Meaning::Auth.is_in(text) => FailureKind::Auth,
        _ if Meaning::RateLimit.is_in(text) => FailureKind::RateLimited,
        _ if Meaning::UnknownModel.is_in(text) => FailureKind::UnknownModel,
        _ if Meaning::Overloaded.is_in(text) => FailureKind::Server,
        None | Some(400 | 422 | 500) if compares_input_with_window(text) => FailureKind::Overflow,
        Some(500) if Meaning::UnfitForModel.is_in(text) || Meaning::RolesMustAlternate.is_in(text) => {
            FailureKind::Invalid
        }
        Some(401 | 403) => FailureKind::Auth,
        Some(402) => FailureKind::Quota,
        Some(404) => FailureKind::UnknownModel,
        Some(408 | 409 | 424 | 425 | 500..) => FailureKind::Server,
        _ if Meaning::MalformedCall.is_in(text) => FailureKind::Server,
        Some(300..) => FailureKind::Invalid,
        _ if Meaning::Invalid.is_in(text) => FailureKind::Invalid,
        _ => FailureKind::Server,
    }
}

/// Whether `text` says, in any words, that the tokens of the input are more than some other number.
fn compares_input_with_window(text: &str) -> bool {
    const SMALLEST_WINDOW: u64 = 1024;
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_of_input =
        has_any(&["token", "context"]) && has_any(&["input", "prompt", "context", "conversation", "messages"]);
    let says_too_many =
        has_any(&["exceed", "too l", "too many", "over the", "longer than", "greater than", "not fit", ">"]);
    let is_of_something_else = names_output_limit(text) || has_any(&["budget", "per min", "per day", "quota", "image"]);
    let size_count = numbers_in(text).filter(|number| *number >= SMALLEST_WINDOW).count();
    is_of_input && says_too_many && !is_of_something_else && size_count >= 2
}

/// The whole numbers that stand as words of their own, with or without commas between their thousands.
pub(super) fn numbers_in(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !",_-".contains(c));
    words.filter_map(|word| word.replace(',', "").parse().ok())
}

/// Whether `text`, in lower case, has a wording that gives the failure its kind whatever the status.
pub(super) fn has_known_cause(text: &str) -> bool {
    let any_status = Some(400);
    kind_of(any_status, text) != FailureKind::Invalid
}

/// Whether `text` names the output limit, in any protocol's spelling.
pub(super) fn names_output_limit(text: &str) -> bool {
    Meaning::OutputLimit.is_in(&without_word_breaks(text))
}

/// Gives `max_tokens`, `max tokens` and `maxTokens` one spelling.
pub(super) fn without_word_breaks(text: &str) -> String {
    text.to_lowercase().replace([' ', '_'], "")
}
