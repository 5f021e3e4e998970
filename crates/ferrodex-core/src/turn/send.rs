//! Makes a send that is due: selects its peer, waits for a cooldown or for pacing if it must, and starts the attempt.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_wire::EncodedRequest;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::model::event::StopReason;
use ferrodex_wire::profile::Dialect;
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::answer::{SummaryJob, TranslatedAnswer};
use super::attempt::{AnswerLimits, Attempt, ReplyProgress, SentRequest};
use super::cut_prompt;
use super::empty_reply::EmptyReplyPolicy;
use super::error::{LONGEST_CLIENT_WAIT, TurnError};
use super::peer::Peer;
use super::plain_summary::SummaryInputs;
use super::prepare::{PreparedForm, PreparedHistory, Preparer, SocketMessage};
use super::request::TurnRequest;
use super::retry::{self, FIRST_BACKOFF, SkipReason};
use super::selector::PeerId;
use super::summary_pieces::MAX_SHRINKS;
use super::target_state::Adjustment;
use super::timeouts::UpstreamTimeouts;
use super::transcript::UpstreamHistory;
use super::{Action, BodyCompression, Phase, SocketStatus, Turn, UpstreamRequest};
use crate::custody::observe::ValuesOnTrial;
use crate::digest::Digest;
use crate::health::QueueFull;
use crate::log::record::{NoRetryReason, Outcome, SendReason, SkippedTarget, Transport};
use crate::log::usage::ChatGptPlan;
use crate::reply_fix::ReplyFixer;
use crate::rescue::{Changes, Rescue};

/// The ChatGPT backend closes a WebSocket that is sent 16 MiB. This is the largest message that was seen to pass.
const MAX_SOCKET_MESSAGE_BYTES: usize = 16_777_000;

/// A send that has been decided on but not yet made.
pub(super) struct DueSend {
    pub(super) not_before: Timestamp,
    recipient: Recipient,
}

enum Recipient {
    /// The selector has yet to choose. `previous` is the peer that failed, if this is a failover.
    NewPeer {
        previous: Option<PeerId>,
    },
    Chosen(ChosenPeer),
}

#[derive(Clone, Copy)]
struct ChosenPeer {
    id: PeerId,
    /// Why the send is made, for the log.
    reason: SendReason,
    /// `not_before` is a start time that the provider's pacer has reserved for this send.
    has_pacing_slot: bool,
}

impl DueSend {
    /// The first send of a request.
    pub(super) fn to_new_peer(now: Timestamp) -> Self {
        Self { not_before: now, recipient: Recipient::NewPeer { previous: None } }
    }

    pub(super) fn failover_from(previous: PeerId, now: Timestamp) -> Self {
        Self { not_before: now, recipient: Recipient::NewPeer { previous: Some(previous) } }
    }

    pub(super) fn to_peer(id: PeerId, reason: SendReason, not_before: Timestamp) -> Self {
        Self { not_before, recipient: Recipient::Chosen(ChosenPeer { id, reason, has_pacing_slot: false }) }
    }
}

impl Turn {
    /// Takes the send one step further. Afterwards it has been made, is due again, or the turn has failed.
    pub(super) fn start_send(&mut self, due: DueSend, sockets: SocketStatus, now: Timestamp) {
        match due.recipient {
            Recipient::NewPeer { previous } => self.select_peer(previous, sockets, now),
            Recipient::Chosen(chosen) => self.send_to(chosen, sockets, now),
        }
    }

    /// Gives back the pacing slot of a send that will not be made.
    pub(super) fn cancel_send(&self, due: &DueSend) {
        if let Recipient::Chosen(ChosenPeer { id, has_pacing_slot: true, .. }) = due.recipient {
            self.environment.health.lock().pacer.release(self.selector.peer(id).provider(), due.not_before);
        }
    }

    fn select_peer(&mut self, previous: Option<PeerId>, sockets: SocketStatus, now: Timestamp) {
        if previous.is_none() {
            self.find_targets_that_lack_history(now);
            self.selector.weigh_targets(&self.request.parsed);
        }
        let Some(selection) = self.selector.select(previous, now) else {
            if !self.wait_out_limit(now) {
                let error = self.no_peer_error(now);
                self.fail(error, now);
            }
            return;
        };
        let reason = if self.record.send_count() == 0 {
            self.record.set_skipped(self.targets_skipped_for(selection.peer, now));
            SendReason::First
        } else if selection.wait.is_some() {
            SendReason::CooldownOver
        } else if previous.is_some_and(|previous| previous.target == selection.peer.target) {
            SendReason::NextKey
        } else {
            SendReason::NextTarget
        };
        match selection.wait {
            Some(wait) => self.phase = Phase::Due(DueSend::to_peer(selection.peer, reason, now + wait)),
            None => self.send_to(ChosenPeer { id: selection.peer, reason, has_pacing_slot: false }, sockets, now),
        }
    }

