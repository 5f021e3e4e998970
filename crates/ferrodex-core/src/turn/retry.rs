//! What follows a failure. Every reason to send again is one arm of one match, under one budget.

use std::time::Duration;

use ferrodex_wire::failure::{Failure, FailureKind, LimitFix, Rejection};
use ferrodex_wire::model::request::ItemPosition;
use ferrodex_wire::reply::ClientError;
use jiff::Timestamp;
use secrecy::ExposeSecret;

use super::blame::{Blame, LONGEST_CLIENT_WAIT};
use super::selector::Unavailable;
use super::{Attempt, Phase, Turn, compaction};
use crate::custody::ledger::{LedgerEntry, LedgerWrite, Slot};
use crate::custody::recovery::RejectedSend;
use crate::log::record::{NoRetryReason, SendReason, Transport};

/// The first wait under `transientRetryOn5xx`. Each later one is twice as long, up to the longest.
const BACKOFF: Duration = Duration::from_millis(400);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);
const EMPTY: &str = "the model's reply was empty";

/// What earlier failures of this request have changed. It belongs to the request, whatever the target.
#[derive(Default)]
pub(super) struct RetryState {
    is_repaired: bool,
    pub(super) avoids_sockets: bool,
    pub(super) omits_effort: bool,
    /// How often a compaction's input has been made smaller.
    pub(super) shrinks: usize,
    was_empty: bool,
    /// How often the latest key and target have been tried again, after a rate limit and after a passing fault.
    limit_retries: u32,
    fault_retries: u32,
    /// A target was passed over with no send, for this reason.
    pub(super) passed_over: Option<&'static str>,
    /// The failure that sent the request on, to be reported if no other target takes it after all.
    left_behind: Option<Box<ClientError>>,
}

enum Step {
    /// After this pause.
    Resend(SendReason, Duration),
    Withhold(NoRetryReason),
    GiveUp,
}

pub(super) fn empty_reply() -> Failure {
    Failure::new(FailureKind::Server, EMPTY)
}

fn is_empty_reply(failure: &Failure) -> bool {
    !failure.from_upstream && failure.message == EMPTY
}

impl Turn {
    pub(super) fn on_failure(&mut self, mut failure: Failure, attempt: &Attempt, now: Timestamp) {
        self.unshelve();
        let Attempt { to, .. } = attempt;
        let keys = to.key.iter().map(|key| &key.secret).chain(&self.client.credential).map(|it| it.expose_secret());
        failure.redact(keys.chain(to.target.headers.values().filter_map(|value| value.to_str().ok())));

        let marks = failure.rejection.as_ref().map(|it| self.refuse(it, attempt, now)).unwrap_or_default();
        let fault = self.journal.send_failed(&failure, marks.len(), &self.request);
        self.chain = None;
        self.course.on_allowance(self.journal.plan().and_then(|plan| plan.allowance()));
        let has_choice = self.course.route.targets.len() > 1;
        let blame = Blame::of(&failure, attempt, has_choice).filter(|_| !is_empty_reply(&failure));
        match blame {
            Some(blame) => self.course.on_failure(blame, &failure, &fault, now),
            None if failure.kind == FailureKind::Overflow => self.course.rule_out(),
            None => {}
        }

        let lower_limit = self.lower_limit(&failure);
        let step = self.next_step(&failure, attempt, &marks, blame, now);
        let is_soon = failure.retry_after.is_none_or(|delay| delay <= LONGEST_CLIENT_WAIT);
        let retry = !marks.is_empty() || (failure.kind.is_transient() && is_soon);
        if !(to.is_own_login() && failure.from_upstream) {
            failure.message = format!("{}: {}", to.target.provider, failure.message);
        }
        let mut notice = ClientError { failure, own_login: to.is_own_login(), retry };
        match step {
            Step::Resend(reason, pause) => {
                let resends = &mut self.resends;
                match reason {
                    SendReason::OpaqueBlobRejection | SendReason::HistoryItemRejection => resends.is_repaired = true,
                    SendReason::TransportFallback => resends.avoids_sockets = true,
                    SendReason::CompactionShrunk => resends.shrinks += 1,
                    SendReason::EmptyCompletion => resends.was_empty = true,
                    SendReason::RateLimitRetry => resends.limit_retries += 1,
                    SendReason::TransientRetry => resends.fault_retries += 1,
                    SendReason::NextKey | SendReason::NextTarget | SendReason::CooldownOver => {
                        (resends.limit_retries, resends.fault_retries, resends.omits_effort) = (0, 0, false);
                        resends.left_behind = Some(Box::new(notice));
                        self.course.leave();
                    }
                    SendReason::EffortRefused => resends.omits_effort = true,
                    SendReason::LimitLowered => self.request.options.max_output_tokens = lower_limit.flatten(),
                    SendReason::First | SendReason::ContinuationLost | SendReason::Unknown => {}
                }
                (self.phase, self.course.pause) = (Phase::Due(reason), Some(pause).filter(|it| !it.is_zero()));
            }
            step => {
                if let Step::Withhold(why) = step {
                    self.journal.withheld(why);
                }
                if blame.is_some() {
                    self.course.advise(&mut notice, now);
                }
                self.give_up(notice, now);
            }
        }
        self.out.entries.facts.extend(marks);
    }

