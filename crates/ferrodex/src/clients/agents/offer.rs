//! What an agent is told: where the proxy is, and which models it has. No agent asks for that list by itself.

use anyhow::{Context, Result, ensure};
use ferrodex_core::price::Price;
use ferrodex_server::AgentPath;
use serde::Deserialize;
use serde_json::Value;

use super::Agent;
use crate::clients::endpoint::ProxyEndpoint;
use crate::daemon::api;

/// An agent is told of this many models. One agent gets them in a variable, whose size the system limits.
const MAX_MODELS: usize = 100;
/// A proxy needs no key from its own user, but every agent insists on one.
const PLACEHOLDER_KEY: &str = "unused";
/// The most output that is asked of a model whose own cap is not known.
const USUAL_OUTPUT_CAP: u64 = 32_000;

pub(crate) struct Offer {
    /// The base URL, without `/v1`.
    pub(super) url: String,
    pub(crate) key: String,
    /// There is at least one. The agent starts on the first.
    pub(super) models: Vec<Model>,
}

/// A routed model, as `/v1/models` describes it.
#[derive(Deserialize)]
pub(super) struct Model {
    pub(super) id: String,
    #[serde(rename = "context_length")]
    pub(super) window: u64,
    max_output_tokens: Option<u64>,
    #[serde(default)]
    pub(super) supports_images: bool,
    #[serde(default)]
    reasoning_efforts: Vec<String>,
    pub(super) price: Option<Price>,
}

impl Model {
    pub(super) fn output_cap(&self) -> u64 {
        self.max_output_tokens.unwrap_or(USUAL_OUTPUT_CAP.min(self.window / 4))
    }

    pub(super) fn reasons(&self) -> bool {
        !self.reasoning_efforts.is_empty()
    }

    pub(super) fn input_kinds(&self) -> &'static [&'static str] {
        if self.supports_images { &["text", "image"] } else { &["text"] }
    }
}

impl Offer {
    /// Asks `endpoint` for its models. `first_model` need not be in its list, and it is an error if it has no route.
    pub(crate) async fn fetch(endpoint: ProxyEndpoint<'_>, agent: &Agent, first_model: Option<&str>) -> Result<Self> {
        let (list, key) = match endpoint {
            ProxyEndpoint::Gateway(gateway) => (gateway.list_models().await?, gateway.key.as_str()),
            ProxyEndpoint::OneRun(url) | ProxyEndpoint::Wired(url) => {
                let list =
                    api::list_models(url).await.context("the proxy gave no list of models; run `ferrodex doctor`")?;
                (list, PLACEHOLDER_KEY)
            }
        };
        let mut models = Vec::new();
        if let Some(id) = first_model {
            models.push(describe(endpoint, agent, id).await?);
        }
        // A native model has no window there, and so is left out.
        let listed = list["data"].as_array().into_iter().flatten().filter_map(|model| Model::deserialize(model).ok());
        models.extend(listed.filter(|model| Some(&*model.id) != first_model));
        models.truncate(MAX_MODELS);
        ensure!(
            !models.is_empty(),
            "ferrodex has no model to offer {}; add a provider with `ferrodex init`",
            agent.title
        );
        Ok(Self { url: endpoint.url().to_owned(), key: key.to_owned(), models })
    }

    /// Points the agent at `base_url` for good.
    pub(crate) fn set_lasting_url(&mut self, agent: &Agent, base_url: &str) {
        self.url = agent_url(agent, base_url, None, None);
    }

    pub(super) fn first_model(&self) -> &Model {
        &self.models[0]
    }

    /// The base URL for OpenAI's protocols.
    pub(super) fn v1_url(&self) -> String {
        format!("{}/v1", self.url)
    }
}

/// `base_url` with what tells the proxy who is calling.
pub(super) fn agent_url(agent: &Agent, base_url: &str, run: Option<&str>, project: Option<&str>) -> String {
    match agent.kind {
        Some(kind) => AgentPath { agent: kind.name(), run, project }.url(base_url),
        None => base_url.to_owned(),
    }
}

async fn describe(endpoint: ProxyEndpoint<'_>, agent: &Agent, id: &str) -> Result<Model> {
    let no_route = || format!("`{id}` is not a routed model; `ferrodex models list` shows them");
    let description: Value = match endpoint {
        ProxyEndpoint::Gateway(gateway) => gateway.describe_model(id).await.with_context(no_route)?,
        ProxyEndpoint::OneRun(url) | ProxyEndpoint::Wired(url) => {
            api::describe_model_or_say_why(&agent_url(agent, url, None, None), id).await?
        }
    };
    Model::deserialize(description).ok().with_context(no_route)
}
