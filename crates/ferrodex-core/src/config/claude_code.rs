//! The `claudeCode` key.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Address, ConfigError};

const ANTHROPIC_URL: &str = "https://api.anthropic.com";

/// Claude Code, and other clients of `/v1/messages`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ClaudeCode {
    /// False turns `/v1/messages` off. Default: true.
    pub enabled: Option<bool>,
    /// The model that `ferrodex claude` starts with.
    pub model: Option<String>,
    /// The model for background work, unless `tierModels.haiku` names one.
    pub small_fast_model: Option<String>,
    /// The model behind each of Claude Code's own names.
    pub tier_models: Tiers,
    /// The model that serves each id that a client asks for. An id also stands for its dated forms.
    pub model_map: BTreeMap<String, String>,
    /// The context window that Claude Code is told. Default: that of the model it starts with.
    pub max_context_tokens: Option<NonZeroU64>,
    /// Whether `ferrodex claude` keeps Claude Code's own login. Default: it does, if there is one.
    pub auth_mode: Option<ClaudeAuth>,
    /// Whether a `claude…` id that is not mapped goes to Anthropic with the caller's own credential. Default: true.
    pub native_passthrough: Option<bool>,
    /// A loopback address to take Anthropic's place in that, for tests.
    pub anthropic_base_url: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct Tiers {
    pub opus: Option<String>,
    pub sonnet: Option<String>,
    pub haiku: Option<String>,
    pub fable: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClaudeAuth {
    Proxy,
    Subscription,
}

impl ClaudeCode {
    /// What `modelMap` says of `id`, or else of `id` without its date.
    pub fn mapped(&self, id: &str) -> Option<&str> {
        let is_date = |word: &str| word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_digit());
        let id = id.trim_end_matches("[1m]");
        let undated = id.rsplit_once('-').filter(|(_, date)| is_date(date)).map(|(name, _)| name);
        self.model_map.get(id).or_else(|| self.model_map.get(undated?)).map(String::as_str)
    }

    /// The one address that a caller's Anthropic credential may go to.
    pub(crate) fn anthropic_url(&self) -> Result<String, ConfigError> {
        let Some(written) = &self.anthropic_base_url else { return Ok(ANTHROPIC_URL.to_owned()) };
        let fault = |fix: &str| ConfigError::at(&["claudeCode", "anthropicBaseUrl"], fix);
        let address = Address::parse(written).map_err(fault)?;
        match address.base_for(ferrodex_wire::UpstreamProtocol::Anthropic) {
            url if url == ANTHROPIC_URL || address.is_loopback() => Ok(url.to_owned()),
            _ => Err(fault("your Anthropic login goes only to Anthropic; remove this key, and add a provider instead")),
        }
    }
}