    fn targets_skipped_for(&self, chosen: PeerId, now: Timestamp) -> Vec<SkippedTarget> {
        let skipped = |id: PeerId| {
            Some(SkippedTarget {
                cause: self.selector.trouble(id, now)?,
                target: self.selector.peer(id).target.label(),
            })
        };
        self.selector.first_peer_of_each_target().into_iter().take(chosen.target).filter_map(skipped).collect()
    }

    fn send_to(&mut self, chosen: ChosenPeer, sockets: SocketStatus, now: Timestamp) {
        self.limit_waits.on_send();
        self.load_rescue(chosen.id, now);
        if self.start_describing(chosen.id, chosen.reason, now) {
            return;
        }
        let is_translated = self.preparer(chosen.id, now).spliced_protocol().is_none();
        if is_translated && self.start_search_with_no_model(now) {
            return;
        }
        let preparer = self.preparer(chosen.id, now);
        let prepared = preparer.prepare();
        if let Some(why) = preparer.why_cannot_serve(&prepared) {
            self.skip_target(chosen.id, SkipReason::CannotServe(why), now);
            return;
        }
        if !chosen.has_pacing_slot {
            match self.reserve_pacing_slot(chosen.id, now) {
                Ok(start) if start <= now => {}
                Ok(start) => {
                    let recipient = Recipient::Chosen(ChosenPeer { has_pacing_slot: true, ..chosen });
                    self.phase = Phase::Due(DueSend { not_before: start, recipient });
                    return;
                }
                Err(QueueFull { wait }) => {
                    self.skip_target(chosen.id, SkipReason::QueueFull(wait), now);
                    return;
                }
            }
        }

        let socket_message = self.socket_message(chosen.id, &prepared, sockets, now);
        if socket_message.is_none() && self.request.parsed.warm_up {
            // A warm-up only fills the cache of an upstream's WebSocket. Without one, it is answered here.
            self.queued.push_back(Action::Connect(Arc::clone(&self.selector.peer(chosen.id).target)));
            self.upstream_history = None;
            self.downstream.finish(StopReason::Done, None);
            self.end(Outcome::Completed, None, now);
            return;
        }
        self.begin_attempt(chosen, prepared, socket_message, now);
    }

    /// When the send may start under its provider's `requestPacing`.
    fn reserve_pacing_slot(&self, id: PeerId, now: Timestamp) -> Result<Timestamp, QueueFull> {
        let peer = self.selector.peer(id);
        match peer.target.send_policy.pacing_interval {
            Some(interval) if !self.request.parsed.warm_up => {
                self.environment.health.lock().pacer.reserve(peer.provider(), interval, LONGEST_CLIENT_WAIT, now)
            }
            _ => Ok(now),
        }
    }

    /// Rules the peer's target out without a send, and moves on to another.
    fn skip_target(&mut self, id: PeerId, reason: SkipReason, now: Timestamp) {
        self.selector.target_state_mut(id).is_ruled_out = true;
        self.retries.skip_target(reason);
        self.phase = Phase::Due(DueSend::failover_from(id, now));
    }

    /// The request as a WebSocket message, or `None` if it has to go over HTTP.
    fn socket_message(
        &self,
        id: PeerId,
        prepared: &PreparedHistory,
        sockets: SocketStatus,
        now: Timestamp,
    ) -> Option<SocketMessage> {
        let preparer = self.preparer(id, now);
        let issuer = preparer.peer.issuer;
        let may_use_socket = self.downstream.format() == ReplyFormat::Socket
            && !self.request.has_searched()
            && !self.limit_waits.was_announced
            && preparer.peer.target.websockets
            && !preparer.adjustments.contains(Adjustment::UseHttp)
            && sockets.refused != Some(issuer);
        if !may_use_socket {
            return None;
        }
        let held_by_socket = self.upstream_history.as_ref().filter(|_| sockets.open == Some(issuer));
        let message = preparer.encode_for_socket(prepared, held_by_socket)?;
        (message.encoded.body.len() <= MAX_SOCKET_MESSAGE_BYTES).then_some(message)
    }

