//! The keys that choose a request's model, as they are written.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Several models behind one name.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Combo {
    pub targets: Vec<ComboTarget>,
    pub strategy: ComboStrategy,
    /// How many picks in a row go to one target. Default: 1.
    pub sticky_limit: Option<NonZeroU32>,
    /// How long a failed target is on cooldown. Default: 60000.
    pub cooldown_ms: Option<u32>,
    /// How long to wait when every target is on cooldown. Default: 0.
    pub wait_for_cooldown_ms: Option<u32>,
    pub default_effort: Option<String>,
    pub default_effort_mode: EffortMode,
    pub display_name: Option<String>,
    /// Listed in place of `combo/id`.
    pub alias: Option<String>,
    /// Lets the alias take the name of a native model.
    pub native_alias: bool,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(expecting = "an object with `provider` and `model`")]
pub struct ComboTarget {
    pub provider: String,
    pub model: String,
    /// Default: 1.
    pub weight: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ComboStrategy {
    #[default]
    Failover,
    RoundRobin,
    Random,
    LeastUsed,
    ResetWindow,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EffortMode {
    #[default]
    Fallback,
    Force,
}

/// Sends Codex's own small calls, such as for a thread's title, to another model.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ShadowCallIntercept {
    pub enabled: bool,
    pub model: Option<String>,
    /// The models that Codex makes those calls to. Default: `gpt-5.6-luna`.
    pub source_models: Option<Vec<String>>,
}

/// The model that writes summaries.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object with `model`")]
pub struct CompactionRouting {
    pub model: String,
    pub reasoning_effort: Option<String>,
    /// The causes of compaction that it applies to: `manual`, `auto`. Default: `manual` alone.
    pub triggers: Option<Vec<Trigger>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Manual,
    Auto,
}
