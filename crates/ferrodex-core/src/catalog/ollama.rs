//! Reads what an Ollama server says about its models. Its model list has nothing but their names.

use ferrodex_wire::UpstreamProtocol;
use serde_json::Value;

use super::ModelFacts;
use super::fields::list_contains;
use crate::config::Provider;

/// The window that Ollama serves on a small machine, if nobody has set one.
pub const SMALLEST_DEFAULT_WINDOW: u64 = 4096;

/// Whether discovery should ask the provider if it is an Ollama server.
pub fn may_be_ollama(provider: &Provider) -> bool {
    let is_named = provider.preset.is_some_and(|preset| preset.name == "ollama") || provider.name.starts_with("ollama");
    let has_sign = is_named
        || provider.address.origin().ends_with(":11434")
        || provider.settings.adapter.as_deref() == Some("ollama-native");
    // Ollama's cloud serves each model's full window.
    let is_cloud = provider.hosted_preset().is_some_and(|preset| preset.needs_key());
    has_sign && !is_cloud && provider.protocol == UpstreamProtocol::Chat
}

/// One model's reply to `/api/show`.
pub struct ModelDetails {
    /// The facts that do not depend on the server's settings.
    facts: ModelFacts,
    /// The largest window that the model supports.
    max_window: Option<u64>,
    /// `num_ctx` in its Modelfile, which overrides the server's default.
    own_window: Option<u64>,
    /// It runs in Ollama's cloud, which serves its full window.
    is_remote: bool,
    pub parameter_count: u64,
    pub can_chat: bool,
}

impl ModelDetails {
    /// Returns `None` if this is not such a reply.
    pub fn read(show: &Value) -> Option<Self> {
        let info = &show["model_info"];
        if !info.is_object() && !show["capabilities"].is_array() {
            return None;
        }
        let architecture = info["general.architecture"].as_str().unwrap_or_default();
        let mut parameters = show["parameters"].as_str().unwrap_or_default().lines();
        let has = |capability| list_contains(&show["capabilities"], capability);
        Some(Self {
            facts: ModelFacts {
                images: has("vision"),
                reasons: has("thinking"),
                protocol: Some(UpstreamProtocol::Ollama),
                ..ModelFacts::default()
            },
            max_window: info[format!("{architecture}.context_length")].as_u64(),
            own_window: parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok()),
            is_remote: show["remote_host"].is_string(),
            parameter_count: info["general.parameter_count"].as_u64().unwrap_or(0),
            can_chat: has("completion") != Some(false),
        })
    }

    /// Whether the server's default decides this model's window.
    pub fn uses_default_window(&self) -> bool {
        self.own_window.is_none() && !self.is_remote
    }

    /// The model's facts, on a server whose default window is `default_window`.
    pub fn facts(&self, default_window: u64) -> ModelFacts {
        let asked = if self.is_remote { self.max_window } else { self.own_window.or(Some(default_window)) };
        let context_window = asked.map(|asked| asked.min(self.max_window.unwrap_or(u64::MAX)));
        ModelFacts { context_window, ..self.facts.clone() }
    }
}

/// The name and the window of each model in a reply to `/api/ps`, which lists those that are loaded.
pub fn loaded_windows(running: &Value) -> impl Iterator<Item = (&str, u64)> {
    let models = running["models"].as_array().into_iter().flatten();
    models.filter_map(|model| Some((model["name"].as_str()?, model["context_length"].as_u64()?)))
}
