//! Builds a turn's row of the request log, and adds up what its sends cost.

use ferrodex_wire::model::event::{StopReason, Usage};
use ferrodex_wire::reply::ReplyFormat;
use ferrodex_wire::{ClientKind, id};
use jiff::Timestamp;

use super::attempt::Attempt;
use super::error::TurnError;
use super::peer::Peer;
use super::request::{Purpose, TurnRequest};
use crate::display::escape_controls;
use crate::log::cache_miss::CacheMiss;
use crate::log::record::{
    IncompleteReason, LogRecord, LoggedError, Losses, NoRetryReason, Outcome, SendReason, SendRecord, SideCall,
    SkippedTarget, Transport,
};
use crate::log::usage;
use crate::routing::Route;
use crate::{estimate, project};

/// Clients choose the names that are logged, so longer ones are cut.
const MAX_NAME_CHARS: usize = 128;
/// The status that nginx logs for a client that hung up.
const CLIENT_CLOSED_REQUEST: u16 = 499;

pub(super) struct RecordBuilder {
    record: LogRecord,
    is_warm_up: bool,
    /// When the first output of an earlier round came, which a later send cannot take back.
    earlier_output_ms: Option<u64>,
    /// The turn has ended, and its row has not been taken yet.
    is_ready: bool,
}

/// How a send ended.
pub(super) struct SendResult {
    pub(super) outcome: Outcome,
    pub(super) charge: Charge,
    pub(super) error: Option<LoggedError>,
    /// How many values or items its rejection marked.
    pub(super) mark_count: usize,
}

/// What the provider is taken to bill for a send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Charge {
    /// Nothing, because it refused the request or never began to answer.
    None,
    /// The input and the output so far. The reply ended early, so the usage that was reported may be short of that.
    Partial,
    /// The whole reply, as reported.
    Complete,
}

impl SendResult {
    pub(super) fn new(outcome: Outcome, charge: Charge) -> Self {
        Self { outcome, charge, error: None, mark_count: 0 }
    }
}

impl RecordBuilder {
    pub(super) fn new(
        request: &TurnRequest,
        route: Option<&Route>,
        format: ReplyFormat,
        arrived_at: Timestamp,
        for_request: Option<String>,
    ) -> Self {
        let client = &request.client;
        let is_agent = client.kind != ClientKind::Sdk;
        let project = client.workspace.clone().or_else(|| project::folder_in(&request.parsed).filter(|_| is_agent));
        let record = LogRecord {
            id: id::mint("req_").to_string(),
            started_at: arrived_at,
            thread: client.thread.as_ref().map(|thread| thread.id().to_owned()).unwrap_or_default(),
            parent_thread: client.parent_thread.as_ref().map(|thread| thread.id().to_owned()),
            agent: client.agent.as_deref().map(logged_name),
            client_key: client.key_name.as_deref().map(logged_name),
            client: Some(client.kind.name().to_owned()),
            project: project.as_deref().map(logged_name),
            is_title: client.asks_for_title(),
            side_call: request.purpose.name().map(|kind| SideCall { kind: kind.to_owned(), for_request }),
            combo: route.and_then(|route| Some(route.combo.as_ref()?.id.clone())),
            rules: route.iter().flat_map(|route| &route.rules).map(|name| logged_name(name)).collect(),
            protocol: request.parsed.protocol.name().to_owned(),
            transport: if format == ReplyFormat::Socket { Transport::Websocket } else { Transport::Http },
            requested_model: logged_name(&request.parsed.model),
            provider: None,
            model: None,
            outcome: Outcome::Cancelled,
            status: 0,
            error: None,
            duration_ms: 0,
            first_output_ms: None,
            added_micros: 0,
            usage: None,
            usage_estimated: false,
            cost: None,
            plan: None,
            send_count: 0,
            recovery_kinds: Vec::new(),
            sends: Vec::new(),
            withheld: None,
            losses: Vec::new(),
            reply_fixes: Vec::new(),
            skipped: Vec::new(),
            incomplete_reason: None,
            cache_miss: None,
        };
        Self { record, is_warm_up: request.parsed.warm_up, earlier_output_ms: None, is_ready: false }
    }

    pub(super) fn id(&self) -> &str {
        &self.record.id
    }

    pub(super) fn begin_round(&mut self) {
        self.earlier_output_ms = self.record.first_output_ms;
    }

    /// The provider of the latest send, or nothing before the first.
    pub(super) fn provider(&self) -> &str {
        self.record.provider.as_deref().unwrap_or_default()
    }

    pub(super) fn project(&self) -> Option<&str> {
        self.record.project.as_deref()
    }

    pub(super) fn send_count(&self) -> usize {
        self.record.send_count
    }

    pub(super) fn send_started(
        &mut self,
        reason: SendReason,
        peer: &Peer,
        transport: Transport,
        losses: Losses,
        now: Timestamp,
    ) {
        let elapsed_micros = self.micros_since_arrival(now);
        let record = &mut self.record;
        if record.send_count == 0 {
            record.added_micros = elapsed_micros;
        } else {
            record.recovery_kinds.push(reason);
        }
        // The row itself describes the latest send. What an earlier one learned of a plan moves to that send's entry.
        if let Some(previous) = record.sends.last_mut() {
            previous.plan = record.plan.take().filter(|plan| !plan.windows.is_empty());
        }
        record.provider = Some(peer.provider().to_owned());
        record.model = Some(logged_name(peer.model()));
        record.losses = losses.into_vec();
        record.first_output_ms = self.earlier_output_ms;
        record.send_count += 1;
        record.sends.push(SendRecord {
            reason,
            provider: peer.provider().to_owned(),
            model: logged_name(peer.model()),
            key: peer.credential().id.clone(),
            transport,
            at_ms: elapsed_micros / 1000,
            duration_ms: None,
            outcome: Outcome::Cancelled,
            error: None,
            marked: 0,
            plan: None,
        });
    }

