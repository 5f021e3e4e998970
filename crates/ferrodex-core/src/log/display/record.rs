//! Formats the fields of a log record.

use ferrodex_wire::failure::FailureKind;

use crate::log::record::{LogRecord, LoggedError, NoRetryReason, Outcome, SendReason, Transport};

impl LogRecord {
    /// Returns the `provider/model` of the last send, or the requested model id if nothing was sent.
    pub fn target(&self) -> String {
        match (&self.provider, &self.model) {
            (Some(provider), Some(model)) => format!("{provider}/{model}"),
            _ => self.requested_model.clone(),
        }
    }

    /// Says in a few words which side call the request was, and why it failed or took more than one send. The text may be empty.
    pub fn summary(&self) -> String {
        let mut labels: Vec<&str> = self.recovery_kinds.iter().map(|reason| reason.label()).collect();
        labels.dedup();
        labels.splice(0..0, self.side_call.as_ref().map(|call| call.kind.as_str()));
        labels.extend(self.error.as_ref().map(LoggedError::label));
        labels.join(", ")
    }

    /// Lists what was dropped or changed in the last send and its reply, with a count for whatever happened more than once.
    pub fn loss_descriptions(&self) -> Vec<String> {
        let times = |count: usize| if count == 1 { String::new() } else { format!(" (×{count})") };
        let losses = self.losses.iter().map(|loss| format!("{}{}", loss.what, times(loss.count)));
        losses.chain(self.reply_fixes.iter().map(|fix| format!("reply fixed by `{fix}`"))).collect()
    }
}

impl Outcome {
    /// Returns the name under which the outcome is serialised.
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
    /// Returns a label of a few words, for a table.
    pub fn label(self) -> &'static str {
        match self {
            Self::First => "first send",
            Self::OpaqueBlobRejection => "repaired",
            Self::HistoryItemRejection => "repaired",
            Self::Rescue => "rescued",
            Self::RestoreRefused => "still refused",
            Self::CompactionRestored => "more history",
            Self::TransportFallback => "fell back to HTTP",
            Self::ContinuationLost => "resent in full",
            Self::CompactionShrunk => "split",
            Self::CompactionPiece => "next piece",
            Self::CompactionWithoutTools => "no tools",
            Self::LimitLowered => "lower limit",
            Self::EffortRefused => "no effort",
            Self::FormRefused => "other form",
            Self::Unknown => "sent again",
            Self::AfterSearch => "searched",
            Self::NextKey => "next key",
            Self::NextTarget => "failed over",
            Self::LimitEnded | Self::CooldownOver => "waited",
            Self::RateLimitRetry => "waited",
            Self::TransientRetry => "retried",
            Self::EmptyCompletion | Self::OneOffRetry | Self::CredentialRenewed => "retried",
        }
    }

    /// Returns a sentence that explains the send.
    pub fn description(self) -> &'static str {
        match self {
            Self::First => "Sent as asked",
            Self::OpaqueBlobRejection => "Sent again without the encrypted content that was rejected",
            Self::HistoryItemRejection => "Sent again with the rejected item turned into a note",
            Self::Rescue => "Sent again in a plainer form, since the provider refused it",
            Self::RestoreRefused => "Sent again without what the provider still refuses",
            Self::CompactionRestored => "Sent again with more of the history, so that the summary lacks less",
            Self::TransportFallback => "Sent again over HTTP, since the WebSocket failed",
            Self::ContinuationLost => "Sent again with the whole history, which the upstream had lost",
            Self::CompactionShrunk => "Sent again with a smaller piece of the history, so that the compaction fits",
            Self::CompactionPiece => "Sent with the next piece of the history, and the summary so far",
            Self::CompactionWithoutTools => {
                "Sent again with no tools, since the model called one in place of a summary"
            }
            Self::LimitLowered => "Sent again with an output limit that the model takes",
            Self::EffortRefused => "Sent again with no effort, since the model cannot reason",
            Self::FormRefused => "Sent again in the form that the error asked for",
            Self::Unknown => "Sent again, for a reason that only a later version of ferrodex knows",
            Self::AfterSearch => "Sent with the results of the model's search",
            Self::NextKey => "Sent again with another key",
            Self::NextTarget => "Sent to the next target",
            Self::CooldownOver => "Sent again once a target's cooldown had ended",
            Self::RateLimitRetry => "Sent again after waiting out a rate limit",
            Self::TransientRetry => "Sent again after a temporary failure",
            Self::LimitEnded => "Sent once the limit had ended",
            Self::CredentialRenewed => "Sent again, with a new token",
            Self::OneOffRetry => "Sent again, since the fault was that of one send",
            Self::EmptyCompletion => "Sent again, since the reply was empty",
        }
    }
}

impl NoRetryReason {
    /// Returns a sentence that explains why there was no further send.
    pub fn description(self) -> &'static str {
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
    /// Names the kind of failure in a few words.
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

    /// Returns the label with the HTTP status, if there is one: `rate limited (429)`.
    pub fn title(&self) -> String {
        self.status.map_or_else(|| self.label().to_owned(), |status| format!("{} ({status})", self.label()))
    }
}
