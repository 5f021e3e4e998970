//! The plain words for what the log and the ledger hold, so that the terminal and the dashboard say the same.

use ferrodex_wire::failure::FailureKind;
use jiff::Timestamp;

use crate::access::Spending;
use crate::custody::ledger::{Mark, Scope, Slot};
use crate::health::{Cooldown, HealthReport, HealthState};
use crate::log::record::{LogRecord, LoggedError, NoRetryReason, Outcome, SendReason, Transport};
use crate::log::usage::{Totals, Window};

/// What stands for a figure that does not exist.
pub const NONE: &str = "–";

/// `1 request`, `1,200 requests`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `1,234,567`.
pub fn number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// `950`, `12.3k`, `1.2M`.
pub fn brief(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", number as f64 / 1e6),
        _ => format!("{:.1}B", number as f64 / 1e9),
    }
}

/// Only what is free shows as zero.
pub fn dollars(amount: f64) -> String {
    match amount {
        0.0 => "$0.00".to_owned(),
        ..0.0001 => "<$0.0001".to_owned(),
        ..0.1 => format!("${amount:.4}"),
        _ => {
            let cents = (amount * 100.0).round() as u64;
            format!("${}.{:02}", number(cents / 100), cents % 100)
        }
    }
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or_else(|| NONE.to_owned(), |share| format!("{:.0}%", share * 100.0))
}

/// `840 ms`, `12.3 s`, `4 min 5 s`.
pub fn millis(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..60_000 => format!("{:.1} s", millis as f64 / 1e3),
        _ => format!("{} min {} s", millis / 60_000, millis / 1000 % 60),
    }
}

/// `5 min ago`, `in 2 h 10 min`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let minutes = time.duration_since(now).as_mins().unsigned_abs();
    let span = match minutes {
        0 if time <= now => return "just now".to_owned(),
        0 => "under a minute".to_owned(),
        1..60 => format!("{minutes} min"),
        60..1440 => format!("{} h {} min", minutes / 60, minutes % 60),
        _ => format!("{} d {} h", minutes / 1440, minutes / 60 % 24),
    };
    if time <= now { format!("{span} ago") } else { format!("in {span}") }
}

impl Totals {
    /// An amount, `unknown` or `plan`. An amount that leaves out an unknown cost says so.
    pub fn cost_words(&self) -> String {
        match (self.priced, self.unpriced, self.on_plan) {
            (0, 0, 0) => NONE.to_owned(),
            (0, 0, _) => "plan".to_owned(),
            (0, _, _) => "unknown".to_owned(),
            _ => at_least(self.dollars, self.unpriced),
        }
    }

    pub fn token_words(&self) -> String {
        let [input, cached, output, reasoning] = [self.input, self.cached, self.output, self.reasoning].map(number);
        format!("{input} in ({cached} cached), {output} out ({reasoning} reasoning)")
    }
}

impl Window {
    pub fn name(&self) -> String {
        match self.minutes {
            10_080 => "Weekly limit".to_owned(),
            minutes if minutes % 1440 == 0 => format!("{}-day limit", minutes / 1440),
            minutes if minutes % 60 == 0 => format!("{}-hour limit", minutes / 60),
            minutes => format!("{minutes}-minute limit"),
        }
    }

    pub fn words(&self, now: Timestamp) -> String {
        let used = format!("{:.0}% used", self.used_percent);
        match self.resets_at.map(|reset| relative(reset, now)) {
            Some(when) if self.has_reset(now) => format!("reset {when}"),
            Some(when) => format!("{used}, resets {when}"),
            None => used,
        }
    }
}

impl LogRecord {
    /// `provider/model` of the last send, or the id that was asked for if nothing was sent.
    pub fn target(&self) -> String {
        match (&self.provider, &self.model) {
            (Some(provider), Some(model)) => format!("{provider}/{model}"),
            _ => self.requested_model.clone(),
        }
    }

    /// Why it failed or took more than one send, in a few words. Empty for a plain request.
    pub fn summary(&self) -> String {
        let mut notes: Vec<&str> = self.recovery_kinds.iter().map(|reason| reason.label()).collect();
        notes.dedup();
        notes.extend(self.error.as_ref().map(LoggedError::label));
        notes.join(", ")
    }

    /// What the last send dropped or changed, each with its count.
    pub fn loss_words(&self) -> Vec<String> {
        let times = |count: usize| if count == 1 { String::new() } else { format!(" (×{count})") };
        self.losses.iter().map(|loss| format!("{}{}", loss.what, times(loss.count))).collect()
    }
}

impl HealthReport {
    /// `healthy`, `failing`, or `resting` with each model and when it is back.
    pub fn state_words(&self, now: Timestamp) -> String {
        let back =
            |rest: &Cooldown| format!("{} back {}", rest.model.as_deref().unwrap_or("all"), relative(rest.until, now));
        match self.state {
            HealthState::Healthy => "healthy".to_owned(),
            HealthState::Failing => "failing".to_owned(),
            HealthState::OnCooldown => {
                format!("resting ({})", self.cooldowns.iter().map(back).collect::<Vec<_>>().join(", "))
            }
        }
    }

    /// `rate limited (429) 5 min ago: Slow down.`
    pub fn error_words(&self, now: Timestamp) -> String {
        let words =
            |(error, at): (&LoggedError, _)| format!("{} {}: {}", error.title(), relative(at, now), error.message);
        self.last_error.as_ref().zip(self.last_failure_at).map_or_else(|| NONE.to_owned(), words)
    }
}

