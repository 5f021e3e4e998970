//! Drives a turn as the server does, and holds each send against the promises.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrodex_wire::ClientKind;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::Document;
use ferrodex_wire::model::request::Request;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;
use http::HeaderMap;
use serde_json::{Value, json};

use super::codex::sealed;
use super::outages::SimulatedPeer;
use super::upstreams::{Fault, Origin, Wire};
use super::{KEYS, World};
use crate::catalog::KnownModels;
use crate::custody::ledger::{Fact, MarkScope};
use crate::digest::Digest;
use crate::health::HealthTable;
use crate::issuer::Issuer;
use crate::log::record::{Outcome, Transport};
use crate::memory::MemoryLimit;
use crate::routing::{self, Caller, RoutingMemory};
use crate::thread::ThreadId;
use crate::turn::tests::client_events;
use crate::turn::{
    Action, AdmittedRequest, Client, Input, LookupResult, SocketStatus, Transcript, Turn, TurnEnvironment,
    UpstreamEvent, UpstreamRequest,
};

const THREAD: &str = "thread";

/// What ends with the client's socket.
#[derive(Default)]
pub(super) struct Session {
    /// The client's view: the last response, its model, and how much of the history it covers.
    pub(super) continues: Option<(String, &'static str, usize)>,
    /// The upstream's view: the last response, and all of its input and output.
    pub(super) upstream: Option<(Value, Vec<Value>)>,
    transcript: Transcript,
    sockets: SocketStatus,
}

fn is_output(event: &Value) -> bool {
    !["response.created", "response.in_progress", "keepalive"].iter().any(|kind| event["type"] == *kind)
}

impl World {
    /// The events that the client gets. An HTTP error comes as an `error` event.
    pub(super) fn request(&mut self, body: &Value, on_socket: bool) -> Vec<Value> {
        let request = responses::read_request(Document::parse(body.to_string().into()).unwrap().root()).unwrap();
        let mut turn = self.admit(request.clone(), on_socket);
        let mut events = Vec::new();
        let mut reply = VecDeque::new();
        let mut last_send: Option<(SimulatedPeer, Issuer, Transport)> = None;
        let mut record = None;
        let mut sends = 0;
        let mut rejections = 0;
        self.outages.on_request();

        self.session.transcript = loop {
            match turn.poll(self.now) {
                Action::Lookup(lookup) => {
                    let mut ledger = self.ledger.clone();
                    let query = lookup.ledger;
                    ledger.facts.retain(|key, _| query.values.contains(key) || query.marks.contains(key));
                    ledger.reasoning.retain(|key, _| query.reasoning.contains(key));
                    turn.handle(
                        Input::LookupDone(Box::new(LookupResult { ledger, ..LookupResult::default() })),
                        self.now,
                    );
                }
                Action::Compute { .. } => turn.handle(Input::Compute(self.session.sockets), self.now),
                Action::Send(request) => {
                    sends += 1;
                    assert!(sends <= self.config.send_budget, "the send budget was overrun");
                    assert!(!events.iter().any(is_output), "a request was sent again after the client got output");
                    assert!(rejections <= 1, "a request was repaired twice");
                    let peer = self.peer_of(&request);
                    last_send = Some((peer, request.issuer, request.transport));
                    reply = self.send(peer, *request).into_iter().map(Some).chain([None]).collect();
                    turn.handle(Input::Upstream(UpstreamEvent::RequestSent), self.now);
                }
                Action::ReadBuffered => turn.handle(Input::NothingBuffered, self.now),
                Action::Wait { until } => match reply.pop_front() {
                    Some(Some(Wire::Rejecting)) => {
                        rejections += 1;
                        self.prompt_cache.on_rejection();
                    }
                    Some(step) => {
                        if self.crashes() {
                            return events;
                        }
                        turn.handle(Input::Upstream(self.upstream_event(step)), self.now);
                    }
                    None => {
                        self.now = until;
                        self.outages.on_pause();
                        turn.handle(Input::Timeout, self.now);
                    }
                },
                action @ (Action::ReleaseUpstream | Action::DropUpstream) => {
                    reply.clear();
                    if let Some((_, issuer, Transport::Websocket)) = last_send {
                        self.session.sockets.open = matches!(action, Action::ReleaseUpstream).then_some(issuer);
                    }
                }
                Action::WaitsForLimit { .. } => {}
                Action::Connect(_) => {}
                Action::Compress { .. } => {
                    let request = request.clone();
                    turn.handle(Input::Compressed(Box::new(|| request)), self.now);
                }
                Action::Store(write) | Action::StoreWithLog(write) => self.ledger.apply(&write),
                Action::Log(logged) => record = Some(logged),
                Action::Write(output) => {
                    events.extend(client_events(&output));
                    if self.crashes() {
                        return events;
                    }
                }
                // The thread must survive whether or not a plain summary was kept.
                Action::Spawn(_) | Action::Ask { .. } => {}
                Action::Done(transcript) => break *transcript,
            }
        };

        let ends = ["response.completed", "response.failed", "error"];
        assert_eq!(events.iter().filter(|event| ends.iter().any(|end| event["type"] == *end)).count(), 1, "{events:?}");
        let record = record.unwrap();
        assert_eq!(record.send_count, sends);
        let answered_by = last_send.filter(|_| record.outcome != Outcome::Failed);
        if let Some((peer, ..)) = answered_by.filter(|_| !request.asks_for_compaction()) {
            self.prompt_cache.on_answer(peer, &self.codex.history, serde_json::from_str(&self.last_input).unwrap());
        }
        self.outages.set_affinity(answered_by.map(|(peer, ..)| (self.codex.model, peer)));
        events
    }

