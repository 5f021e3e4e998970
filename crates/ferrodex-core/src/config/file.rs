//! `config.json` as it is written. The doc comments are the descriptions in the JSON Schema.

pub mod claude_code;
mod provider;
mod routing;
mod sidecars;

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32, NonZeroU64, NonZeroUsize};

use serde::Deserialize;

use super::Secret;
use claude_code::ClaudeCode;
pub use provider::{CacheRetention, KeyTransport, PoolKey, PoolStrategy, ProviderFile, RequestPacing, ToolMode};
pub use routing::{
    Cap, Combo, ComboStrategy, ComboTarget, CompactionRouting, EffortMode, FenceFile, RequestKind, Requirements,
    RoutingProfile, RuleFile, ShadowCallIntercept, SpendFile, Trigger,
};
pub use sidecars::{SearchBackendName, SidecarOverride, VisionBackendName, VisionSidecarFile, WebSearchSidecarFile};

/// The configuration of ferrodex.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ConfigFile {
    /// The port to listen on. Default: 10100.
    pub port: Option<u16>,
    /// The address to listen on. Default: 127.0.0.1.
    pub hostname: Option<String>,
    /// The names under which other machines call ferrodex. With one, every caller needs a key.
    pub public_host: Option<Hosts>,
    /// A `postgres://` URL, for a store that replicas share. Default: a SQLite file.
    pub database_url: Option<Secret>,
    /// By name. A model is called `name/model`.
    pub providers: BTreeMap<String, ProviderFile>,
    /// Gets the model ids that no provider is known to have. Without it, such an id is refused.
    pub default_provider: Option<String>,
    /// By id. A combo is called `combo/id`.
    pub combos: BTreeMap<String, Combo>,
    /// By id. A profile is called `policy/id`.
    pub routing_profiles: BTreeMap<String, RoutingProfile>,
    /// The first rule that a request meets replaces its model.
    pub routing_rules: Vec<RuleFile>,
    pub fences: Vec<FenceFile>,
    pub spend: SpendFile,
    /// How long a turn with nowhere else to go may wait for a limit whose end is known. Default: 0.
    pub wait_for_limit_ms: u32,
    /// The named ChatGPT login for new threads. Default: Codex's own.
    pub chatgpt_login: Option<String>,
    /// The URL of an outbound HTTP or SOCKS5 proxy.
    pub proxy: Option<Secret>,
    /// Hosts that are reached without the proxy.
    pub no_proxy: Option<Hosts>,
    /// Whether clients may use WebSockets. Default: true.
    pub websockets: Option<bool>,
    /// Browser origins that may call ferrodex.
    pub cors_allow_origins: Vec<String>,
    /// Keys that clients present to ferrodex.
    pub api_keys: Vec<ClientKeyFile>,
    /// How long an upstream may stay silent. Default: 300.
    pub stall_timeout_sec: Option<NonZeroU32>,
    /// How long to wait for an upstream's headers. Default: 200000.
    pub connect_timeout_ms: Option<NonZeroU32>,
    /// How long new turns are still taken after a stop, while `/readyz` says no. Default: 0.
    pub drain_delay_ms: Option<u32>,
    /// How long running turns may go on after a stop. Default: 5000.
    pub shutdown_timeout_ms: Option<u32>,
    /// The most sends for one request. Default: 8.
    pub send_budget: Option<NonZeroUsize>,
    /// Sends plainer forms of a thread's request that a provider refuses in unknown words. Default: true.
    pub rescue: Option<bool>,
    /// The largest request body, once decoded. Default: 256 MiB.
    pub max_body_bytes: Option<NonZeroUsize>,
    /// The deepest JSON nesting, at most 512. Default: 128.
    pub max_nesting: Option<NonZeroUsize>,
    /// The largest upstream event. Default: 64 MiB.
    pub max_event_bytes: Option<NonZeroUsize>,
    /// The most history that is kept for one WebSocket. Default: 64 MiB.
    pub max_transcript_bytes: Option<NonZeroUsize>,
    /// The most bytes held for all requests in flight. Default: 4 times `maxBodyBytes`, and at least 1 GiB.
    pub max_in_flight_bytes: Option<NonZeroUsize>,
    /// The most open client connections. Default: 4096.
    pub max_connections: Option<NonZeroUsize>,
    /// How many threads serve connections. Default: one for each core on a gateway, and otherwise 1.
    pub workers: Option<NonZeroU8>,
    /// How long a request's headers may take to arrive, and a connection may stay idle. Default: 120.
    pub header_timeout_sec: Option<NonZeroU32>,
    /// How long a request's body may take to arrive. Default: 300.
    pub body_timeout_sec: Option<NonZeroU32>,
    /// How long the ledger keeps an entry. Default: 180.
    pub ledger_retention_days: Option<NonZeroU32>,
    /// How long the request log keeps a row. Default: 30.
    pub log_retention_days: Option<NonZeroU32>,
    /// The most rows in the request log. Default: 1000000.
    pub log_max_rows: Option<NonZeroU64>,
    /// Asks native parents to give their sub-agents tasks in plain text.
    pub plaintext_v2_agent_messages: bool,
    /// The sub-agent version of every model. Default: `v1` while a routed model is on offer.
    pub multi_agent_mode: Option<MultiAgentMode>,
    /// Listed first, so that Codex offers them for sub-agents.
    pub subagent_models: Vec<String>,
    /// Hidden from the picker. They can still be called.
    pub disabled_models: Vec<String>,
    /// The order of the picker.
    pub model_picker_order: Vec<String>,
    /// Models added to the list by hand.
    pub custom_models: Vec<CustomModel>,
    /// The largest context window to advertise, by provider.
    pub provider_context_caps: BTreeMap<String, u64>,
    /// The highest reasoning effort to send.
    pub effort_cap: Option<String>,
    /// The same for sub-agents.
    pub subagent_effort_cap: Option<String>,
    /// Lists each native model a second time, with `--fast`.
    pub fast_rows: bool,
    /// The effort to send whatever the client asks for, by `provider/model` or model id.
    pub model_pinned_efforts: BTreeMap<String, String>,
    /// True asks OpenAI for the priority tier on every request; false never does.
    pub fast_mode: Option<bool>,
    pub claude_code: ClaudeCode,
    /// Anthropic prompt caching. Default: `short`.
    pub cache_retention: Option<CacheRetention>,
    /// How long a provider's model list stays fresh. Default: 300000.
    pub model_cache_ttl_ms: Option<u64>,
    /// Whether models.dev may be asked about models. Default: true.
    pub model_facts: Option<bool>,
    /// A mirror of models.dev's `api.json`.
    pub model_facts_url: Option<String>,
    pub model_discovery: ModelDiscovery,
    /// Tried in order when a sub-agent's model is exhausted or failing.
    pub subagent_model_fallback: Vec<String>,
    /// The same, by the sub-agent's model.
    pub subagent_model_fallback_by_model: BTreeMap<String, Vec<String>>,
    /// A reply with neither text nor a tool call is asked for once more, and then fails, unless it follows a tool's
    /// result. False passes every such reply on, and true also asks again after a tool's result.
    pub empty_completion_retry: Option<bool>,
    /// The fixes that are not made to a model's replies.
    pub disabled_reply_fixes: Vec<crate::reply_fix::ReplyFix>,
    /// At each compaction by OpenAI, also asks for a plain summary, which other providers' models can read. Default:
    /// true if the config has such a provider.
    pub keep_plain_summaries: Option<bool>,
    /// The model to use in place of each of these.
    pub blocked_model_redirects: BTreeMap<String, String>,
    pub shadow_call_intercept: Option<ShadowCallIntercept>,
    pub compaction_routing: Option<CompactionRouting>,
    pub web_search_sidecar: Option<WebSearchSidecarFile>,
    pub vision_sidecar: Option<VisionSidecarFile>,
    /// How long the store keeps a search's results or an image's description after their last use. Default: 30.
    pub sidecar_retention_days: Option<NonZeroU32>,
    /// The most search results and descriptions in the store. Default: 20000.
    pub sidecar_max_rows: Option<NonZeroU64>,
}

