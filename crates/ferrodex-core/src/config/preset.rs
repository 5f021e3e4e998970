//! The providers that ferrodex knows by name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Address;

/// What a provider of this name inherits, wherever the config says nothing.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Preset {
    pub name: &'static str,
    pub title: &'static str,
    pub adapter: &'static str,
    /// A part in braces is the user's to fill in.
    pub base_url: &'static str,
    /// By adapter, where the provider serves it somewhere else.
    #[serde(default)]
    pub other_urls: BTreeMap<&'static str, &'static str>,
    /// The environment variables that usually hold its key, the commonest first.
    #[serde(default)]
    pub key_variables: Vec<&'static str>,
    pub has_list: Option<bool>,
    /// Its model list, if that is not where the protocol has it.
    pub list_url: Option<&'static str>,
    /// A list with more facts, on the provider's own host, that only newer versions serve.
    pub rich_list_path: Option<&'static str>,
    /// Its id at models.dev.
    pub models_dev: Option<&'static str>,
    pub effort_cap: Option<&'static str>,
    /// What its flex tier costs, as a share of the standard price.
    pub(crate) flex_factor: Option<f64>,
    /// Separated by spaces.
    #[serde(default)]
    pub quirks: &'static str,
}

static PRESETS: LazyLock<Vec<Preset>> =
    LazyLock::new(|| serde_json::from_str(include_str!("presets.json")).expect("presets.json is valid"));

impl Preset {
    pub fn all() -> &'static [Self] {
        &PRESETS
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|preset| preset.name == name)
    }

    /// The hosted preset at this address.
    pub(super) fn at(address: &Address) -> Option<&'static Self> {
        Self::all().iter().filter(|_| !address.is_local()).find(|preset| preset.is_at(address))
    }

    /// Whether `address` is one of the preset's own.
    pub(crate) fn is_at(&self, address: &Address) -> bool {
        let base = address.as_str().trim_end_matches("/v1");
        self.other_urls.values().chain([&self.base_url]).any(|url| url.trim_end_matches("/v1") == base)
    }

    /// The first of its key variables that is set.
    pub fn key_variable_in(&self, env: super::Env<'_>) -> Option<&'static str> {
        self.key_variables.iter().copied().find(|name| env(name).is_some_and(|value| !value.trim().is_empty()))
    }

    pub fn needs_key(&self) -> bool {
        !self.quirks.split(' ').any(|quirk| quirk == "key-optional")
    }

    /// Whether it is Bedrock or Vertex, which take the cloud's own login if they have no key.
    pub fn is_cloud(&self) -> bool {
        matches!(self.adapter, "bedrock" | "vertex")
    }

    pub fn needs_url(&self) -> bool {
        self.base_url.contains('{')
    }
}
