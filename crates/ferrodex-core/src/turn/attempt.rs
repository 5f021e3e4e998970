//! One send, from the moment it is made until its reply ends.
//!
//! An attempt decodes the upstream's payloads into events and hands them to the [`Downstream`]. It does not decide what
//! follows a failure: it only reports an [`AttemptEnd`].

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::Text;
use ferrodex_wire::model::event::{Decoder, Event, RelayedEvent, RelayedKind, StopReason, Usage};
use ferrodex_wire::model::request::{Call, ItemKind, Request};
use ferrodex_wire::protocols::responses;
use ferrodex_wire::rate_limit::RateLimitStatus;
use http::HeaderMap;
use jiff::Timestamp;

use super::UpstreamEvent;
use super::answer::{self, TranslatedAnswer};
use super::cache_use::CacheExpectation;
use super::cut_prompt;
use super::downstream::{Downstream, SMALL_OUTPUT_BYTES, WrittenItem};
use super::peer::Peer;
use super::plain_summary::SummaryInputs;
use super::rescue::{RescueSend, TestPurpose};
use super::selector::PeerId;
use super::stop_sequences::{Scanned, StopMatcher};
use super::summary_pieces::Piece;
use super::timeouts::UpstreamTimeouts;
use super::transcript::UpstreamHistory;
use crate::custody::observe::{self, ValuesOnTrial};
use crate::log::record::Transport;
use crate::log::usage::ChatGptPlan;
use crate::memory::{MemoryFull, Permit};
use crate::reply_fix::ReplyFix;

/// If more events than this come before any output, they are passed on and not held back.
const MAX_PREAMBLE_EVENTS: usize = 64;
/// The same happens if together they exceed `maxEventBytes` divided by this.
const PREAMBLE_SIZE_DIVISOR: usize = 16;
/// Memory is counted in steps of this size, so that most events do not write to the count that all workers share.
const MEMORY_STEP_BYTES: usize = 512;

pub(super) struct Attempt {
    pub(super) sent: SentRequest,
    pub(super) reply: ReplyProgress,
    pub(super) timeouts: UpstreamTimeouts,
    /// The last input was an event, so more may have arrived with it.
    pub(super) may_have_more: bool,
    /// The driver has been asked to compress the request during this send.
    pub(super) has_tried_compression: bool,
    decoder: Box<dyn Decoder>,
    /// `None` if the request was spliced, so that its events are relayed as they are.
    answer: Option<TranslatedAnswer>,
    /// Set if the request was translated and has stop sequences.
    stop_matcher: Option<StopMatcher>,
    /// The lifecycle events that came before any output. They are held back, so that the client sees only one start
    /// however many sends there are.
    preamble: Vec<RelayedEvent>,
    /// Reused for each payload, to save an allocation.
    event_buffer: Vec<Event>,
    limits: AnswerLimits,
}

/// What was sent.
pub(super) struct SentRequest {
    pub(super) peer_id: PeerId,
    pub(super) peer: Peer,
    pub(super) transport: Transport,
    /// Custody marks expire, so the same body can be built again only with this time.
    pub(super) sent_at: Timestamp,
    /// How many items were left out because the upstream's WebSocket holds them. `None` if the whole history went.
    pub(super) omitted_items: Option<usize>,
    /// What the upstream's WebSocket holds once it has answered.
    pub(super) upstream_history: Option<UpstreamHistory>,
    /// If the reply completes, the ledger records that these were accepted.
    pub(super) values_on_trial: ValuesOnTrial,
    /// A reply with no text and no call counts as a failure.
    pub(super) refuses_empty_reply: bool,
    /// A reported input below this many tokens shows that the provider cut the prompt.
    pub(super) min_input_tokens: u64,
    pub(super) rescue: RescueSend,
    pub(super) cache: Option<Box<CacheExpectation>>,
}

