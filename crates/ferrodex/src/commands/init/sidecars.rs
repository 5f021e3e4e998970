//! Finds the ways to give routed models web search and vision. Each sends text to one more vendor, so none is turned
//! on unless the user picks it.

use ferrodex_core::catalog::KnownModels;
use ferrodex_core::config::{Provider, ResolvedConfig};
use ferrodex_core::routing::vendor_searches;
use ferrodex_server::Discovery;
use ferrodex_server::config::file;
use ferrodex_wire::protocols::search_api::SearchApi;
use serde::Serialize;
use serde_json::{Value, json};

use crate::clients::codex::config::CodexConfig;
use crate::clients::codex::{CodexInstall, CodexLogin};
use crate::home::Home;

const SEARXNG_VARIABLE: &str = "SEARXNG_URL";

/// A sidecar that the config lacks, with at least one way to have it.
#[derive(Serialize)]
pub(super) struct Offer {
    /// Its key in the config.
    pub(super) key: &'static str,
    pub(super) title: &'static str,
    pub(super) ways: Vec<Way>,
}

#[derive(Serialize)]
pub(super) struct Way {
    /// Says who gets what.
    pub(super) description: String,
    pub(super) setting: Value,
}

pub(super) fn offers(home: &Home, config: &ResolvedConfig) -> Vec<Offer> {
    let routed: Vec<&Provider> = config
        .providers
        .values()
        .filter(|provider| !provider.uses_chatgpt_login() && provider.access.is_ok())
        .collect();
    if routed.is_empty() {
        return Vec::new();
    }
    let known = Discovery::cached(config, home.data_dir());
    let by_model = |what: &str, is_able: &dyn Fn(&Provider, &str) -> bool| -> Vec<Way> {
        let way = |provider: &&Provider| {
            let model = first_model(config, &known, provider, is_able)?;
            let id = format!("{}/{model}", provider.name);
            let description = format!("{id}: {} gets {what}, on your key", provider.address.origin());
            Some(Way { description, setting: json!({"backend": "routed", "model": id}) })
        };
        let by_login = has_chatgpt_login(config).then(|| Way {
            description: format!("Codex's ChatGPT login: OpenAI gets {what}, on your plan, and only for Codex"),
            setting: json!({"backend": "openai"}),
        });
        routed.iter().filter_map(way).chain(by_login).collect()
    };

    let mut offers = Vec::new();
    if config.settings.web_search_sidecar.is_none() {
        let ways = SearchApi::all().filter_map(by_search_api).chain(by_model("each query", &vendor_searches)).collect();
        offers.push(Offer { key: "webSearchSidecar", title: "Web search for routed models", ways });
    }
    if config.settings.vision_sidecar.is_none() {
        // Every vendor that searches has models that take images.
        let takes_images = |provider: &Provider, model: &str| {
            known.facts(config, provider, model).images.unwrap_or_else(|| vendor_searches(provider, model))
        };
        let ways = by_model("each image", &takes_images);
        offers.push(Offer { key: "visionSidecar", title: "Descriptions of images for text-only models", ways });
    }
    offers.retain(|offer| !offer.ways.is_empty());
    offers
}

fn first_model<'a>(
    config: &'a ResolvedConfig,
    known: &'a KnownModels,
    provider: &'a Provider,
    is_able: &dyn Fn(&Provider, &str) -> bool,
) -> Option<&'a str> {
    config.offered_ids(provider).chain(known.ids(provider)).find(|model| is_able(provider, model))
}

/// Returns `None` unless the environment has what the API needs.
fn by_search_api(api: SearchApi) -> Option<Way> {
    let facts = api.facts();
    let is_set = |name: &&str| file::variable(name).is_some_and(|value| !value.trim().is_empty());
    let mut setting = json!({"backend": api.name()});
    let variable = match api {
        SearchApi::Searxng => {
            setting["baseUrl"] = format!("${{{SEARXNG_VARIABLE}}}").into();
            Some(SEARXNG_VARIABLE).filter(is_set)?
        }
        _ => facts.key_variables.iter().map(String::as_str).find(is_set)?,
    };
    Some(Way { description: format!("{} gets each query, by {variable}", facts.title), setting })
}

fn has_chatgpt_login(config: &ResolvedConfig) -> bool {
    let Ok(codex) = CodexInstall::locate() else { return false };
    config.providers.values().any(Provider::is_forward)
        && CodexConfig::load(&codex.config_file()).is_ok_and(|settings| codex.login(&settings) == CodexLogin::ChatGpt)
}

impl Offer {
    /// The commands with which the user can accept it later.
    pub(super) fn to_text(&self) -> String {
        let line =
            |way: &Way| format!("\n  {}\n    ferrodex config set {} '{}'", way.description, self.key, way.setting);
        format!("{} can be turned on:{}", self.title, self.ways.iter().map(line).collect::<String>())
    }
}