impl Cooldown {
    /// `m on key #2: rate limited (429), back in 5 min`.
    pub fn words(&self, key: Option<&str>, now: Timestamp) -> String {
        let key = key.map(|key| format!(" on key {key}")).unwrap_or_default();
        let model = self.model.as_deref().unwrap_or("Every model");
        format!("{model}{key}: {}, back {}", self.cause.title(), relative(self.until, now))
    }
}

impl Spending {
    pub fn today_words(&self) -> String {
        at_least(self.spent_today, self.unpriced_today)
    }

    pub fn month_words(&self) -> String {
        at_least(self.spent_this_month, self.unpriced_this_month)
    }
}

fn at_least(known: f64, unpriced: u64) -> String {
    format!("{}{}", dollars(known), if unpriced == 0 { "" } else { " + unknown" })
}

impl Outcome {
    /// As it is serialised.
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::Websocket => "WebSocket",
        }
    }
}

impl SendReason {
    pub fn label(self) -> &'static str {
        self.texts().0
    }

    pub fn words(self) -> &'static str {
        self.texts().1
    }

    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::First => ("first send", "Sent as asked"),
            Self::OpaqueBlobRejection => ("repaired", "Sent again without the encrypted content that was rejected"),
            Self::HistoryItemRejection => ("repaired", "Sent again with the rejected item turned into a note"),
            Self::TransportFallback => ("fell back to HTTP", "Sent again over HTTP, since the WebSocket failed"),
            Self::ContinuationLost => {
                ("resent in full", "Sent again with the whole history, which the upstream had lost")
            }
            Self::CompactionShrunk => ("shortened", "Sent again with less history, so that the compaction fits"),
            Self::LimitLowered => ("lower limit", "Sent again with an output limit that the model takes"),
            Self::EffortRefused => ("no effort", "Sent again with no effort, since the model cannot reason"),
            Self::Unknown => ("sent again", "Sent again, for a reason that only a later version of ferrodex knows"),
            Self::NextKey => ("next key", "Sent again with another key"),
            Self::NextTarget => ("failed over", "Sent to the next target"),
            Self::CooldownOver => ("waited", "Sent again once a resting target was back"),
            Self::RateLimitRetry => ("waited", "Sent again after waiting out a rate limit"),
            Self::TransientRetry => ("retried", "Sent again after a passing fault"),
            Self::EmptyCompletion => ("retried", "Sent again, since the reply was empty"),
        }
    }
}

impl NoRetryReason {
    pub fn words(self) -> &'static str {
        match self {
            Self::OutputSent => "Not sent again, since output had already reached the client",
            Self::BudgetSpent => "Not sent again, since the request had used up its sendBudget",
            Self::AlreadyRepaired => "Not sent again, since a request is repaired only once",
            Self::NothingToRepair => "Not sent again, since nothing was found to repair",
            Self::Unknown => "Not sent again, for a reason that only a later version of ferrodex knows",
        }
    }
}

impl LoggedError {
    pub fn label(&self) -> &'static str {
        match self.kind {
            FailureKind::Rejected => "history rejected",
            FailureKind::Overflow => "too large",
            FailureKind::UnknownContinuation => "continuation unknown",
            FailureKind::Auth => "not authorised",
            FailureKind::Quota => "out of credit",
            FailureKind::PlanLimit => "plan limit reached",
            FailureKind::RateLimited => "rate limited",
            FailureKind::UnknownModel => "unknown model",
            FailureKind::Policy => "refused by policy",
            FailureKind::Invalid => "invalid request",
            FailureKind::Server => "server error",
            FailureKind::Unreachable => "unreachable",
            FailureKind::SocketUnusable => "WebSocket unusable",
            FailureKind::Cut => "reply cut off",
            FailureKind::Stalled => "stalled",
            FailureKind::Unknown => "failed",
        }
    }

    /// `rate limited (429)`.
    pub fn title(&self) -> String {
        self.status.map_or_else(|| self.label().to_owned(), |status| format!("{} ({status})", self.label()))
    }
}

impl Slot {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Part => "message part",
            Self::Argument => "call argument",
            Self::Reasoning => "reasoning item",
            Self::Compaction => "compaction",
            Self::Signature => "signature",
            Self::Item => "history item",
        }
    }
}

impl Mark {
    /// Where and for how long the mark holds.
    pub fn words(&self, now: Timestamp) -> String {
        let scope = match self.scope {
            Scope::Everywhere => "held back in every thread",
            Scope::Thread(_) => "held back in its thread, as a suspect",
            Scope::Content(_) => "sent as a note in its thread",
        };
        match self.expires_at {
            None => scope.to_owned(),
            Some(lapses) if lapses <= now => format!("the mark lapsed {}", relative(lapses, now)),
            Some(lapses) => format!("{scope}; tried again {}", relative(lapses, now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_that_is_unknown_or_tiny_never_reads_as_zero() {
        let words = |dollars, priced, unpriced, on_plan| {
            Totals { dollars, priced, unpriced, on_plan, ..Totals::default() }.cost_words()
        };
        assert_eq!(words(0.0, 0, 1, 1), "unknown");
        assert_eq!(words(0.0, 0, 0, 1), "plan");
        assert_eq!(words(1234.567, 1, 1, 0), "$1,234.57 + unknown");
        assert_eq!(words(0.000_01, 1, 0, 0), "<$0.0001");
        assert_eq!(words(0.0, 1, 0, 0), "$0.00");
    }

    #[test]
    fn figures_round_into_the_next_unit() {
        assert_eq!([999, 1000, 999_949, 999_950].map(brief), ["999", "1.0k", "999.9k", "1.0M"]);
        assert_eq!(number(1_002_003), "1,002,003");
    }
}
