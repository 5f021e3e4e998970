//! What each Claude model takes. The provider's own list has the last word, and the model's name fills the gaps.

use crate::profile::{EFFORTS, Profile, nearest};
use crate::protocols::encoding;
use crate::protocols::encoding::thinking_budget;

const LEVELS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const MIN_BUDGET: u64 = 1024;

pub(super) struct Model<'a> {
    profile: &'a Profile,
    /// `None` if it is not Claude, but another model on a compatible server.
    version: Option<(u8, u8)>,
    is_sonnet: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Thinking {
    /// Nothing is said.
    Unset,
    /// Off, by this `thinking.type`.
    Off(&'static str),
    Budget(u64),
    /// With this `output_config.effort`, or the model's own.
    Adaptive(Option<&'static str>),
}

impl<'a> Model<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        let name = profile.model.to_ascii_lowercase();
        let family = ["claude", "opus", "sonnet", "haiku"].iter().filter_map(|family| name.find(family)).min();
        // A Claude whose name has no version is taken for the newest.
        let version = match family {
            _ if name.contains("fable") => Some((5, 5)),
            Some(at) => encoding::version(&name[at..]).or(Some((5, 5))),
            None => None,
        };
        Self { profile, version, is_sonnet: name.contains("sonnet") }
    }

    pub(super) fn is_claude(&self) -> bool {
        self.version.is_some()
    }

    pub(super) fn is_from(&self, major: u8, minor: u8) -> bool {
        self.version >= Some((major, minor))
    }

    /// Whether each thinking block is valid only after the very prefix that it was written for.
    pub(super) fn binds_thinking(&self) -> bool {
        self.is_from(5, 5)
    }

    pub(super) fn takes_system_messages(&self) -> bool {
        self.is_from(5, 5)
    }

    /// Whether it takes this `thinking.type`.
    pub(super) fn takes(&self, kind: &str) -> bool {
        if let Some(kinds) = &self.profile.thinking_types {
            return kinds.iter().any(|taken| taken == kind) || (kind == "disabled" && !self.is_from(5, 5));
        }
        match kind {
            "adaptive" => self.is_from(4, 6),
            "enabled" => !self.is_claude() || (self.is_from(3, 7) && !self.is_from(4, 7)),
            "between_tools" => self.is_sonnet && self.is_from(5, 5),
            _ => !self.is_from(5, 5),
        }
    }

    /// The protocol demands a limit, so there is one even if nobody asked.
    pub(super) fn max_tokens(&self, asked: Option<u64>) -> u64 {
        let usual = match self.version {
            _ if self.profile.output_cap.is_some() || self.is_from(4, 5) => 64_000,
            Some(_) if self.is_from(3, 7) => 32_000,
            Some(_) if !self.is_from(3, 5) => 4096,
            Some(_) => 8192,
            None => 16_384,
        };
        // Many servers count the limit against the window.
        let room = self.profile.context_window.map_or(u64::MAX, |window| window / 3);
        let usual = usual.min(room).min(self.profile.output_cap.unwrap_or(u64::MAX));
        self.profile.max_output(asked).unwrap_or(usual).max(1)
    }

    pub(super) fn thinking(&self, asked: Option<&str>, max_tokens: u64) -> Thinking {
        let depth = self.profile.depth(asked, &EFFORTS);
        let is_off = self.profile.wanted_effort(asked) == Some("none") || matches!(depth, Some("none" | "disabled"));
        match depth {
            _ if is_off => self.off(),
            Some(depth) if self.takes("adaptive") => Thinking::Adaptive(self.level(depth)),
            Some(depth) if self.takes("enabled") => {
                // A quarter of the limit is kept for the answer.
                let budget = thinking_budget(depth).max(MIN_BUDGET).min(max_tokens - max_tokens.div_ceil(4));
                if budget < MIN_BUDGET { self.off() } else { Thinking::Budget(budget) }
            }
            // These think unasked, and must be told to show it and what to do with stale blocks.
            None if self.is_from(5, 0) && self.takes("adaptive") && !self.profile.no_reasoning => {
                Thinking::Adaptive(None)
            }
            _ => Thinking::Unset,
        }
    }

    /// As little thinking as the model allows.
    pub(super) fn off(&self) -> Thinking {
        match ["disabled", "between_tools"].into_iter().find(|kind| self.takes(kind)) {
            _ if self.profile.no_reasoning || (self.is_claude() && !self.is_from(3, 7)) => Thinking::Unset,
            Some(kind) => Thinking::Off(kind),
            None => Thinking::Adaptive(Some("low")),
        }
    }

    fn level(&self, depth: &str) -> Option<&'static str> {
        let is_taken = |level: &&str| match &self.profile.efforts {
            Some(efforts) => !efforts.is_empty(),
            None => self.is_from(4, 7) || (*level != "xhigh" && !(*level == "max" && self.is_sonnet)),
        };
        nearest(depth, LEVELS.into_iter().filter(is_taken))
    }
}
