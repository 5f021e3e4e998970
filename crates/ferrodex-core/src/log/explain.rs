//! Explains one request in plain sentences, for `ferrodex why` and the dashboard's request page.

use ferrodex_wire::failure::FailureKind;
use serde::Serialize;

use super::cache_miss::{CacheMiss, CacheMissCause};
use super::record::{IncompleteReason, LogRecord, LoggedError, NoRetryReason, Outcome, SendReason, SendRecord};
use super::usage::Totals;
use crate::display::{self, millis};
use crate::model_id::NATIVE;
use crate::thread::short_id;

/// Of a request with more sends than this, only the first ones and the last are described.
const MAX_DESCRIBED_SENDS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub sentences: Vec<String>,
    /// The one command that helps most, if any does. It is safe to paste into a shell.
    pub command: Option<String>,
}

pub fn explain(record: &LogRecord) -> Explanation {
    let mut sentences = vec![outcome(record)];
    sentences.extend(routing(record));
    sentences.extend(sends(record));
    sentences.extend(record.withheld.map(|reason| format!("{}.", reason.description())));
    let losses = record.loss_descriptions();
    if !losses.is_empty() {
        sentences.push(format!("ferrodex left out or mended: {}.", losses.join("; ")));
    }
    sentences.extend(timing(record));
    sentences.extend(spending(record));
    sentences.extend(record.cache_miss.as_ref().map(cache_miss));
    Explanation { sentences, command: command(record) }
}

fn outcome(record: &LogRecord) -> String {
    let subject = match &record.side_call {
        Some(call) => format!("This {} call, which ferrodex made for another request,", call.kind),
        None => format!("The request for `{}`", record.requested_model),
    };
    let ending = match (record.outcome, record.incomplete_reason, &record.error) {
        (_, _, Some(error)) => return format!("{subject} failed: {}", quoted(error)),
        (Outcome::Completed, ..) => "was answered",
        (Outcome::Cancelled, ..) => "was cancelled, because the client hung up or ferrodex was stopped",
        (Outcome::Failed, ..) => "failed",
        (_, Some(IncompleteReason::OutputLimit), _) => "got an answer that the output limit cut off",
        (_, Some(IncompleteReason::ContentFilter), _) => "got an answer that the provider's content filter stopped",
        (_, Some(IncompleteReason::Interrupted), _) => "was interrupted by the client",
        (Outcome::Incomplete, ..) => "got an answer that ended early",
    };
    format!("{subject} {ending}.")
}

/// The kind of an error and its words, as the end of a sentence.
fn quoted(error: &LoggedError) -> String {
    let words = error.message.trim();
    let full_stop = if words.ends_with(['.', '!', '?']) { "" } else { "." };
    format!("{}, \"{words}\"{full_stop}", error.title())
}

fn routing(record: &LogRecord) -> Vec<String> {
    let mut sentences = Vec::new();
    for rule in &record.rules {
        sentences.push(format!("The rule `{rule}` changed where it went."));
    }
    for skipped in &record.skipped {
        sentences.push(format!("`{}` was skipped: {}", skipped.target, quoted(&skipped.cause)));
    }
    sentences.push(match (record.sends.first(), &record.combo) {
        (None, _) => "Nothing was sent to a provider.".to_owned(),
        (Some(first), Some(combo)) => format!("The combo `{combo}` chose {}.", peer(first)),
        (Some(first), None) => format!("It went to {}.", peer(first)),
    });
    sentences
}

fn peer(send: &SendRecord) -> String {
    let key = send.key.as_ref().map(|key| format!(" with the key `{key}`")).unwrap_or_default();
    format!("`{}/{}`{key}", send.provider, send.model)
}

/// A lone send needs no sentence, since the request's own outcome is its outcome.
fn sends(record: &LogRecord) -> Vec<String> {
    let count = record.sends.len();
    if count < 2 {
        return Vec::new();
    }
    let mut sentences = Vec::new();
    for (send, number) in record.sends.iter().zip(1..) {
        if number >= MAX_DESCRIBED_SENDS && number < count {
            continue;
        }
        let result = match (&send.error, send.outcome) {
            (Some(error), _) => format!("failed: {}", quoted(error)),
            (None, Outcome::Cancelled) => "was cut short.".to_owned(),
            (None, Outcome::Failed) => "failed.".to_owned(),
            (None, Outcome::Completed | Outcome::Incomplete) => "was answered.".to_owned(),
        };
        sentences.push(match send.reason {
            SendReason::First => format!("Send {number} {result}"),
            reason => format!("{}, send {number} to {} {result}", reason.description(), peer(send)),
        });
    }
    sentences
}

