//! Upstreams that take only what they minted, and say so in every way that has been seen.

use fastrand::Rng;
use serde_json::{Value, json};

use super::codex::sealed;
use super::outages::SimulatedPeer;
use super::{ACCOUNTS, World};
use crate::custody::token::tests::token;

const UNDECRYPTABLE: &str = "Encrypted function output content could not be decrypted or decoded.";

/// A value with no origin is a forgery.
#[derive(Debug)]
pub(super) enum Origin {
    /// `is_seen` unless it was minted before the thread came to the proxy.
    Minted {
        provider: &'static str,
        account: &'static str,
        is_seen: bool,
    },
    Written,
}

impl Origin {
    pub(super) fn is_proven_at_home(&self) -> bool {
        matches!(self, Self::Minted { provider: "openai", account, is_seen: true } if *account == ACCOUNTS[0])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// The upstream rejects values that are good, on this many sends.
    Rejects(u8),
    /// The connection breaks somewhere in the reply, on this many sends.
    Cuts(u8),
    /// The proxy is killed somewhere in the reply.
    Crash,
    /// The ChatGPT login has expired, until the client refreshes it.
    Expired,
}

impl Fault {
    pub(super) fn any(rng: &mut Rng) -> Self {
        let sends = rng.u8(1..5);
        rng.choice([Self::Rejects(sends), Self::Rejects(1), Self::Cuts(sends), Self::Crash, Self::Expired]).unwrap()
    }
}

pub(super) enum Wire {
    Event(Value),
    Status(u16, Value),
    Close(u16, String),
    Cut,
    /// Not on the wire: a rejection follows.
    Rejecting,
}

impl World {
    pub(super) fn mint(&mut self, provider: &'static str, account: &'static str, is_seen: bool) -> String {
        let value = token(&mut self.rng);
        self.origins.insert(value.clone(), Origin::Minted { provider, account, is_seen });
        value
    }

    pub(super) fn answer(
        &mut self,
        (provider, account): SimulatedPeer,
        mut input: Vec<Value>,
        on_socket: bool,
    ) -> Vec<Wire> {
        let (rejects, cuts) = match &mut self.fault {
            Some(Fault::Rejects(left @ 1..)) => (std::mem::replace(left, *left - 1) > 0, false),
            Some(Fault::Cuts(left @ 1..)) => (false, std::mem::replace(left, *left - 1) > 0),
            _ => (false, false),
        };
        let values: Vec<(&Value, &str)> =
            input.iter().flat_map(|item| sealed(item).map(move |value| (item, value))).collect();
        let is_own = |value: &str| matches!(self.origins.get(value), Some(Origin::Minted { provider: p, account: a, .. }) if (*p, *a) == (provider, account));
        let bad = values.iter().find(|(_, value)| !is_own(value));
        let blamed = bad.or_else(|| self.rng.choice(&values).filter(|_| rejects));
        let complaint = blamed.map(|(item, value)| self.complaint(item, value));

        let is_compaction =
            self.last_input.contains("compaction_trigger") || self.last_input.contains("hand-over note");
        let id = json!(format!("resp_{}", self.rng.u64(..)));
        let mut output = Vec::new();
        let mut wires = match provider {
            "chat" => self.chunks(is_compaction),
            "bedrock" | "vertex" => self.signed_reply(provider, account, is_compaction),
            _ => {
                output = self.output(provider, account, is_compaction);
                events(&id, &output)
            }
        };
        if let Some(words) = complaint {
            let moment = if self.rng.u8(..5) == 0 { self.rng.usize(..wires.len()) } else { self.rng.usize(..2) };
            wires.truncate(moment);
            wires.extend([Wire::Rejecting, self.envelope(&words, on_socket, moment == 0)]);
        } else if cuts {
            wires.truncate(self.rng.usize(..wires.len()));
            wires.push(Wire::Cut);
        } else if on_socket {
            input.extend(output);
            self.session.upstream = Some((id, input));
        }
        wires
    }

    fn complaint(&mut self, item: &Value, value: &str) -> String {
        match (self.rng.u8(..3), item["id"].as_str()) {
            _ if item["type"] == "agent_message" => UNDECRYPTABLE.to_owned(),
            (0, Some(id)) => format!("The encrypted content for item {id} could not be verified."),
            (1, _) => {
                format!("The encrypted content {}...{} could not be verified.", &value[..4], &value[value.len() - 4..])
            }
            _ => "reasoning `encrypted_content` was not issued to this caller".to_owned(),
        }
    }

