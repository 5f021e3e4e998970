//! One request from its arrival to its terminal event, as a state machine with no I/O.
//!
//! The driver asks the store for [`Turn::query`], then loops: it makes each send that [`Turn::next_send`] gives, and
//! reports what comes back. After each step it stores [`Turn::take_entries`] and only then empties [`Turn::outbox`].
//! Before each call for a send it waits for as long as [`Turn::take_pause`] says.

mod answer;
mod blame;
mod compaction;
mod count;
mod prepare;
mod record_builder;
mod retry;
mod selector;
mod shelf;
mod transcript;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason, Usage};
use ferrodex_wire::model::request::Request;
use ferrodex_wire::rate_limit::RateLimitStatus;
use ferrodex_wire::reply::{ClientError, ErrorResponse, Outbox, ReplyFormat, ReplyWriter};
use http::HeaderMap;
use jiff::Timestamp;
use secrecy::SecretString;

use crate::access::LimitReached;
use crate::config::ResolvedConfig;
use crate::config::file::Trigger;
use crate::custody::ledger::{Issuer, LedgerEntry, LedgerQuery, LedgerView, LedgerWrite};
use crate::custody::{LedgerKeys, observe};
use crate::health::{HealthKey, HealthTable};
use crate::log::record::{LogRecord, Outcome, SendReason, Transport};
use crate::routing::Route;
use crate::routing::target::{ApiKey, Auth, Target};
use answer::Answer;
pub use prepare::UpstreamRequest;
use record_builder::RecordBuilder;
use retry::RetryState;
use selector::PeerSelector;
use transcript::Chain;
pub use transcript::Transcript;

/// More events than this before any output are passed on rather than held.
const MAX_PREAMBLE: usize = 64;

/// Who is asking.
#[derive(Debug, Clone, Default)]
pub struct Client {
    /// Empty if the client names none.
    pub thread: String,
    pub parent_thread: Option<String>,
    pub agent: Option<String>,
    /// The name of its client key.
    pub key: Option<String>,
    /// What made it ask for a compaction, if it says.
    pub trigger: Option<Trigger>,
    /// The ChatGPT account that it is logged in to.
    pub account: Option<String>,
    /// Its login or API key.
    pub credential: Option<SecretString>,
}

/// A request, with all that its turn needs.
pub struct Admitted {
    pub request: Request,
    pub client: Client,
    /// A failure here is the reply.
    pub route: Result<Route, Failure>,
    pub roster: Arc<HealthTable>,
    pub reply: Box<dyn ReplyWriter>,
    pub framing: ReplyFormat,
    /// What a socket remembers of its last turn.
    pub transcript: Transcript,
    pub arrived: Timestamp,
}

/// What the driver's upstream WebSocket can do for the next send.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sockets {
    /// The issuer that one is open to.
    pub open: Option<Issuer>,
    /// An issuer that has refused the upgrade.
    pub refused: Option<Issuer>,
}

pub struct Turn {
    /// Only its outline while `recall` is set.
    request: Request,
    recall: Option<shelf::Recall>,
    client: Client,
    config: Arc<ResolvedConfig>,
    course: PeerSelector,
    survey: LedgerKeys,
    knowledge: LedgerView,
    phase: Phase,
    resends: RetryState,
    /// The upstream response that this request continues, and at the end the one that the next may.
    chain: Option<Chain>,
    /// The bytes that the history holds in memory.
    weight: usize,
    /// The upstream has produced output, so nothing is ever sent again.
    is_committed: bool,
    out: Downstream,
    journal: RecordBuilder,
}

enum Phase {
    Due(SendReason),
    Listening(Box<Attempt>),
    Over,
}

/// The client's side.
struct Downstream {
    reply: Box<dyn ReplyWriter>,
    outbox: Outbox,
    entries: LedgerWrite,
    /// The backend's headers, until they can be passed on.
    headers: HeaderMap,
    /// The driver has sent the HTTP head, or there is none to send.
    is_under_way: bool,
    refusal: Option<ErrorResponse>,
}

impl Downstream {
    fn pass_headers(&mut self) {
        if self.is_under_way && !self.headers.is_empty() {
            self.reply.late_headers(&std::mem::take(&mut self.headers), &mut self.outbox);
        }
    }
}

