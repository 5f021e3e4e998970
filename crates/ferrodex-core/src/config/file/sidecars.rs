//! `webSearchSidecar` and `visionSidecar`, as they are written.

use std::num::NonZeroU32;

use serde::Deserialize;

use crate::config::secret::Secret;

/// Searches the web for the models that cannot.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct WebSearchSidecarFile {
    /// Default: true.
    pub enabled: Option<bool>,
    /// Default: `routed` if `model` has a `/`, and otherwise `openai`.
    pub backend: Option<SearchBackendName>,
    /// For `routed`, a model or combo whose vendor searches. For a vendor's name, its model.
    pub model: Option<String>,
    /// The address of a search API. SearXNG needs one.
    pub base_url: Option<String>,
    /// The key of a search API. Default: its usual environment variable.
    pub api_key: Option<Secret>,
    /// The same, for Exa alone.
    pub exa_api_key: Option<Secret>,
    /// The reasoning effort of a model that searches. Default: `low`.
    pub reasoning: Option<String>,
    /// The most searches for one response. Default: 3.
    pub max_searches_per_turn: Option<usize>,
    /// How long one search may take. Default: 60000.
    pub timeout_ms: Option<NonZeroU32>,
    /// What one search costs beside any tokens, in US dollars.
    pub cost_per_search: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum SearchBackendName {
    Searxng,
    Brave,
    Tavily,
    Exa,
    Zai,
    Ollama,
    Routed,
    Openai,
    Anthropic,
    Xai,
    Gemini,
}

/// Describes images for the models that take only text.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct VisionSidecarFile {
    /// Default: true.
    pub enabled: Option<bool>,
    /// Default: `routed` if `model` has a `/`, and otherwise `openai`.
    pub backend: Option<VisionBackendName>,
    /// For `routed`, any model or combo that takes images. For a vendor's name, its model.
    pub model: Option<String>,
    /// The most new descriptions for one request. Default: 8.
    pub max_descriptions_per_turn: Option<usize>,
    /// How long one description may take. Default: 45000.
    pub timeout_ms: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum VisionBackendName {
    Routed,
    Openai,
    Anthropic,
}

/// Another backend and model for the requests of Claude Code.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(expecting = "an object")]
pub struct SidecarOverride<Backend> {
    pub backend: Option<Backend>,
    pub model: Option<String>,
}
