//! Asks an Ollama server which context window it serves for each model.
//!
//! A model's window is the one in its Modelfile, or else the server's default. Ollama reveals that default only for a
//! model that is loaded. So if none is loaded and the default is not known yet, the smallest model is loaded briefly.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodex_core::catalog::ollama::{ModelDetails, SMALLEST_DEFAULT_WINDOW, loaded_windows};
use ferrodex_core::catalog::{ModelFacts, Models};
use ferrodex_core::routing::target::Target;
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::requests;
use crate::http_clients::HttpClients;

const CONCURRENT_REQUESTS: usize = 8;
/// The models beyond this many are called over Chat Completions, with no window known.
const MAX_MODELS: usize = 200;
/// How long a model that was loaded only for its window stays in memory.
const KEEP_LOADED: Duration = Duration::from_secs(10);

pub(super) struct OllamaServer<'a> {
    clients: &'a HttpClients,
    target: &'a Target,
    details: BTreeMap<String, ModelDetails>,
}

impl<'a> OllamaServer<'a> {
    /// Asks for the details of each of `models`. Returns `None` if the server is not Ollama.
    pub(super) async fn describe(clients: &'a HttpClients, target: &'a Target, models: &Models) -> Option<Self> {
        let mut server = Self { clients, target, details: BTreeMap::new() };
        server.call("/api/version", None).await?["version"].as_str()?;
        let names: Vec<String> = models.keys().take(MAX_MODELS).cloned().collect();
        let shows = futures_util::stream::iter(names).map(|name| server.show(name)).buffered(CONCURRENT_REQUESTS);
        let shown: Vec<_> = shows.collect().await;
        server.details = shown.into_iter().flatten().collect();
        Some(server)
    }

    async fn show(&self, name: String) -> Option<(String, ModelDetails)> {
        let details = ModelDetails::read(&self.call("/api/show", Some(json!({"model": name}))).await?)?;
        Some((name, details))
    }

    /// The server's default window, as a loaded model shows it now or as it was found `earlier`.
    pub(super) async fn known_default_window(&self, earlier: Option<&Models>) -> Option<u64> {
        let uses_default = |name: &str| self.details.get(name).is_some_and(ModelDetails::uses_default_window);
        let running = self.call("/api/ps", None).await.unwrap_or_default();
        let loaded = loaded_windows(&running).filter(|(name, _)| uses_default(name)).map(|(_, window)| window);
        let earlier = earlier.into_iter().flatten().filter(|(name, _)| uses_default(name));
        loaded.max().or(earlier.filter_map(|(_, facts)| facts.context_window).max())
    }

    /// Loads the smallest model that has the default window, and returns that window.
    pub(super) async fn load_to_find_default_window(&self) -> Option<u64> {
        let candidates = self.details.iter().filter(|(_, details)| details.can_chat && details.uses_default_window());
        let (smallest, _) = candidates.min_by_key(|(_, details)| details.parameter_count)?;
        self.call("/api/generate", Some(json!({"model": smallest, "keep_alive": KEEP_LOADED.as_secs()}))).await?;
        self.known_default_window(None).await
    }

    /// Returns `models` with what the server has said of each.
    pub(super) fn with_details(&self, models: &Models, default_window: Option<u64>) -> Models {
        let default_window = default_window.unwrap_or(SMALLEST_DEFAULT_WINDOW);
        let detailed = |(name, listed): (&String, &ModelFacts)| match self.details.get(name) {
            Some(details) => (name.clone(), details.facts(default_window).or(Some(listed))),
            None => (name.clone(), listed.clone()),
        };
        models.iter().map(detailed).collect()
    }

    async fn call(&self, path: &str, body: Option<Value>) -> Option<Value> {
        requests::server_api(self.clients, self.target, path, body).await
    }
}
