//! A driver for tests. It does no I/O, and its clock moves only when a test says so.

use std::sync::Arc;
use std::time::Duration;

use ferrodex_wire::failure::Failure;
use ferrodex_wire::json::Document;
use ferrodex_wire::model::request::Request;
use ferrodex_wire::reply::ReplyFormat;
use ferrodex_wire::{ClientKind, ClientProtocol};
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::catalog::KnownModels;
use crate::config::ResolvedConfig;
use crate::custody::ledger::LedgerView;
use crate::health::HealthTable;
use crate::log::record::{LogRecord, Transport};
use crate::memory::MemoryLimit;
use crate::routing::{self, Caller};
use crate::thread::ThreadId;
use crate::turn::{
    Action, AdmittedRequest, Client, Input, LookupResult, Output, SocketStatus, Turn, TurnEnvironment, UpstreamEvent,
};

const START: Timestamp = Timestamp::UNIX_EPOCH;

/// What outlasts a turn. The providers `a` and `b` speak Chat, and `combo/main` has both.
pub(super) struct Proxy {
    pub(super) environment: TurnEnvironment,
    pub(super) ledger: LedgerView,
    pub(super) thread: Option<ThreadId>,
    /// When its next turn starts.
    pub(super) now: Timestamp,
}

impl Proxy {
    pub(super) fn new(change_config: impl FnOnce(&mut Value)) -> Self {
        let provider = |name: &str| json!({"baseUrl": format!("https://{name}.example/v1"), "apiKey": "first-key"});
        let targets = json!([{"provider": "a", "model": "m"}, {"provider": "b", "model": "m"}]);
        let mut config =
            json!({"providers": {"a": provider("a"), "b": provider("b")}, "combos": {"main": {"targets": targets}}});
        change_config(&mut config);
        let config = Arc::new(ResolvedConfig::parse(config.to_string().as_bytes(), &|_| None).unwrap());
        let environment =
            TurnEnvironment { config, health: Arc::new(HealthTable::new(0)), memory: MemoryLimit::default() };
        Self { environment, ledger: LedgerView::default(), thread: ThreadId::new(None, "thread"), now: START }
    }

    /// A streamed turn of Codex with one user message.
    pub(super) fn ask(&self, model: &str) -> TestTurn {
        self.start(ClientProtocol::Responses, ReplyFormat::Sse, &json!({"model": model, "input": "Hello."}))
    }

    /// Starts a turn, and runs it until it has to wait.
    pub(super) fn start(&self, protocol: ClientProtocol, format: ReplyFormat, body: &Value) -> TestTurn {
        let body = Document::parse(body.to_string().into()).unwrap();
        let request = protocol.read_request(body.root(), &HeaderMap::new()).unwrap();
        let route =
            routing::route(&self.environment.config, &KnownModels::default(), &request.model, &Caller::default());
        let client = Client { kind: ClientKind::Codex, thread: self.thread.clone(), ..Client::default() };
        let admitted = AdmittedRequest::new(request.clone(), client, route, format, self.now);
        let mut turn = TestTurn {
            turn: Turn::new(admitted, self.environment.clone(), self.now),
            now: self.now,
            request,
            compression_count: 0,
            wakes_at: None,
            write_takes: Duration::ZERO,
            ledger: self.ledger.clone(),
            sends: Vec::new(),
            events: Vec::new(),
            record: None,
        };
        turn.run();
        turn
    }

    pub(super) fn cooldown_count(&self) -> usize {
        self.environment.health.health(START).iter().map(|report| report.cooldowns.len()).sum()
    }
}

pub(super) struct TestTurn {
    turn: Turn,
    request: Request,
    pub(super) compression_count: usize,
    now: Timestamp,
    /// `None` once the turn is done.
    wakes_at: Option<Timestamp>,
    /// How long the client takes to read each output.
    pub(super) write_takes: Duration,
    /// What the store holds.
    pub(super) ledger: LedgerView,
    pub(super) sends: Vec<TestSend>,
    /// What the client has received.
    pub(super) events: Vec<Value>,
    pub(super) record: Option<LogRecord>,
}

pub(super) struct TestSend {
    pub(super) at_second: i64,
    pub(super) provider: String,
    pub(super) key: String,
    pub(super) transport: Transport,
    pub(super) body: Value,
}