    fn next_step(
        &self,
        failure: &Failure,
        attempt: &Attempt,
        marks: &[LedgerEntry],
        blame: Option<Blame>,
        now: Timestamp,
    ) -> Step {
        let is_on_socket = attempt.transport == Transport::Websocket;
        let is_summary = attempt.answer.as_ref().is_some_and(|answer| answer.is_summary());
        let retry = blame.and_then(|_| self.retry_pause(failure, attempt));
        let reason = match failure.kind {
            FailureKind::Rejected if marks.is_empty() => return Step::Withhold(NoRetryReason::NothingToRepair),
            FailureKind::Rejected if self.resends.is_repaired => return Step::Withhold(NoRetryReason::AlreadyRepaired),
            FailureKind::Rejected if marks.iter().all(|mark| mark.slot == Slot::Item) => {
                SendReason::HistoryItemRejection
            }
            FailureKind::Rejected => SendReason::OpaqueBlobRejection,
            FailureKind::SocketUnusable | FailureKind::Cut | FailureKind::Unreachable | FailureKind::Stalled
                if is_on_socket =>
            {
                SendReason::TransportFallback
            }
            FailureKind::UnknownContinuation if attempt.skipped.is_some() => SendReason::ContinuationLost,
            FailureKind::Overflow if is_summary && self.resends.shrinks < compaction::MAX_SHRINKS => {
                SendReason::CompactionShrunk
            }
            _ if failure.refuses_effort() && self.can_omit_effort(attempt) => SendReason::EffortRefused,
            _ if self.lower_limit(failure).is_some() => SendReason::LimitLowered,
            FailureKind::Server if is_empty_reply(failure) => SendReason::EmptyCompletion,
            FailureKind::RateLimited if retry.is_some() => SendReason::RateLimitRetry,
            FailureKind::Server | FailureKind::Cut | FailureKind::Unreachable if retry.is_some() => {
                SendReason::TransientRetry
            }
            kind if (blame.is_some() || kind == FailureKind::Overflow) && self.course.has_alternative(now) => {
                SendReason::NextTarget
            }
            _ => return Step::GiveUp,
        };
        self.why_not_again().map_or(Step::Resend(reason, retry.unwrap_or_default()), Step::Withhold)
    }

    fn why_not_again(&self) -> Option<NoRetryReason> {
        let is_spent = self.journal.send_count() >= self.config.send_budget;
        self.is_committed.then_some(NoRetryReason::OutputSent).or(is_spent.then_some(NoRetryReason::BudgetSpent))
    }

    /// The wait before the same key and target are tried again, if the provider's settings ask for that.
    fn retry_pause(&self, failure: &Failure, attempt: &Attempt) -> Option<Duration> {
        let settings = &self.config.provider(&attempt.to.target.provider)?.settings;
        let (RetryState { limit_retries, fault_retries, .. }, asked) = (&self.resends, failure.retry_after);
        match failure.kind {
            FailureKind::RateLimited => {
                let retry = settings.retry_on_429.filter(|it| it.enabled != Some(false))?;
                let millis = |set: Option<u32>, default| Duration::from_millis(set.unwrap_or(default).into());
                let pause = asked.unwrap_or(millis(retry.interval_ms, 5000)).min(millis(retry.max_interval_ms, 60_000));
                (*limit_retries < retry.attempts.unwrap_or(3)).then_some(pause)
            }
            FailureKind::Server | FailureKind::Cut | FailureKind::Unreachable => {
                let retry = settings.transient_retry_on_5xx.filter(|it| it.enabled != Some(false))?;
                let backoff = (BACKOFF * 2_u32.saturating_pow(*fault_retries)).min(LONGEST_BACKOFF);
                let has_attempts = fault_retries + 1 < retry.attempts.map_or(3, u32::from);
                Some(asked.unwrap_or(backoff)).filter(|pause| has_attempts && *pause <= LONGEST_BACKOFF)
            }
            _ => None,
        }
    }

