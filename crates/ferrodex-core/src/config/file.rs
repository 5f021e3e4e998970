//! `config.json` as it is written. The doc comments are the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Secret;
use super::claude_code::ClaudeCode;
use crate::price::Price;

/// A setting for each model, by the id that its provider knows it by.
pub type ByModel<T> = BTreeMap<String, T>;

/// The configuration of ferrodex.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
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
    "statelessResponses",
    "subagentModelsVersion",
    "updatedAt",
];

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ProviderFile {
    /// `openai-chat`, `openai-responses`, `anthropic`, `google` or `azure-openai`.
    pub adapter: Option<String>,
    pub base_url: Option<String>,
    /// Allows an `http://` address beyond this machine and private networks, where others can read the requests.
    pub allow_http: bool,
    /// `key` (the default), `local` for no key, or `forward` for the ChatGPT login.
    pub auth_mode: Option<String>,
    pub api_key: Option<Secret>,
    /// How the `anthropic` adapter sends the key.
    pub api_key_transport: Option<KeyTransport>,
    /// More keys, tried when one is refused or limited.
    pub api_key_pool: Vec<PoolKey>,
    pub api_key_pool_strategy: Option<PoolStrategy>,
    /// Added to every request.
    pub headers: BTreeMap<String, Secret>,
    /// This provider's own outbound proxy.
    pub proxy: Option<Secret>,
    pub disabled: bool,
    /// False means the same as `"disabled": true`.
    pub enabled: Option<bool>,
    /// Whether the provider serves Responses over a WebSocket.
    pub websockets: Option<bool>,
    /// Replaces `/responses`.
    pub responses_path: Option<String>,
    /// Replaces `/chat/completions`.
    pub chat_completions_path: Option<String>,
    /// Added to the preset's. A leading `-` removes one.
    pub quirks: Vec<String>,
    /// Top-level fields to add to every request.
    pub extra_body: Map<String, Value>,
    /// Top-level fields to leave out of every request.
    pub drop_params: Vec<String>,
    pub cache_retention: Option<CacheRetention>,
    /// A short name for the provider.
    pub alias: Option<String>,
    pub default_model: Option<String>,
    /// Listed besides those that the provider names.
    pub models: Vec<String>,
    /// Whether to ask the provider for its models. Default: true.
    pub live_models: Option<bool>,
    /// If not empty, the only models in the picker.
    pub selected_models: Vec<String>,
    pub model_aliases: ByModel<String>,
    pub model_display_names: ByModel<String>,
    pub model_adapters: ByModel<String>,
    pub context_window: Option<NonZeroU64>,
    pub model_context_windows: ByModel<NonZeroU64>,
    /// Sent when the client sets no limit.
    pub default_max_output_tokens: Option<NonZeroU64>,
    pub model_max_output_tokens: ByModel<NonZeroU64>,
    pub no_vision_models: Vec<String>,
    pub model_input_modalities: ByModel<Vec<String>>,
    pub model_capabilities: ByModel<Capabilities>,
    /// The efforts that its models take. An empty list hides the control.
    pub reasoning_efforts: Option<Vec<String>>,
    pub model_reasoning_efforts: ByModel<Vec<String>>,
    pub model_default_reasoning_efforts: ByModel<String>,
    /// The value to send for each effort; `__omit__` sends none.
    pub reasoning_effort_map: BTreeMap<String, String>,
    pub model_reasoning_effort_map: ByModel<BTreeMap<String, String>>,
    /// These get their reasoning back in `reasoning_content`.
    pub preserve_reasoning_content_models: Vec<String>,
    /// These take `thinking.type`.
    pub thinking_toggle_models: Vec<String>,
    /// These take `thinking_budget`.
    pub thinking_budget_models: Vec<String>,
    /// These take `reasoning_split`.
    pub reasoning_split_models: Vec<String>,
    pub no_reasoning_models: Vec<String>,
    pub no_temperature_models: Vec<String>,
    pub no_top_p_models: Vec<String>,
    pub no_penalty_models: Vec<String>,
    pub no_structured_output_models: Vec<String>,
    pub auto_tool_choice_only_models: Vec<String>,
    pub parallel_tool_calls: Option<bool>,
    /// Whether it takes `prompt_cache_key`.
    pub prompt_cache_key: Option<bool>,
    /// Whether it takes `service_tier`.
    pub supports_service_tier: Option<bool>,
    /// OpenRouter's `provider` preferences.
    pub open_router_routing: Option<Map<String, Value>>,
    /// Only `ai-studio` is supported.
    pub google_mode: Option<String>,
    /// The tools that Codex gives its models. Default: `shell`.
    pub codex_tool_mode: ToolMode,
    pub model_costs: ByModel<Price>,
    pub retry_on_429: Option<RateLimitRetry>,
    #[serde(rename = "transientRetryOn5xx")]
    pub transient_retry_on_5xx: Option<TransientRetry>,
    pub request_pacing: Option<RequestPacing>,
}

/// Waits and sends again after a rate limit. `{}` turns it on.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RateLimitRetry {
    /// Default: true.
    pub enabled: Option<bool>,
    /// The sends after the first. Default: 3.
    pub attempts: Option<u32>,
    /// The wait when the provider names none. Default: 5000.
    pub interval_ms: Option<u32>,
    /// The longest wait. Default: 60000.
    pub max_interval_ms: Option<u32>,
}

/// Sends again after a server error. `{}` turns it on.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct TransientRetry {
    /// Default: true.
    pub enabled: Option<bool>,
    /// The sends in all. Default: 3.
    pub attempts: Option<NonZeroU32>,
}

/// Spreads out the starts of a provider's requests.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RequestPacing {
    pub enabled: bool,
    pub requests_per_minute: Option<f64>,
    pub min_interval_ms: Option<u32>,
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

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Capabilities {
    pub input_modalities: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(expecting = "an object with `key`")]
pub struct PoolKey {
    pub id: Option<String>,
    pub key: Secret,
    pub label: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "an object with `key`")]
pub struct ClientKeyFile {
    pub id: Option<String>,
    pub name: Option<String>,
    pub key: Secret,
    pub allowed_providers: Option<Vec<String>>,
    pub allowed_models: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ModelDiscovery {
    /// With `off`, a provider that is in `knownModels` shows no other discovered model.
    pub new_model_policy: Option<Switch>,
    /// By provider.
    pub known_models: BTreeMap<String, SeenModels>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct SeenModels {
    pub ids: Vec<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Switch {
    On,
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MultiAgentMode {
    V1,
    V2,
    Default,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheRetention {
    None,
    Short,
    Long,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyTransport {
    XApiKey,
    Bearer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PoolStrategy {
    RoundRobin,
    FillFirst,
    Quota,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolMode {
    #[default]
    Shell,
    CodeModeOnly,
}

impl ProviderFile {
    pub(super) fn is_turned_off(&self) -> bool {
        self.disabled || self.enabled == Some(false)
    }
}