/// What the reply has shown so far.
#[derive(Default)]
pub(super) struct ReplyProgress {
    pub(super) first_output_at: Option<Timestamp>,
    /// The model has written more than reasoning.
    has_answer: bool,
    /// The connection no longer needs the request's body.
    is_request_sent: bool,
    /// The provider has sent a part of its reply, so it has read the request.
    pub(super) has_begun: bool,
    /// A stop sequence ended the answer, while the provider was still writing.
    pub(super) was_stopped_here: bool,
    /// Set if the turn takes part in keeping a plain summary.
    pub(super) summary_inputs: Option<SummaryInputs>,
    /// The bytes of text that the model has written, for an estimate of its tokens.
    pub(super) output_bytes: usize,
    /// The latest totals that the provider reported.
    pub(super) usage: Option<Usage>,
    /// From the reply's headers.
    pub(super) rate_limit: Option<RateLimitStatus>,
    /// Set if the send is under a ChatGPT plan, whose replies say how much of the plan is used.
    pub(super) plan: Option<ChatGptPlan>,
}

impl ReplyProgress {
    pub(super) fn new(plan: Option<ChatGptPlan>, summary_inputs: Option<SummaryInputs>) -> Self {
        Self { plan, summary_inputs, ..Self::default() }
    }
}

/// Bounds the part of an answer that is held in memory until the answer is complete.
pub(super) struct AnswerLimits {
    /// `maxEventBytes`.
    pub(super) max_bytes: usize,
    pub(super) permit: Permit,
}

/// How a reply ended.
pub(super) enum AttemptEnd {
    /// The client has been given the terminal event.
    Finished(StopReason),
    /// The answer is complete, but its terminal event needs a safety check, or token counts that the provider did not
    /// give.
    NeedsEnding(StopReason),
    /// The model has called the search tool, and the client's reply goes on once that has run.
    NeedsSearch(StopReason),
    Failed(Failure),
    /// The provider reported no error, but the client could not use the reply.
    Unusable(UnusableReply),
    /// This is the summary of a history up to the end of this piece, and more pieces follow.
    PieceSummarised(Piece, Text),
    /// The send was only a test, and the provider has accepted it. The client gets nothing of the answer.
    TestAccepted(TestPurpose),
    /// ferrodex cannot make the send or hold the answer. That is no fault of the peer, and no other would do better.
    LocalFault(Failure),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnusableReply {
    Empty,
    CallInPlaceOfSummary,
}

impl UnusableReply {
    pub(super) fn failure(self) -> Failure {
        let message = match self {
            Self::Empty => "the model's reply had no text and no tool call; ask again, or use another model",
            Self::CallInPlaceOfSummary => {
                "the model called a tool in place of a summary, so the history is kept as it is"
            }
        };
        Failure::new(FailureKind::Server, message)
    }
}

impl Attempt {
    pub(super) fn new(
        sent: SentRequest,
        decoder: Box<dyn Decoder>,
        answer: Option<TranslatedAnswer>,
        reply: ReplyProgress,
        stop_sequences: &[Text],
        timeouts: UpstreamTimeouts,
        limits: AnswerLimits,
    ) -> Self {
        Self {
            sent,
            reply,
            stop_matcher: StopMatcher::new(stop_sequences).filter(|_| answer.is_some()),
            timeouts,
            may_have_more: false,
            has_tried_compression: false,
            decoder,
            answer,
            preamble: Vec::new(),
            event_buffer: Vec::new(),
            limits,
        }
    }

    /// Whether the model has produced anything. The client may not have received it yet.
    pub(super) fn has_output(&self) -> bool {
        self.reply.first_output_at.is_some()
    }

    /// Whether the upstream has taken the request, and the turn is likely to end with this reply.
    pub(super) fn awaits_answer(&self) -> bool {
        self.reply.is_request_sent && self.sent.rescue.test.is_none()
    }

    /// Whether a routed model was asked to summarise the history for a compaction.
    pub(super) fn is_summary(&self) -> bool {
        self.answer.as_ref().is_some_and(TranslatedAnswer::is_summary)
    }

    /// The bytes that the model has written, with those of a tool call that is not complete yet.
    pub(super) fn output_bytes(&self) -> usize {
        let held = self.answer.as_ref().map_or(0, |answer| self.decoder.held() + answer.fixer.held_bytes());
        self.reply.output_bytes + held
    }

