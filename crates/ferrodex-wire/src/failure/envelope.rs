//! Parses an error body. Each provider has its own JSON shape, and a gateway nests the provider's error in its own.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::json::{Document, Json};

/// Longer messages are cut: some servers answer with a whole web page, or with the request.
const MAX_MESSAGE_CHARS: usize = 2000;
/// Errors that are nested more deeply stay in the message as text.
const MAX_LAYERS: usize = 4;

/// Whether a stream event or a socket message reports an error.
pub(super) fn is_error(event: Json<'_>) -> bool {
    let kind = event.get("type");
    let is_filled =
        |error: Json<'_>| error.fields().next().is_some() || error.str().is_some_and(|text| !text.is_empty());
    if kind.is_string() {
        return kind.is("error")
            || kind.is("response.failed")
            || (kind.is("response.done") && event.get("response").get("status").is("failed"));
    }
    (event.is_array() && is_error(event.first()))
        || is_filled(event.get("error"))
        || event.get("detail").is_set()
        || event.get("object").is("error")
        || is_filled(event.get("choices").first().get("error"))
        || is_filled(event.get("x_groq").get("error"))
        || event.get("base_resp").get("status_code").u64().is_some_and(|code| code != 0)
}

/// What an error body states, with its layers merged.
#[derive(Default)]
pub(super) struct ErrorDetails {
    pub(super) message: String,
    /// Every code, type and reason in every layer, the most specific first.
    pub(super) codes: Vec<String>,
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<Duration>,
    pub(super) fields: Map<String, Value>,
}

impl ErrorDetails {
    pub(super) fn read(body: &[u8]) -> Self {
        let mut details = Self { message: String::from_utf8_lossy(body).trim().to_owned(), ..Self::default() };
        let repaired = Document::parse(body.to_vec().into()).ok().and_then(|document| document.root().portable());
        let mut layer = repaired.and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
        for _ in 0..MAX_LAYERS {
            let Some(envelope) = layer.take().or_else(|| nested_error(&details.message)) else { break };
            layer = details.open(&envelope);
        }
        if let Some((cut, _)) = details.message.char_indices().nth(MAX_MESSAGE_CHARS) {
            details.message.replace_range(cut.., "…");
        }
        details
    }

    /// Reads one layer. Returns the next if this one has it in a field of its own, as OpenRouter's does.
    fn open(&mut self, envelope: &Value) -> Option<Value> {
        let envelope = envelope.get(0).unwrap_or(envelope);
        let places =
            ["/response/error", "/error/error", "/error", "/choices/0/error", "/x_groq/error", "/base_resp", "/detail"];
        let found = places.iter().find_map(|place| envelope.pointer(place).filter(|error| !error.is_null()));
        let error = found.unwrap_or(envelope);
        let message_field = ["message", "status_msg", "msg"]
            .iter()
            .find_map(|key| error.get(key).filter(|message_field| !message_field.is_null()));
        match message_field.or(found) {
            Some(Value::String(message)) => message.clone_into(&mut self.message),
            Some(other) => self.message = other.to_string(),
            None if envelope.get("response").is_some() => self.message.clear(),
            None => {}
        }

        let details = error["details"].as_array().map_or(&[][..], Vec::as_slice);
        let reasons = details.iter().map(|detail| &detail["reason"]);
        let names = [&error["code"], &envelope["code"], &error["type"], &error["status"]].into_iter().chain(reasons);
        let is_name = |name: &&str| *name != "error" && !name.starts_with("response.") && name.parse::<u32>().is_err();
        self.codes.splice(0..0, names.filter_map(Value::as_str).filter(is_name).map(str::to_owned));
        // MiniMax has numbers in place of codes.
        match number(&error["status_code"]) {
            Some(1002) => self.codes.push("rate_limit".into()),
            Some(1004) => self.codes.push("invalid_api_key".into()),
            Some(1008) => self.codes.push("insufficient_balance".into()),
            _ => {}
        }

        let stated = [&envelope["status"], &envelope["status_code"], &error["code"], &error["status_code"]];
        self.status = stated.into_iter().filter_map(number).find(|status| (400..600).contains(status)).or(self.status);
        let delay = details.iter().find_map(|detail| super::delay::span(detail["retryDelay"].as_str()?));
        self.retry_after = delay.or(error["resets_in_seconds"].as_u64().map(Duration::from_secs)).or(self.retry_after);
        if let Some(fields) = found.and_then(Value::as_object) {
            self.fields.clone_from(fields);
        }
        error.pointer("/metadata/raw").and_then(Value::as_str).and_then(nested_error)
    }
}

/// Reads a number that may be written as a string.
fn number(value: &Value) -> Option<u16> {
    value.as_u64().and_then(|number| number.try_into().ok()).or_else(|| value.as_str()?.parse().ok())
}

/// Finds the JSON error that a gateway includes in its own message.
fn nested_error(message: &str) -> Option<Value> {
    message.match_indices('{').take(8).find_map(|(start, _)| {
        let inner: Value = serde_json::Deserializer::from_str(&message[start..]).into_iter().next()?.ok()?;
        let is_error =
            inner["error"].is_object() || ["error", "message", "detail"].iter().any(|key| inner[key].is_string());
        is_error.then_some(inner)
    })
}
