//! One request, from its arrival to the end of its reply, as a state machine with no I/O.
//!
//! The server's driver calls [`Turn::poll`], performs the [`Action`] that it gets, reports what happened with
//! [`Turn::handle`], and repeats until [`Action::Done`]. Every decision is made here, and the time is an argument.
//!
//! A turn's state has three lifetimes, and each has a type of its own:
//!
//! | Type | One for each | Holds |
//! |---|---|---|
//! | [`Turn`] | request | The client's request, which never changes; the reply so far; the count of sends |
//! | `TargetState` | target | Which keys have failed, and the `Rescue` and the `Adjustment`s of the request for it |
//! | `Attempt` | send | The decoder, the events held back, the usage and the timeouts. A failed one is dropped whole |
//!
//! A turn goes through these files in order:
//!
//! 1. `send`: picks a peer (a target and a credential) with the `selector`, and has `prepare` encode the request for it.
//! 2. `attempt`: reads the upstream's reply, and writes it to the client through `downstream`.
//! 3. `conclude`: ends the attempt. After a failure it asks `retry::decide` what follows, which may be step 1 again.
//!    After a refusal, `rescue` offers it a plainer form of the request.
//!
//! A send may wait for `side_turn`s: in `describe` for the descriptions of images, and in `search` for the results of
//! the model's own searches.

mod action;
mod answer;
mod attempt;
mod blame;
mod cache_use;
mod compaction;
mod conclude;
mod cut_prompt;
mod describe;
mod downstream;
mod empty_reply;
mod error;
mod error_advice;
mod limit_wait;
mod notice;
mod peer;
mod plain_summary;
mod prepare;
mod record_builder;
mod request;
mod rescue;
mod retry;
mod safety_check;
mod search;
mod selector;
mod send;
mod side_turn;
mod stop_sequences;
mod summary_pieces;
mod target_state;
mod timeouts;
mod token_count;
mod transcript;
mod unread_history;

use std::collections::VecDeque;
use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::event::StopReason;
use jiff::Timestamp;

use crate::access::LimitReached;
use crate::config::ResolvedConfig;
use crate::custody::ledger::LedgerView;
use crate::health::HealthTable;
use crate::log::record::Outcome;
use crate::memory::MemoryLimit;
use crate::spend::SpendCaps;
use crate::tools::SearchOffer;
pub use action::{
    Action, BodyCompression, Input, Lookup, LookupResult, Output, SocketStatus, UpstreamEvent, UpstreamRequest,
};
use attempt::{Attempt, AttemptEnd};
use describe::Describing;
use downstream::Downstream;
use error::TurnError;
use limit_wait::LimitWaits;
use record_builder::RecordBuilder;
pub use request::{AdmittedRequest, Client, RestoreRequest};
use request::{Purpose, TurnRequest};
use retry::RetryState;
use safety_check::PendingCheck;
use search::Round;
use selector::PeerSelector;
use send::DueSend;
pub use side_turn::SideTurn;
pub use token_count::TokenCount;
pub use transcript::Transcript;
use transcript::UpstreamHistory;

/// Upstream events that have already arrived share one write to the client, up to this size.
const BATCH_BYTES: usize = 32 << 10;
/// Compressing a request costs about as much as everything else that is done to it, so it is worth doing only once
/// other requests hold this much memory.
const COMPRESS_ABOVE_BYTES: usize = 4 << 20;

/// What a turn shares with all others.
#[derive(Clone)]
pub struct TurnEnvironment {
    /// The config as it was when the request arrived. A reload does not affect a running turn.
    pub config: Arc<ResolvedConfig>,
    pub health: Arc<HealthTable>,
    pub memory: MemoryLimit,
}

/// One request and its reply. See the [module's documentation](self).
pub struct Turn {
    environment: TurnEnvironment,
    request: TurnRequest,
    /// What the ledger knows of the request's opaque values, with the marks that this turn has added.
    ledger: LedgerView,
    selector: PeerSelector,
    retries: RetryState,
    limit_waits: LimitWaits,
    phase: Phase,
    /// What the upstream's WebSocket holds of this thread, if a send can continue from there.
    upstream_history: Option<UpstreamHistory>,
    downstream: Downstream,
    record: RecordBuilder,
    /// How often the model has called the search tool.
    search_count: usize,
    /// When a call of a sidecar fails, however far it has come.
    deadline: Option<Timestamp>,
    /// Actions that have been decided, and that [`Self::poll`] has not yet returned.
    queued: VecDeque<Action>,
}