    pub(super) fn fixes_made(&self) -> &[ReplyFix] {
        self.answer.as_ref().map_or(&[], |answer| answer.fixer.fixes_made())
    }

    pub(super) fn take_calls_to_check(&mut self) -> Vec<Call> {
        self.answer.as_mut().and_then(|answer| answer.calls_to_check.take()).unwrap_or_default()
    }

    /// The items that the client has been given, and the calls that wait for a search.
    pub(super) fn take_round(&mut self) -> (Vec<WrittenItem>, Vec<Call>) {
        let take = |answer: &mut TranslatedAnswer| {
            (std::mem::take(&mut answer.closed_items), std::mem::take(&mut answer.held_calls))
        };
        self.answer.as_mut().map(take).unwrap_or_default()
    }

    pub(super) fn deadline(&self) -> Timestamp {
        self.timeouts.deadline(self.decoder.is_answered())
    }

    pub(super) fn timeout_failure(&self) -> Failure {
        self.timeouts.failure(self.decoder.is_answered())
    }

    /// Stops referring to the request's body, given an `outline` of the request that does not.
    pub(super) fn release_request_body(&mut self, outline: &Request) {
        if let Some(answer) = &mut self.answer {
            answer.rebuild_tool_map(outline);
        }
    }

    pub(super) fn release_preamble(&mut self, downstream: &mut Downstream) {
        for event in self.preamble.drain(..) {
            downstream.relay(&event);
        }
    }

    /// Takes one step of the upstream's reply. Returns how the reply ended, if it did.
    pub(super) fn on_event(
        &mut self,
        event: UpstreamEvent,
        request: &Request,
        downstream: &mut Downstream,
        now: Timestamp,
    ) -> Option<AttemptEnd> {
        if !matches!(event, UpstreamEvent::RequestSent) {
            self.timeouts.on_activity(now);
        }
        self.may_have_more = !matches!(event, UpstreamEvent::RequestSent | UpstreamEvent::Activity);
        let mut events = std::mem::take(&mut self.event_buffer);
        match event {
            UpstreamEvent::RequestSent => self.reply.is_request_sent = true,
            UpstreamEvent::Activity => {}
            UpstreamEvent::Headers(headers) => {
                self.timeouts.on_progress(now);
                self.on_headers(&headers, request, downstream);
            }
            UpstreamEvent::Payload(payload) => {
                self.reply.has_begun = true;
                let held_before = self.decoder.held();
                self.decoder.decode(payload, &mut events);
                if self.decoder.held() != held_before || !events.iter().all(|event| self.is_padding(event)) {
                    self.timeouts.on_progress(now);
                }
            }
            // If the answer was already complete, the decoder now finishes it, and the failure after that is not read.
            UpstreamEvent::Closed => {
                self.decoder.end(true, &mut events);
                events.push(Failure::new(FailureKind::Cut, "the reply ended before it was complete").into());
            }
            UpstreamEvent::Failed(failure) => {
                self.decoder.end(false, &mut events);
                events.push(Event::Failure(failure));
            }
            UpstreamEvent::LocalFault(message) => return Some(AttemptEnd::LocalFault(unavailable(message))),
        }
        if let Some(answer) = &mut self.answer {
            answer.fix(&mut events);
        }
        for event in events.drain(..) {
            if let Some(end) = self.on_decoded(event, request, downstream, now) {
                return Some(end);
            }
            if self.answer_bytes(downstream) > self.limits.max_bytes {
                let message = "the answer is larger than `maxEventBytes`; raise it in the config";
                return Some(AttemptEnd::LocalFault(Failure::new(FailureKind::Invalid, message)));
            }
        }
        self.event_buffer = events;
        self.count_memory(downstream).err().map(|full| AttemptEnd::LocalFault(unavailable(full.to_string())))
    }

    /// Whether the event shows only that the upstream is connected, and not that the reply has advanced.
    fn is_padding(&self, event: &Event) -> bool {
        event.is_metadata() || matches!(event, Event::Usage(usage) if Some(*usage) == self.reply.usage)
    }