fn timing(record: &LogRecord) -> Option<String> {
    let (last, earlier) = record.sends.split_last()?;
    let before_sending = record.added_micros / 1000;
    let in_earlier_sends: u64 = earlier.iter().filter_map(|send| send.duration_ms).sum();
    let first_output = record.first_output_ms.filter(|time| *time >= last.at_ms);
    let output_began = first_output.unwrap_or(record.duration_ms);
    let parts = [
        (before_sending, "before the first send"),
        (in_earlier_sends, "in earlier sends"),
        (last.at_ms.saturating_sub(before_sending + in_earlier_sends), "between sends"),
        (output_began.saturating_sub(last.at_ms), "waiting for the provider"),
        (record.duration_ms.saturating_sub(output_began), "receiving the answer"),
    ];
    // Parts under a twentieth of the whole explain nothing.
    let large_parts = parts.into_iter().filter(|(time, _)| *time > record.duration_ms / 20);
    let parts: Vec<String> = large_parts.map(|(time, part)| format!("{} {part}", millis(time))).collect();
    let separator = if parts.is_empty() { "" } else { ": " };
    Some(format!("It took {}{separator}{}.", millis(record.duration_ms), parts.join(", ")))
}

fn spending(record: &LogRecord) -> Option<String> {
    record.usage?;
    let Totals { input, cached, output, .. } = Totals::of(record);
    let [input, cached, output] = [input, cached, output].map(display::number);
    let cost = match (record.cost, &record.plan) {
        (Some(cost), _) => format!("cost {}", display::dollars(cost)),
        (None, Some(_)) => "your ChatGPT plan paid".to_owned(),
        (None, None) => "its price is not known".to_owned(),
    };
    let about = if record.usage_estimated { "about " } else { "" };
    Some(format!(
        "It used {about}{input} tokens of input ({cached} from the cache) and {output} of output, and {cost}."
    ))
}

fn cache_miss(miss: &CacheMiss) -> String {
    let cost = miss.cost.filter(|cost| *cost > 0.0);
    let cost = cost.map(|cost| format!(" That cost {} more than a hit.", display::dollars(cost))).unwrap_or_default();
    format!("{} tokens missed the prompt cache: {}.{cost}", display::number(miss.tokens), miss.detail)
}

fn command(record: &LogRecord) -> Option<String> {
    let thread = shell_word(short_id(&record.thread), "THREAD");
    if let Some(error) = &record.error {
        return command_after_failure(record, error, thread);
    }
    let provider = shell_word(record.provider.as_deref()?, "PROVIDER");
    if record.recovery_kinds.iter().any(|reason| reason.is_repair()) && !record.thread.is_empty() {
        Some(format!("ferrodex custody show {thread}"))
    } else if !record.skipped.is_empty() || record.recovery_kinds.contains(&SendReason::NextTarget) {
        Some("ferrodex status".to_owned())
    } else if record.cache_miss.as_ref().is_some_and(|miss| miss.cause != CacheMissCause::Model) {
        Some(format!("ferrodex usage --thread {thread}"))
    } else if Totals::of(record).unpriced > 0 {
        let model = shell_word(record.model.as_deref()?, "MODEL");
        Some(format!("ferrodex models set-price {provider}/{model} --input USD --output USD"))
    } else {
        None
    }
}

fn command_after_failure(record: &LogRecord, error: &LoggedError, thread: &str) -> Option<String> {
    let Some(provider) = record.provider.as_deref().map(|name| shell_word(name, "PROVIDER")) else {
        return Some(match error.kind {
            FailureKind::Quota => "ferrodex usage --since today".to_owned(),
            _ if error.kind.is_transient() || error.kind == FailureKind::PlanLimit => "ferrodex status".to_owned(),
            _ => format!("ferrodex route {}", shell_word(&record.requested_model, "MODEL")),
        });
    };
    Some(match error.kind {
        _ if record.withheld == Some(NoRetryReason::BudgetSpent) => "ferrodex config set sendBudget 16".to_owned(),
        FailureKind::Auth if provider == NATIVE && record.plan.is_some() => "codex login".to_owned(),
        FailureKind::Auth | FailureKind::Server | FailureKind::Unreachable | FailureKind::Cut => {
            format!("ferrodex provider test {provider}")
        }
        FailureKind::Quota => format!("ferrodex provider balance {provider}"),
        FailureKind::PlanLimit | FailureKind::RateLimited => "ferrodex config set waitForLimitMs 21600000".to_owned(),
        FailureKind::UnknownModel => format!("ferrodex models list --provider {provider}"),
        FailureKind::Stalled => "ferrodex config set stallTimeoutSec 900".to_owned(),
        FailureKind::Rejected | FailureKind::Invalid | FailureKind::Unknown if record.thread.is_empty() => {
            "ferrodex capture --next 1".to_owned()
        }
        FailureKind::Rejected | FailureKind::Invalid | FailureKind::Unknown => {
            format!("ferrodex capture --thread {thread}")
        }
        // The client compacts or retries by itself, or the user has to reword the message.
        FailureKind::Overflow
        | FailureKind::Policy
        | FailureKind::UnknownContinuation
        | FailureKind::SocketUnusable => {
            return None;
        }
    })
}

/// Clients choose ids, and the user will paste the command into a shell.
fn shell_word<'a>(text: &'a str, placeholder: &'a str) -> &'a str {
    if display::is_shell_word(text) { text } else { placeholder }
}
