//! The JSON of a capture. Users attach these files to bug reports, so fields may be added but never renamed.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrodex_core::catalog::ModelFacts;
use ferrodex_core::log::record::{LogRecord, LoggedError, Transport};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A header whose name has one of these words may hold a credential, or name an account.
const PRIVATE_HEADER_WORDS: [&str; 9] =
    ["auth", "key", "token", "cookie", "secret", "sign", "account", "organization", "attest"];
const REDACTED: &str = "[redacted]";

/// A body or an event is kept as its JSON, or as a string if it is not JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capture {
    /// The version of ferrodex that made it.
    pub version: String,
    pub request: CapturedRequest,
    pub sends: Vec<CapturedSend>,
    /// What the client received, piece by piece.
    pub output: Vec<String>,
    /// The config of each provider that was sent to, with no credential.
    pub providers: Map<String, Value>,
    pub log: Option<LogRecord>,
    /// It reached the limit on size, and lacks all that came after.
    pub is_truncated: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapturedRequest {
    pub protocol: String,
    /// Gemini's protocol has this and `is_streamed` in the URL, not in the body.
    pub model: String,
    pub is_streamed: bool,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// The history that a request continued, and so left out.
    pub continued_items: Vec<Value>,
    pub is_compact_route: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapturedSend {
    pub provider: String,
    pub model: String,
    pub model_facts: ModelFacts,
    pub transport: Transport,
    /// Without its query, which may hold a key.
    pub url: String,
    pub body: Value,
    pub reply: CapturedReply,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapturedReply {
    pub headers: BTreeMap<String, String>,
    /// Set if the HTTP status was an error. The body is then the only event.
    pub error_status: Option<u16>,
    pub events: Vec<Value>,
    /// How the connection failed, if it did.
    pub failure: Option<LoggedError>,
}

pub(super) fn body_value(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}

pub(crate) fn body_bytes(body: &Value) -> Bytes {
    body.as_str().map_or_else(|| body.to_string(), str::to_owned).into()
}

pub(super) fn public_headers(headers: &HeaderMap) -> BTreeMap<String, String> {
    let is_private =
        |name: &str| !name.contains("ratelimit") && PRIVATE_HEADER_WORDS.iter().any(|word| name.contains(word));
    let mut public = BTreeMap::new();
    for (name, value) in headers {
        let value = if is_private(name.as_str()) { REDACTED.into() } else { String::from_utf8_lossy(value.as_bytes()) };
        public.insert(name.to_string(), value.into_owned());
    }
    public
}

pub(crate) fn header_map(headers: &BTreeMap<String, String>) -> HeaderMap {
    headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
}