    fn on_headers(&mut self, headers: &HeaderMap, request: &Request, downstream: &mut Downstream) {
        self.reply.is_request_sent = true;
        self.reply.rate_limit = RateLimitStatus::in_headers(headers, self.sent.sent_at);
        if let Some(plan) = &mut self.reply.plan {
            plan.read_headers(headers);
        }
        // A client sees the headers only of an upstream that it is logged in to itself.
        if self.sent.peer.is_callers_own() {
            let is_renamed = self.sent.peer.model() != request.model;
            let shown = headers.iter().filter(|(name, _)| responses::headers::is_shown(name.as_str(), is_renamed));
            downstream.set_upstream_headers(shown.map(|(name, value)| (name.clone(), value.clone())).collect());
        }
    }

    fn on_decoded(
        &mut self,
        event: Event,
        request: &Request,
        downstream: &mut Downstream,
        now: Timestamp,
    ) -> Option<AttemptEnd> {
        if let Some(purpose) = self.sent.rescue.test
            && shows_acceptance(&event)
        {
            self.reply.first_output_at = Some(now);
            return Some(AttemptEnd::TestAccepted(purpose));
        }
        let is_empty = !self.reply.has_answer && reports_success(&event) && !self.decoder.met_stop_sequence();
        if self.sent.refuses_empty_reply && is_empty {
            if let Some(answer) = &mut self.answer {
                // The client has got only reasoning. Once that is closed, another reply can follow it in the stream.
                answer.on_event(&event, request, &self.sent.peer, downstream);
                downstream.reopen_after_reasoning();
            }
            return Some(AttemptEnd::Unusable(UnusableReply::Empty));
        }
        match event {
            Event::Failure(failure) => Some(AttemptEnd::Failed(*failure)),
            Event::Usage(usage) => {
                self.reply.usage = Some(usage);
                cut_prompt::failure(&usage, self.sent.min_input_tokens).map(AttemptEnd::Failed)
            }
            Event::Relayed(event) if matches!(event.kind, RelayedKind::Start | RelayedKind::Metadata) => {
                self.on_relayed_metadata(event, downstream);
                None
            }
            Event::Relayed(event) => self.on_relayed_output(&event, request, downstream, now),
            event => {
                let mut events = self.apply_stop_sequences(event).into_iter().flatten();
                events.find_map(|event| self.on_translated_output(&event, request, downstream, now))
            }
        }
    }

    /// Returns the events that take the place of `event`.
    fn apply_stop_sequences(&mut self, event: Event) -> [Option<Event>; 2] {
        let Some(matcher) = &mut self.stop_matcher else { return [Some(event), None] };
        let text_event = |text: String| (!text.is_empty()).then(|| Event::Text(text.into()));
        match event {
            Event::Text(piece) => {
                let Scanned { text, has_stopped } = matcher.scan(&piece.decode());
                self.reply.was_stopped_here = has_stopped;
                [text_event(text), has_stopped.then_some(Event::Finish(StopReason::Done))]
            }
            event => [text_event(matcher.take_held()), Some(event)],
        }
    }

    fn on_relayed_metadata(&mut self, event: RelayedEvent, downstream: &mut Downstream) {
        if let Some(plan) = &mut self.reply.plan {
            plan.read_event(&event);
        }
        self.preamble.push(event);
        let is_full = self.preamble.len() > MAX_PREAMBLE_EVENTS
            || self.preamble_bytes() > self.limits.max_bytes / PREAMBLE_SIZE_DIVISOR;
        if self.has_output() || is_full {
            self.release_preamble(downstream);
        }
    }

    fn preamble_bytes(&self) -> usize {
        self.preamble.iter().map(|event| event.data.len()).sum()
    }

