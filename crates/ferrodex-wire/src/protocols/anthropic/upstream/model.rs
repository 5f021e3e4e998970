//! Says what each Claude model accepts. The provider's model list decides, and the model's name fills in what the list
//! leaves out.

use crate::profile::{EFFORTS, Profile, nearest};
use crate::protocols::encoding;
use crate::protocols::encoding::thinking_budget;

/// The values of `output_config.effort`.
const LEVELS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
/// The smallest thinking budget that Anthropic accepts.
const MIN_BUDGET: u64 = 1024;

/// What one model on a Messages server accepts.
pub(super) struct ModelCapabilities<'a> {
    profile: &'a Profile,
    /// Claude's major and minor version. It is `None` for another vendor's model on a compatible server.
    version: Option<(u8, u8)>,
    is_sonnet: bool,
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
        let name = profile.model.to_ascii_lowercase();
        let family = ["claude", "opus", "sonnet", "haiku"].iter().filter_map(|family| name.find(family)).min();
        // A Claude model whose name has no version is assumed to be the newest.
        let version = match family {
            _ if name.contains("fable") => Some((5, 5)),
            Some(start) => encoding::model_version(&name[start..]).or(Some((5, 5))),
            None => None,
        };
        Self { profile, version, is_sonnet: name.contains("sonnet") }
    }

    pub(super) fn is_claude(&self) -> bool {
        self.version.is_some()
    }

    /// Whether this is a Claude model of that version or a later one.
    pub(super) fn is_at_least(&self, major: u8, minor: u8) -> bool {
        self.version >= Some((major, minor))
    }

    /// Whether each thinking block is valid only after exactly the history that it was written for.
    pub(super) fn binds_thinking(&self) -> bool {
        self.is_at_least(5, 5)
    }

    pub(super) fn takes_system_messages(&self) -> bool {
        self.is_at_least(5, 5)
    }

    /// Whether the model accepts this `thinking.type`.
    pub(super) fn accepts_thinking_type(&self, kind: &str) -> bool {
        if let Some(kinds) = &self.profile.thinking_types {
            return kinds.iter().any(|accepted| accepted == kind) || (kind == "disabled" && !self.is_at_least(5, 5));
        }
        match kind {
            "adaptive" => self.is_at_least(4, 6),
            "enabled" => !self.is_claude() || (self.is_at_least(3, 7) && !self.is_at_least(4, 7)),
            "between_tools" => self.is_sonnet && self.is_at_least(5, 5),
            _ => !self.is_at_least(5, 5),
        }
    }

    /// Returns the output limit to send. The protocol requires one, so there is a default for each model.
    pub(super) fn max_tokens(&self, asked: Option<u64>) -> u64 {
        let default_limit = match self.version {
            _ if self.profile.output_cap.is_some() || self.is_at_least(4, 5) => 64_000,
            Some(_) if self.is_at_least(3, 7) => 32_000,
            Some(_) if !self.is_at_least(3, 5) => 4096,
            Some(_) => 8192,
            None => 16_384,
        };
        // Many servers count the limit against the context window.
        let room = self.profile.context_window.map_or(u64::MAX, |window| window / 3);
        let default_limit = default_limit.min(room).min(self.profile.output_cap.unwrap_or(u64::MAX));
        self.profile.max_output(asked).unwrap_or(default_limit).max(1)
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
            None if self.is_at_least(5, 0) && self.accepts_thinking_type("adaptive") && !self.profile.no_reasoning => {
                Thinking::Adaptive(None)
            }
            _ => Thinking::Unset,
        }
    }

    /// Returns the setting with as little thinking as the model allows.
    pub(super) fn least_thinking(&self) -> Thinking {
        let predates_thinking = self.is_claude() && !self.is_at_least(3, 7);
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
        let is_accepted = |level: &&str| match &self.profile.efforts {
            Some(efforts) => !efforts.is_empty(),
            None => self.is_at_least(4, 7) || (*level != "xhigh" && !(*level == "max" && self.is_sonnet)),
        };
        nearest(effort, LEVELS.into_iter().filter(is_accepted))
    }
}
