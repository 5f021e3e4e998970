//! Takes an error out of its envelopes.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::json::{Document, Json};

/// Longer messages are cut: some servers answer with a whole web page, or with the request.
const MAX_MESSAGE_CHARS: usize = 2000;
/// How many layers of quoted JSON are opened.
const MAX_QUOTING: usize = 4;

pub(super) fn is_error(event: Json<'_>) -> bool {
    let kind = event.get("type");
    let reports = |error: Json<'_>| error.fields().next().is_some() || error.str().is_some_and(|text| !text.is_empty());
    if kind.is_string() {
        return kind.is("error")
            || kind.is("response.failed")
            || (kind.is("response.done") && event.get("response").get("status").is("failed"));
    }
    (event.is_array() && is_error(event.first()))
        || reports(event.get("error"))
        || event.get("detail").is_set()
        || event.get("object").is("error")
        || reports(event.get("choices").first().get("error"))
        || reports(event.get("x_groq").get("error"))
        || event.get("base_resp").get("status_code").u64().is_some_and(|code| code != 0)
}

#[derive(Default)]
pub(super) struct Report {
    pub(super) message: String,
    /// Every code, type and reason in every layer, the most specific first.
    pub(super) codes: Vec<String>,
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<Duration>,
    pub(super) members: Map<String, Value>,
}

impl Report {
    pub(super) fn read(body: &[u8]) -> Self {
        let mut report = Self { message: String::from_utf8_lossy(body).trim().to_owned(), ..Self::default() };
        let mended = Document::parse(body.to_vec().into()).ok().and_then(|document| document.root().portable());
        let mut layer = mended.and_then(|json| serde_json::from_slice(json.as_bytes()).ok());
        for _ in 0..MAX_QUOTING {
            let Some(envelope) = layer.take().or_else(|| quoted_in(&report.message)) else { break };
            layer = report.open(&envelope);
        }
        if let Some((cut, _)) = report.message.char_indices().nth(MAX_MESSAGE_CHARS) {
            report.message.replace_range(cut.., "…");
        }
        report
    }

    /// Reads one layer. Returns the next if this one has it in a member of its own, as OpenRouter's does.
    fn open(&mut self, envelope: &Value) -> Option<Value> {
        let envelope = envelope.get(0).unwrap_or(envelope);
        let places =
            ["/response/error", "/error/error", "/error", "/choices/0/error", "/x_groq/error", "/base_resp", "/detail"];
        let found = places.iter().find_map(|place| envelope.pointer(place).filter(|error| !error.is_null()));
        let error = found.unwrap_or(envelope);
        let said =
            ["message", "status_msg", "msg"].iter().find_map(|key| error.get(key).filter(|said| !said.is_null()));
        match said.or(found) {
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
        if let Some(members) = found.and_then(Value::as_object) {
            self.members.clone_from(members);
        }
        error.pointer("/metadata/raw").and_then(Value::as_str).and_then(quoted_in)
    }
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64().and_then(|number| number.try_into().ok()).or_else(|| value.as_str()?.parse().ok())
}

/// The error that a gateway quotes inside its own message.
fn quoted_in(message: &str) -> Option<Value> {
    message.match_indices('{').take(8).find_map(|(at, _)| {
        let inner: Value = serde_json::Deserializer::from_str(&message[at..]).into_iter().next()?.ok()?;
        let has_words =
            inner["error"].is_object() || ["error", "message", "detail"].iter().any(|key| inner[key].is_string());
        has_words.then_some(inner)
    })
}