/// Whom a send goes to.
#[derive(Clone)]
struct Peer {
    target: Arc<Target>,
    key: Option<ApiKey>,
    issuer: Issuer,
    /// Whose limits the send counts against. The members of a workspace share an account, but each has a plan.
    payer: Issuer,
}

/// A send whose reply is awaited.
struct Attempt {
    to: Peer,
    transport: Transport,
    /// When custody judged the history, so that it can be judged alike again.
    prepared_at: Timestamp,
    /// How many items were left out, because the upstream holds them already.
    skipped: Option<usize>,
    /// What a later send must match to continue this one.
    chain: Option<Chain>,
    /// What the ledger learns if the reply is completed.
    if_accepted: Vec<LedgerEntry>,
    decoder: Box<dyn Decoder>,
    /// `None` if events are relayed.
    answer: Option<Answer>,
    preamble: Vec<RelayedEvent>,
    usage: Option<Usage>,
    events: Vec<Event>,
}

impl Turn {
    pub fn new(admitted: Admitted, config: Arc<ResolvedConfig>, now: Timestamp) -> Self {
        let Admitted { mut request, client, route, roster, reply, framing, transcript, arrived } = admitted;
        let resumed = transcript.resume(&mut request);
        let (chain, weight) = resumed.as_ref().cloned().unwrap_or_default();
        let route = resumed.and(route);
        let (route, fault) = route.map_or_else(|failure| (Route::default(), Some(failure)), |route| (route, None));
        let mut turn = Self {
            survey: LedgerKeys::of(&request, &client.thread, route.targets.iter().map(|target| &*target.profile.model)),
            course: PeerSelector::new(route, &client, roster, Arc::clone(&config)),
            knowledge: LedgerView::default(),
            phase: Phase::Due(SendReason::First),
            resends: RetryState::default(),
            weight: weight + request.body.len(),
            is_committed: false,
            journal: RecordBuilder::new(&request, &client, framing, arrived),
            out: Downstream {
                reply,
                outbox: Outbox::new(framing),
                entries: LedgerWrite::default(),
                headers: HeaderMap::new(),
                is_under_way: framing == ReplyFormat::Socket,
                refusal: None,
            },
            chain,
            request,
            recall: None,
            client,
            config,
        };
        if let Some(failure) = fault {
            turn.give_up(ClientError { failure, own_login: false, retry: false }, now);
        }
        turn
    }

    /// What the store must be asked before the first send.
    pub fn query(&self) -> &LedgerQuery {
        &self.survey.query
    }

    pub fn learn(&mut self, knowledge: LedgerView) {
        self.knowledge = knowledge;
    }

    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The bytes of the history, which the cost of a send grows with.
    pub fn size(&self) -> usize {
        self.weight
    }

    pub fn has_failed(&self) -> bool {
        self.journal.outcome() == Outcome::Failed
    }

    /// Whether [`Self::next_send`] is to be called. Any earlier upstream reply is to be dropped first.
    pub fn is_due(&self) -> bool {
        matches!(self.phase, Phase::Due(_))
    }

    /// How long to wait before the send that is due.
    pub fn take_pause(&mut self) -> Option<Duration> {
        self.course.pause.take()
    }

    /// Whether the reply is whole, once the outbox is emptied.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// Whether the answer is whole, so that what the upstream still owes is not worth a long wait.
    pub fn is_answered(&self) -> bool {
        matches!(&self.phase, Phase::Listening(attempt) if attempt.decoder.is_answered())
    }

