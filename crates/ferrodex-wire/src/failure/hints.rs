//! What an upstream's error suggests changing in the request. Only the upstream's own words count, and not its quotes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::classify::{self, numbers_in, without_word_breaks};
use super::phrases::Meaning;
use super::{Failure, FailureKind};

/// A smaller number in a message is not taken for a model's output cap.
const MIN_OUTPUT_CAP: u64 = 1024;

/// What to do about an output limit that a model refused as too high.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitFix {
    /// The error states the model's own cap.
    LowerTo(u64),
    /// The error states no cap, so the limit is left to the provider.
    Omit,
}

/// How an error mentions a name, from the least certain to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    None,
    /// As a plain word, which may be there by chance.
    InProse,
    /// In quotation marks, in a path, or in a spelling that no ordinary word has.
    AsName,
}

impl Failure {
    /// Whether the wording says what kind of failure this is. If not, its kind is only a guess from its status.
    pub fn has_known_cause(&self) -> bool {
        let code = self.code.as_deref().unwrap_or_default();
        classify::has_known_cause(&format!("{code} {}", self.unquoted_message()).to_lowercase())
    }

    /// Whether the request was refused only because it set a reasoning effort for a model that cannot reason.
    pub fn refuses_effort(&self) -> bool {
        self.kind == FailureKind::Invalid && self.says(Meaning::EffortRefused)
    }

    pub fn needs_alternating_roles(&self) -> bool {
        self.says(Meaning::RolesMustAlternate)
    }

    pub fn refuses_empty_text(&self) -> bool {
        self.says(Meaning::EmptyText)
    }

    pub fn refuses_all_images(&self) -> bool {
        self.says(Meaning::NoImages)
    }

    pub fn refuses_regex(&self) -> bool {
        self.says(Meaning::BadRegex)
    }

    fn says(&self, meaning: Meaning) -> bool {
        meaning.is_in(&self.unquoted_message().to_lowercase())
    }

    /// How to change an output limit of `asked`, if that is the only reason why the request was refused.
    pub fn output_limit_fix(&self, asked: u64) -> Option<LimitFix> {
        let message = self.unquoted_message();
        let text = without_word_breaks(message);
        if self.kind != FailureKind::Invalid || !Meaning::OutputLimit.is_in(&text) || !Meaning::TooHigh.is_in(&text) {
            return None;
        }
        let numbers = message.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        match numbers.filter(|number| (MIN_OUTPUT_CAP..asked).contains(number)).max() {
            // Gemini states the first number that is too high.
            Some(bound) if text.contains("(exclusive)") => Some(LimitFix::LowerTo(bound - 1)),
            Some(cap) => Some(LimitFix::LowerTo(cap)),
            None => Some(LimitFix::Omit),
        }
    }

    /// A lower output limit with which the same request may be accepted, if the error is about the room that the
    /// account's balance or the context window leaves. `sent` is the limit that was refused, if one was stated.
    pub fn fitting_output_limit(&self, sent: Option<u64>) -> Option<u64> {
        let message = self.unquoted_message().to_lowercase();
        let limit = match self.kind {
            FailureKind::Quota => numbers_in(message.split_once("afford")?.1).next()?,
            FailureKind::Overflow => room_in_window(&message, sent?)?,
            _ => return None,
        };
        (MIN_OUTPUT_CAP..sent.unwrap_or(u64::MAX)).contains(&limit).then_some(limit)
    }

    /// The most images that a request may have, if the error speaks of images and of a number below the `sent` ones.
    pub fn image_cap(&self, sent: usize) -> Option<usize> {
        let message = self.unquoted_message().to_lowercase();
        let words = message.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
        let cap = words.filter_map(|word| word.parse().ok()).filter(|number| (1..sent).contains(number)).max();
        cap.filter(|_| message.contains("image"))
    }

    /// Whether the message has `value` as a word of its own.
    pub fn mentions_value(&self, value: &str) -> bool {
        let words = self.unquoted_message().split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        words.map(|word| word.trim_end_matches('.')).any(|word| word == value)
    }