    pub(super) fn send_ended(&mut self, attempt: &Attempt, result: SendResult, request: &TurnRequest) {
        let output_ms = attempt.reply.first_output_at.map(|time| self.micros_since_arrival(time) / 1000);
        self.record.first_output_ms = self.earlier_output_ms.or(output_ms);
        self.record.plan.clone_from(&attempt.reply.plan);
        self.record.reply_fixes = attempt.fixes_made().iter().map(|fix| fix.name()).collect();
        if let Some(send) = self.record.sends.last_mut() {
            send.outcome = result.outcome;
            send.error = result.error;
            send.marked = result.mark_count;
        }
        if result.charge != Charge::None && !self.is_warm_up {
            let usage = billed_usage(attempt, result.charge, request);
            self.record.usage_estimated |= Some(usage) != attempt.reply.usage;
            self.add_usage(usage, &attempt.sent.peer);
            if let Purpose::Search { cost: Some(fee), .. } = request.purpose
                && usage.cost.is_none()
            {
                self.record.cost = self.record.cost.map(|cost| cost + fee);
            }
        }
    }

    fn add_usage(&mut self, usage: Usage, peer: &Peer) {
        let record = &mut self.record;
        record.usage = Some(record.usage.map_or(usage, |earlier| usage::sum(earlier, usage)));
        match usage::cost(&usage, peer.price_of(&usage)) {
            Some(cost) => record.cost = Some(cost + record.cost.unwrap_or_default()),
            // A plan or a local server adds nothing to the cost of earlier sends.
            None if peer.target.is_free => {}
            // Any other send with no price makes the total unknown.
            None => record.cost = None,
        }
    }

    /// Notes when the latest send's reply ended, unless that is known.
    pub(super) fn reply_ended(&mut self, now: Timestamp) {
        let elapsed_ms = self.micros_since_arrival(now) / 1000;
        if let Some(send) = self.record.sends.last_mut() {
            send.duration_ms.get_or_insert(elapsed_ms.saturating_sub(send.at_ms));
        }
    }

    pub(super) fn set_skipped(&mut self, skipped: Vec<SkippedTarget>) {
        self.record.skipped = skipped;
    }

    pub(super) fn set_stop_reason(&mut self, stop: StopReason) {
        self.record.incomplete_reason = IncompleteReason::of(stop);
    }

    /// Of a turn with several rounds, the first miss is kept.
    pub(super) fn add_cache_miss(&mut self, miss: CacheMiss) {
        self.record.cache_miss.get_or_insert(miss);
    }

    pub(super) fn set_no_retry_reason(&mut self, reason: Option<NoRetryReason>) {
        self.record.withheld = reason;
    }

    pub(super) fn turn_ended(&mut self, outcome: Outcome, error: Option<&TurnError>, now: Timestamp) {
        self.reply_ended(now);
        self.record.outcome = outcome;
        self.record.duration_ms = self.micros_since_arrival(now) / 1000;
        self.record.error = error.map(TurnError::logged);
        self.record.status = match error {
            Some(error) => error.for_client.status(),
            None if outcome == Outcome::Cancelled => CLIENT_CLOSED_REQUEST,
            None => 200,
        };
        // A warm-up that went well is not worth a row.
        self.is_ready = !(self.is_warm_up && outcome == Outcome::Completed);
    }

    /// The finished row, once.
    pub(super) fn take_finished(&mut self) -> Option<Box<LogRecord>> {
        if !self.is_ready {
            return None;
        }
        self.is_ready = false;
        Some(Box::new(self.record.clone()))
    }

    fn micros_since_arrival(&self, time: Timestamp) -> u64 {
        time.duration_since(self.record.started_at).as_micros().try_into().unwrap_or(0)
    }
}

/// The usage that the provider reported, with an estimate for whatever it had not reported yet.
///
/// Most providers report usage only in their last event. Without the estimate, a client could hang up just before it,
/// and its budget would never be reached.
fn billed_usage(attempt: &Attempt, charge: Charge, request: &TurnRequest) -> Usage {
    if let (Some(reported), Charge::Complete) = (attempt.reply.usage, charge)
        && (reported.output > 0 || attempt.output_bytes() == 0)
    {
        return reported;
    }
    let reported = attempt.reply.usage.unwrap_or_default();
    let mut usage = reported;
    if usage.input == 0 {
        usage.input = request.rough_tokens();
    }
    usage.output = usage.output.max(estimate::rough_tokens(attempt.output_bytes()));
    if usage != reported {
        // The provider's own figure covers only the tokens that it reported.
        usage.cost = None;
    }
    usage
}

/// A name as the log and the metrics have it: cut, and with its control characters spelled out.
pub(super) fn logged_name(name: &str) -> String {
    let end = name.char_indices().nth(MAX_NAME_CHARS).map_or(name.len(), |(end, _)| end);
    escape_controls(&name[..end], |_| false)
}
