//! The keys of Codex's `config.toml`, and what they say of its provider.

use std::path::Path;

use anyhow::{Context, Result};
use ferrodex_server::BasePath;

use crate::clients::files;
use crate::clients::formats::toml::TomlFile;
use crate::clients::gateway::KEY_HEADER;

// Keys of Codex's config.
pub(super) const EFFORT: &str = "model_reasoning_effort";
pub(super) const BASE_URL: &str = "openai_base_url";
pub(super) const PROVIDER: &str = "model_provider";
pub(super) const PROVIDERS: &str = "model_providers";
pub(super) const HEADERS: &str = "http_headers";
pub(super) const HEADERS_FROM_VARIABLES: &str = "env_http_headers";
pub(super) const CATALOG: &str = "model_catalog_json";
pub(super) const REALTIME_URL: &str = "experimental_realtime_ws_base_url";

// Ids of Codex's providers.
pub(super) const OPENAI: &str = "openai";
pub(super) const FERRODEX: &str = "ferrodex";
pub(super) const OPENCODEX: &str = "opencodex";
/// The providers whose tables ferrodex may write.
pub(super) const MANAGED_PROVIDERS: [&str; 2] = [FERRODEX, OPENCODEX];

/// Codex's `config.toml`.
pub(crate) type CodexConfig = TomlFile;

impl CodexConfig {
    /// A missing file counts as an empty one.
    pub(crate) fn load(file: &Path) -> Result<Self> {
        Self::parse_file(file, &files::read_if_exists(file)?.unwrap_or_default())
    }

    /// Parses `text`, and names `file` in the error.
    pub(crate) fn parse_file(file: &Path, text: &str) -> Result<Self> {
        Self::parse(text).with_context(|| format!("{} is not valid TOML; correct it and try again", file.display()))
    }

    /// The id of the provider that Codex gives to new threads.
    pub(crate) fn provider(&self) -> &str {
        self.text(&[PROVIDER]).unwrap_or(OPENAI)
    }

    /// Whether Codex goes through no proxy and no other provider.
    pub(crate) fn points_at_openai(&self) -> bool {
        self.provider() == OPENAI && self.get(&[BASE_URL]).is_none()
    }

    /// The URL of the gateway that the current provider sends a client key to, if it sends one.
    pub(crate) fn gateway_url(&self) -> Option<&str> {
        let provider = self.provider();
        if provider == OPENAI {
            let (url, base_path) = BasePath::split_url(self.text(&[BASE_URL])?.strip_suffix("/v1")?);
            return base_path.secret.map(|_| url);
        }
        [HEADERS, HEADERS_FROM_VARIABLES]
            .into_iter()
            .find_map(|headers| self.get(&[PROVIDERS, provider, headers, KEY_HEADER]))?;
        self.text(&[PROVIDERS, provider, "base_url"])?.strip_suffix("/v1")
    }
}
