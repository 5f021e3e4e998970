//! Says what each Claude model accepts. The provider's model list decides, and the model's family fills in what the list
//! leaves out.

use crate::families::{Feature, Traits, family_of};
use crate::profile::{EFFORTS, Host, Profile, nearest};
use crate::protocols::encoding::thinking_budget;

/// The values of `output_config.effort`.
const LEVELS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const COMMON_LEVELS: [&str; 3] = ["low", "medium", "high"];
/// The smallest thinking budget that Anthropic accepts.
const MIN_BUDGET: u64 = 1024;
/// The output limit to send to a model whose cap is known, if that cap is no lower.
const LARGEST_DEFAULT_LIMIT: u64 = 64_000;
const UNKNOWN_MODELS_LIMIT: u64 = 16_384;

/// What one model on a Messages server accepts.
pub(super) struct ModelCapabilities<'a> {
    profile: &'a Profile,
    /// `None` for another vendor's model on a compatible server.
    claude: Option<&'static Traits>,
}

/// The thinking setting of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Thinking {
    /// The request has no `thinking` field.
    Unset,
    /// Thinking is turned off with this `thinking.type`.
    Off(&'static str),
    /// The model may think for at most this many tokens.
    Budget(u64),
    /// The model decides how much to think, at this `output_config.effort` or else at its default.
    Adaptive(Option<&'static str>),
}

impl<'a> ModelCapabilities<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let is_claude = family_of(&profile.model) == Some("claude");
        Self { profile, claude: is_claude.then(|| Traits::of(&profile.model)) }
    }

    pub(super) fn is_claude(&self) -> bool {
        self.claude.is_some()
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.claude.is_some_and(|traits| traits.has(feature))
    }

    /// The clouds are not known to have that beta.
    pub(super) fn takes_binding_controls(&self) -> bool {
        self.has(Feature::BindsThinking) && self.profile.host == Host::Direct
    }

    /// Whether the model accepts this `thinking.type`.
    pub(super) fn accepts_thinking_type(&self, kind: &str) -> bool {
        let can_turn_off = !self.has(Feature::AlwaysThinks);
        match (&self.profile.thinking_types, self.claude) {
            (Some(kinds), _) => kinds.iter().any(|accepted| accepted == kind) || (kind == "disabled" && can_turn_off),
            (None, _) if kind == "disabled" => can_turn_off,
            (None, Some(traits)) => traits.thinks_by(kind),
            (None, None) => kind == "enabled",
        }
    }

    /// Returns the output limit to send. The protocol requires one, so there is a default for each model.
    pub(super) fn max_tokens(&self, asked: Option<u64>) -> u64 {
        let default_limit = match self.profile.output_cap {
            Some(_) => LARGEST_DEFAULT_LIMIT,
            None => self.claude.and_then(|traits| traits.output_limit).unwrap_or(UNKNOWN_MODELS_LIMIT),
        };
        self.profile.max_output(asked).unwrap_or_else(|| self.profile.fitting_output_limit(default_limit)).max(1)
    }

    /// Returns the thinking setting that comes closest to the effort that the client asked for.
    pub(super) fn thinking(&self, asked: Option<&str>, max_tokens: u64) -> Thinking {
        let effort = self.profile.thinking_effort(asked, &EFFORTS);
        let is_off = self.profile.wanted_effort(asked) == Some("none") || matches!(effort, Some("none" | "disabled"));
        match effort {
            _ if is_off => self.least_thinking(),
            Some(effort) if self.accepts_thinking_type("adaptive") => Thinking::Adaptive(self.nearest_level(effort)),
            Some(effort) if self.accepts_thinking_type("enabled") => {
                // A quarter of the limit is kept for the answer.
                let budget = thinking_budget(effort).max(MIN_BUDGET).min(max_tokens - max_tokens.div_ceil(4));
                if budget < MIN_BUDGET { self.least_thinking() } else { Thinking::Budget(budget) }
            }
            // These models think by default. They still need the field, which tells them to show the text and to drop
            // stale blocks.
            None if self.has(Feature::ThinksByDefault)
                && self.accepts_thinking_type("adaptive")
                && !self.profile.no_reasoning =>
            {
                Thinking::Adaptive(None)
            }
            _ => Thinking::Unset,
        }
    }

    /// Returns the setting with as little thinking as the model allows.
    pub(super) fn least_thinking(&self) -> Thinking {
        let predates_thinking = self.claude.is_some_and(|traits| traits.thinking.is_empty());
        if self.profile.no_reasoning || predates_thinking {
            return Thinking::Unset;
        }
        match ["disabled", "between_tools"].into_iter().find(|kind| self.accepts_thinking_type(kind)) {
            Some(kind) => Thinking::Off(kind),
            None => Thinking::Adaptive(Some("low")),
        }
    }

    /// Returns the value of `output_config.effort` that is nearest to `effort` and that the model accepts.
    fn nearest_level(&self, effort: &str) -> Option<&'static str> {
        let known_levels = self.claude.map(|traits| &traits.efforts[..]).filter(|levels| !levels.is_empty());
        let levels = match &self.profile.efforts {
            Some(efforts) if efforts.is_empty() => &[],
            Some(_) => &LEVELS[..],
            None => known_levels.unwrap_or(&COMMON_LEVELS),
        };
        nearest(effort, levels.iter().copied())
    }
}
