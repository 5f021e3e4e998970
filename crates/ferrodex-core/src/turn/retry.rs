//! What follows a failed send. [`decide`] is the one place where that is chosen, and it changes nothing.
//!
//! To add a recovery, add a [`SendReason`] for the log and a case to [`retry_same_peer`]. If it changes how this
//! one request is sent, also add an [`Adjustment`], and apply that in `prepare`. A change to what a provider is sent
//! that should be remembered belongs in [`crate::rescue`].

use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::rate_limit::RateLimitStatus;
use jiff::Timestamp;

use super::attempt::UnusableReply;
use super::blame::{self, Blame, Penalty};
use super::error::TurnError;
use super::peer::Peer;
use super::selector::PeerId;
use super::summary_pieces::MAX_SHRINKS;
use super::target_state::{Adjustment, Adjustments};
use crate::custody::ledger::LedgerEntry;
use crate::log::record::{LoggedError, NoRetryReason, SendReason, Transport};

/// The first wait under `transientRetryOn5xx`. Each later one is twice as long, up to [`LONGEST_BACKOFF`].
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(400);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);
/// How often one request's output limit is lowered for one target.
const MAX_LOWERED_LIMITS: usize = 3;

/// What a request remembers of its earlier failures, apart from what belongs to one target.
#[derive(Default)]
pub(super) struct RetryState {
    /// It has been sent again without rejected opaque values. That happens once for a request, whatever the target.
    has_repaired: bool,
    /// Each piece of a summary and each round of a search has a send budget of its own, so these sends do not count.
    pub(super) sends_of_earlier_budgets: usize,
    /// How many sends of a compaction were accepted only as tests. Each starts a new send budget too.
    pub(super) compaction_test_count: usize,
    /// These start again from zero at each failover.
    same_peer: SamePeerRetries,
    /// The error of the peer that was last failed over from. The client gets it if no other peer takes the request.
    pub(super) last_error: Option<Box<(PeerId, TurnError)>>,
    /// Why a target was skipped without a send.
    pub(super) skipped: Option<SkipReason>,
}