    /// Whether a reply that ends now has been empty, and can be asked for again. If not, it is passed on as it is.
    pub(super) fn retries_if_empty(&self) -> bool {
        let wants_answer = || !self.request.warm_up && !self.request.asks_for_compaction();
        self.config.settings.empty_completion_retry
            && !self.resends.was_empty
            && wants_answer()
            && self.why_not_again().is_none()
    }

    /// The send that was due cannot be made now.
    pub(super) fn on_hold(&mut self, hold: Unavailable, now: Timestamp) {
        match hold {
            Unavailable::Paused => {}
            Unavailable::Queued(wait) => {
                let words = "too many requests are waiting for their turn; send fewer, or relax `requestPacing`";
                let retry_after = Some(wait.saturating_sub(LONGEST_CLIENT_WAIT).clamp(BACKOFF, LONGEST_CLIENT_WAIT));
                self.abort(Failure { retry_after, ..Failure::new(FailureKind::RateLimited, words) }, now);
            }
            Unavailable::Closed => {
                let notice = self.resends.left_behind.take().map(|it| *it).or_else(|| self.course.resting(now));
                let Some(mut notice) = notice else {
                    let why = self.resends.passed_over.unwrap_or("no target can serve this request");
                    return self.abort(Failure::new(FailureKind::Invalid, why), now);
                };
                self.course.advise(&mut notice, now);
                if let Some(why) = self.resends.passed_over {
                    notice.failure.message += &format!(" No other target could help: {why}");
                }
                self.give_up(notice, now);
            }
        }
    }

    /// A client asks every model for the same effort. One that the config sets is the user's to correct.
    fn can_omit_effort(&self, attempt: &Attempt) -> bool {
        let is_asked = self.request.options.effort.is_some() && !self.resends.omits_effort;
        is_asked && attempt.answer.is_some() && attempt.to.target.profile.effort(None).is_none()
    }

    /// A Messages client must state a limit, and for a model that it does not know it guesses.
    fn lower_limit(&self, failure: &Failure) -> Option<Option<u64>> {
        let asked = self
            .request
            .options
            .max_output_tokens
            .filter(|_| self.request.protocol == ferrodex_wire::ClientProtocol::Anthropic);
        failure.output_limit_fix(asked?).map(|fix| match fix {
            LimitFix::LowerTo(limit) => Some(limit),
            LimitFix::Omit => None,
        })
    }

    /// Marks the suspects of a rejection, unless that would leave the body as it was.
    fn refuse(&mut self, rejection: &Rejection, attempt: &Attempt, now: Timestamp) -> Vec<LedgerEntry> {
        let Attempt { to, prepared_at, .. } = attempt;
        let sent = self.fit(to, *prepared_at);
        let encoded = self.encode(&sent, to);
        let named = &rejection.reference;
        let spots: Vec<ItemPosition> = match (named.position, &sent.translation) {
            (Some((entry, part)), _) => {
                // A socket's upstream may count from the start of the message or from the start of the history.
                let skipped = attempt.skipped.filter(|skipped| entry < sent.cleared.items.len() - skipped);
                encoded.positions.resolve(entry + skipped.unwrap_or(0), part).to_vec()
            }
            (None, Some((dialogue, _))) => {
                let calls = dialogue.calls();
                named.ids.iter().filter_map(|id| calls.get(&id.as_str().into()).copied()).collect()
            }
            (None, None) => Vec::new(),
        };
        let case = RejectedSend {
            request: &self.request,
            sent_values: &sent.cleared.sent_values,
            kind: rejection.kind,
            reference: named,
            names_part: named.position.is_some_and(|(_, part)| part.is_some()) && spots.len() == 1,
            positions: &spots,
            ledger: &self.knowledge,
            destination: &self.destination(to, now),
        };
        let marks = LedgerWrite { facts: case.marks(), ..LedgerWrite::default() };
        self.knowledge.apply(&marks);
        let is_changed = self.encode(&self.fit(to, *prepared_at), to).body.into_bytes() != encoded.body.into_bytes();
        if is_changed { marks.facts } else { Vec::new() }
    }
}