impl TestTurn {
    pub(super) fn handle(&mut self, input: Input) {
        self.turn.handle(input, self.now);
        self.run();
    }

    pub(super) fn upstream(&mut self, event: UpstreamEvent) {
        self.handle(Input::Upstream(event));
    }

    pub(super) fn payload(&mut self, payload: &Value) {
        self.upstream(UpstreamEvent::Payload(payload.to_string().into()));
    }

    /// The upstream streams this text, in the Chat protocol.
    pub(super) fn text(&mut self, text: &str) {
        self.payload(&json!({"choices": [{"delta": {"content": text}}]}));
    }

    /// The upstream ends its answer, but has not sent its usage or `[DONE]` yet.
    pub(super) fn stop(&mut self) {
        self.payload(&json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    }

    pub(super) fn answer(&mut self, text: &str) {
        self.text(text);
        self.stop();
        self.upstream(UpstreamEvent::Payload("[DONE]".into()));
    }

    pub(super) fn refuse(&mut self, status: u16, message: &str) {
        let body = json!({"error": {"message": message}}).to_string();
        self.upstream(UpstreamEvent::from(Failure::from_http(status, &HeaderMap::new(), body.as_bytes(), self.now)));
    }

    /// Lets time pass with nothing from the upstream, for `seconds` or until the turn is done.
    pub(super) fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(wakes_at) = self.wakes_at {
            self.now = self.now.max(wakes_at.min(end));
            if wakes_at > end {
                return;
            }
            self.handle(Input::Timeout);
        }
    }

    pub(super) fn record(&self) -> &LogRecord {
        self.record.as_ref().expect("the turn has not ended")
    }

    pub(super) fn providers(&self) -> Vec<&str> {
        self.sends.iter().map(|send| send.provider.as_str()).collect()
    }

    fn run(&mut self) {
        self.wakes_at = loop {
            match self.turn.poll(self.now) {
                Action::Lookup(_) => {
                    let result = LookupResult { ledger: self.ledger.clone(), ..LookupResult::default() };
                    self.turn.handle(Input::LookupDone(Box::new(result)), self.now);
                }
                Action::Compute { .. } => self.turn.handle(Input::Compute(SocketStatus::default()), self.now),
                Action::Send(request) => self.sends.push(TestSend {
                    at_second: self.now.as_second(),
                    provider: request.target.provider.clone(),
                    key: request.credential.secret().unwrap_or_default().to_owned(),
                    transport: request.transport,
                    body: serde_json::from_slice(&request.body.into_bytes()).unwrap(),
                }),
                Action::ReadBuffered => self.turn.handle(Input::NothingBuffered, self.now),
                Action::ReleaseUpstream | Action::DropUpstream | Action::Connect(_) | Action::WaitsForLimit { .. } => {}
                Action::Compress { .. } => {
                    self.compression_count += 1;
                    let request = self.request.clone();
                    self.turn.handle(Input::Compressed(Box::new(|| request)), self.now);
                }
                Action::Store(write) => self.ledger.apply(&write),
                Action::Log(record) => assert!(self.record.replace(*record).is_none(), "a turn was logged twice"),
                Action::Write(output) => {
                    self.events.extend(client_events(&output));
                    self.now += self.write_takes;
                }
                Action::Wait { until } => break Some(until),
                Action::StoreWithLog(write) => self.ledger.apply(&write),
                Action::Spawn(_) | Action::Ask { .. } => panic!("no test here starts a second turn"),
                Action::Done(_) => break None,
            }
        };
    }
}

/// The JSON values in an output. An HTTP error is given as an `error` event.
pub(in crate::turn) fn client_events(output: &Output) -> Vec<Value> {
    if let Some(error) = &output.error {
        let body: Value = serde_json::from_slice(&error.body).unwrap();
        return vec![json!({"type": "error", "error": body["error"]})];
    }
    let lines = output.frames.iter().flat_map(|frame| str::from_utf8(frame).unwrap().lines());
    let payloads = lines.map(|line| line.trim_start_matches("data: ")).filter(|line| line.starts_with('{'));
    payloads.map(|payload| serde_json::from_str(payload).unwrap()).collect()
}
