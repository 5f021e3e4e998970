//! What a test tells an upstream to answer.

use serde_json::{Value, json};

use crate::items::new_id;

/// A piece of a model's answer, which each stand-in renders in its own protocol.
#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    /// Reasoning, signed or encrypted where the vendor does so.
    Think(String),
    /// A call of the declared tool whose name ends in `tool`, or whose description holds `<tool>`.
    /// A string for `arguments` is the input of a freeform tool. The backend encrypts a `message`
    /// whose schema asks for it, unless `plain` is set.
    Call {
        tool: String,
        arguments: Value,
        plain: bool,
    },
    /// A Responses item, an Anthropic block, a Gemini part or a Chat delta, sent as it is.
    Verbatim(Value),
    /// A frame of the transport at this point of the answer, such as [`Frame::Cut`].
    Frame(Frame),
    /// Ends the answer as stopped by the output cap.
    Capped,
    /// Ends the answer as stopped by a content filter.
    Filtered,
}

impl Part {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn think(text: &str) -> Self {
        Self::Think(text.into())
    }

    pub fn call(tool: &str, arguments: impl Into<Value>) -> Self {
        Self::Call { tool: tool.into(), arguments: arguments.into(), plain: false }
    }

    /// A call whose arguments the backend leaves readable, and marks so.
    pub fn plain_call(tool: &str, arguments: Value) -> Self {
        Self::Call { tool: tool.into(), arguments, plain: true }
    }
}

/// One step of a stream.
#[derive(Clone, Debug)]
pub enum Frame {
    /// One SSE event, or one text message of a socket.
    Json(Value),
    /// Bytes in a network chunk of their own, or one text message of a socket.
    Raw(Vec<u8>),
    /// Closes a socket with this code and reason; ends an HTTP body in good order.
    Close(u16, String),
    /// Drops the connection.
    Cut,
    /// Ends the stream in good order, whatever is still missing.
    End,
    /// Says nothing more, until the peer hangs up: see [`crate::Upstream::hung_up`].
    Stall,
    /// As `Stall`, but with a steady run of SSE comments or socket pings.
    Drip,
    /// As `Stall`, but with a steady run of this event.
    Repeat(Value),
    /// Waits for [`crate::Upstream::release`].
    Hold,
}

impl Frame {
    /// The terminator of a Chat Completions stream.
    pub fn done() -> Self {
        Self::Raw(b"data: [DONE]\n\n".into())
    }

    /// The bytes of `event` in an SSE stream.
    pub fn sse(event: &Value) -> String {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        format!("{name}data: {event}\n\n")
    }
}

impl From<Value> for Frame {
    fn from(event: Value) -> Self {
        Self::Json(event)
    }
}

/// The answer to one request.
#[derive(Clone, Debug)]
pub enum Answer {
    Parts(Vec<Part>),
    Frames(Vec<Frame>),
    /// A whole HTTP reply; on a socket, the error frame that stands for it.
    Status {
        code: u16,
        body: String,
        headers: Vec<(String, String)>,
    },
    /// Not even headers, until the peer hangs up.
    Silence,
}

impl Answer {
    pub fn text(text: &str) -> Self {
        [Part::text(text)].into()
    }

    /// A stream of exactly these JSON events.
    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::Frames(events.into_iter().map(Frame::Json).collect())
    }

    /// `body` is a JSON value, or text to send as it is.
    pub fn status(code: u16, body: impl ToString) -> Self {
        Self::Status { code, body: body.to_string(), headers: Vec::new() }
    }

    /// A status with the usual `{"error":{"message":…}}`.
    pub fn error(code: u16, message: &str) -> Self {
        Self::status(code, json!({"error": {"message": message}}))
    }

    /// Adds a header to a status.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        let Self::Status { headers, .. } = &mut self else { panic!("only a status takes headers") };
        headers.push((name.into(), value.into()));
        self
    }
}

impl<const N: usize> From<[Part; N]> for Answer {
    fn from(parts: [Part; N]) -> Self {
        Self::Parts(parts.into())
    }
}

impl<const N: usize> From<[Frame; N]> for Answer {
    fn from(frames: [Frame; N]) -> Self {
        Self::Frames(frames.into())
    }
}

/// A Chat Completions chunk.
pub fn chunk(delta: Value, finish: Option<&str>) -> Value {
    json!({"id": "c1", "object": "chat.completion.chunk", "model": "m",
           "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
}

/// The event that opens a Responses stream.
pub fn created() -> Value {
    json!({"type": "response.created", "response": {"id": new_id("resp"), "status": "in_progress", "output": []}})
}

/// The event that ends a Responses stream with an error.
pub fn failed(code: &str, message: &str) -> Value {
    json!({"type": "response.failed",
           "response": {"id": new_id("resp"), "status": "failed", "error": {"code": code, "message": message}}})
}

/// The body with which OpenAI refuses a request.
pub fn invalid(message: &str, code: Option<&str>) -> Value {
    json!({"error": {"type": "invalid_request_error", "code": code, "param": null, "message": message}})
}