enum Phase {
    /// Nothing happens until the next input, such as the result of the lookup.
    Idle,
    /// A send is to be prepared, now or after a wait.
    Due(DueSend),
    /// A send has been made, and its reply is being read.
    Reading(Box<Attempt>),
    /// The reply has ended, and what follows takes a pass over the history.
    Concluding(Box<Attempt>, Box<AttemptEnd>),
    /// The answer is complete, and its terminal event waits for a safety check.
    Checking(Box<PendingCheck>),
    /// A send waits for the descriptions of images.
    Describing(Box<Describing>),
    /// The model's searches are running.
    Searching(Box<Round>),
    /// The reply's terminal event has been written. The log row and the last output may still be waiting.
    Ended,
}

impl Turn {
    /// Starts a turn. This takes time in proportion to the request.
    pub fn new(admitted: AdmittedRequest, environment: TurnEnvironment, now: Timestamp) -> Self {
        let AdmittedRequest {
            mut request,
            client,
            route,
            format,
            transcript,
            arrived_at,
            zstd_body,
            purpose,
            for_request,
        } = admitted;
        let mut is_edited = false;
        let route = match (&purpose, &request.options.search) {
            (Purpose::Search { .. }, Some(options)) => {
                route.and_then(|route| route.with_search_tool(&environment.config, options))
            }
            (Purpose::Client, Some(options)) if search::is_left_to_vendor(&request, &environment.config) => {
                let route = route.and_then(|route| route.with_search_tool(&environment.config, options));
                request.tools = Some(Vec::new());
                is_edited = true;
                route
            }
            _ => route,
        };
        let (continued, route) = match transcript.resume(&mut request) {
            Ok(continued) => (continued, route),
            Err(failure) => (Transcript::default(), Err(failure)),
        };
        let failure = route.as_ref().err().cloned();
        let route = route.ok();
        let upstream_history = continued.upstream_history();
        let mut request = TurnRequest::new(request, client, route.as_ref(), continued, zstd_body);
        request.purpose = purpose;
        request.is_edited = is_edited;

        let record = RecordBuilder::new(&request, route.as_ref(), format, arrived_at, for_request);

        let mut turn = Self {
            ledger: LedgerView::default(),
            selector: PeerSelector::new(route, &request.client, Arc::clone(&environment.health)),
            retries: RetryState::default(),
            limit_waits: LimitWaits::default(),
            phase: Phase::Idle,
            upstream_history,
            downstream: Downstream::new(&request, format, now),
            record,
            search_count: 0,
            deadline: request.purpose.timeout().map(|(timeout, _)| now + timeout),
            queued: VecDeque::new(),
            request,
            environment,
        };
        turn.offer_search();
        match failure {
            Some(failure) => turn.fail(TurnError::permanent(failure), now),
            None => turn.queued.push_back(Action::Lookup(Box::new(turn.lookup(now)))),
        }
        turn
    }

