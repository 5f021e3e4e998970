//! Describes the model that a request is written for, and resolves the effort and the output limit to send to it.

mod body;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::quirks::Quirks;
pub(crate) use body::BodyWriter;

/// Efforts, from least to most.
pub const EFFORTS: [&str; 8] = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];

/// Everything that an encoder may know about its target.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The id that the provider knows the model by.
    pub model: String,
    pub dialect: Dialect,
    pub host: Host,
    pub quirks: Quirks,
    /// The efforts that the model accepts. This is `None` if they are unknown, and empty if the model has no levels.
    pub efforts: Option<Vec<String>>,
    /// Maps an effort to the value to send for it. The value `__omit__` sends none.
    pub effort_map: BTreeMap<String, String>,
    /// The effort to use when the client asks for none in particular.
    pub default_effort: Option<String>,
    /// The effort to use whatever the client asks for.
    pub pinned_effort: Option<String>,
    /// The highest effort that may be sent.
    pub effort_cap: Option<String>,
    /// The values of Anthropic's `thinking.type` that the model accepts, if the provider lists them.
    pub thinking_types: Option<Vec<String>>,
    pub context_window: Option<u64>,
    /// The window that the config sets. A server that can choose the size of its window is asked for this one.
    pub configured_window: Option<u64>,
    /// The most tokens that the model can write, if known.
    pub output_cap: Option<u64>,
    /// The output limit to send when the client sets none.
    pub default_max_output: Option<u64>,
    /// The model is known not to reason, so nothing may ask it to.
    pub no_reasoning: bool,
    pub no_images: bool,
    pub image_limits: ImageLimits,
    pub no_documents: bool,
    pub cache_retention: CacheRetention,
    /// Top-level fields to add to every request, in place of any of the same name.
    pub extra_body: Map<String, Value>,
    /// Top-level fields to leave out.
    pub drop_params: Vec<String>,
}

/// What a provider takes of images. `None` means that it has no such limit, or that none is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ImageLimits {
    pub max_count: Option<usize>,
    /// The most bytes of base64 for one image.
    pub max_bytes: Option<usize>,
    /// The most bytes of base64 for all the images of a request.
    pub max_total_bytes: Option<usize>,
    /// The most pixels of width or height.
    pub max_side: Option<u32>,
    /// A request with more than this many images has this lower `max_side`.
    pub max_side_above_count: Option<(usize, u32)>,
    pub refuses_gif: bool,
}

/// Which kind of server a Responses endpoint is. Endpoints of the other protocols are always `Portable`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    ChatGpt,
    /// OpenAI's API, or a provider with the quirk `openai-backed`.
    OpenAi,
    Azure,
    /// Any other server. It gets only the subset of the protocol that every server accepts.
    #[default]
    Portable,
}

impl Dialect {
    /// Whether the server accepts Codex's extensions and can read what OpenAI encrypted.
    pub fn is_openai(self) -> bool {
        self != Self::Portable
    }
}

/// A cloud that serves a vendor's protocol under routes of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Host {
    /// The protocol is served as its vendor serves it.
    #[default]
    Direct,
    Bedrock,
    Vertex,
}

/// How long a provider that needs explicit cache breakpoints is asked to keep a prompt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheRetention {
    None,
    #[default]
    Short,
    Long,
}

/// Whether a service tier may cost more than the standard one. A name that we do not know may.
pub fn is_premium_tier(tier: &str) -> bool {
    !matches!(tier, "" | "auto" | "default" | "standard" | "standard_only" | "on_demand" | "flex" | "batch")
}

/// The index of `effort` in [`EFFORTS`].
fn rank(effort: &str) -> Option<usize> {
    EFFORTS.iter().position(|known| *known == effort)
}

/// Returns the effort among `accepted` that is nearest to `effort`, or the higher one if two are equally near. An
/// effort that is not in [`EFFORTS`] matches only itself.
pub(crate) fn nearest<'a>(effort: &str, mut accepted: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let Some(wanted) = rank(effort) else { return accepted.find(|candidate| *candidate == effort) };
    let distance = |rank: usize| (rank.abs_diff(wanted), rank < wanted);
    accepted.filter(|candidate| rank(candidate).is_some()).min_by_key(|candidate| rank(candidate).map(distance))
}

