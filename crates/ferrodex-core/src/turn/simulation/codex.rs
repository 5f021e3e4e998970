//! A client that keeps, replays and retries as Codex does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::proxy::Session;
use super::upstreams::Origin;
use super::{ACCOUNTS, BEDROCK, NATIVE, VERTEX, World};
use crate::digest::Digest;

/// Codex tries this often on a socket, and then as often over HTTP.
const TRIES: usize = 6;

pub(super) struct Codex {
    pub(super) model: &'static str,
    pub(super) account: &'static str,
    pub(super) history: Vec<Value>,
    /// What this thread's models have sent to other agents, which may come back to it.
    pub(super) messages: Vec<String>,
    likes_sockets: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Completed,
    Stopped(String),
    OutOfTries,
}

impl Codex {
    pub(super) fn new(likes_sockets: bool) -> Self {
        Self { model: NATIVE, account: ACCOUNTS[0], history: Vec::new(), messages: Vec::new(), likes_sockets }
    }
}

/// Every `encrypted_content` of these items, those inside an envelope too.
pub(super) fn blobs<'a>(items: impl Iterator<Item = &'a Value>) -> impl Iterator<Item = String> {
    items.flat_map(sealed).flat_map(|blob| {
        let Some(encoded) = blob.strip_prefix("fdx1:") else { return vec![blob.to_owned()] };
        let envelope: Value = serde_json::from_slice(&STANDARD.decode(encoded).unwrap()).unwrap();
        envelope["carried"].as_array().unwrap().iter().flat_map(sealed).map(str::to_owned).collect()
    })
}

/// The values that an item has in `encrypted_content` slots.
pub(super) fn sealed(item: &Value) -> impl Iterator<Item = &str> {
    [item]
        .into_iter()
        .chain(item["content"].as_array().into_iter().flatten())
        .filter_map(|it| it["encrypted_content"].as_str())
}

fn tools() -> Value {
    let parameters = json!({"type": "object", "properties": {"message": {"type": "string", "encrypted": true}}});
    json!([{"type": "namespace", "name": "collaboration", "tools": [{"type": "function", "name": "send_message", "parameters": parameters}]}])
}

impl World {
    /// One turn of the user, with every retry that Codex would make. Only the first try is disturbed.
    pub(super) fn converse(&mut self, compacts: bool) -> Ending {
        self.codex
            .history
            .push(json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]}));
        for tried in 0..2 * TRIES {
            let on_socket = self.codex.likes_sockets && tried < TRIES;
            let continued =
                self.session.continues.take().filter(|(_, model, _)| on_socket && *model == self.codex.model);
            let (previous, covered) = continued.map_or((None, 0), |(id, _, covered)| (Some(id), covered));
            let mut input = self.codex.history[covered..].to_vec();
            input.extend(compacts.then(|| json!({"type": "compaction_trigger"})));
            let body = json!({"model": self.codex.model, "input": input, "tools": tools(), "stream": true, "store": false,
                              "previous_response_id": previous});
            let events = self.request(&body, on_socket);
            self.fault = None;

            let of = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
            assert!(of("response.created").count() <= 1, "two responses began");
            let items: Vec<Value> = of("response.output_item.done").map(|event| self.kept(&event["item"])).collect();
            let completed = of("response.completed").next();
            self.remember(items, completed.map(|event| &event["response"]["id"]), compacts);
            if completed.is_some() {
                return Ending::Completed;
            }
            // Codex backs off, and the proxy tells by the clock which target has been on cooldown longest.
            self.now += SignedDuration::from_secs(1);
            self.session = Session::default();
            let error = events.last().map(|event| event.get("error").unwrap_or(&event["response"]["error"]));
            if let Some(error) = error.filter(|error| error["code"] == "invalid_prompt") {
                return Ending::Stopped(error.to_string());
            }
        }
        Ending::OutOfTries
    }

    fn remember(&mut self, items: Vec<Value>, completed: Option<&Value>, compacts: bool) {
        if compacts {
            if completed.is_some() {
                assert!(matches!(&items[..], [only] if only["type"] == "compaction"), "not one compaction: {items:?}");
                let compactions = self.codex.history.iter().filter(|item| item["type"] == "compaction");
                let is_minted = |blob: &String| matches!(self.origins.get(blob), Some(Origin::Minted { .. }));
                let unread: Vec<String> = blobs(compactions).filter(is_minted).collect();
                let kept: Vec<String> = blobs(items.iter()).collect();
                let is_routed = matches!(self.codex.model, "chat/m" | "gateway/m" | BEDROCK | VERTEX);
                assert!(!is_routed || unread.iter().all(|blob| kept.contains(blob)), "a summary dropped a compaction");
                self.codex.history = items;
            }
            return;
        }
        let calls = items.iter().filter(|item| item["type"] == "function_call");
        let outputs: Vec<Value> = calls
            .map(|call| json!({"type": "function_call_output", "call_id": call["call_id"], "output": ""}))
            .collect();
        self.codex.history.extend(items);
        self.session.continues =
            completed.map(|id| (id.as_str().unwrap().to_owned(), self.codex.model, self.codex.history.len()));
        self.codex.history.extend(outputs);
    }

    /// An output item as Codex will replay it.
    fn kept(&mut self, item: &Value) -> Value {
        let arguments = item["arguments"].as_str().map(|it| serde_json::from_str::<Value>(it).unwrap());
        let message = arguments.map(|arguments| arguments["message"].as_str().unwrap().to_owned());
        for value in sealed(item).filter(|value| !value.starts_with("fdx1:")).chain(message.as_deref()) {
            assert!(
                !self.ledger.facts(&Digest::of(value.as_bytes())).is_empty(),
                "the client saw a value before the ledger did"
            );
        }
        for value in sealed(item).filter(|value| !value.starts_with("fdx1:")) {
            assert!(
                matches!(self.origins[value], Origin::Minted { provider: "openai" | "api", .. }),
                "residue: {item}"
            );
        }
        self.codex.messages.extend(message);
        let mut item = item.as_object().unwrap().clone();
        item.retain(|key, value| key != "status" && (key != "id" || value.as_str().unwrap().contains('_')));
        item.into()
    }
}
