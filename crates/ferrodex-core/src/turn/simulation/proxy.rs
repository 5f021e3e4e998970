//! Drives a turn as the server does, and holds each send against the promises.

use std::sync::Arc;

use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::Document;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;
use http::HeaderMap;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::codex::sealed;
use super::outages::Seat;
use super::upstreams::{Fault, Origin, Wire};
use super::{KEYS, World};
use crate::custody::ledger::{Digest, Fact, Issuer, Scope};
use crate::health::HealthTable;
use crate::log::record::Transport;
use crate::routing::{self, Caller, KnownModels};
use crate::turn::{Admitted, Client, Sockets, Transcript, Turn, UpstreamRequest};

const THREAD: &str = "thread";

/// What ends with the client's socket.
#[derive(Default)]
pub(super) struct Session {
    /// The client's view: the last response, its model, and how much of the history it covers.
    pub(super) continues: Option<(String, &'static str, usize)>,
    /// The upstream's view: the last response, and all of its input and output.
    pub(super) upstream: Option<(Value, Vec<Value>)>,
    transcript: Transcript,
    sockets: Sockets,
}

impl World {
    /// The events that the client gets. A refusal comes as an `error` event.
    pub(super) fn request(&mut self, body: &Value, on_socket: bool) -> Vec<Value> {
        let mut turn = self.admit(body, on_socket);
        let mut known = self.ledger.clone();
        let query = turn.query();
        known.facts.retain(|key, _| query.values.contains(key) || query.marks.contains(key));
        known.reasoning.retain(|key, _| query.reasoning.contains(key));
        turn.learn(known);

        let (mut events, mut sends, mut rejections, mut has_output) = (Vec::new(), 0, 0, false);
        let mut seat = None;
        self.outages.on_request();
        while turn.is_due() {
            if let Some(pause) = turn.take_pause() {
                self.now += pause;
                self.outages.on_pause();
            }
            let Some(dispatch) = turn.next_send(self.session.sockets, self.now) else { continue };
            sends += 1;
            assert!(sends <= self.config.send_budget, "the send budget was overrun");
            assert!(!has_output, "a request was sent again after output");
            assert!(rejections <= 1, "a request was repaired twice");
            let (issuer, is_socket) = (dispatch.issuer, dispatch.transport == Transport::Websocket);
            for wire in self.send(*seat.insert(self.seat_of(&dispatch)), dispatch) {
                match wire {
                    Wire::Event { event, is_output } => {
                        has_output |= is_output;
                        turn.on_payload(event.to_string().into(), self.now);
                    }
                    Wire::Status(status, body) => {
                        let failure =
                            Failure::from_http(status, &HeaderMap::new(), body.to_string().as_bytes(), self.now);
                        turn.on_end(Some(failure), self.now);
                    }
                    Wire::Close(code, reason) => turn.on_end(Some(Failure::from_close(code, &reason)), self.now),
                    Wire::Cut => turn.on_end(Some(Failure::new(FailureKind::Cut, "cut")), self.now),
                    Wire::Rejecting => rejections += 1,
                }
                self.deliver(&mut turn, &mut events);
                if self.fault == Some(Fault::Crash) && self.rng.u8(..4) == 0 {
                    self.roster = Arc::new(HealthTable::new(self.rng.u64(..)));
                    self.outages.on_restart();
                    return events;
                }
            }
            turn.on_end(None, self.now);
            self.deliver(&mut turn, &mut events);
            if is_socket {
                self.session.sockets.open = Some(issuer).filter(|_| turn.is_over() && !turn.has_failed());
            }
        }
        self.deliver(&mut turn, &mut events);
        let ends = ["response.completed", "response.failed", "error"];
        assert_eq!(events.iter().filter(|event| ends.iter().any(|end| event["type"] == *end)).count(), 1, "{events:?}");
        assert_eq!(turn.take_record(self.now).unwrap().send_count, sends);
        self.outages.set_warm(seat.filter(|_| !turn.has_failed()).map(|seat| (self.codex.model, seat)));
        self.session.transcript = turn.take_transcript();
        events
    }

    fn admit(&mut self, body: &Value, on_socket: bool) -> Turn {
        let request = responses::read_request(Document::parse(body.to_string().into()).unwrap().root()).unwrap();
        let admitted = Admitted {
            client: Client { thread: THREAD.into(), account: Some(self.codex.account.into()), ..Client::default() },
            route: routing::route(&self.config, &KnownModels::default(), &request.model, &Caller::default()),
            roster: Arc::clone(&self.roster),
            reply: responses::reply(&request, true, self.now),
            framing: if on_socket { ReplyFormat::Socket } else { ReplyFormat::Sse },
            transcript: std::mem::take(&mut self.session.transcript),
            arrived: self.now,
            request,
        };
        Turn::new(admitted, Arc::clone(&self.config), self.now)
    }

    fn deliver(&mut self, turn: &mut Turn, events: &mut Vec<Value>) {
        turn.take_entries().iter().for_each(|entries| self.ledger.apply(entries));
        if turn.can_shelve() {
            let request = turn.request().clone();
            turn.shelve(|| request);
        }
        if turn.outbox().is_empty() && !turn.is_over() {
            return;
        }
        if let (_, Some(refusal)) = turn.take_head() {
            let body: Value = serde_json::from_slice(&refusal.body).unwrap();
            events.push(json!({"type": "error", "error": body["error"]}));
        }
        for piece in turn.outbox().drain() {
            let lines = str::from_utf8(&piece).unwrap().lines().map(|line| line.trim_start_matches("data: "));
            events.extend(
                lines.filter(|line| line.starts_with('{')).map(|line| serde_json::from_str::<Value>(line).unwrap()),
            );
        }
    }

    fn seat_of(&self, UpstreamRequest { target, key, .. }: &UpstreamRequest) -> Seat {
        let provider = ["openai", "api", "gateway", "chat"].into_iter().find(|name| *name == target.provider).unwrap();
        let key = key.as_ref().and_then(|key| KEYS.into_iter().find(|it| *it == key.secret.expose_secret()));
        (provider, key.unwrap_or(self.codex.account))
    }

    fn send(&mut self, seat @ (provider, _): Seat, dispatch: UpstreamRequest) -> Vec<Wire> {
        let UpstreamRequest { issuer, transport, body, .. } = dispatch;
        let mut body: Value = serde_json::from_slice(&body.into_bytes()).unwrap();
        let Value::Array(mut input) = body[if provider == "chat" { "messages" } else { "input" }].take() else {
            panic!("no input")
        };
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
        self.turned_away(seat, on_socket).map_or_else(|| self.answer(seat, input, on_socket), |wire| vec![wire])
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
                    && mark.expires_at.is_none_or(|lapse| lapse > self.now)
                    && [Scope::Everywhere, Scope::Thread(THREAD.into())].contains(&mark.scope))
            };
            assert!(!self.ledger.facts(&Digest::of(value.as_bytes())).iter().any(stands), "a refused value was sent");
        }
    }
}