    /// How the message or its `param` mentions `name`. Case and underscores are ignored, since `topP` is `top_p`.
    pub fn mention_of(&self, name: &str) -> Mention {
        let param = self.fields.get("param").and_then(Value::as_str).unwrap_or_default();
        let text = format!("{} `{param}`", self.unquoted_message());
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$';
        let wanted = without_word_breaks(name);
        let mut mention = Mention::None;
        let mut start = 0;
        for piece in text.split_inclusive(|c| !is_in_name(c)) {
            let word = piece.trim_end_matches(|c| !is_in_name(c));
            if !word.is_empty() && without_word_breaks(word) == wanted {
                let is_set_apart = text[..start].ends_with(['`', '\'', '"', '‘', '“', '«', '.', '/', '[']);
                let is_ordinary_word =
                    word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase()) && !word.starts_with('$');
                mention =
                    mention.max(if is_set_apart || !is_ordinary_word { Mention::AsName } else { Mention::InProse });
            }
            start += piece.len();
        }
        mention
    }
}

/// Reads an error whose numbers are the window, the input, the output limit `sent`, and perhaps the sum of the last two.
/// Returns `None` if the input leaves too little room, so that the client had better compact.
fn room_in_window(message: &str, sent: u64) -> Option<u64> {
    const USEFUL_ANSWER_TOKENS: u64 = 4096;
    let numbers: BTreeSet<u64> = numbers_in(message).collect();
    let is_sum = |number: u64| number.checked_sub(sent).is_some_and(|input| numbers.contains(&input));
    let others: Vec<u64> = numbers.iter().copied().filter(|number| *number != sent && !is_sum(*number)).collect();
    let [input, window] = others[..] else { return None };
    let room = window - input;
    let input_is_the_larger = numbers.contains(&window.saturating_add(sent));
    if !numbers.contains(&sent) || input_is_the_larger || room >= sent || room < USEFUL_ANSWER_TOKENS.min(window / 4) {
        return None;
    }
    // Some servers stop counting the input at the first token that does not fit, so the real room may be far smaller.
    Some(if room + 1 == sent { room / 2 } else { room })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(message: &str) -> Failure {
        Failure::from_payload(json!({"error": {"message": message, "param": "text.verbosity"}}).to_string().as_bytes())
    }

    #[test]
    fn a_name_is_found_in_any_language_and_spelling() {
        for (message, name, expected) in [
            ("champ inconnu : stream_options", "stream_options", Mention::AsName),
            ("不支持参数top_p", "topP", Mention::AsName),
            ("'format' is not permitted", "format", Mention::AsName),
            ("Wrong format.", "format", Mention::InProse),
            ("stream_options is wrong", "stream", Mention::None),
            ("No.", "verbosity", Mention::AsName),
        ] {
            assert_eq!(refusal(message).mention_of(name), expected, "{message}");
        }
    }

    #[test]
    fn an_overflow_is_told_apart_from_a_limit_that_leaves_no_room() {
        let vllm = |input: u64| {
            let total = input + 32000;
            format!(
                "This model's maximum context length is 40960 tokens. However, you requested {total} tokens ({input} in the messages, 32000 in the completion)."
            )
        };
        for (message, limit) in [
            (vllm(10_000), Some(30_960)),
            (vllm(40_000), None),
            (vllm(60_000), None),
            ("input length and `max_tokens` exceed context limit: 180,000 + 32,000 > 200,000".to_owned(), Some(20_000)),
            ("Prompt of 9,000 tokens is over the 8,192 allowed".to_owned(), None),
        ] {
            let failure = refusal(&message);
            assert_eq!(
                (failure.kind, failure.fitting_output_limit(Some(32000))),
                (FailureKind::Overflow, limit),
                "{message}"
            );
        }
        for message in
            ["max_tokens: 32000 exceeds the 8192 tokens allowed for this input", "input[300]: 1400 exceeds 1024"]
        {
            assert_ne!(refusal(message).kind, FailureKind::Overflow, "{message}");
        }
    }

    #[test]
    fn a_cap_on_images_is_a_number_below_the_count_that_was_sent() {
        assert_eq!(refusal("Got 9 images; the most is 8.").image_cap(9), Some(8));
        assert_eq!(refusal("E4: bad image").image_cap(9), None);
        assert_eq!(refusal("At most 8 tools.").image_cap(9), None);
    }
}