#[derive(Default)]
struct SamePeerRetries {
    after_rate_limit: u32,
    after_transient_failure: u32,
    after_empty_reply: u32,
    after_one_off: u32,
    after_renewal: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum SkipReason {
    /// No answer from the target could be right. This says why, and what the user can do.
    CannotServe(&'static str),
    /// The provider's queue under `requestPacing` is this long.
    QueueFull(Duration),
}

/// All that [`decide`] may know about a failed send.
pub(super) struct FailedSend<'a> {
    /// Classified without the text that it quotes from the request.
    pub(super) failure: &'a Failure,
    pub(super) logged_error: &'a LoggedError,
    /// Set if the provider reported no error, but its reply was of no use.
    pub(super) unusable_reply: Option<UnusableReply>,
    /// The custody marks that would keep a rejection from happening again. It is empty if none would change the body.
    pub(super) marks: &'a [LedgerEntry],
    /// Set if the failure is a refusal, and a rescue has a plainer form to send for this reason.
    pub(super) plainer_form: Option<SendReason>,
    /// Set if the error says that the account's balance or the context window has room for only this much output.
    pub(super) fitting_output_limit: Option<u64>,
    pub(super) peer: &'a Peer,
    pub(super) transport: Transport,
    /// The send asked a routed model to summarise the history.
    pub(super) is_summary: bool,
    /// The send left out items that the upstream's WebSocket was thought to hold.
    pub(super) is_continuation: bool,
    /// What has been changed for this target so far.
    pub(super) adjustments: &'a Adjustments,
    /// What the provider last reported of this peer's rate limit.
    pub(super) rate_limit: Option<RateLimitStatus>,
    /// The combo's `cooldownMs`.
    pub(super) combo_cooldown: Option<Duration>,
    pub(super) alternatives: Alternatives,
    /// Set if the request may not be sent again at all. See [`why_no_more_sends`].
    pub(super) blocker: Option<NoRetryReason>,
}

/// Where else the request could go.
#[derive(Debug, Clone, Copy)]
pub(super) struct Alternatives {
    pub(super) target_count: usize,
    pub(super) peer_count: usize,
    /// Some other peer, of this target or another, has not failed during this request.
    pub(super) has_untried_peer: bool,
    /// Some other target has a peer that has not failed during this request.
    pub(super) has_untried_target: bool,
}

#[derive(Debug)]
pub(super) struct Decision {
    /// Set if the peer is to blame, and goes on cooldown.
    pub(super) penalty: Option<Penalty>,
    /// The target cannot serve this request with any key.
    pub(super) rules_out_target: bool,
    pub(super) next: NextStep,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NextStep {
    /// Send to the same peer again.
    Retry(Retry),
    /// Send the plainer form to the same peer.
    SendPlainerForm,
    /// Ask the selector for another peer. If it has none, the client gets this failure.
    FailOver,
    /// The client gets this failure. If another send could have helped, this says why none is made.
    GiveUp(Option<NoRetryReason>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Retry {
    pub(super) reason: SendReason,
    /// It applies to this and every later send to the same target.
    pub(super) adjustment: Option<Adjustment>,
    pub(super) delay: Duration,
}

/// Decides who is to blame for a failed send, and what happens next.
///
/// The same peer is tried again if there is a plainer form or something else to change, or if its provider's settings ask for retries.
/// Otherwise the request fails over, if the fault is the peer's and not the request's.
pub(super) fn decide(send: &FailedSend<'_>, state: &RetryState, now: Timestamp) -> Decision {
    if let Some(next) =
        renew_credential(send, state).or_else(|| lower_output_limit(send)).or_else(|| rescue_step(send, state))
    {
        return Decision { penalty: None, rules_out_target: false, next };
    }
    let penalty = blame::penalty(send, now);
    let blame = penalty.as_ref().map(|penalty| penalty.blame);
    // These are nobody's fault, but another target may have a larger context window or a better model.
    let is_beyond_target = send.failure.kind == FailureKind::Overflow || send.unusable_reply.is_some();

    let next = if let Some(reason) = why_no_repair(send, state) {
        NextStep::GiveUp(Some(reason))
    } else if let Some(resend) = retry_same_peer(send, state, blame.is_some()) {
        match send.blocker {
            None => NextStep::Retry(resend),
            Some(blocker) => NextStep::GiveUp(Some(blocker)),
        }
    } else if blame.is_some() || is_beyond_target {
        fail_over_or_give_up(send, blame)
    } else {
        NextStep::GiveUp(send.plainer_form.and(send.blocker))
    };
    let rules_out_target = is_beyond_target && !matches!(next, NextStep::Retry(_));
    Decision { penalty, rules_out_target, next }
}

/// The driver has dropped the secret that was refused, so the next send gets a new one.
fn renew_credential(send: &FailedSend<'_>, state: &RetryState) -> Option<NextStep> {
    let may_renew = send.blocker.is_none() && state.same_peer.after_renewal == 0;
    let retry = Retry { reason: SendReason::CredentialRenewed, adjustment: None, delay: Duration::ZERO };
    (may_renew && send.peer.credential().may_have_expired(send.failure)).then_some(NextStep::Retry(retry))
}

/// The room differs from one turn to the next, so this limit is not remembered.
fn lower_output_limit(send: &FailedSend<'_>) -> Option<NextStep> {
    let may_lower = send.blocker.is_none() && send.adjustments.output_limits().count() < MAX_LOWERED_LIMITS;
    let adjustment = Adjustment::LimitOutput(send.fitting_output_limit.filter(|_| may_lower)?);
    Some(NextStep::Retry(Retry {
        reason: SendReason::LimitLowered,
        adjustment: Some(adjustment),
        delay: Duration::ZERO,
    }))
}

/// What follows a refusal that has a plainer form. Marks on opaque values go first, since they name the cause.
fn rescue_step(send: &FailedSend<'_>, state: &RetryState) -> Option<NextStep> {
    let can_repair = !send.marks.is_empty() && !state.has_repaired;
    if can_repair || send.blocker.is_some() {
        return None;
    }
    if send.plainer_form? == SendReason::Rescue && send.is_continuation {
        // The refusal may be about the response to continue, so the whole request is first sent as it is.
        return Some(NextStep::Retry(Retry {
            reason: SendReason::ContinuationLost,
            adjustment: None,
            delay: Duration::ZERO,
        }));
    }
    Some(NextStep::SendPlainerForm)
}

/// Why the request may not be sent again, to any peer and for any reason.
///
/// Once the client has received output, a second reply would repeat or contradict it.
pub(super) fn why_no_more_sends(is_committed: bool, sends_left: usize) -> Option<NoRetryReason> {
    if is_committed {
        Some(NoRetryReason::OutputSent)
    } else if sends_left == 0 {
        Some(NoRetryReason::BudgetSpent)
    } else {
        None
    }
}

/// For a rejection of the history, why a repaired request is not sent.
fn why_no_repair(send: &FailedSend<'_>, state: &RetryState) -> Option<NoRetryReason> {
    if send.failure.kind != FailureKind::Rejected {
        None
    } else if send.marks.is_empty() {
        send.plainer_form.and(send.blocker).or(Some(NoRetryReason::NothingToRepair))
    } else if state.has_repaired {
        Some(NoRetryReason::AlreadyRepaired)
    } else {
        None
    }
}

/// The recoveries that keep the peer, in order of preference.
fn retry_same_peer(send: &FailedSend<'_>, state: &RetryState, is_peers_fault: bool) -> Option<Retry> {
    let at_once = |reason, adjustment| Some(Retry { reason, adjustment, delay: Duration::ZERO });
    match send.unusable_reply {
        Some(UnusableReply::Empty) if state.may_retry_empty_reply() => {
            return at_once(SendReason::EmptyCompletion, None);
        }
        Some(UnusableReply::CallInPlaceOfSummary) if !send.adjustments.contains(Adjustment::OmitTools) => {
            return at_once(SendReason::CompactionWithoutTools, Some(Adjustment::OmitTools));
        }
        Some(_) => return None,
        None => {}
    }
    match send.failure.kind {
        _ if send.failure.is_one_off() && state.same_peer.after_one_off == 0 => at_once(SendReason::OneOffRetry, None),
        FailureKind::Rejected => at_once(SendReason::OpaqueBlobRejection, None),
        FailureKind::SocketUnusable | FailureKind::Cut | FailureKind::Unreachable | FailureKind::Stalled
            if send.transport == Transport::Websocket =>
        {
            at_once(SendReason::TransportFallback, Some(Adjustment::UseHttp))
        }
        FailureKind::UnknownContinuation if send.is_continuation => at_once(SendReason::ContinuationLost, None),
        FailureKind::Overflow if send.is_summary && send.adjustments.shrink_count() < MAX_SHRINKS => {
            at_once(SendReason::CompactionShrunk, Some(Adjustment::ShrinkHistory))
        }
        FailureKind::RateLimited if is_peers_fault => rate_limit_retry(send, state),
        FailureKind::Server | FailureKind::Cut | FailureKind::Unreachable if is_peers_fault => {
            transient_retry(send, state)
        }
        _ => None,
    }
}

/// The selector finds out whether a peer is left. The untried peers matter here only for the reason that is logged.
fn fail_over_or_give_up(send: &FailedSend<'_>, blame: Option<Blame>) -> NextStep {
    let alternatives = send.alternatives;
    if alternatives.peer_count == 1 {
        return NextStep::GiveUp(None);
    }
    let Some(blocker) = send.blocker else { return NextStep::FailOver };
    let could_have_failed_over = match blame {
        Some(Blame::KeyForAllModels | Blame::KeyForThisModel) => alternatives.has_untried_peer,
        Some(Blame::Target) | None => alternatives.has_untried_target,
    };
    NextStep::GiveUp(could_have_failed_over.then_some(blocker))
}

/// A retry under the provider's `retryOn429`.
fn rate_limit_retry(send: &FailedSend<'_>, state: &RetryState) -> Option<Retry> {
    let policy = send.peer.target.send_policy.rate_limit_retry?;
    if state.same_peer.after_rate_limit >= policy.retries {
        return None;
    }
    let delay = send.failure.retry_after.unwrap_or(policy.default_delay).min(policy.max_delay);
    Some(Retry { reason: SendReason::RateLimitRetry, adjustment: None, delay })
}

/// A retry under the provider's `transientRetryOn5xx`.
fn transient_retry(send: &FailedSend<'_>, state: &RetryState) -> Option<Retry> {
    let retries_made = state.same_peer.after_transient_failure;
    let backoff = (FIRST_BACKOFF * 2_u32.saturating_pow(retries_made)).min(LONGEST_BACKOFF);
    let delay = send.failure.retry_after.unwrap_or(backoff);
    if retries_made >= send.peer.target.send_policy.transient_retries || delay > LONGEST_BACKOFF {
        return None;
    }
    Some(Retry { reason: SendReason::TransientRetry, adjustment: None, delay })
}

impl RetryState {
    /// Counts a resend that is about to be made.
    pub(super) fn count_resend(&mut self, reason: SendReason) {
        match reason {
            SendReason::RateLimitRetry => self.same_peer.after_rate_limit += 1,
            SendReason::TransientRetry => self.same_peer.after_transient_failure += 1,
            SendReason::EmptyCompletion => self.same_peer.after_empty_reply += 1,
            SendReason::OneOffRetry => self.same_peer.after_one_off += 1,
            SendReason::CredentialRenewed => self.same_peer.after_renewal += 1,
            SendReason::OpaqueBlobRejection => self.has_repaired = true,
            _ => {}
        }
    }

    /// The state after a search, when `send_count` sends have been made.
    pub(super) fn for_new_round(send_count: usize) -> Self {
        Self { sends_of_earlier_budgets: send_count, ..Self::default() }
    }

    /// Leaves the current peer, which failed with `error`.
    pub(super) fn fail_over(&mut self, peer: PeerId, error: TurnError) {
        self.same_peer = SamePeerRetries::default();
        self.last_error = Some(Box::new((peer, error)));
    }

    /// Leaves a target to which no send is made.
    pub(super) fn skip_target(&mut self, reason: SkipReason) {
        self.same_peer = SamePeerRetries::default();
        // A full queue is the only temporary reason, so it is the one to report.
        if !matches!(self.skipped, Some(SkipReason::QueueFull(_))) {
            self.skipped = Some(reason);
        }
    }

    /// A peer is asked again once after an empty reply.
    pub(super) fn may_retry_empty_reply(&self) -> bool {
        self.same_peer.after_empty_reply == 0
    }
}