    /// The head of the upstream's HTTP reply, whatever its status. Only the user's own backend is quoted to them.
    pub fn on_headers(&mut self, headers: &HeaderMap) {
        let Phase::Listening(attempt) = &self.phase else { return };
        self.course.on_allowance(RateLimitStatus::in_headers(headers, attempt.prepared_at));
        if let Some(plan) = self.journal.plan() {
            plan.read_headers(headers);
        }
        if attempt.to.is_own_login() {
            let is_renamed = attempt.to.target.profile.model != self.request.model;
            let shown = headers
                .iter()
                .filter(|(name, _)| ferrodex_wire::protocols::responses::headers::is_shown(name.as_str(), is_renamed));
            self.out.headers = shown.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
    }

    /// One SSE payload or socket message, or a whole body that was not a stream. False if it was only padding.
    pub fn on_payload(&mut self, payload: Bytes, now: Timestamp) -> bool {
        let mut is_progress = false;
        self.listen(now, |decoder, events| {
            let held = decoder.held();
            decoder.decode(payload, events);
            is_progress =
                if events.is_empty() { decoder.held() != held } else { !events.iter().all(Event::is_metadata) };
        });
        is_progress
    }

    /// The upstream's reply stopped, or never began. `fault` is `None` if its body ended in good order.
    pub fn on_end(&mut self, fault: Option<Failure>, now: Timestamp) {
        self.listen(now, |decoder, events| {
            decoder.end(fault.is_none(), events);
            let cut = || Failure::new(FailureKind::Cut, "the reply ended before it was complete");
            events.push(fault.unwrap_or_else(cut).into());
        });
    }

    /// The client has heard nothing for a while.
    pub fn keep_alive(&mut self) {
        if let Phase::Listening(attempt) = &mut self.phase {
            attempt.release_preamble(&mut self.out);
        }
        if !self.is_over() {
            self.out.reply.keep_alive(&mut self.out.outbox);
        }
    }

    /// The client wants the answer to stop, and no upstream socket can be told so.
    pub fn interrupt(&mut self, now: Timestamp) {
        if !self.is_over() {
            self.chain = None;
            self.out.reply.finish(StopReason::Interrupted, None, &mut self.out.outbox);
            self.end(Outcome::Incomplete, None, now);
        }
    }

    /// Ends the turn for a reason of the proxy's own.
    pub fn abort(&mut self, failure: Failure, now: Timestamp) {
        if !self.is_over() {
            self.give_up(ClientError { retry: failure.kind.is_transient(), own_login: false, failure }, now);
        }
    }

    /// Before the first send: its key has reached a limit. The client is told not to try again.
    pub fn limit(&mut self, reached: LimitReached, now: Timestamp) {
        let failure = match reached {
            LimitReached::Budget(_) if self.course.keep_to_own_plan() => return,
            LimitReached::Budget(failure) | LimitReached::Rate(failure) => failure,
        };
        self.give_up(ClientError { failure, own_login: false, retry: false }, now);
    }

    /// What of the roster decides where this turn goes. It is empty if there is no choice to make.
    pub fn topics(&self) -> Vec<HealthKey> {
        self.course.topics()
    }

    /// What must be stored before the outbox is emptied.
    pub fn take_entries(&mut self) -> Option<LedgerWrite> {
        (!self.out.entries.is_empty()).then(|| LedgerWrite {
            thread: self.client.thread.clone(),
            provider: self.journal.provider().to_owned(),
            ..std::mem::take(&mut self.out.entries)
        })
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.out.outbox
    }

    /// For the head of an HTTP reply: the backend's headers, and the refusal that takes the place of the outbox.
    pub fn take_head(&mut self) -> (HeaderMap, Option<ErrorResponse>) {
        self.out.is_under_way = true;
        (std::mem::take(&mut self.out.headers), self.out.refusal.take())
    }

    /// What the socket is to remember. It is empty after a failure, or if it is too large to keep.
    pub fn take_transcript(&mut self) -> Transcript {
        let Some((id, output)) = self.out.reply.take_transcript() else { return Transcript::default() };
        let history = std::mem::take(&mut self.request.items);
        Transcript::new(id, history, output, self.chain.take(), self.weight, self.config.max_transcript_bytes)
    }

    /// The row for the log, once. A turn that is not over was cancelled; a warm-up that went well has no row.
    pub fn take_record(&mut self, now: Timestamp) -> Option<LogRecord> {
        if !self.is_over() {
            self.end(Outcome::Cancelled, None, now);
        }
        self.journal.take().filter(|record| !(self.request.warm_up && record.outcome == Outcome::Completed))
    }

    fn listen(&mut self, now: Timestamp, decode: impl FnOnce(&mut dyn Decoder, &mut Vec<Event>)) {
        // Meanwhile the turn is not over, so it can still be aborted after a panic.
        let mut attempt = match std::mem::replace(&mut self.phase, Phase::Due(SendReason::First)) {
            Phase::Listening(attempt) => attempt,
            other => return self.phase = other,
        };
        let mut events = std::mem::take(&mut attempt.events);
        decode(&mut *attempt.decoder, &mut events);
        for event in events.drain(..) {
            match self.on_event(event, &mut attempt, now) {
                Ok(None) => {}
                Ok(Some(stop)) => return self.on_finish(stop, *attempt, now),
                Err(failure) => return self.on_failure(failure, &attempt, now),
            }
        }
        attempt.events = events;
        self.phase = Phase::Listening(attempt);
    }

    /// Returns how the reply stopped, if it did.
    fn on_event(&mut self, event: Event, attempt: &mut Attempt, now: Timestamp) -> Result<Option<StopReason>, Failure> {
        match event {
            Event::Failure(failure) => return Err(*failure),
            Event::Finish(StopReason::Done)
            | Event::Relayed(RelayedEvent { kind: RelayedKind::End { stop: StopReason::Done, .. }, .. })
                if self.retries_if_empty() =>
            {
                return Err(retry::empty_reply());
            }
            Event::Usage(usage) => {
                attempt.usage = Some(usage);
                self.journal.used(usage);
            }
            Event::Relayed(event) if matches!(event.kind, RelayedKind::Start | RelayedKind::Metadata) => {
                if let Some(plan) = self.journal.plan() {
                    plan.read_event(&event);
                }
                attempt.preamble.push(event);
                if self.is_committed || attempt.preamble.len() > MAX_PREAMBLE {
                    attempt.release_preamble(&mut self.out);
                }
            }
            Event::Relayed(event) => {
                self.commit(attempt, now);
                if let RelayedKind::Item(item) = &event.kind {
                    observe::issued(item, &self.request, attempt.to.issuer, &mut self.out.entries);
                }
                self.out.reply.relay(&event, &mut self.out.outbox);
                if let RelayedKind::End { stop, id } = event.kind {
                    attempt.chain.take_if(|_| id.is_none());
                    return Ok(Some(stop));
                }
            }
            event => {
                // A summary reaches the client only when it is whole, so until then it can be asked for again.
                // So does white space, once words follow it.
                let is_blank = !self.is_committed && matches!(&event, Event::Text(text) if text.is_blank());
                if !is_blank && !attempt.answer.as_ref().is_some_and(Answer::is_summary) {
                    self.commit(attempt, now);
                }
                let Some(answer) = &mut attempt.answer else { return Ok(None) };
                answer.on_event(&event, &self.request, &attempt.to, &mut self.out)?;
                if let Event::Finish(stop) = event {
                    let usage = attempt.usage.or_else(|| self.guessed_usage());
                    self.out.reply.finish(stop, usage.as_ref(), &mut self.out.outbox);
                    return Ok(Some(stop));
                }
            }
        }
        Ok(None)
    }

    fn commit(&mut self, attempt: &mut Attempt, now: Timestamp) {
        if !std::mem::replace(&mut self.is_committed, true) {
            self.journal.first_output(now);
            self.out.pass_headers();
            attempt.release_preamble(&mut self.out);
        }
    }

    fn on_finish(&mut self, stop: StopReason, attempt: Attempt, now: Timestamp) {
        if stop == StopReason::Done && !self.request.warm_up {
            self.out.entries.facts.extend(attempt.if_accepted);
        }
        self.course.on_allowance(self.journal.plan().and_then(|plan| plan.allowance()));
        if !self.request.warm_up {
            self.course.on_success(attempt.prepared_at, now);
        }
        self.chain = attempt.chain;
        self.end(if stop == StopReason::Done { Outcome::Completed } else { Outcome::Incomplete }, None, now);
    }

    fn give_up(&mut self, notice: ClientError, now: Timestamp) {
        self.out.pass_headers();
        let may_refuse = !self.out.is_under_way && self.out.outbox.is_empty();
        self.out.refusal = self.out.reply.fail(&notice, may_refuse, &mut self.out.outbox);
        self.end(Outcome::Failed, Some(&notice), now);
    }

    fn end(&mut self, outcome: Outcome, notice: Option<&ClientError>, now: Timestamp) {
        self.phase = Phase::Over;
        self.journal.ended(outcome, notice, &self.request, now);
    }
}

impl Peer {
    fn is_own_login(&self) -> bool {
        matches!(self.target.auth, Auth::Forward)
    }
}

impl Attempt {
    fn release_preamble(&mut self, out: &mut Downstream) {
        self.preamble.drain(..).for_each(|event| out.reply.relay(&event, &mut out.outbox));
    }
}

#[cfg(test)]
mod simulation;