    fn envelope(&mut self, words: &str, on_socket: bool, is_first: bool) -> Wire {
        let error = json!({"type": "invalid_request_error", "code": null, "message": words});
        let quoted = format!("litellm.BadRequestError: OpenAIException - {}. Received", json!({"error": error}));
        match self.rng.u8(..7) {
            0 if is_first && !on_socket => Wire::Status(400, json!({"error": error})),
            1 if is_first && !on_socket => Wire::Status(502, json!({"detail": words})),
            2 if is_first && !on_socket => Wire::Status(400, json!({"error": {"code": "400", "message": quoted}})),
            0 if on_socket => Wire::Close(1011, words.to_owned()),
            1 if on_socket => Wire::Event(json!({"type": "error", "status": 400, "error": error})),
            3 => Wire::Event(json!({"detail": words})),
            4 => Wire::Event(json!({"type": "error", "code": null, "message": words})),
            5 => Wire::Event(json!({"type": "error", "error": {"type": "server_error", "message": words}})),
            _ => Wire::Event(
                json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": words}}}),
            ),
        }
    }

    /// What a routed model writes to another agent may look like anything.
    fn written(&mut self) -> String {
        let text = if self.rng.bool() { token(&mut self.rng) } else { format!("Message {}.", self.rng.u64(..)) };
        self.origins.insert(text.clone(), Origin::Written);
        text
    }

    fn output(&mut self, provider: &'static str, account: &'static str, is_compaction: bool) -> Vec<Value> {
        let (n, blob) = (self.rng.u64(..), self.mint(provider, account, true));
        if is_compaction && provider != "gateway" {
            return vec![json!({"type": "compaction", "id": format!("cmp_{n}"), "encrypted_content": blob})];
        }
        let reasoning = json!({"type": "reasoning", "id": format!("rs_{n}"), "summary": [], "encrypted_content": blob});
        if is_compaction || self.rng.bool() {
            let content = json!([{"type": "output_text", "text": "Done."}]);
            return vec![
                reasoning,
                json!({"type": "message", "id": format!("msg_{n}"), "role": "assistant", "content": content}),
            ];
        }
        let mut call = json!({"type": "function_call", "id": format!("fc_{n}"), "call_id": format!("call_{n}"), "name": "send_message"});
        let message = if provider == "gateway" { self.written() } else { self.mint(provider, account, true) };
        call["arguments"] = json!({"message": message}).to_string().into();
        call["namespace"] = json!((provider != "gateway").then_some("collaboration"));
        vec![reasoning, call]
    }

    /// A reply of Bedrock or Vertex. It signs its reasoning, and calls a tool unless it is a summary.
    fn signed_reply(&mut self, provider: &'static str, account: &'static str, is_compaction: bool) -> Vec<Wire> {
        let signature = self.mint(provider, account, true);
        let (name, arguments) = ("collaboration__send_message", json!({"message": self.written()}));
        let events = if provider == "vertex" {
            let mut parts = vec![json!({"text": "Done."})];
            parts
                .extend((!is_compaction).then(
                    || json!({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": signature}),
                ));
            vec![json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})]
        } else {
            let call = json!({"toolUse": {"name": name, "input": arguments.to_string()}});
            let deltas =
                [json!({"reasoningContent": {"text": "Hm.", "signature": signature}}), json!({"text": "Done."})];
            let deltas = deltas.into_iter().chain((!is_compaction).then_some(call));
            let events = deltas.map(|delta| json!({"contentBlockDelta": {"contentBlockIndex": 0, "delta": delta}}));
            events.chain([json!({"messageStop": {"stopReason": "end_turn"}})]).collect()
        };
        events.into_iter().map(Wire::Event).collect()
    }

    fn chunks(&mut self, is_compaction: bool) -> Vec<Wire> {
        let mut deltas = vec![json!({"reasoning_content": "Hm."}), json!({"content": "Done."})];
        if !is_compaction && self.rng.bool() {
            let function = json!({"name": "collaboration__send_message", "arguments": json!({"message": self.written()}).to_string()});
            deltas.push(json!({"tool_calls": [{"index": 0, "id": "0", "function": function}]}));
        }
        let chunks = deltas.into_iter().map(|delta| Wire::Event(json!({"choices": [{"delta": delta}]})));
        chunks.chain([Wire::Event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}))]).collect()
    }
}

fn events(id: &Value, output: &[Value]) -> Vec<Wire> {
    let items = output.iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    let mut wires = vec![Wire::Event(json!({"type": "response.created", "response": {"id": id}}))];
    wires.extend(items.map(Wire::Event));
    wires.push(Wire::Event(json!({"type": "response.completed", "response": {"id": id}})));
    wires
}
