//! All that an encoder may know about the model that it writes for.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::json::{Rope, ToJson, Writer};
use crate::quirks::Quirks;

/// Efforts, from least to most.
pub const EFFORTS: [&str; 8] = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];

#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The id that the provider knows the model by.
    pub model: String,
    pub dialect: Dialect,
    pub quirks: Quirks,
    /// The efforts that the model takes: `None` if unknown, and empty if it has no such control.
    pub efforts: Option<Vec<String>>,
    /// Wire values for efforts; `__omit__` sends none.
    pub effort_map: BTreeMap<String, String>,
    /// Used when the client asks for no effort.
    pub default_effort: Option<String>,
    /// Used whatever the client asks for.
    pub pinned_effort: Option<String>,
    pub effort_cap: Option<String>,
    /// Anthropic's `thinking.type` values that the model takes, where the provider has said.
    pub thinking_types: Option<Vec<String>>,
    pub context_window: Option<u64>,
    /// The most that the model can write, if known.
    pub output_cap: Option<u64>,
    /// Sent when the client sets no limit.
    pub default_max_output: Option<u64>,
    /// The model is known not to reason, so nothing may ask it to.
    pub no_reasoning: bool,
    pub no_images: bool,
    pub no_documents: bool,
    pub cache_retention: CacheRetention,
    /// Top-level members to add to every request, in place of any of the same name.
    pub extra_body: Map<String, Value>,
    /// Top-level members to leave out.
    pub drop_params: Vec<String>,
}

/// Whose server a Responses endpoint is. The other protocols are always `Portable`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    ChatGpt,
    /// OpenAI's API, or a provider with the quirk `openai-backed`.
    OpenAi,
    Azure,
    #[default]
    Portable,
}

impl Dialect {
    /// Whether it takes Codex's extensions and can read what OpenAI encrypted.
    pub fn is_openai(self) -> bool {
        self != Self::Portable
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheRetention {
    None,
    #[default]
    Short,
    Long,
}

fn rung(effort: &str) -> Option<usize> {
    EFFORTS.iter().position(|known| *known == effort)
}

/// The one of `taken` that is nearest to `effort`. A tie goes to the higher rung.
pub(crate) fn nearest<'a>(effort: &str, mut taken: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let Some(wanted) = rung(effort) else { return taken.find(|taken| *taken == effort) };
    let distance = |at: usize| (at.abs_diff(wanted), at < wanted);
    taken.filter(|taken| rung(taken).is_some()).min_by_key(|taken| rung(taken).map(distance))
}

impl Profile {
    /// The effort to send when the client asks for `asked`: pinned, capped, then mapped or moved to the nearest
    /// that the model takes. `None` means that nothing is to be said about effort.
    pub fn effort<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        let effort = self.wanted_effort(asked)?;
        match (self.effort_map.get(effort), &self.efforts) {
            (Some(mapped), _) => Some(mapped.as_str()).filter(|mapped| *mapped != "__omit__"),
            (None, None) => Some(effort),
            (None, Some(taken)) => nearest(effort, taken.iter().map(String::as_str)),
        }
    }

    /// As [`Self::effort`], but a model of unknown efforts is taken to have `likely`, unless the config has spoken.
    pub(crate) fn effort_among<'a>(&'a self, asked: Option<&'a str>, likely: &[&'a str]) -> Option<&'a str> {
        let effort = self.wanted_effort(asked)?;
        if self.efforts.is_some() || self.pinned_effort.is_some() || self.effort_map.contains_key(effort) {
            return self.effort(asked);
        }
        nearest(effort, likely.iter().copied())
    }

    /// As [`Self::effort_among`], for a switch or a budget, which even a model with no levels of effort may have.
    pub(crate) fn depth<'a>(&'a self, asked: Option<&'a str>, likely: &[&'a str]) -> Option<&'a str> {
        let has_no_levels = self.efforts.as_ref().is_some_and(Vec::is_empty);
        let depth = self.effort_among(asked, likely).or(self.wanted_effort(asked).filter(|_| has_no_levels));
        depth.filter(|_| !self.no_reasoning)
    }

    /// The effort pinned, asked for or usual, and capped, whether or not the model takes it.
    pub(crate) fn wanted_effort<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        let effort = self.pinned_effort.as_deref().or(asked).or(self.default_effort.as_deref())?;
        Some(self.effort_cap.as_deref().filter(|cap| rung(cap) < rung(effort)).unwrap_or(effort))
    }

    /// The output limit to send: the client's or the configured one, within the model's cap.
    pub fn max_output(&self, asked: Option<u64>) -> Option<u64> {
        asked.or(self.default_max_output).map(|limit| limit.min(self.output_cap.unwrap_or(u64::MAX)))
    }

    /// Writes a request body, applying `extraBody` and `dropParams` to its top level.
    pub fn body(&self, members: impl FnOnce(&mut Body<'_>)) -> Rope {
        let mut writer = Writer::default();
        writer.object(|writer| {
            members(&mut Body { writer, profile: self });
            self.extra_body.iter().for_each(|(key, value)| writer.key(key).value(value));
        });
        writer.finish()
    }
}

/// The top level of a request body.
pub struct Body<'a> {
    writer: &'a mut Writer,
    profile: &'a Profile,
}

impl Body<'_> {
    /// Writes the member `key` with `value`, unless the config drops or replaces it.
    pub fn member(&mut self, key: &str, value: impl FnOnce(&mut Writer)) {
        if !self.profile.extra_body.contains_key(key) && !self.profile.drop_params.iter().any(|name| name == key) {
            value(self.writer.key(key));
        }
    }

    pub fn field(&mut self, key: &str, value: &(impl ToJson + ?Sized)) {
        self.member(key, |writer| writer.value(value));
    }

    pub fn optional(&mut self, key: &str, value: &Option<impl ToJson>) {
        if let Some(value) = value {
            self.field(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taking(efforts: &[&str]) -> Profile {
        Profile { efforts: Some(efforts.iter().map(|effort| effort.to_string()).collect()), ..Profile::default() }
    }

    #[test]
    fn an_effort_moves_to_the_nearest_that_the_model_takes() {
        let profile = taking(&["low", "high", "max"]);
        let sent = ["minimal", "medium", "high", "ultra"].map(|asked| profile.effort(Some(asked)).unwrap());
        assert_eq!(sent, ["low", "high", "high", "max"]);
        assert_eq!(taking(&[]).effort(Some("high")), None);
    }

    #[test]
    fn the_cap_applies_before_the_map() {
        let effort_map = [("high".into(), "deep".into()), ("low".into(), "__omit__".into())].into();
        let profile = Profile { effort_cap: Some("high".into()), effort_map, ..Profile::default() };
        assert_eq!((profile.effort(Some("max")), profile.effort(Some("low"))), (Some("deep"), None));
    }

    #[test]
    fn the_config_can_add_replace_and_drop_members() {
        let extra_body = serde_json::from_str(r#"{"b":"theirs","d":4}"#).unwrap();
        let profile = Profile { extra_body, drop_params: vec!["c".into()], ..Profile::default() };
        let body = profile.body(|body| ["a", "b", "c"].iter().for_each(|key| body.field(key, "ours")));
        assert_eq!(body.into_bytes(), r#"{"a":"ours","b":"theirs","d":4}"#);
    }
}