impl Profile {
    /// Returns the effort to send when the client asks for `asked`, or `None` to send none.
    ///
    /// The pinned effort and the cap apply first. The result is then looked up in `effort_map` or, failing that, moved
    /// to the nearest effort that the model accepts.
    pub fn effort<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        let effort = self.wanted_effort(asked)?;
        match (self.effort_map.get(effort), &self.efforts) {
            (Some(mapped), _) => Some(mapped.as_str()).filter(|mapped| *mapped != "__omit__"),
            (None, None) => Some(effort),
            (None, Some(accepted)) => {
                // Only `none` may turn thinking off. If the model has no other level, its default applies.
                let levels = accepted.iter().map(String::as_str).filter(|level| *level != "none" || effort == "none");
                nearest(effort, levels)
            }
        }
    }

    /// Like [`Self::effort`], but if the model's efforts are unknown and the config does not settle the matter, the
    /// model is assumed to accept those in `likely`.
    pub(crate) fn effort_among<'a>(&'a self, asked: Option<&'a str>, likely: &[&'a str]) -> Option<&'a str> {
        let effort = self.wanted_effort(asked)?;
        if self.efforts.is_some() || self.pinned_effort.is_some() || self.effort_map.contains_key(effort) {
            return self.effort(asked);
        }
        nearest(effort, likely.iter().copied())
    }

    /// Returns the effort from which to derive an on/off switch or a token budget. Unlike [`Self::effort_among`], this
    /// also gives a result for a model that has no effort levels, since it may still have a switch or a budget.
    pub(crate) fn thinking_effort<'a>(&'a self, asked: Option<&'a str>, likely: &[&'a str]) -> Option<&'a str> {
        if self.no_reasoning {
            return None;
        }
        let has_no_levels = self.efforts.as_ref().is_some_and(Vec::is_empty);
        match self.effort_among(asked, likely) {
            None if has_no_levels => self.wanted_effort(asked),
            effort => effort,
        }
    }

    /// Returns the pinned, requested or default effort, limited by the cap. The model may not accept it.
    pub(crate) fn wanted_effort<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        let effort = self.pinned_effort.as_deref().or(asked).or(self.default_effort.as_deref())?;
        match self.effort_cap.as_deref() {
            Some(cap) if rank(cap) < rank(effort) => Some(cap),
            _ => Some(effort),
        }
    }

    /// Returns the output limit to send: the client's or else the configured one, and at most the model's cap.
    pub fn max_output(&self, asked: Option<u64>) -> Option<u64> {
        asked.or(self.default_max_output).map(|limit| limit.min(self.output_cap.unwrap_or(u64::MAX)))
    }

    /// Lowers a limit that ferrodex chose to the model's cap, and to a third of its window, which many servers count the
    /// limit against.
    pub(crate) fn fitting_output_limit(&self, limit: u64) -> u64 {
        self.output_cap.into_iter().chain(self.context_window.map(|window| window / 3)).fold(limit, u64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepting(efforts: &[&str]) -> Profile {
        Profile { efforts: Some(efforts.iter().map(|effort| effort.to_string()).collect()), ..Profile::default() }
    }

    #[test]
    fn an_effort_moves_to_the_nearest_that_the_model_takes() {
        let profile = accepting(&["low", "high", "max"]);
        let sent = ["minimal", "medium", "high", "ultra"].map(|asked| profile.effort(Some(asked)).unwrap());
        assert_eq!(sent, ["low", "high", "high", "max"]);
        assert_eq!(accepting(&[]).effort(Some("high")), None);
        assert_eq!(["none", "low"].map(|asked| accepting(&["none"]).effort(Some(asked)).is_some()), [true, false]);
    }

    #[test]
    fn the_cap_applies_before_the_map() {
        let effort_map = [("high".into(), "deep".into()), ("low".into(), "__omit__".into())].into();
        let profile = Profile { effort_cap: Some("high".into()), effort_map, ..Profile::default() };
        assert_eq!((profile.effort(Some("max")), profile.effort(Some("low"))), (Some("deep"), None));
    }
}
