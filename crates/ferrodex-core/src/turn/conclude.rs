//! Ends an attempt: records how it went, and after a failure carries out what [`retry::decide`] says.

use ferrodex_wire::failure::{ClassifiedFailure, Failure, FailureKind};
use ferrodex_wire::model::event::{StopReason, Usage};
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::attempt::{Attempt, AttemptEnd, UnusableReply};
use super::error::{self, LONGEST_CLIENT_WAIT, TurnError};
use super::record_builder::{Charge, SendResult};
use super::rescue::TestPurpose;
use super::retry::{self, Decision, FailedSend, NextStep};
use super::send::DueSend;
use super::summary_pieces::SummaryProgress;
use super::{Action, Phase, Turn};
use crate::custody::ledger::{Fact, LedgerEntry, LedgerWrite, MarkScope};
use crate::estimate;
use crate::log::record::{LoggedError, NoRetryReason, Outcome, SendReason};
use crate::log::usage::ChatGptPlan;
use crate::rescue::Proposal;

const OUTGROWN: &str = "the provider accepts this thread only when parts of it are left out, so the thread seems to be \
    too large for the model; compact it";

/// A failure, with what has been worked out about it from the request.
struct Diagnosis {
    classified: ClassifiedFailure,
    logged_error: LoggedError,
    unusable_reply: Option<UnusableReply>,
    marks: Vec<LedgerEntry>,
    plainer_form: Option<Proposal>,
}

impl Turn {
    /// A reply that finished is concluded at once. Any other end needs a pass over the history, so it waits for
    /// [`Action::Compute`], which the driver may run on a blocking OS thread.
    pub(super) fn on_attempt_end(&mut self, end: AttemptEnd, now: Timestamp) {
        self.record.reply_ended(now);
        match (std::mem::replace(&mut self.phase, Phase::Idle), end) {
            (Phase::Reading(attempt), end @ AttemptEnd::Finished(_)) => self.conclude(*attempt, end, now),
            (Phase::Reading(attempt), end) => self.phase = Phase::Concluding(attempt, Box::new(end)),
            (other, _) => self.phase = other,
        }
    }

    pub(super) fn conclude(&mut self, attempt: Attempt, end: AttemptEnd, now: Timestamp) {
        match end {
            AttemptEnd::Finished(stop) => self.on_success(attempt, stop, now),
            AttemptEnd::NeedsEnding(stop) => {
                let usage = self.usage_for_client(&attempt);
                self.finish_checked(attempt, stop, usage, now);
            }
            AttemptEnd::NeedsSearch(stop) => {
                let usage = self.usage_for_client(&attempt);
                self.on_search_calls(attempt, stop, usage, now);
            }
            AttemptEnd::Failed(failure) => {
                let diagnosis = self.diagnose(&attempt, failure, now);
                self.on_failure(&attempt, diagnosis, now);
            }
            AttemptEnd::Unusable(reply) => {
                let diagnosis =
                    Diagnosis { unusable_reply: Some(reply), ..self.diagnose(&attempt, reply.failure(), now) };
                self.on_failure(&attempt, diagnosis, now);
            }
            AttemptEnd::PieceSummarised(piece, summary) => {
                let peer_id = attempt.sent.peer_id;
                self.record_answered(&attempt, Outcome::Completed, now);
                self.selector.target_state_mut(peer_id).summary.advance(piece, summary);
                self.retries.sends_of_earlier_budgets = self.record.send_count();
                self.phase = Phase::Due(DueSend::to_peer(peer_id, SendReason::CompactionPiece, now));
            }
            AttemptEnd::TestAccepted(purpose) => self.on_test_accepted(&attempt, purpose, now),
            AttemptEnd::LocalFault(failure) => {
                let charge = if attempt.reply.has_begun { Charge::Partial } else { Charge::None };
                self.drop_attempt(&attempt, SendResult::new(Outcome::Failed, charge));
                self.fail(TurnError::own(failure), now);
            }
        }
    }

    /// The reported usage, with estimates if that has no input count.
    fn usage_for_client(&mut self, attempt: &Attempt) -> Usage {
        let mut usage = attempt.reply.usage.unwrap_or_default();
        if usage.input == 0 {
            self.request.restore_history();
            usage.input = estimate::input_tokens(&self.request.parsed);
            if usage.output == 0 {
                usage.output = estimate::rough_tokens(attempt.output_bytes());
            }
        }
        usage
    }

    /// Ends an attempt whose reply is no longer wanted, through no fault of its peer.
    pub(super) fn abandon(&mut self, attempt: &Attempt, outcome: Outcome) {
        self.drop_attempt(attempt, SendResult::new(outcome, Charge::Partial));
    }

    fn drop_attempt(&mut self, attempt: &Attempt, result: SendResult) {
        self.queued.push_back(Action::DropUpstream);
        self.record_rate_limit(attempt);
        self.record.send_ended(attempt, result, &self.request);
    }

    pub(super) fn on_success(&mut self, mut attempt: Attempt, stop: StopReason, now: Timestamp) {
        self.on_accepted(&mut attempt, stop, now);
        self.record.set_stop_reason(stop);
        self.end(Outcome::of(stop), None, now);
    }