/// Keys that deserve no warning: they record an editor's or OpenCodex's own state, or ask for what is always done.
pub(super) const BOOKKEEPING: &[&str] = &[
    "$schema",
    "//",
    "addedAt",
    "allowPrivateNetwork",
    "annotateEmptyToolOutputs",
    "apiKeySelectionRevision",
    "appOwnedMemoryBudgetMb",
    "codexAccountMode",
    "configRebaseProvenance",
    "createdAt",
    "customModelCatalogMigration",
    "foldDeveloperRoleToSystem",
    "initialModelSelection",
    "managementUsageMaxReadBytes",
    "multiAgentSurfaceAdvisoryVersion",
    "openaiProviderTierVersion",
    "preserveResponsesReasoningContent",
    "recentArrivals",
    "removed",
    "requiresAdjacentResponsesToolResults",
    "responsesItemIdRepair",
    "routedModelStallTimeoutMs",
    "statelessResponses",
    "streamRoutedModelOutput",
    "subagentModelsVersion",
    "updatedAt",
];

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", expecting = "an object with `key`")]
pub struct ClientKeyFile {
    pub id: Option<String>,
    pub name: Option<String>,
    pub key: Secret,
    pub allowed_providers: Option<Vec<String>>,
    pub allowed_models: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", expecting = "an object with `provider` and `modelId`")]
pub struct CustomModel {
    pub id: Option<String>,
    pub provider: String,
    pub model_id: String,
    pub display_name: Option<String>,
    pub context_window: Option<NonZeroU64>,
    pub input_modalities: Option<Vec<String>>,
    pub reasoning_efforts: Option<Vec<String>>,
    pub default_reasoning_effort: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ModelDiscovery {
    /// With `off`, a provider that is in `knownModels` shows no other discovered model.
    pub new_model_policy: Option<Switch>,
    /// By provider.
    pub known_models: BTreeMap<String, SeenModels>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, expecting = "an object")]
pub struct SeenModels {
    pub ids: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a list of hosts, or one string with commas")]
pub enum Hosts {
    Joined(String),
    List(Vec<String>),
}

impl Hosts {
    pub(super) fn each(&self) -> Vec<String> {
        let written = match self {
            Self::Joined(hosts) => std::slice::from_ref(hosts),
            Self::List(hosts) => hosts,
        };
        let hosts = written.iter().flat_map(|hosts| hosts.split(',')).map(str::trim);
        hosts.filter(|host| !host.is_empty()).map(str::to_owned).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Switch {
    On,
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum MultiAgentMode {
    V1,
    V2,
    Default,
}
