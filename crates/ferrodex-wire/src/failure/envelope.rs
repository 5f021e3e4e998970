//! Parses an error body. Each provider has its own JSON shape, and a gateway nests the provider's error in its own.

use std::ops::Range;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{has_secret, redacted};
use crate::json::{Document, Json};

/// Longer messages are cut: some servers answer with a whole web page, or with the request.
const MAX_MESSAGE_CHARS: usize = 2000;
/// Errors that are nested more deeply stay in the message as text.
const MAX_LAYERS: usize = 4;
/// How long to wait before a limit that lasts for hours or days is tried again.
const LONG_LIMIT_DELAY: Duration = Duration::from_hours(1);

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

/// What one layer of an error body states, merged with the layers around it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ErrorDetails {
    pub(super) message: String,
    /// Every code, type and reason in every layer, the most specific first.
    pub(super) codes: Vec<String>,
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<Duration>,
    /// Set for a limit that outlasts any short delay that the error states.
    pub(super) least_delay: Option<Duration>,
    pub(super) fields: Map<String, Value>,
    /// The bytes of `message` that hold the next layer. They may lie beyond the point where the message was cut.
    pub(super) nested: Option<Range<usize>>,
}

impl ErrorDetails {
    /// Returns the innermost layer of `body`, and from the outside in the layers whose messages hold the next one as
    /// text. Such text may turn out to be a quote from the conversation, which makes that layer the innermost.
    pub(super) fn read(body: &[u8]) -> (Self, Vec<Self>) {
        let mut details = Self { message: String::from_utf8_lossy(body).trim().to_owned(), ..Self::default() };
        let mut wrappers = Vec::new();
        let repaired = Document::parse(body.to_vec().into()).ok().and_then(|document| document.root().portable());
        let mut next: Option<Value> = repaired.and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
        for _ in 0..MAX_LAYERS {
            let envelope = match next {
                Some(envelope) => envelope,
                None => {
                    let Some((envelope, bytes)) = nested_error(&details.message) else { break };
                    wrappers.push(Self { message: capped(&details.message), nested: Some(bytes), ..details.clone() });
                    envelope
                }
            };
            next = details.open(&envelope);
        }
        details.message = capped(&details.message);
        (details, wrappers)
    }

    /// Removes `secret` wherever the upstream repeated it.
    pub(super) fn redact(&mut self, secret: &str) {
        if let Some(bytes) = &mut self.nested {
            // An offset that lies beyond the end of a cut message stays beyond it.
            let redacted_offset = |offset: usize| match self.message.get(..offset) {
                Some(before) => redacted(before, secret).len(),
                None => usize::MAX,
            };
            *bytes = redacted_offset(bytes.start)..redacted_offset(bytes.end);
        }
        self.message = redacted(&self.message, secret);
        self.codes.retain(|code| !has_secret(code, secret));
        remove_fields_with(secret, &mut self.fields);
    }

    /// Reads one layer. Returns the next if this one has it in a field of its own, as OpenRouter's does.
    fn open(&mut self, envelope: &Value) -> Option<Value> {
        let envelope = envelope.get(0).unwrap_or(envelope);
        let places =
            ["/response/error", "/error/error", "/error", "/choices/0/error", "/x_groq/error", "/base_resp", "/detail"];
        let found = places.iter().find_map(|place| envelope.pointer(place).filter(|error| !error.is_null()));
        let error = found.unwrap_or(envelope);
        let message_field = ["message", "Message", "status_msg", "msg"]
            .iter()
            .find_map(|key| error.get(key).filter(|message_field| !message_field.is_null()));
        match message_field.or(found) {
            Some(Value::String(message)) => message.clone_into(&mut self.message),
            Some(other) => self.message = other.to_string(),
            None if envelope.get("response").is_some() => self.message.clear(),
            None => {}
        }

        // One provider gives only "Param Incorrect" as its message, and the reason where a parameter's name belongs.
        if let Some(reason) =
            error["param"].as_str().filter(|param| param.contains(' ') && !self.message.contains(param))
        {
            self.message = format!("{}: {reason}", self.message);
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

        // OpenRouter lists the reasons of its moderation.
        if error["metadata"]["reasons"].is_array() {
            self.codes.push("content_policy".into());
        }
        if is_long_limit(error) {
            self.least_delay = Some(LONG_LIMIT_DELAY);
        }

        let stated = [&envelope["status"], &envelope["status_code"], &error["code"], &error["status_code"]];
        self.status = stated.into_iter().filter_map(number).find(|status| (400..600).contains(status)).or(self.status);
        let delay = details.iter().find_map(|detail| super::delay::parse_duration(detail["retryDelay"].as_str()?));
        self.retry_after = delay.or(error["resets_in_seconds"].as_u64().map(Duration::from_secs)).or(self.retry_after);
        if let Some(fields) = found.and_then(Value::as_object) {
            self.fields.clone_from(fields);
        }
        let upstreams_error = error.pointer("/metadata/raw")?.as_str().filter(|raw| !raw.trim().is_empty())?;
        let next = nested_error(upstreams_error).map(|(next, _)| next);
        if next.is_none() {
            self.message = format!("{}: {upstreams_error}", self.message);
        }
        next
    }
}

/// Whether the error is Gemini's for a daily quota, or Z.ai's for one of hours or days.
fn is_long_limit(error: &Value) -> bool {
    let details = error["details"].as_array().into_iter().flatten();
    let mut violations = details.filter_map(|detail| detail["violations"].as_array()).flatten();
    matches!(number(&error["code"]), Some(1308 | 1310))
        || violations.any(|violation| violation["quotaId"].as_str().is_some_and(|id| id.contains("PerDay")))
}

/// Cuts `message` to [`MAX_MESSAGE_CHARS`].
pub(super) fn capped(message: &str) -> String {
    match message.char_indices().nth(MAX_MESSAGE_CHARS) {
        Some((cut, _)) => format!("{}…", &message[..cut]),
        None => message.to_owned(),
    }
}

/// Removes each field whose name or value contains `secret`.
pub(super) fn remove_fields_with(secret: &str, fields: &mut Map<String, Value>) {
    fields.retain(|name, value| !has_secret(name, secret) && !has_secret(&value.to_string(), secret));
}

/// Reads a number that may be written as a string.
fn number(value: &Value) -> Option<u16> {
    value.as_u64().and_then(|number| number.try_into().ok()).or_else(|| value.as_str()?.parse().ok())
}

/// Finds the JSON error that a gateway includes in its own message, and returns it with the bytes that it takes up.
fn nested_error(message: &str) -> Option<(Value, Range<usize>)> {
    message.match_indices('{').take(8).find_map(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&message[start..]).into_iter();
        let inner: Value = values.next()?.ok()?;
        let is_error =
            inner["error"].is_object() || ["error", "message", "detail"].iter().any(|key| inner[key].is_string());
        is_error.then_some((inner, start..start + values.byte_offset()))
    })
}
