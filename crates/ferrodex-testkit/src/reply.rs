//! What a client got, and what Codex would make of it.

use axum::http::HeaderMap;
use serde_json::Value;

use crate::items::replayed;
use crate::json::{Fields, among};

const ENDINGS: &str = "response.completed response.failed response.incomplete";

/// What Codex does when a turn ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Accepts,
    /// It fails the turn after this one send.
    Stops,
    /// It fails the turn, and compacts before the next.
    Compacts,
    /// It sends the request again, up to six times.
    Retries,
    /// It sends the request again, thirty times.
    Hammers,
    RefreshesLogin,
    /// It tells the user that the ChatGPT plan is used up.
    ShowsPlanLimit,
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// 200 on a socket.
    pub status: u16,
    pub headers: HeaderMap,
    /// The HTTP body as it came.
    pub body: String,
    /// The SSE events or socket messages.
    pub events: Vec<Value>,
}

/// Whether Codex takes `event` for the end of a turn. It ignores most `error` frames that have no status.
pub(crate) fn ends_turn(event: &Value) -> bool {
    let heeded = "invalid_prompt previous_response_not_found websocket_connection_limit_reached";
    let error = event["type"] == "error" && !event["error"]["code"].is_number();
    among(event.text("type"), ENDINGS)
        || error && (frame_status(event).is_some() || among(event["error"].text("code"), heeded))
}

fn frame_status(event: &Value) -> Option<u64> {
    event["status"].as_u64().or(event["status_code"].as_u64()).filter(|status| *status >= 400)
}

impl Reply {
    pub(crate) fn new(status: u16, headers: HeaderMap, body: String) -> Self {
        let payloads =
            body.lines().filter_map(|line| line.strip_prefix("data:")).filter(|data| data.trim() != "[DONE]");
        let events = payloads.map(|data| serde_json::from_str(data).expect("an event is not JSON")).collect();
        Self { status, headers, body, events }
    }

    /// A header's value; empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The body as JSON; null if it is none.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The events whose type is among the space-separated `kinds`.
    pub fn of(&self, kinds: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| among(event.text("type"), kinds)).collect()
    }

    /// How many of the events would end a turn.
    pub fn endings(&self) -> usize {
        self.events.iter().filter(|event| ends_turn(event)).count()
    }

    /// The response object of the terminal event, or of a JSON reply.
    pub fn response(&self) -> Value {
        self.of(ENDINGS).last().map_or_else(|| self.json(), |event| event["response"].clone())
    }

    /// The items that Codex would record.
    pub fn items(&self) -> Vec<Value> {
        if self.events.is_empty() {
            return self.json().list("output").to_vec();
        }
        self.of("response.output_item.done").iter().map(|event| event["item"].clone()).collect()
    }

    /// `history` as Codex would send it after this reply.
    pub fn after(&self, history: &[Value]) -> Vec<Value> {
        [history, &replayed(&self.items())].concat()
    }

    pub fn calls(&self) -> Vec<Value> {
        self.items().into_iter().filter(|item| item.text("type").ends_with("_call")).collect()
    }

    /// The text of the finished messages.
    pub fn text(&self) -> String {
        let messages: Vec<_> = self.items().into_iter().filter(|item| item["type"] == "message").collect();
        messages.iter().flat_map(|item| item.list("content")).map(|part| part.text("text")).collect()
    }

    /// The summaries of the finished reasoning items.
    pub fn reasoning(&self) -> String {
        self.items().iter().flat_map(|item| item.list("summary")).map(|part| part.text("text")).collect()
    }

    /// The error object, whichever form carried it.
    pub fn error(&self) -> Value {
        let last = self.events.iter().rfind(|event| ends_turn(event)).cloned().unwrap_or_else(|| self.json());
        if last.has("error") { last["error"].clone() } else { last["response"]["error"].clone() }
    }

    /// The status that Codex acts on: that of the reply, or of its error frame.
    pub fn effective_status(&self) -> u64 {
        self.of("error").into_iter().find_map(frame_status).unwrap_or(self.status.into())
    }

    pub fn reaction(&self) -> Reaction {
        let (error, response) = (self.error(), self.response());
        let (code, kind) = (error.text("code"), error.text("type"));
        match self.effective_status() {
            200 if response["status"] == "completed" || !self.of("response.completed").is_empty() => Reaction::Accepts,
            200 if response["incomplete_details"]["reason"] == "interrupted" => Reaction::Accepts,
            200 if response["incomplete_details"]["reason"] == "max_output_tokens" => Reaction::Stops,
            200 | 400 if code == "context_length_exceeded" => Reaction::Compacts,
            200 | 400 if among(code, "previous_response_not_found websocket_connection_limit_reached") => {
                Reaction::Retries
            }
            200 if among(code, "invalid_prompt model_not_found insufficient_quota server_is_overloaded") => {
                Reaction::Stops
            }
            400 => Reaction::Stops,
            401 => Reaction::RefreshesLogin,
            404 if code == "model_not_found" => Reaction::Stops,
            429 if kind == "usage_limit_reached" => Reaction::ShowsPlanLimit,
            429 if self.header("retry-after").is_empty() => Reaction::Stops,
            500 | 502 if self.events.is_empty() => Reaction::Hammers,
            _ => Reaction::Retries,
        }
    }

    /// The status and the last thing said, for assertions on an error's words.
    pub fn ending(&self) -> String {
        let last = self.events.last().map_or_else(|| self.body.clone(), Value::to_string);
        format!("{} {}", self.status, &last[..last.floor_char_boundary(2000)])
    }

    /// Asserts one clean, completed response.
    #[track_caller]
    pub fn ok(self) -> Self {
        if self.events.is_empty() {
            assert!(self.status == 200 && self.json()["status"] == "completed", "not completed: {}", self.ending());
            return self;
        }
        let frame: Vec<_> =
            self.of(&format!("response.created error {ENDINGS}")).iter().map(|e| e.text("type")).collect();
        assert_eq!(frame, ["response.created", "response.completed"], "not one clean response: {}", self.ending());
        assert!(!self.response().text("id").is_empty(), "the response has no id");
        let mut open = false;
        for event in &self.events {
            match event.text("type") {
                "response.output_item.added" => {
                    assert!(!std::mem::replace(&mut open, true), "two items are open at once")
                }
                "response.output_item.done" => open = false,
                "response.output_text.delta" => assert!(open, "text came outside an item"),
                _ => {}
            }
        }
        assert!(!open, "an item was never finished");
        self
    }

    /// Asserts that the turn ended, once, and not as a success.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert_ne!(self.reaction(), Reaction::Accepts, "the turn was reported as completed: {}", self.ending());
        if !self.events.is_empty() {
            assert_eq!(self.endings(), 1, "not one terminal event: {}", self.ending());
            assert!(self.of("response.created").len() <= 1, "the response was created twice");
        }
        self
    }

    /// Asserts that the turn failed, with `words` in what the user is told.
    #[track_caller]
    pub fn failed_with(self, words: &str) -> Self {
        let told = self.error().text("message").contains(words) || self.ending().contains(words);
        assert!(told, "{words:?} is not in {}", self.ending());
        self.failed()
    }
}
