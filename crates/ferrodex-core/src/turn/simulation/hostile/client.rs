//! A thread as Codex keeps it, and one request of it through a turn. Each piece of the history has a mark of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use ferrodex_wire::ClientKind;
use ferrodex_wire::json::Document;
use ferrodex_wire::protocols::responses;
use ferrodex_wire::reply::ReplyFormat;

use super::provider::{Protocol, Provider};
use super::rules::{BAD_WORD, IMAGE_START, POLICY_WORD, Rule};
use super::{Figures, World};
use crate::catalog::KnownModels;
use crate::custody::ledger::{DocumentKind, Fact};
use crate::custody::token::tests::token;
use crate::health::HealthTable;
use crate::log::record::Outcome;
use crate::memory::MemoryLimit;
use crate::routing::{self, Caller};
use crate::thread::ThreadId;
use crate::turn::tests::client_events;
use crate::turn::{
    Action, AdmittedRequest, Client, Input, LookupResult, SocketStatus, Turn, TurnEnvironment, UpstreamEvent,
};

const SETTINGS: &str = r#""stream":true,"store":false,"instructions":"Work.","parallel_tool_calls":true,"temperature":1,
    "include":["reasoning.encrypted_content"],"text":{"verbosity":"low"},"prompt_cache_key":"k","tools":[{"type":"function",
    "name":"run","strict":false,"parameters":{"type":"object","additionalProperties":false,"properties":{"a":{"anyOf":[
    {"type":"string","pattern":"."},{"type":"null"}]}}}}]"#;
/// Codex tries a compaction this often.
const COMPACTION_TRIES: usize = 3;
/// How much longer than its own JSON a restored item can make a request, with what it replaces and its wrapping.
const ITEM_OVERHEAD_BYTES: usize = 500;

struct Entry {
    json: String,
    /// Texts that only this item has.
    marks: Vec<String>,
    is_users: bool,
    /// It was new in a request that a content policy refused.
    is_out_by_policy: bool,
}

pub(super) struct Thread {
    id: &'static str,
    history: Vec<Entry>,
    mark_count: usize,
    must_compact: bool,
    /// How many answers in a row were written without the newest tool output.
    pub(super) blind_turns_in_a_row: usize,
}

/// What Codex does after a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Answered,
    Retries,
    Compacts,
    Stops,
}

pub(super) struct Request {
    pub(super) ending: Ending,
    pub(super) sends: usize,
    pub(super) first_body: String,
    compaction: Option<String>,
}

impl Thread {
    pub(super) fn new(id: &'static str) -> Self {
        Self { id, history: Vec::new(), mark_count: 0, must_compact: false, blind_turns_in_a_row: 0 }
    }

    fn new_mark(&mut self) -> String {
        self.mark_count += 1;
        format!("M{}M", self.mark_count)
    }

