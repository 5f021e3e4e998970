//! The `claudeCode` key.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use ferrodex_wire::UpstreamProtocol;
use serde::Deserialize;

use super::sidecars::{SearchBackendName, SidecarOverride, VisionBackendName};
use crate::config::address::Address;
use crate::config::source::ConfigError;
use crate::model_id;

const ANTHROPIC_URL: &str = "https://api.anthropic.com";

/// Claude Code, and other clients of `/v1/messages`.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct ClaudeCode {
    /// False turns `/v1/messages` off. Default: true.
    pub enabled: Option<bool>,
    /// The model that `ferrodex claude` starts with.
    pub model: Option<String>,
    /// The model for background work, unless `tierModels.haiku` names one.
    pub small_fast_model: Option<String>,
    /// The model that makes auto mode's safety check for a routed model. Default: that model itself.
    pub classifier_model: Option<String>,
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
    pub web_search_sidecar: Option<SidecarOverride<SearchBackendName>>,
    pub vision_sidecar: Option<SidecarOverride<VisionBackendName>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, expecting = "an object")]
pub struct Tiers {
    pub opus: Option<String>,
    pub sonnet: Option<String>,
    pub haiku: Option<String>,
    pub fable: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ClaudeAuth {
    Proxy,
    Subscription,
}

impl ClaudeCode {
    /// The model that `modelMap` gives for `id`.
    pub fn mapped(&self, id: &str) -> Option<&str> {
        model_id::look_up_undated(&self.model_map, id)
    }

    /// The one address that a caller's Anthropic credential may go to. `None` if `nativePassthrough` is off.
    pub(in crate::config) fn login_url(&self) -> Result<Option<String>, ConfigError> {
        let url = self.checked_base_url()?;
        Ok(self.native_passthrough.unwrap_or(true).then_some(url))
    }

    fn checked_base_url(&self) -> Result<String, ConfigError> {
        let Some(written) = &self.anthropic_base_url else { return Ok(ANTHROPIC_URL.to_owned()) };
        let invalid = |message: &str| ConfigError::at(&["claudeCode", "anthropicBaseUrl"], message);
        let address = Address::parse(written).map_err(invalid)?;
        let url = address.base_for(UpstreamProtocol::Anthropic);
        if url != ANTHROPIC_URL && !address.is_loopback() {
            return Err(invalid(
                "your Anthropic login goes only to Anthropic; remove this key, and add a provider instead",
            ));
        }
        Ok(url.to_owned())
    }
}
