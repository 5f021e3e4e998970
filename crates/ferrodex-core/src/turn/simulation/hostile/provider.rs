//! The hostile provider: its protocol, how it words a refusal, and how it answers.

use fastrand::Rng;
use ferrodex_wire::failure::Failure;
use http::HeaderMap;
use jiff::Timestamp;
use serde_json::json;

use super::rules::{KEYWORDS, Rule, has_key};
use crate::custody::token::tests::token;
use crate::turn::UpstreamEvent;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    /// The ChatGPT backend, to which requests are spliced.
    Native,
    Gateway,
    Chat,
    Anthropic,
    Gemini,
}

impl Protocol {
    pub(super) const ROUTED: [Self; 4] = [Self::Gateway, Self::Chat, Self::Anthropic, Self::Gemini];

    /// This is also the name of the provider.
    pub(super) fn adapter(self) -> &'static str {
        match self {
            Self::Native | Self::Gateway => "openai-responses",
            Self::Chat => "openai-chat",
            Self::Anthropic => "anthropic",
            Self::Gemini => "google",
        }
    }

    pub(super) fn model(self) -> String {
        if self == Self::Native { "gpt-5.5".to_owned() } else { format!("{}/m", self.adapter()) }
    }

    /// Optional fields that every request in this protocol has.
    pub(super) fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Native => &["parallel_tool_calls", "include", "verbosity", "prompt_cache_key"],
            Self::Gateway => &["parallel_tool_calls", "temperature", "store", "strict"],
            Self::Chat => &["parallel_tool_calls", "temperature", "stream_options"],
            Self::Anthropic => &["temperature", "cache_control"],
            Self::Gemini => &["temperature", "generationConfig"],
        }
    }

    pub(super) fn kinds(self) -> &'static [&'static str] {
        match self {
            Self::Native => &[r#""function_call_output""#, r#""web_search_call""#, r#""type":"reasoning""#],
            Self::Gateway => &[r#""function_call""#],
            Self::Chat => &[r#""role":"tool""#],
            Self::Anthropic => &[r#""tool_result""#],
            Self::Gemini => &[r#""functionCall""#],
        }
    }
}

/// What goes wrong with one request, whatever it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Noise {
    /// This many sends are refused for no reason.
    Refusals(u8),
    RefusesAll,
    /// A status that is never the request's fault.
    Outage(u16),
}

impl Noise {
    pub(super) fn any(rng: &mut Rng) -> Self {
        match rng.u8(..4) {
            0 => Self::RefusesAll,
            1 => Self::Outage(rng.choice([401, 429, 502, 503]).unwrap()),
            _ => Self::Refusals(rng.u8(1..5)),
        }
    }
}

pub(super) struct Provider {
    pub(super) protocol: Protocol,
    pub(super) rules: Vec<Rule>,
    pub(super) noise: Option<Noise>,
    /// A value that looks like the provider's ciphertext, and is not.
    pub(super) forged: String,
    pub(super) last_accepted: String,
    pub(super) send_count: usize,
    /// The status of its refusals. With 200, they come inside the stream.
    status: u16,
    names_settings: bool,
}

impl Provider {
    pub(super) fn any(rng: &mut Rng) -> Self {
        let protocol =
            rng.choice([Protocol::Native; 2].into_iter().chain(Protocol::ROUTED).collect::<Vec<_>>()).unwrap();
        let forged = token(rng);
        Self {
            protocol,
            rules: (0..rng.choice([1, 1, 1, 1, 1, 2, 2, 3]).unwrap())
                .map(|_| Rule::any(protocol, &forged, rng))
                .collect(),
            noise: None,
            forged,
            last_accepted: String::new(),
            send_count: 0,
            status: rng.choice([400, 400, 400, 422, 200, 500, 403, 404]).unwrap(),
            names_settings: rng.bool(),
        }
    }

    /// Adds a rule, removes one, or does both. A content policy does not change its mind about what it has accepted.
    pub(super) fn change_rule(&mut self, rng: &mut Rng) {
        let kind_of_change = rng.u8(..3);
        if kind_of_change > 0 {
            self.rules.swap_remove(rng.usize(..self.rules.len()));
        }
        if kind_of_change < 2 {
            self.rules.extend(Some(Rule::any(self.protocol, &self.forged, rng)).filter(|rule| *rule != Rule::Policy));
        }
    }

    pub(super) fn has_size_rule(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::Size(_)))
    }

    /// The fields and keywords that `body` lacks, though no rule is about them.
    pub(super) fn wrongly_missing_settings(&self, body: &str) -> Vec<String> {
        /// Gemini has the second inside the first, so a rule about one touches the other.
        const NESTED: [&str; 2] = ["generationConfig", "temperature"];
        let is_touched = |name: &&str| {
            self.rules.iter().any(|rule| match rule {
                Rule::Setting(refused) => refused == name || [*refused, *name].iter().all(|name| NESTED.contains(name)),
                Rule::Size(limit) => body.len() + 100 > *limit,
                _ => false,
            })
        };
        let names = self.protocol.fields().iter().copied().chain(KEYWORDS);
        names.filter(|name| !has_key(body, name) && !is_touched(name)).map(str::to_owned).collect()
    }

    /// Returns the reply, and whether the refusal is a content policy's.
    pub(super) fn reply(&mut self, body: String, rng: &mut Rng) -> (Vec<UpstreamEvent>, bool) {
        self.send_count += 1;
        let is_noise = match &mut self.noise {
            Some(Noise::Outage(status)) => return (vec![http_error(*status, &random_words(rng))], false),
            Some(Noise::RefusesAll) => true,
            Some(Noise::Refusals(left)) => std::mem::replace(left, left.saturating_sub(1)) > 0,
            None => false,
        };
        let broken = self.rules.iter().find(|rule| !is_noise && rule.refuses(&body));
        match broken {
            Some(Rule::Policy) => (vec![http_error(400, r#"{"error":{"code":"content_policy_violation"}}"#)], true),
            Some(Rule::Setting(name)) if self.names_settings => {
                (vec![self.refusal(&format!("{} {name}", random_words(rng)), rng)], false)
            }
            None if !is_noise => {
                let events = self.answer(body.contains("compaction_trigger"), rng);
                self.last_accepted = body;
                (events, false)
            }
            _ => (vec![self.refusal(&random_words(rng), rng)], false),
        }
    }

    fn refusal(&self, words: &str, rng: &mut Rng) -> UpstreamEvent {
        // To a thread that was never accepted, these two statuses mean a bad key and an unknown model.
        let status = if self.last_accepted.is_empty() && matches!(self.status, 403 | 404) { 400 } else { self.status };
        let body = match rng.u8(..4) {
            _ if status == 200 => {
                let error = json!({"type": "error", "error": {"type": "invalid_request_error", "message": words}});
                return UpstreamEvent::Payload(error.to_string().into());
            }
            0 => json!({"error": {"message": words}}).to_string(),
            1 => json!({"detail": words}).to_string(),
            2 => format!("<html><title>{words}</title></html>"),
            _ => words.to_owned(),
        };
        http_error(status, &body)
    }

    fn answer(&self, is_compaction: bool, rng: &mut Rng) -> Vec<UpstreamEvent> {
        let message = r#"{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Done."}]}"#;
        let payloads = match self.protocol {
            Protocol::Native | Protocol::Gateway => {
                let compaction = || json!({"type": "compaction", "encrypted_content": token(rng)}).to_string();
                let item = is_compaction.then(compaction).unwrap_or_else(|| message.to_owned());
                let done = format!(r#"{{"type":"response.output_item.done","item":{item}}}"#);
                vec![done, r#"{"type":"response.completed","response":{"id":"resp_1"}}"#.to_owned()]
            }
            Protocol::Chat => vec![r#"{"choices":[{"delta":{"content":"Done."},"finish_reason":"stop"}]}"#.to_owned()],
            Protocol::Anthropic => {
                vec![
                    r#"{"type":"message","content":[{"type":"text","text":"Done."}],"stop_reason":"end_turn"}"#
                        .to_owned(),
                ]
            }
            Protocol::Gemini => {
                vec![r#"{"candidates":[{"content":{"parts":[{"text":"Done."}]},"finishReason":"STOP"}]}"#.to_owned()]
            }
        };
        payloads.into_iter().map(|payload| UpstreamEvent::Payload(payload.into())).collect()
    }
}

fn http_error(status: u16, body: &str) -> UpstreamEvent {
    UpstreamEvent::from(Failure::from_http(status, &HeaderMap::new(), body.as_bytes(), Timestamp::UNIX_EPOCH))
}

fn random_words(rng: &mut Rng) -> String {
    let word = |_| {
        (0..rng.usize(2..9)).map(|_| rng.choice(['a', 'é', 'k', 'o', 'z', 'ж', '语', 'q']).unwrap()).collect::<String>()
    };
    (0..3).map(word).collect::<Vec<_>>().join(" ")
}
