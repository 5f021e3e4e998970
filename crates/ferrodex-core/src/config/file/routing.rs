//! The keys that choose a request's model, as they are written.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// Several models behind one name.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    /// A target that is not known to meet these is left out.
    pub require: Requirements,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Requirements {
    pub min_context_window: Option<u64>,
    pub image_input: bool,
    /// A model is taken to have these two unless it is known not to.
    pub tools: bool,
    pub structured_output: bool,
    /// Only providers at a private address.
    pub local_only: bool,
    /// False means the same as `"localOnly": true`.
    pub remote_allowed: Option<bool>,
}

/// OpenCodex's form of a combo. It is called `policy/ID`.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RoutingProfile {
    pub candidates: Vec<ComboTarget>,
    pub alias: Option<String>,
    pub require: Requirements,
    /// The larger of `latency` and `cost` makes the strategy `fastest` or `cheapest`. With both 0 it is `failover`.
    pub optimize: Weights,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, expecting = "an object")]
pub struct Weights {
    /// Default: 0.55.
    pub latency: Option<f64>,
    /// Default: 0.1.
    pub cost: Option<f64>,
}

/// Sends the requests that meet all of `when` to another model.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with `when` and `use`")]
pub struct RuleFile {
    /// For the log. Default: its position in the list.
    pub name: Option<String>,
    #[serde(default)]
    pub when: RuleConditions,
    /// A model id or a combo.
    #[serde(rename = "use")]
    pub model: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
pub struct RuleConditions {
    /// A glob for the model id that the client asks for.
    pub model: Option<String>,
    /// A glob for the folder or the Git remote.
    pub project: Option<String>,
    /// `codex`, `claude-code`, or another name that the log gives a client.
    pub client: Option<String>,
    pub kind: Option<RequestKind>,
    pub has_image: Option<bool>,
    pub min_input_tokens: Option<u64>,
}

/// What a request is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum RequestKind {
    #[default]
    Turn,
    Subagent,
    Compaction,
    /// Codex's review of a command that needs approval, or of code.
    Review,
    /// A title, a commit message or other work that the client does for itself.
    Background,
    /// ferrodex makes it for its own use, so no rule of the user's applies.
    #[serde(skip)]
    SideCall,
}

/// Keeps the work of some projects at some providers.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an object with `project` and `allow`")]
pub struct FenceFile {
    /// A glob for the folder or the Git remote.
    pub project: String,
    /// The names of providers.
    pub allow: Vec<String>,
}

/// Caps on what is spent. All but `task` start again at local midnight.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, expecting = "an object")]
pub struct SpendFile {
    /// For all providers together.
    pub day: Cap,
    /// By provider.
    pub providers: BTreeMap<String, Cap>,
    /// For each provider that `providers` does not name.
    pub pool: Cap,
    /// For each key of a provider.
    pub identity: Cap,
    /// For a thread with its sub-agents.
    pub task: Cap,
    /// OpenCodex's name for `task`.
    pub root: Cap,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(
    default,
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an object with `maxDollars` or `maxTokens`"
)]
pub struct Cap {
    pub max_dollars: Option<f64>,
    /// Input and output together.
    pub max_tokens: Option<u64>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(expecting = "an object with `provider` and `model`")]
pub struct ComboTarget {
    pub provider: String,
    pub model: String,
    /// Default: 1.
    pub weight: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ComboStrategy {
    #[default]
    Failover,
    RoundRobin,
    Random,
    LeastUsed,
    ResetWindow,
    Cheapest,
    Fastest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum EffortMode {
    #[default]
    Fallback,
    Force,
}

/// Sends Codex's own small calls, such as for a thread's title, to another model.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ShadowCallIntercept {
    pub enabled: bool,
    pub model: Option<String>,
    /// The models that Codex makes those calls to. Default: `gpt-5.6-luna`.
    pub source_models: Option<Vec<String>>,
}

/// The model that writes summaries.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", expecting = "an object with `model`")]
pub struct CompactionRouting {
    pub model: String,
    pub reasoning_effort: Option<String>,
    /// The causes of compaction that it applies to: `manual`, `auto`. Default: `manual` alone.
    pub triggers: Option<Vec<Trigger>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Manual,
    Auto,
}
