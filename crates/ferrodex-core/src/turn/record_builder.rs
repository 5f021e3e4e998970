//! Builds a turn's row of the request log.

use ferrodex_wire::failure::Failure;
use ferrodex_wire::id;
use ferrodex_wire::model::event::Usage;
use ferrodex_wire::model::request::Request;
use ferrodex_wire::profile::Dialect;
use ferrodex_wire::reply::{ClientError, ReplyFormat};
use jiff::Timestamp;

use super::{Client, Peer};
use crate::config::file::Price;
use crate::log::record::{LogRecord, LoggedError, Losses, NoRetryReason, Outcome, SendReason, SendRecord, Transport};
use crate::log::usage;
use crate::log::usage::Plan;

const MAX_NAME_CHARS: usize = 128;
const MAX_MESSAGE_CHARS: usize = 300;

pub(super) struct RecordBuilder {
    record: LogRecord,
    /// Of the last send's target.
    price: Option<Price>,
    /// The tokens and cost of earlier replies that the provider did not fail, and so bills.
    discarded: (Option<Usage>, Option<f64>),
    is_taken: bool,
}

impl RecordBuilder {
    pub(super) fn new(request: &Request, client: &Client, framing: ReplyFormat, arrived: Timestamp) -> Self {
        let name = |name: &String| name.chars().take(MAX_NAME_CHARS).collect::<String>();
        let record = LogRecord {
            id: id::mint("req_").to_string(),
            started_at: arrived,
            thread: name(&client.thread),
            parent_thread: client.parent_thread.as_ref().map(name),
            agent: client.agent.as_ref().map(name),
            client_key: client.key.as_ref().map(name),
            protocol: request.protocol.name().to_owned(),
            transport: if framing == ReplyFormat::Socket { Transport::Websocket } else { Transport::Http },
            requested_model: name(&request.model),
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
        };
        Self { record, price: None, discarded: (None, None), is_taken: false }
    }

    fn micros(&self, now: Timestamp) -> u64 {
        now.duration_since(self.record.started_at).as_micros().try_into().unwrap_or(0)
    }

    pub(super) fn provider(&self) -> &str {
        self.record.provider.as_deref().unwrap_or_default()
    }

    pub(super) fn outcome(&self) -> Outcome {
        self.record.outcome
    }

    pub(super) fn send_count(&self) -> usize {
        self.record.send_count
    }

    pub(super) fn sent(&mut self, reason: SendReason, to: &Peer, transport: Transport, losses: Losses, now: Timestamp) {
        let (at, record) = (self.micros(now), &mut self.record);
        let (provider, model) =
            (&to.target.provider, to.target.profile.model.chars().take(MAX_NAME_CHARS).collect::<String>());
        match reason {
            SendReason::First => record.added_micros = at,
            reason => record.recovery_kinds.push(reason),
        }
        (record.provider, record.model, record.losses) =
            (Some(provider.clone()), Some(model.clone()), losses.into_vec());
        self.price = to.target.price;
        (record.usage, record.cost) = self.discarded;
        if let Some(last) = record.sends.last_mut() {
            last.plan = record.plan.take().filter(|plan| !plan.windows.is_empty());
        }
        record.plan = (to.target.profile.dialect == Dialect::ChatGpt).then(|| Plan::of(to.payer));
        record.send_count += 1;
        record.sends.push(SendRecord {
            reason,
            provider: provider.clone(),
            model,
            key: to.key.as_ref().and_then(|key| key.id.clone()),
            transport,
            at_ms: at / 1000,
            outcome: Outcome::Cancelled,
            error: None,
            marked: 0,
            plan: None,
        });
    }

    pub(super) fn first_output(&mut self, now: Timestamp) {
        self.record.first_output_ms = Some(self.micros(now) / 1000);
    }

    pub(super) fn used(&mut self, usage: Usage) {
        let (earlier, earlier_cost) = self.discarded;
        self.record.usage = Some(earlier.map_or(usage, |earlier| usage::together(earlier, usage)));
        let cost = usage::cost(&usage, self.price).map(|cost| cost + earlier_cost.unwrap_or_default());
        // A plan adds nothing to what came before it, but an unknown price makes the whole unknown.
        self.record.cost = cost.or(earlier_cost.filter(|_| self.record.plan.is_some()));
    }

    /// The plan that the current send is under, if any.
    pub(super) fn plan(&mut self) -> Option<&mut Plan> {
        self.record.plan.as_mut()
    }

    /// Returns the failure as it is fit to be kept.
    pub(super) fn send_failed(&mut self, failure: &Failure, marked: usize, request: &Request) -> LoggedError {
        let fault = fault(failure, request);
        if !failure.from_upstream {
            self.discarded = (self.record.usage, self.record.cost);
        }
        if let Some(send) = self.record.sends.last_mut() {
            (send.outcome, send.error, send.marked) = (Outcome::Failed, Some(fault.clone()), marked);
        }
        fault
    }

    pub(super) fn withheld(&mut self, why: NoRetryReason) {
        self.record.withheld = Some(why);
    }

    pub(super) fn ended(&mut self, outcome: Outcome, notice: Option<&ClientError>, request: &Request, now: Timestamp) {
        let (duration_ms, record) = (self.micros(now) / 1000, &mut self.record);
        let status = notice.map_or(if outcome == Outcome::Cancelled { 499 } else { 200 }, ClientError::status);
        (record.outcome, record.status, record.duration_ms) = (outcome, status, duration_ms);
        record.error = notice.map(|notice| fault(&notice.failure, request));
        if let Some(send) = record.sends.last_mut().filter(|send| send.error.is_none()) {
            send.outcome = outcome;
        }
    }

    pub(super) fn take(&mut self) -> Option<LogRecord> {
        (!std::mem::replace(&mut self.is_taken, true)).then(|| self.record.clone())
    }
}

fn fault(failure: &Failure, request: &Request) -> LoggedError {
    let message = failure.clone().for_request(request).log_message.chars().take(MAX_MESSAGE_CHARS).collect();
    LoggedError { kind: failure.kind, status: failure.status, message }
}