    /// Returns what the driver must do next. The driver finishes each action before it polls again.
    pub fn poll(&mut self, now: Timestamp) -> Action {
        if let Some(blocked_for) = self.downstream.finish_write(now)
            && let Phase::Reading(attempt) = &mut self.phase
        {
            attempt.timeouts.extend(blocked_for);
            // Go through `Wait` before the next batch, so that a message from the client is seen.
            attempt.may_have_more = false;
        }
        if let Some(action) = self.queued.pop_front() {
            return action;
        }
        match &self.phase {
            Phase::Reading(attempt) if attempt.may_have_more && self.downstream.outbox.len() < BATCH_BYTES => {
                return Action::ReadBuffered;
            }
            Phase::Concluding(..) => return Action::Compute { bytes: self.request.work_bytes() },
            _ => {}
        }

        // The ledger comes before the output. Otherwise a crash could leave the client with an opaque value whose
        // origin nobody knows.
        if let Some(write) = self.downstream.take_ledger_write(&self.request.client, self.record.provider()) {
            if self.request.search_offer == SearchOffer::Offered {
                // A later round needs this round's signatures and results.
                self.ledger.apply(&write);
            }
            return Action::Store(write);
        }
        if let Some(record) = self.record.take_finished() {
            return Action::Log(record);
        }
        if let Some(output) = self.downstream.take_output(self.has_ended(), &self.environment, now) {
            return Action::Write(Box::new(output));
        }
        if let Some(action) = self.compress_if_worthwhile() {
            return action;
        }

        let wake_at = self.downstream.keep_alive_at().min(self.deadline.unwrap_or(Timestamp::MAX));
        match &self.phase {
            Phase::Idle | Phase::Concluding(..) | Phase::Checking(_) | Phase::Describing(_) | Phase::Searching(_) => {
                Action::Wait { until: wake_at }
            }
            Phase::Due(due) if due.not_before <= now => Action::Compute { bytes: self.request.work_bytes() },
            Phase::Due(due) => Action::Wait { until: due.not_before.min(wake_at) },
            Phase::Reading(attempt) => Action::Wait { until: attempt.deadline().min(wake_at) },
            Phase::Ended => Action::Done(Box::new(self.take_transcript())),
        }
    }