    /// Records a reply that has ended with no failure, and what its acceptance shows.
    pub(super) fn on_accepted(&mut self, attempt: &mut Attempt, stop: StopReason, now: Timestamp) {
        self.record_answered(attempt, Outcome::of(stop), now);
        // An upstream answers a warm-up without checking its history, so that proves nothing.
        if !self.request.parsed.warm_up {
            self.learn_from_acceptance(attempt, now);
            self.check_cache_use(attempt, now);
            if stop == StopReason::Done {
                let values = std::mem::take(&mut attempt.sent.values_on_trial);
                values.record_accepted(attempt.sent.peer.issuer, &mut self.downstream.ledger_write);
                self.keep_plain_summary(attempt, now);
            }
        }
        self.upstream_history = attempt.sent.upstream_history.take();
    }

    /// Records that the peer has answered a send.
    fn record_answered(&mut self, attempt: &Attempt, outcome: Outcome, now: Timestamp) {
        let (action, charge) = if attempt.reply.was_stopped_here {
            (Action::DropUpstream, Charge::Partial)
        } else {
            (Action::ReleaseUpstream, Charge::Complete)
        };
        self.queued.push_back(action);
        self.record_rate_limit(attempt);
        if !self.request.parsed.warm_up {
            self.selector.record_success(
                attempt.sent.peer_id,
                attempt.sent.sent_at,
                attempt.reply.first_output_at,
                now,
            );
        }
        self.record.send_ended(attempt, SendResult::new(outcome, charge), &self.request);
    }

    fn on_test_accepted(&mut self, attempt: &Attempt, purpose: TestPurpose, now: Timestamp) {
        self.learn_from_acceptance(attempt, now);
        let peer_id = attempt.sent.peer_id;
        let target = self.selector.target_state_mut(peer_id);
        target.rescue = None;
        target.first_refusal = None;
        target.summary = SummaryProgress::default();
        match purpose {
            TestPurpose::Overflow => {
                let diagnosis = self.diagnose(attempt, Failure::new(FailureKind::Overflow, OUTGROWN), now);
                self.on_failure(attempt, diagnosis, now);
            }
            TestPurpose::Compaction => {
                self.abandon(attempt, Outcome::Cancelled);
                self.retries.compaction_test_count += 1;
                self.retries.sends_of_earlier_budgets = self.record.send_count();
                self.phase = Phase::Due(DueSend::to_peer(peer_id, SendReason::CompactionRestored, now));
            }
        }
    }

    /// Classifies the failure without secrets or quoted conversation text, and finds what could be changed.
    fn diagnose(&mut self, attempt: &Attempt, mut failure: Failure, now: Timestamp) -> Diagnosis {
        self.request.restore_history();
        let peer = &attempt.sent.peer;
        let callers_secret = self.request.client.secret.as_ref().map(ExposeSecret::expose_secret);
        failure.redact(peer.target.secrets(peer.credential()).chain(callers_secret));

        let classified = failure.for_request(&self.request.parsed);
        let marks = match &classified.failure.rejection {
            Some(rejection) => {
                let as_sent = self.preparer(attempt.sent.peer_id, attempt.sent.sent_at);
                as_sent.marks_for(rejection, attempt.sent.omitted_items, now)
            }
            None => Vec::new(),
        };
        let logged_error = error::logged_error(&classified.failure, &classified.log_message);
        let plainer_form = self.plainer_form(attempt, &classified, now);
        Diagnosis { classified, logged_error, unusable_reply: None, marks, plainer_form }
    }