    fn on_relayed_output(
        &mut self,
        event: &RelayedEvent,
        request: &Request,
        downstream: &mut Downstream,
        now: Timestamp,
    ) -> Option<AttemptEnd> {
        self.on_output(downstream, now);
        if let RelayedKind::Output { text_bytes, is_answer } = event.kind {
            self.reply.has_answer |= is_answer;
            self.reply.output_bytes += text_bytes;
        }
        if let RelayedKind::Item(item) = &event.kind {
            self.reply.has_answer |= !matches!(item.kind, ItemKind::Reasoning(_));
            observe::record_issued(item, request, self.sent.peer.issuer, &mut downstream.ledger_write);
            if let Some(inputs) = &mut self.reply.summary_inputs {
                inputs.observe(item);
            }
        }
        if downstream.write_answer(Downstream::write_notice) {
            // The client's history now has a message that the upstream's WebSocket lacks.
            self.sent.upstream_history = None;
        }
        downstream.write_answer(|downstream| downstream.relay(event));

        let RelayedKind::End { stop, id } = &event.kind else { return None };
        if id.is_none() {
            // A response with no id cannot be continued.
            self.sent.upstream_history = None;
        }
        Some(AttemptEnd::Finished(*stop))
    }

    fn on_translated_output(
        &mut self,
        event: &Event,
        request: &Request,
        downstream: &mut Downstream,
        now: Timestamp,
    ) -> Option<AttemptEnd> {
        // White space is output only once words follow it.
        if !matches!(event, Event::Text(text) if text.is_blank()) {
            self.on_output(downstream, now);
            self.reply.has_answer |= matches!(event, Event::Text(_) | Event::Call(_));
        }
        self.reply.output_bytes += answer::text_bytes(event);
        let answer = self.answer.as_mut()?;
        let peer = &self.sent.peer;
        if let Some(end) = downstream.write_answer(|downstream| answer.on_event(event, request, peer, downstream)) {
            return Some(end);
        }

        let Event::Finish(stop) = *event else { return None };
        if !answer.held_calls.is_empty() {
            return Some(AttemptEnd::NeedsSearch(stop));
        }
        // Clients decide from the input count when to compact, and without it they never would.
        let needs_usage = self.reply.usage.is_none_or(|usage| usage.input == 0);
        if needs_usage || answer.calls_to_check.is_some() {
            return Some(AttemptEnd::NeedsEnding(stop));
        }
        downstream.finish(stop, self.reply.usage.as_ref());
        Some(AttemptEnd::Finished(stop))
    }

    /// Before the first output, the client gets what was held back.
    fn on_output(&mut self, downstream: &mut Downstream, now: Timestamp) {
        if self.reply.first_output_at.is_none() {
            self.reply.first_output_at = Some(now);
            downstream.pass_on_late_headers();
            self.release_preamble(downstream);
        }
    }

    /// How much of the answer is kept until the reply ends. A translated answer is kept whole, for the events that close
    /// its items. Of a relayed one, the writer keeps what a non-streamed reply or a transcript needs.
    fn answer_bytes(&self, downstream: &Downstream) -> usize {
        match &self.answer {
            Some(answer) => answer.size(),
            None => downstream.writer.relayed_bytes_held(),
        }
    }

    /// Counts all that this attempt holds against the memory limit.
    fn count_memory(&mut self, downstream: &Downstream) -> Result<(), MemoryFull> {
        let held = self.answer_bytes(downstream) + self.preamble_bytes() + self.decoder.held();
        self.limits.permit.resize(held.next_multiple_of(MEMORY_STEP_BYTES), SMALL_OUTPUT_BYTES)
    }
}

/// A 503 of ferrodex's own, which clients retry.
fn unavailable(message: String) -> Failure {
    let mut failure = Failure::new(FailureKind::Server, message);
    failure.status = Some(503);
    failure
}

/// Whether this is the terminal event of a reply that the provider regards as complete.
fn reports_success(event: &Event) -> bool {
    match event {
        Event::Finish(stop) | Event::Relayed(RelayedEvent { kind: RelayedKind::End { stop, .. }, .. }) => {
            *stop == StopReason::Done
        }
        _ => false,
    }
}

/// Whether the model has begun to answer. Before that, a provider can still refuse the request.
fn shows_acceptance(event: &Event) -> bool {
    match event {
        Event::Relayed(event) => !matches!(event.kind, RelayedKind::Start | RelayedKind::Metadata),
        Event::Failure(_) | Event::Usage(_) => false,
        _ => true,
    }
}