    fn add(&mut self, json: String, marks: Vec<String>) {
        self.history.push(Entry { is_users: json.contains(r#""role":"user""#), json, marks, is_out_by_policy: false });
    }

    fn add_message(&mut self, role: &str, words: &str, image: Option<String>) {
        let (mark, kind) = (self.new_mark(), if role == "user" { "input_text" } else { "output_text" });
        let image_part = image
            .as_ref()
            .map(|base64| format!(r#",{{"type":"input_image","image_url":"data:image/png;base64,{base64}"}}"#));
        let parts = format!(r#"{{"type":"{kind}","text":"{mark}{words}"}}{}"#, image_part.unwrap_or_default());
        self.add(
            format!(r#"{{"type":"message","role":"{role}","content":[{parts}]}}"#),
            [mark].into_iter().chain(image).collect(),
        );
    }

    pub(super) fn add_plain_message(&mut self) {
        self.add_message("user", "", None);
    }

    /// Adds what comes between two answers: the user's words, or calls with their outputs, or both.
    pub(super) fn add_work(&mut self, provider: &Provider, rng: &mut Rng) {
        let words = |rng: &mut Rng| match rng.u8(..14) {
            0 | 1 => BAD_WORD,
            2 => POLICY_WORD,
            _ => "",
        };
        let is_native = provider.protocol == Protocol::Native;
        let has_calls = !self.history.is_empty() && rng.u8(..3) > 0;
        if is_native && has_calls && rng.u8(..3) == 0 {
            let blob = token(rng);
            self.add(format!(r#"{{"type":"reasoning","summary":[],"encrypted_content":"{blob}"}}"#), Vec::new());
        }
        let calls: Vec<String> = (0..if has_calls { rng.usize(1..4) } else { 0 }).map(|_| self.new_mark()).collect();
        for mark in &calls {
            let arguments = format!(r#"{{\"a\":\"<{mark}{}\"}}"#, if rng.u8(..3) == 0 { words(rng) } else { "" });
            let call =
                format!(r#"{{"type":"function_call","call_id":"{mark}","name":"run","arguments":"{arguments}"}}"#);
            self.add(call, vec![format!("<{mark}")]);
        }
        for call in &calls {
            let (mark, padding) =
                (self.new_mark(), "x".repeat(if provider.has_size_rule() { rng.usize(..900) } else { 0 }));
            let text = format!("{mark}{}{padding}", words(rng));
            self.add(format!(r#"{{"type":"function_call_output","call_id":"{call}","output":"{text}"}}"#), vec![mark]);
        }
        match rng.u8(..8) {
            0 if is_native => {
                let (mark, forged) = (self.new_mark(), &provider.forged);
                let parts = format!(
                    r#"{{"type":"input_text","text":"{mark}"}},{{"type":"encrypted_content","encrypted_content":"{forged}"}}"#
                );
                self.add(format!(r#"{{"type":"agent_message","content":[{parts}]}}"#), vec![mark]);
            }
            1 => self.add(r#"{"type":"web_search_call","status":"completed"}"#.to_owned(), Vec::new()),
            _ => {}
        }
        for _ in 0..if has_calls { rng.usize(..4) / 3 } else { rng.usize(2..5) / 2 } {
            let quality = if rng.u8(..3) == 0 { "bad" } else { "good" };
            let image = (rng.u8(..3) == 0).then(|| format!("{IMAGE_START}{quality}{}", self.new_mark().to_lowercase()));
            self.add_message("user", words(rng), image);
        }
    }

    pub(super) fn marks_in(&self, body: &str) -> Vec<String> {
        self.history.iter().flat_map(|entry| &entry.marks).filter(|mark| body.contains(*mark)).cloned().collect()
    }

    /// The marks that `body` lacks, though no rule would refuse them. The last entry is the answer to `body`.
    pub(super) fn wrongly_missing(&self, body: &str, rules: &[Rule]) -> Vec<String> {
        let mut missing = Vec::new();
        for entry in self.history.split_last().unwrap().1.iter().filter(|entry| !entry.is_out_by_policy) {
            let is_touched = |mark: &String, rule: &Rule| match (rule, mark.starts_with(IMAGE_START)) {
                (Rule::BadImage, true) => rule.refuses(mark),
                (Rule::ImageCount(cap), true) => body.matches(IMAGE_START).count() >= *cap,
                (Rule::BadWord | Rule::Policy, false) => rule.refuses(&entry.json),
                (Rule::Size(limit), _) => body.len() + entry.json.len() + ITEM_OVERHEAD_BYTES > *limit,
                _ => false,
            };
            let absent = entry.marks.iter().filter(|mark| !body.contains(*mark));
            missing.extend(absent.filter(|mark| !rules.iter().any(|rule| is_touched(mark, rule))).cloned());
        }
        missing
    }

    fn body(&self, model: &str, compacts: bool) -> String {
        let items = self.history.iter().map(|entry| entry.json.as_str());
        let items: Vec<&str> = items.chain(compacts.then_some(r#"{"type":"compaction_trigger"}"#)).collect();
        format!(r#"{{"model":"{model}",{SETTINGS},"input":[{}]}}"#, items.join(","))
    }
}

impl World {
    /// Sends the thread, and adds the answer to it.
    pub(super) fn request(&mut self, figures: &mut Figures) -> Request {
        let request = self.run_turn(false, figures);
        let (thread, accepted) = (&mut self.thread, &self.provider.last_accepted);
        thread.must_compact |= request.ending == Ending::Compacts;
        if request.ending == Ending::Answered {
            let question = thread.history.iter().rfind(|entry| entry.is_users).unwrap();
            assert!(accepted.contains(&question.marks[0]), "the model answered a question that it did not get");
            let output = thread.history.last().filter(|entry| entry.json.contains("function_call_output"));
            let is_blind = output.is_some_and(|output| !accepted.contains(&output.marks[0]));
            thread.blind_turns_in_a_row = if is_blind { thread.blind_turns_in_a_row + 1 } else { 0 };
            thread.add_message("assistant", "", None);
        }
        request
    }

    /// Codex keeps the user's latest messages, and the compaction after them.
    pub(super) fn compact_if_told(&mut self, figures: &mut Figures) {
        if !std::mem::take(&mut self.thread.must_compact) {
            return;
        }
        let Some(compaction) = (0..COMPACTION_TRIES).find_map(|_| self.run_turn(true, figures).compaction) else {
            return;
        };
        let history = &mut self.thread.history;
        history.retain(|entry| entry.is_users);
        history.drain(..history.len().saturating_sub(3));
        self.thread.add(compaction, Vec::new());
    }

    /// All that is remembered of refusals.
    pub(super) fn learned(&self) -> Vec<Arc<str>> {
        let documents = self.ledger.facts.values().flat_map(|facts| facts.iter()).filter_map(|fact| match fact {
            Fact::Document(DocumentKind::Changes | DocumentKind::Quirks, body) => Some(Arc::clone(body)),
            _ => None,
        });
        let mut documents: Vec<_> = documents.collect();
        documents.sort();
        documents
    }

    fn start_turn(&self, compacts: bool) -> Turn {
        let body = self.thread.body(&self.provider.protocol.model(), compacts);
        let request = responses::read_request(Document::parse(body.into()).unwrap().root()).unwrap();
        let thread = ThreadId::new(None, self.thread.id);
        let route = routing::route(&self.config, &KnownModels::default(), &request.model, &Caller::default());
        let client = Client { kind: ClientKind::Codex, thread, account: Some("a".into()), ..Client::default() };
        let admitted = AdmittedRequest::new(request, client, route, ReplyFormat::Sse, self.now);
        // Nothing but the ledger passes from one request to the next, as if the proxy were restarted each time.
        let health = Arc::new(HealthTable::new(0));
        Turn::new(
            admitted,
            TurnEnvironment { config: Arc::clone(&self.config), health, memory: MemoryLimit::default() },
            self.now,
        )
    }

    fn run_turn(&mut self, compacts: bool, figures: &mut Figures) -> Request {
        let mut turn = self.start_turn(compacts);
        let mut request = Request { ending: Ending::Stops, sends: 0, first_body: String::new(), compaction: None };
        let read_before = self.provider.last_accepted.clone();
        let mut reply = VecDeque::new();
        let mut policy_refusals = 0;
        let mut ends_by_policy = false;
        loop {
            match turn.poll(self.now) {
                Action::Lookup(_) => {
                    turn.handle(
                        Input::LookupDone(Box::new(LookupResult {
                            ledger: self.ledger.clone(),
                            ..LookupResult::default()
                        })),
                        self.now,
                    );
                }
                Action::Compute { .. } => turn.handle(Input::Compute(SocketStatus::default()), self.now),
                Action::Send(send) => {
                    let body = String::from_utf8(send.body.into_bytes().into()).unwrap();
                    request.sends += 1;
                    if request.sends == 1 {
                        request.first_body.clone_from(&body);
                    }
                    assert!(compacts || request.sends <= self.config.send_budget, "the send budget was overrun");
                    // Only a test of something that was restored may be followed by another send.
                    assert!(compacts || !ends_by_policy || policy_refusals == 1, "a policy's refusal was sent again");
                    if self.prints_sends {
                        let Provider { rules, noise, .. } = &self.provider;
                        let broken: Vec<_> = rules.iter().filter(|rule| rule.refuses(&body)).collect();
                        println!("send {}, {noise:?}, breaks {broken:?} of {rules:?}: {body}", request.sends);
                    }
                    let (events, is_by_policy) = self.provider.reply(body, &mut self.rng);
                    policy_refusals += usize::from(is_by_policy);
                    ends_by_policy = is_by_policy;
                    reply = events.into();
                }
                Action::ReadBuffered | Action::Wait { .. } => {
                    turn.handle(Input::Upstream(reply.pop_front().unwrap_or(UpstreamEvent::Closed)), self.now);
                }
                Action::Store(write) | Action::StoreWithLog(write) => self.ledger.apply(&write),
                Action::Log(record) if record.outcome == Outcome::Completed => request.ending = Ending::Answered,
                Action::Write(output) if compacts || request.ending != Ending::Answered => {
                    for event in client_events(&output) {
                        request.read(&event);
                    }
                    // Codex does not retry an HTTP 400, whatever its code.
                    if request.ending == Ending::Retries && output.error.is_some_and(|error| error.status == 400) {
                        request.ending = Ending::Stops;
                    }
                }
                Action::Done(_) => break,
                _ => {}
            }
        }
        if ends_by_policy {
            for entry in &mut self.thread.history {
                entry.is_out_by_policy |= !entry.marks.iter().all(|mark| read_before.contains(mark));
            }
        }
        figures.extra_sends.add(request.sends - 1, 1);
        request
    }
}

impl Request {
    fn read(&mut self, event: &serde_json::Value) {
        if event["type"] == "response.output_item.done" && event["item"]["type"] == "compaction" {
            self.compaction = Some(event["item"].to_string());
        }
        let error = event.get("error").unwrap_or(&event["response"]["error"]);
        if error.is_object() {
            self.ending = match error["code"].as_str() {
                Some("context_length_exceeded") => Ending::Compacts,
                Some("invalid_prompt") => Ending::Stops,
                _ => Ending::Retries,
            };
        }
    }
}