    fn admit(&mut self, request: Request, on_socket: bool) -> Turn {
        let thread = ThreadId::new(None, THREAD).unwrap();
        let mut memory = RoutingMemory::load(&thread, &self.ledger);
        if let Some(project) = self.unstated_project.take() {
            memory.add_place(project);
            self.ledger.apply(&memory.to_write(&thread));
        }
        let caller = Caller { client: Some(ClientKind::Codex), memory, ..Caller::default() };
        let route = routing::route(&self.config, &KnownModels::default(), &request.model, &caller);
        let client = Client {
            kind: ClientKind::Codex,
            thread: Some(thread),
            account: Some(self.codex.account.into()),
            ..Client::default()
        };
        let mut admitted = AdmittedRequest::new(
            request,
            client,
            route,
            if on_socket { ReplyFormat::Socket } else { ReplyFormat::Sse },
            self.now,
        );
        admitted.transcript = std::mem::take(&mut self.session.transcript);
        // This makes every HTTP turn drop its history while the answer streams.
        admitted.zstd_body = Some(bytes::Bytes::new());
        let environment = TurnEnvironment {
            config: Arc::clone(&self.config),
            health: Arc::clone(&self.health),
            memory: MemoryLimit::default(),
        };
        Turn::new(admitted, environment, self.now)
    }

    /// Whether the proxy is killed at this point. It loses all that it has not stored.
    fn crashes(&mut self) -> bool {
        if self.fault != Some(Fault::Crash) || self.rng.u8(..6) != 0 {
            return false;
        }
        self.health = Arc::new(HealthTable::new(self.rng.u64(..)));
        self.outages.on_restart();
        true
    }

    /// `None` stands for the end of the body.
    fn upstream_event(&self, step: Option<Wire>) -> UpstreamEvent {
        match step {
            Some(Wire::Event(event)) => UpstreamEvent::Payload(event.to_string().into()),
            Some(Wire::Status(status, body)) => UpstreamEvent::from(Failure::from_http(
                status,
                &HeaderMap::new(),
                body.to_string().as_bytes(),
                self.now,
            )),
            Some(Wire::Close(code, reason)) => UpstreamEvent::from(Failure::from_close(code, &reason)),
            Some(Wire::Cut) => UpstreamEvent::from(Failure::new(FailureKind::Cut, "cut")),
            Some(Wire::Rejecting) => UpstreamEvent::Activity,
            None => UpstreamEvent::Closed,
        }
    }

    fn peer_of(&self, UpstreamRequest { target, credential, .. }: &UpstreamRequest) -> SimulatedPeer {
        let provider = ["openai", "api", "gateway", "chat", "bedrock", "vertex"]
            .into_iter()
            .find(|name| *name == target.provider)
            .unwrap();
        let key = KEYS.into_iter().find(|key| Some(*key) == credential.secret());
        (provider, key.unwrap_or(self.codex.account))
    }

    fn send(&mut self, peer @ (provider, _): SimulatedPeer, request: UpstreamRequest) -> Vec<Wire> {
        let UpstreamRequest { issuer, transport, body, .. } = request;
        let mut body: Value = serde_json::from_slice(&body.into_bytes()).unwrap();
        let field = ["input", "messages", "contents"].into_iter().find(|field| body[field].is_array()).unwrap();
        let Value::Array(mut input) = body[field].take() else { panic!("no input") };
        if !body["previous_response_id"].is_null() {
            let (id, mut earlier) = self.session.upstream.take().unwrap();
            assert!(
                self.session.sockets.open == Some(issuer) && id == body["previous_response_id"],
                "a delta went astray"
            );
            earlier.append(&mut input);
            input = earlier;
        }
        self.last_input = json!(input).to_string();
        self.audit(provider, issuer, &input);
        let on_socket = transport == Transport::Websocket;
        self.check_send(peer, on_socket).map_or_else(|| self.answer(peer, input, on_socket), |wire| vec![wire])
    }

    fn audit(&self, provider: &str, issuer: Issuer, input: &[Value]) {
        for (value, origin) in &self.origins {
            if matches!(origin, Origin::Minted { provider: home, is_seen, .. } if *home != provider && (*is_seen || provider != "api"))
            {
                assert!(!self.last_input.contains(value), "{provider} was sent another's ciphertext: {origin:?}");
            }
        }
        for value in input.iter().flat_map(sealed) {
            assert!(
                !matches!(self.origins.get(value), Some(Origin::Written)),
                "a routed model's text went as ciphertext"
            );
            let stands = |fact: &Fact| {
                matches!(fact, Fact::Refused(mark) if mark.issuer == issuer
                    && mark.expires_at.is_none_or(|expires_at| expires_at > self.now)
                    && [MarkScope::Everywhere, MarkScope::Thread(THREAD.into())].contains(&mark.scope))
            };
            assert!(!self.ledger.facts(&Digest::of(value.as_bytes())).iter().any(stands), "a refused value was sent");
        }
    }
}
