//! One entry of `providers`, as it is written.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::secret::Secret;
use crate::price::Price;

/// A setting for each model, by the id that its provider knows it by.
type ByModel<T> = BTreeMap<String, T>;

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ProviderFile {
    /// `openai-chat`, `openai-responses`, `anthropic`, `google`, `azure-openai`, `bedrock` or `vertex`.
    pub adapter: Option<String>,
    pub base_url: Option<String>,
    /// Allows an `http://` address beyond this machine and private networks, where others can read the requests.
    pub allow_http: bool,
    /// `key` (the default), `local` for no key, `entra` for Microsoft Entra, `forward` for Codex's own ChatGPT login,
    /// or `chatgpt` for one that `ferrodex account add` has made.
    pub auth_mode: Option<String>,
    pub api_key: Option<Secret>,
    /// A program and its arguments, which prints the key.
    pub api_key_command: Vec<String>,
    /// Bedrock's region. Default: `AWS_REGION`.
    pub region: Option<String>,
    /// The AWS profile for Bedrock. Default: the credentials that the AWS CLI would use.
    pub profile: Option<String>,
    /// Vertex's project. Default: `GOOGLE_CLOUD_PROJECT`.
    pub project: Option<String>,
    /// Vertex's location. Default: `GOOGLE_CLOUD_LOCATION`, or `global`.
    pub location: Option<String>,
    /// Whether the cloud's metadata service may be asked for this machine's own identity.
    pub instance_metadata: bool,
    /// The workspace of a `chatgpt` login. `ferrodex account add` writes it.
    pub chatgpt_account_id: Option<String>,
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
    /// The model that reviews the commands of a Codex thread on this provider. Default: the thread's own.
    pub auto_review_model: Option<String>,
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
    /// `ai-studio` (the default), or `vertex`, which is the same as the adapter `vertex`.
    pub google_mode: Option<String>,
    /// The tools that Codex gives its models. Default: `shell`.
    pub codex_tool_mode: ToolMode,
    pub model_costs: ByModel<Price>,
    pub retry_on_429: Option<RateLimitRetry>,
    #[serde(rename = "transientRetryOn5xx")]
    pub transient_retry_on_5xx: Option<TransientRetry>,
    pub request_pacing: Option<RequestPacing>,
}

impl ProviderFile {
    pub(in crate::config) fn is_turned_off(&self) -> bool {
        self.disabled || self.enabled == Some(false)
    }
}

/// Waits and sends again after a rate limit. `{}` turns it on.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, expecting = "an object")]
pub struct TransientRetry {
    /// Default: true.
    pub enabled: Option<bool>,
    /// The sends in all. Default: 3.
    pub attempts: Option<NonZeroU32>,
}

/// Spreads out the starts of a provider's requests.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct RequestPacing {
    pub enabled: bool,
    pub requests_per_minute: Option<f64>,
    pub min_interval_ms: Option<u32>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Capabilities {
    pub input_modalities: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(expecting = "an object with `key`")]
pub struct PoolKey {
    pub id: Option<String>,
    pub key: Secret,
    pub label: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum CacheRetention {
    None,
    Short,
    Long,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum KeyTransport {
    XApiKey,
    Bearer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum PoolStrategy {
    RoundRobin,
    FillFirst,
    Quota,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ToolMode {
    #[default]
    Shell,
    CodeModeOnly,
}