    fn begin_attempt(
        &mut self,
        chosen: ChosenPeer,
        prepared: PreparedHistory,
        socket_message: Option<SocketMessage>,
        now: Timestamp,
    ) {
        let preparer = self.preparer(chosen.id, now);
        let peer = preparer.peer.clone();
        let decoder = preparer.decoder(&prepared);
        let (transport, mut encoded, omitted_items) = match socket_message {
            Some(message) => (Transport::Websocket, message.encoded, message.omitted_items),
            None => (Transport::Http, preparer.encode(&prepared), None),
        };

        let left_out = preparer.leave_out_refused_fields(&mut encoded);
        let rescue = self.rescue_of_send(chosen.id, &prepared, now);

        let PreparedHistory { mut filtered, form } = prepared;
        for name in left_out {
            filtered.losses.add(&format!("refused `{name}` left out"));
        }
        for loss in &encoded.losses {
            filtered.losses.add(loss);
        }
        if self.record.send_count() > 0 {
            self.downstream.reset_for_resend(&self.request, now);
        }
        self.record.send_started(chosen.reason, &peer, transport, filtered.losses, now);
        self.queued.push_back(Action::Send(Box::new(self.upstream_request(&peer, transport, encoded))));
        // This send replaces whatever an upstream's WebSocket held.
        self.upstream_history = None;

        let request = &self.request.parsed;
        let mut min_input_tokens = 0;
        let answer = match form {
            PreparedForm::Spliced(_) => None,
            PreparedForm::Translated { conversation, tools, piece } => {
                min_input_tokens = cut_prompt::min_input_tokens(&conversation, &peer.target);
                let unread_compactions = filtered.withheld_compactions;
                let summary = request.asks_for_compaction().then_some(SummaryJob { unread_compactions, piece });
                let disabled_fixes = &self.environment.config.settings.disabled_reply_fixes;
                let fixer = ReplyFixer::new(&tools, &request.options.tool_choice, peer.target.protocol, disabled_fixes);
                let TurnRequest { wants_safety_check, search_offer, .. } = self.request;
                Some(TranslatedAnswer::new(tools, fixer, summary, wants_safety_check, request.protocol, search_offer))
            }
        };
        let unread_compaction = filtered.unread_compaction.filter(|_| answer.is_some());
        self.downstream.notice = Some(self.notice(chosen.id, unread_compaction, now));
        let plan = (peer.target.profile.dialect == Dialect::ChatGpt).then(|| ChatGptPlan::of(peer.payer));
        let upstream_history = match transport {
            Transport::Websocket => Some(UpstreamHistory::of(&peer, &filtered.items, request.items.len())),
            Transport::Http => None,
        };
        let sent = SentRequest {
            peer_id: chosen.id,
            values_on_trial: ValuesOnTrial::among(&filtered.sent_values),
            refuses_empty_reply: self.refuses_empty_reply(),
            min_input_tokens,
            cache: self.expect_cache_use(chosen.id, now),
            rescue,
            sent_at: now,
            peer,
            transport,
            omitted_items,
            upstream_history,
        };
        let config = &self.environment.config;
        let permit = self.environment.memory.permit(config.max_in_flight_bytes);
        let limits = AnswerLimits { max_bytes: config.max_event_bytes, permit };
        let timeouts = UpstreamTimeouts::new(config, now);
        let reply = ReplyProgress::new(plan, self.takes_part_in_plain_summary().then(SummaryInputs::default));
        let attempt = Attempt::new(sent, decoder, answer, reply, &request.options.stop, timeouts, limits);
        self.phase = Phase::Reading(Box::new(attempt));
    }

