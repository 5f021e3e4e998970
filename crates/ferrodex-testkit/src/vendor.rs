//! The providers' rules and reply formats, free of I/O.
//!
//! A check refuses only what the vendor is documented or reported to refuse, in the vendor's words,
//! since the proxy must recognise those words.

mod anthropic;
mod bedrock;
mod chat;
mod gemini;
mod responses;
mod responses_reply;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::json::Fields;
use crate::{Answer, Frame, Part, invalid};
pub use chat::Profile;
pub use responses::UNDECRYPTABLE;

/// The `x-codex-turn-state` that the ChatGPT stand-in hands out.
pub const TURN_STATE: &str = "turn-state-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// The ChatGPT Codex backend.
    ChatGpt,
    /// OpenAI's API: the same items, under a key, without the backend's limits on parameters.
    OpenAi,
    /// A third party that takes only the portable subset of Responses, and its own blobs.
    Gateway,
    Chat(Profile),
    Anthropic,
    /// Google AI Studio, and Vertex under its own paths.
    Gemini,
    /// It only streams.
    Bedrock,
}

/// The opaque values that a stand-in has handed out, each with what it is bound to.
#[derive(Clone, Debug, Default)]
pub struct Issued(pub(crate) HashMap<String, Binding>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    pub account: String,
    /// The item id that a blob belongs to, or the text that a signature covers.
    pub covers: Option<String>,
    /// The conversation before a thinking block.
    pub prefix: Value,
}

impl Issued {
    /// A Fernet-shaped token that only `account` may send back.
    pub fn mint(&mut self, account: &str) -> String {
        let token = crate::items::forged();
        self.0.insert(token.clone(), Binding { account: account.into(), ..Binding::default() });
        token
    }
}

/// What a check knows besides the body.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub issued: &'a Issued,
    /// The caller's ChatGPT account; empty elsewhere.
    pub account: &'a str,
    /// The request came over a WebSocket.
    pub socket: bool,
    /// The request asked for the Lite dialect.
    pub lite: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub status: u16,
    pub message: String,
    pub code: Option<&'static str>,
    /// It travels as `{"detail":…}`.
    detail: bool,
}

impl Rejection {
    pub fn new(message: impl Into<String>) -> Self {
        Self { status: 400, message: message.into(), code: None, detail: false }
    }

    fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    fn detail(self) -> Self {
        Self { detail: true, ..self }
    }
}

type Verdict = Result<(), Rejection>;

/// `refuse!(if CONDITION, "words" ; .code("…"))` leaves the check with a rejection.
macro_rules! refuse {
    (if $condition:expr, $words:literal $(, $argument:expr)* $(; $($more:tt)+)?) => {
        if $condition {
            return Err($crate::Rejection::new(format!($words $(, $argument)*)) $($($more)+)?);
        }
    };
}
use refuse;

impl Vendor {
    /// Whether this vendor, having issued nothing, would take `body` over HTTP.
    pub fn check(self, body: &Value) -> Result<(), Rejection> {
        self.check_in(body, Context { issued: &Issued::default(), account: "", socket: false, lite: false })
    }

    pub fn check_in(self, body: &Value, context: Context) -> Result<(), Rejection> {
        match self {
            Self::ChatGpt => responses::check_backend(body, context),
            Self::OpenAi => responses::check_api(body, context),
            Self::Gateway => responses::check_gateway(body, context),
            Self::Chat(profile) => chat::check(body, profile),
            Self::Anthropic => anthropic::check(body, context.issued),
            Self::Gemini => gemini::check(body, context.issued),
            Self::Bedrock => bedrock::check(body, context.issued),
        }
    }

    /// What OpenAI's `/responses/compact` takes.
    pub(crate) fn check_compact(body: &Value, context: Context) -> Verdict {
        let key = ["stream", "store"].into_iter().find(|key| body.has(key)).unwrap_or_default();
        refuse!(if !key.is_empty(), "Unknown parameter: '{key}'.");
        responses::check_items(body, context)
    }