    /// Takes in what happened. Only [`Input::Compute`] takes time in proportion to the request.
    pub fn handle(&mut self, input: Input, now: Timestamp) {
        if self.has_ended() {
            return;
        }
        match input {
            Input::LookupDone(result) => match std::mem::replace(&mut self.phase, Phase::Idle) {
                Phase::Describing(describing) => self.on_stored_descriptions(*describing, result.ledger, now),
                _ => self.on_lookup(*result, now),
            },
            Input::Compute(sockets) => match std::mem::replace(&mut self.phase, Phase::Idle) {
                Phase::Due(due) => self.start_send(due, sockets, now),
                Phase::Concluding(attempt, end) => self.conclude(*attempt, *end, now),
                other => self.phase = other,
            },
            Input::Answered { id, body } => match std::mem::replace(&mut self.phase, Phase::Idle) {
                Phase::Checking(check) => self.on_check_answered(*check, &body, now),
                Phase::Describing(describing) => self.on_described(*describing, id, &body, now),
                Phase::Searching(round) => self.on_search_answered(*round, id, &body, now),
                other => self.phase = other,
            },
            Input::Upstream(event) => self.on_upstream_event(event, now),
            Input::NothingBuffered => {
                if let Phase::Reading(attempt) = &mut self.phase {
                    attempt.may_have_more = false;
                }
            }
            Input::Timeout => self.on_timeout(now),
            Input::Compressed(restore) => self.on_compressed(restore),
            Input::Interrupt => {
                self.upstream_history = None;
                self.downstream.finish(StopReason::Interrupted, None);
                self.record.set_stop_reason(StopReason::Interrupted);
                self.end(Outcome::Incomplete, None, now);
            }
            Input::ClientGone => self.end(Outcome::Cancelled, None, now),
            Input::Abort(failure) => self.fail(TurnError::own(*failure), now),
        }
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    fn lookup(&self, now: Timestamp) -> Lookup {
        let client = &self.request.client;
        let spend =
            SpendCaps(&self.environment.config.settings.spend).query([&client.thread, &client.parent_thread], now);
        Lookup {
            ledger: self.request.ledger_keys.query.clone(),
            health: self.selector.health_keys(),
            counts_toward_limits: !self.request.parsed.warm_up,
            spend: spend.filter(|_| !self.request.parsed.warm_up),
        }
    }

    fn on_lookup(&mut self, result: LookupResult, now: Timestamp) {
        self.ledger = result.ledger;
        self.environment.health.adopt(result.health);
        self.phase = Phase::Due(DueSend::to_new_peer(now));
        match result.limit_reached {
            None => {}
            Some(LimitReached::Rate(failure)) => self.fail(TurnError::permanent(failure), now),
            Some(LimitReached::Budget(failure)) => {
                // A key whose budget is spent can still use what its holder pays for.
                self.selector.keep_only_callers_own();
                if self.selector.peer_count() == 0 {
                    self.fail(TurnError::permanent(failure), now);
                }
            }
        }
        if let Some(spent) = result.spent
            && !self.has_ended()
            && let Err(failure) =
                self.selector.apply_spend_caps(&SpendCaps(&self.environment.config.settings.spend), &spent)
        {
            self.fail(TurnError::permanent(failure), now);
        }
    }

    fn on_upstream_event(&mut self, event: UpstreamEvent, now: Timestamp) {
        let Phase::Reading(attempt) = &mut self.phase else { return };
        if let Some(end) = attempt.on_event(event, &self.request.parsed, &mut self.downstream, now) {
            self.on_attempt_end(end, now);
        }
    }

    fn on_timeout(&mut self, now: Timestamp) {
        if let Some((timeout, key)) = self.request.purpose.timeout()
            && self.deadline <= Some(now)
        {
            let message = format!("no answer within {} s; if it needs longer, raise `{key}`", timeout.as_secs_f64());
            return self.fail(TurnError::own(Failure::new(FailureKind::Stalled, message)), now);
        }
        if let Phase::Reading(attempt) = &self.phase
            && now >= attempt.deadline()
        {
            let failure = attempt.timeout_failure();
            self.queued.push_back(Action::DropUpstream);
            self.on_upstream_event(UpstreamEvent::from(failure), now);
            return;
        }
        if now >= self.downstream.keep_alive_at() {
            if let Phase::Reading(attempt) = &mut self.phase {
                attempt.release_preamble(&mut self.downstream);
            }
            self.downstream.keep_alive(now);
            self.announce_limit_wait();
        }
    }

    /// While the model thinks and answers, which is most of a turn's life, the history is needed again only if the reply
    /// fails. So it can be kept compressed, unless a later request may continue it.
    fn compress_if_worthwhile(&mut self) -> Option<Action> {
        let Phase::Reading(attempt) = &mut self.phase else { return None };
        if attempt.has_tried_compression || !attempt.awaits_answer() {
            return None;
        }
        if self.downstream.may_be_continued || !self.request.can_drop_history() {
            return None;
        }
        let is_memory_busy = self.environment.memory.in_use() > COMPRESS_ABOVE_BYTES + self.request.size();
        if !is_memory_busy && self.request.zstd_body.is_none() {
            return None;
        }
        attempt.has_tried_compression = true;
        Some(Action::Compress { body: self.request.parsed.body.clone(), zstd_body: self.request.zstd_body.clone() })
    }

    fn on_compressed(&mut self, restore: RestoreRequest) {
        if let Phase::Reading(attempt) = &mut self.phase {
            self.request.drop_history(restore);
            attempt.release_request_body(&self.request.parsed);
        }
    }

    /// Ends the turn with an error for the client.
    fn fail(&mut self, error: TurnError, now: Timestamp) {
        self.downstream.fail(&error.for_client);
        self.end(Outcome::Failed, Some(&error), now);
    }

    /// Ends the turn, and abandons whatever send is running or waiting.
    fn end(&mut self, outcome: Outcome, error: Option<&TurnError>, now: Timestamp) {
        match std::mem::replace(&mut self.phase, Phase::Ended) {
            Phase::Reading(attempt) | Phase::Concluding(attempt, _) => self.abandon(&attempt, outcome),
            Phase::Checking(check) => self.abandon(&check.attempt, outcome),
            Phase::Due(due) => self.cancel_send(&due),
            Phase::Idle | Phase::Describing(_) | Phase::Searching(_) | Phase::Ended => {}
        }
        self.record.turn_ended(outcome, error, now);
    }

    /// What is to be remembered for a request that continues this one. It is empty after a failure.
    fn take_transcript(&mut self) -> Transcript {
        let Some((response_id, output)) = self.downstream.take_continuable_output() else {
            return Transcript::default();
        };
        let upstream_history = self.upstream_history.take();
        self.request.take_transcript(response_id, output, upstream_history, &self.environment)
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