    fn on_failure(&mut self, attempt: &Attempt, diagnosis: Diagnosis, now: Timestamp) {
        let peer_id = attempt.sent.peer_id;
        self.queued.push_back(Action::DropUpstream);
        self.record_rate_limit(attempt);
        let Decision { penalty, rules_out_target, next } = self.decide(attempt, &diagnosis, now);
        self.record.send_ended(attempt, failed_send_result(attempt, &diagnosis, next), &self.request);
        if let Some(penalty) = &penalty {
            self.selector.record_failure(peer_id, penalty, now);
        }
        if rules_out_target {
            self.selector.target_state_mut(peer_id).is_ruled_out = true;
        }
        self.selector.target_state_mut(peer_id).last_error = Some(diagnosis.logged_error);
        let has_stored_marks = self.apply_marks(diagnosis.marks);

        // A client's retry can succeed if the next turn will leave out what was rejected, or if the fault ends soon.
        let failure = &diagnosis.classified.failure;
        let was_asked_twice = diagnosis.unusable_reply.is_some() && !self.retries.may_retry_empty_reply();
        let ends_soon = failure.kind.is_transient()
            && !was_asked_twice
            && failure.retry_after.is_none_or(|delay| delay <= LONGEST_CLIENT_WAIT);
        if matches!(next, NextStep::FailOver | NextStep::GiveUp(_)) {
            self.note_final_failure(peer_id, failure, next == NextStep::GiveUp(Some(NoRetryReason::BudgetSpent)));
        }
        let is_refusal = matches!(failure.kind, FailureKind::Invalid | FailureKind::Rejected) && !has_stored_marks;
        let mut error = TurnError::from_peer(diagnosis.classified, &attempt.sent.peer, has_stored_marks || ends_soon);
        // A later refusal is about a request that the client never made.
        if let Some(first_refusal) = self.selector.target_state(peer_id).first_refusal.as_deref().filter(|_| is_refusal)
        {
            error = first_refusal.clone();
        }
        match next {
            NextStep::SendPlainerForm => {
                let Some(proposal) = diagnosis.plainer_form else { return self.fail(error, now) };
                if matches!(proposal.reason, SendReason::Rescue | SendReason::HistoryItemRejection) {
                    self.selector.target_state_mut(peer_id).first_refusal.get_or_insert(Box::new(error));
                }
                self.phase = Phase::Due(DueSend::to_peer(peer_id, proposal.reason, now));
                self.adopt_plainer_form(peer_id, proposal);
            }
            NextStep::Retry(resend) => {
                self.retries.count_resend(resend.reason);
                if let Some(adjustment) = resend.adjustment {
                    self.selector.target_state_mut(peer_id).adjustments.push(adjustment);
                }
                self.phase = Phase::Due(DueSend::to_peer(peer_id, resend.reason, now + resend.delay));
            }
            NextStep::FailOver => {
                self.retries.fail_over(peer_id, error);
                self.phase = Phase::Due(DueSend::failover_from(peer_id, now));
            }
            NextStep::GiveUp(_) if penalty.is_some() && self.wait_out_limit(now) => {}
            NextStep::GiveUp(reason) => {
                self.record.set_no_retry_reason(reason);
                self.add_advice(&mut error, peer_id, now);
                if penalty.is_some() {
                    self.selector.add_retry_advice(&mut error, now);
                }
                self.fail(error, now);
            }
        }
    }

    /// Gathers what [`retry::decide`] needs to know, and asks it.
    fn decide(&self, attempt: &Attempt, diagnosis: &Diagnosis, now: Timestamp) -> Decision {
        let peer_id = attempt.sent.peer_id;
        let sent_output_limit = self.preparer(peer_id, now).sent_output_limit();
        let send = FailedSend {
            failure: &diagnosis.classified.failure,
            logged_error: &diagnosis.logged_error,
            unusable_reply: diagnosis.unusable_reply,
            marks: &diagnosis.marks,
            plainer_form: diagnosis.plainer_form.as_ref().map(|proposal| proposal.reason),
            fitting_output_limit: diagnosis.classified.failure.fitting_output_limit(sent_output_limit),
            peer: &attempt.sent.peer,
            transport: attempt.sent.transport,
            is_summary: attempt.is_summary(),
            is_continuation: attempt.sent.omitted_items.is_some(),
            adjustments: &self.selector.target_state(peer_id).adjustments,
            rate_limit: self.selector.rate_limit(peer_id, now),
            combo_cooldown: self.selector.combo.as_ref().and_then(|combo| combo.cooldown),
            alternatives: self.selector.alternatives(peer_id),
            blocker: self.why_no_more_sends(),
        };
        retry::decide(&send, &self.retries, now)
    }

    /// Applies the marks to the rest of this turn, and queues for the ledger those that outlast it. Returns whether
    /// there are any of those.
    fn apply_marks(&mut self, marks: Vec<LedgerEntry>) -> bool {
        let mut write = LedgerWrite { facts: marks, ..LedgerWrite::default() };
        self.ledger.apply(&write);
        if self.request.client.thread.is_none() {
            // Marks for one thread are of no use later, since no other request can name this one's thread.
            write
                .facts
                .retain(|entry| matches!(&entry.fact, Fact::Refused(mark) if mark.scope == MarkScope::Everywhere));
        }
        let has_stored_marks = !write.facts.is_empty();
        self.downstream.ledger_write.facts.append(&mut write.facts);
        has_stored_marks
    }

    fn record_rate_limit(&self, attempt: &Attempt) {
        let plan_limit = attempt.reply.plan.as_ref().and_then(ChatGptPlan::rate_limit_status);
        if let Some(status) = plan_limit.or(attempt.reply.rate_limit) {
            self.selector.record_rate_limit(attempt.sent.peer_id, status);
        }
    }
}

fn failed_send_result(attempt: &Attempt, diagnosis: &Diagnosis, next: NextStep) -> SendResult {
    let failure = &diagnosis.classified.failure;
    let charge = if diagnosis.unusable_reply == Some(UnusableReply::Empty) {
        Charge::Complete
    } else if attempt.has_output() || (attempt.reply.has_begun && !failure.from_upstream) {
        Charge::Partial
    } else {
        Charge::None
    };
    let plainer_form = diagnosis.plainer_form.as_ref().filter(|_| next == NextStep::SendPlainerForm);
    SendResult {
        error: Some(diagnosis.logged_error.clone()),
        mark_count: diagnosis.marks.len() + plainer_form.map_or(0, |proposal| proposal.change_count),
        ..SendResult::new(Outcome::Failed, charge)
    }
}