    /// The vendor's usual envelope for a rejection.
    pub fn refusal(self, rejection: &Rejection) -> Answer {
        let Rejection { status, message, code, detail } = rejection;
        let body = match self {
            _ if *detail => json!({"detail": message}),
            Self::Anthropic => json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}),
            Self::Gemini => json!({"error": {"code": status, "status": "INVALID_ARGUMENT", "message": message}}),
            Self::Bedrock => json!({"message": message}),
            Self::Chat(Profile::Mistral | Profile::Cerebras) => invalid(message, *code)["error"].take(),
            _ => invalid(message, *code),
        };
        Answer::status(*status, body)
    }

    /// `parts` as the stream that answers `body`. Every vendor reports 100 tokens in, 60 of them cached,
    /// and 7 out, 3 of them reasoning.
    pub(crate) fn stream(
        self,
        body: &Value,
        parts: &[Part],
        account: &str,
        issued: &mut Issued,
    ) -> Result<Vec<Frame>, Rejection> {
        match self {
            Self::ChatGpt | Self::OpenAi | Self::Gateway => responses_reply::stream(body, parts, account, issued),
            Self::Chat(profile) => chat::stream(body, parts, profile),
            Self::Anthropic => anthropic::stream(body, parts, issued),
            Self::Gemini => gemini::stream(body, parts, issued),
            Self::Bedrock => bedrock::stream(body, parts, issued),
        }
    }

    /// The one JSON reply that says what `frames` do, for a request that did not ask for a stream.
    pub(crate) fn whole(self, frames: &[Frame]) -> Value {
        let events: Vec<_> =
            frames.iter().filter_map(|frame| if let Frame::Json(event) = frame { Some(event) } else { None }).collect();
        match self {
            Self::ChatGpt | Self::OpenAi | Self::Gateway => responses_reply::whole(&events),
            Self::Chat(_) => chat::whole(&events),
            Self::Anthropic => anthropic::whole(&events),
            Self::Gemini => gemini::whole(&events),
            Self::Bedrock => panic!("this stand-in only streams"),
        }
    }
}

/// Whether `text` is 1 to `limit` letters, digits, `_`, `-` and `extra` characters.
fn is_name(text: &str, limit: usize, extra: &str) -> bool {
    (1..=limit).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c) || extra.contains(c))
}

fn is_union(schema: &Value) -> bool {
    ["oneOf", "anyOf", "allOf"].iter().any(|key| schema.has(key))
}

fn means(declaration: &Value, tool: &str) -> bool {
    declaration.text("name").ends_with(tool) || declaration.text("description").contains(&format!("<{tool}>"))
}

/// The wire name and arguments of a scripted call, among flat function declarations.
fn resolve<'a>(
    declared: impl IntoIterator<Item = &'a Value>,
    tool: &str,
    arguments: &Value,
) -> Result<(&'a str, Value), Rejection> {
    let found = declared.into_iter().find(|declaration| means(declaration, tool));
    let found = found.ok_or_else(|| Rejection::new(format!("The script calls {tool}, which is not declared.")))?;
    if !arguments.is_string() {
        return Ok((found.text("name"), arguments.clone()));
    }
    let schemas = ["parameters", "input_schema", "parametersJsonSchema"].map(|key| &found[key]["properties"]);
    let field = schemas.iter().find_map(|properties| properties.as_object()?.keys().next());
    let field = field.ok_or_else(|| Rejection::new(format!("The tool {tool} has no field for its input.")))?;
    Ok((found.text("name"), json!({field: arguments})))
}

/// The stop reason that a script implies, in a vendor's words for `[capped, filtered, called, finished]`.
fn stop_reason<'a>(parts: &[Part], [capped, filtered, called, finished]: [&'a str; 4]) -> &'a str {
    match parts.last() {
        Some(Part::Capped) => capped,
        Some(Part::Filtered) => filtered,
        _ if parts.iter().any(|part| matches!(part, Part::Call { .. })) => called,
        _ => finished,
    }
}

/// `text` in two pieces, as a stream delivers it.
fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