    fn upstream_request(&self, peer: &Peer, transport: Transport, mut encoded: EncodedRequest) -> UpstreamRequest {
        let request = &self.request.parsed;
        if peer.target.profile.quirks.opencode_session {
            // A hash keeps the client's own id, and the name of its key, from the provider.
            let session = Digest::derive("session", [self.request.custody_thread.qualified().as_bytes()]);
            encoded.headers.push(("x-opencode-session", format!("ses_{:016x}", session.short())));
        }
        let is_http = transport == Transport::Http;
        // Codex compresses what it sends to the ChatGPT backend, because home uplinks are slow. ferrodex does the same.
        let takes_zstd = is_http && peer.target.profile.dialect == Dialect::ChatGpt;
        let compression = match self.request.zstd_body.as_ref().filter(|_| takes_zstd) {
            None => BodyCompression::None,
            Some(as_sent) if encoded.body.is(&request.body) => BodyCompression::ClientsZstd(as_sent.clone()),
            Some(_) => BodyCompression::Zstd,
        };
        let came_over_socket = self.downstream.format() == ReplyFormat::Socket;
        UpstreamRequest {
            compression,
            socket_metadata: (is_http && came_over_socket).then(|| request.metadata.clone()),
            ..UpstreamRequest::new(peer, transport, encoded)
        }
    }

    /// Whether an empty reply to the send that is being made counts as a failure. If not, it is passed on.
    fn refuses_empty_reply(&self) -> bool {
        if self.request.purpose.is_sidecar() {
            return false;
        }
        match EmptyReplyPolicy::of(&self.request.parsed, self.environment.config.empty_completion_retry) {
            EmptyReplyPolicy::PassOn => false,
            EmptyReplyPolicy::RetryOnce => self.retries.may_retry_empty_reply() && self.why_no_more_sends().is_none(),
            EmptyReplyPolicy::RetryOnceThenFail => true,
        }
    }

    pub(super) fn why_no_more_sends(&self) -> Option<NoRetryReason> {
        retry::why_no_more_sends(self.downstream.is_committed(), self.sends_left())
    }

    pub(super) fn sends_left(&self) -> usize {
        let send_count = self.record.send_count() - self.retries.sends_of_earlier_budgets;
        self.environment.config.send_budget.saturating_sub(send_count)
    }

    pub(super) fn preparer(&self, id: PeerId, now: Timestamp) -> Preparer<'_> {
        let target = self.selector.target_state(id);
        let rescue = target.rescue.as_deref();
        Preparer {
            request: &self.request,
            ledger: &self.ledger,
            peer: self.selector.peer(id),
            adjustments: &target.adjustments,
            changes: rescue.map_or(Changes::NONE, Rescue::changes),
            shrink_count: (target.adjustments.shrink_count() + rescue.map_or(0, Rescue::shrink_count)).min(MAX_SHRINKS),
            summary_progress: &target.summary,
            config: &self.environment.config,
            now,
        }
    }

    /// The error for a request that has no peer left to try.
    fn no_peer_error(&mut self, now: Timestamp) -> TurnError {
        let cannot_serve = match self.retries.skipped {
            // That target will have room soon, so this is the error that helps the client most.
            Some(SkipReason::QueueFull(wait)) => return queue_full_error(wait),
            Some(SkipReason::CannotServe(why)) => Some(why),
            None => None,
        };
        let last_error = self.retries.last_error.take().map(|error| *error);
        let Some((source, mut error)) = last_error.or_else(|| self.selector.cooldown_error(now)) else {
            let message = cannot_serve.unwrap_or("no target can serve this request");
            return TurnError::permanent(Failure::new(FailureKind::Invalid, message));
        };
        // An overflow has to reach the client as it is, so that the client compacts.
        if error.for_client.failure.kind != FailureKind::Overflow {
            self.add_advice(&mut error, source, now);
            self.selector.add_retry_advice(&mut error, now);
        }
        if let Some(why) = cannot_serve {
            error.append(&format!("No other target could help: {why}"));
        }
        error
    }
}

impl UpstreamRequest {
    /// An uncompressed request to `peer`.
    pub(super) fn new(peer: &Peer, transport: Transport, encoded: EncodedRequest) -> Self {
        Self {
            target: Arc::clone(&peer.target),
            credential: peer.credential().clone(),
            issuer: peer.issuer,
            transport,
            url: peer.target.url(&encoded.path),
            protocol_headers: encoded.headers,
            body: encoded.body,
            compression: BodyCompression::None,
            socket_metadata: None,
        }
    }
}

/// Tells the client to come back when the queue, now `wait` long, is short enough to join.
fn queue_full_error(wait: Duration) -> TurnError {
    let message = "too many requests are waiting for their turn; send fewer, or relax `requestPacing`";
    let mut failure = Failure::new(FailureKind::RateLimited, message);
    failure.retry_after = Some(wait.saturating_sub(LONGEST_CLIENT_WAIT).clamp(FIRST_BACKOFF, LONGEST_CLIENT_WAIT));
    TurnError::own(failure)
}
