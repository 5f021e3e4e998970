//! Finds and parses a provider's own list of models.
//!
//! Providers use many formats, and a gateway may use any of them. So every known field is tried in every list.

use ferrodex_wire::UpstreamProtocol;
use serde_json::Value;

use super::ModelFacts;
use super::fields::{display_name, is_valid_id, list_contains, may_be_chat_model_id, sorted_efforts, token_count};
use crate::config::{Cloud, Provider};
use crate::price::Price;

/// The models that can be called by their own id, and the profiles through which the others are called.
const BEDROCK_LISTS: [&str; 2] = [
    "/foundation-models?byInferenceType=ON_DEMAND&byOutputModality=TEXT",
    "/inference-profiles?maxResults=1000&type=SYSTEM_DEFINED",
];

/// Whether discovery should fetch the provider's list. By default it does not ask Azure, which lists the models that
/// could be deployed and not those that are.
pub fn should_fetch(provider: &Provider) -> bool {
    let has_list = !provider.is_azure() && provider.hosted_preset().is_none_or(|preset| preset.has_list != Some(false));
    !urls(provider).is_empty() && !provider.is_forward() && provider.settings.live_models.unwrap_or(has_list)
}

/// Returns the URLs at which the provider may have its list, starting with the one that gives the most detail.
/// Bedrock has a part of its list at each. Vertex has no list of what a project may call.
pub fn urls(provider: &Provider) -> Vec<String> {
    match &provider.cloud {
        Some(Cloud::Bedrock { .. }) if provider.address.is_mantle() => {
            return vec![format!("{}/v1/models", provider.address.origin())];
        }
        Some(Cloud::Bedrock { control_url, .. }) => {
            let base = control_url.as_deref().unwrap_or(provider.address.as_str()).trim_end_matches('/');
            return BEDROCK_LISTS.map(|route| format!("{base}{route}")).into();
        }
        Some(Cloud::Vertex { .. }) => return Vec::new(),
        None if provider.is_named_login() => return Vec::new(),
        None => {}
    }
    let mut urls = Vec::new();
    if let Some(path) = provider.preset.and_then(|preset| preset.rich_list_path) {
        urls.push(format!("{}{path}", provider.address.origin()));
    }
    if let Some(url) = provider.hosted_preset().and_then(|preset| preset.list_url) {
        urls.push(url.to_owned());
    }
    urls.push(standard_url(provider));
    urls
}

/// Returns the URL at which the provider's protocol has the list, with the query of the provider's base URL.
fn standard_url(provider: &Provider) -> String {
    let base = provider.address.base_for(provider.protocol);
    let (path, page_size) = match provider.protocol {
        UpstreamProtocol::Responses
        | UpstreamProtocol::Chat
        | UpstreamProtocol::Converse
        | UpstreamProtocol::Search(_) => ("/models", None),
        UpstreamProtocol::Anthropic => ("/v1/models", Some("limit=1000")),
        UpstreamProtocol::Ollama => ("/v1/models", None),
        UpstreamProtocol::Gemini => ("/v1beta/models", Some("pageSize=1000")),
    };
    let query = provider.address.query.as_deref().into_iter().chain(page_size).collect::<Vec<_>>().join("&");
    if query.is_empty() { format!("{base}{path}") } else { format!("{base}{path}?{query}") }
}

/// One page of a provider's list.
pub struct ModelListPage {
    /// The id and the facts of each chat model. Other kinds of model are left out.
    pub models: Vec<(String, ModelFacts)>,
    /// The name and the value of the query parameter that asks for the next page, if there is one.
    pub next: Option<(&'static str, String)>,
}

impl ModelListPage {
    /// Parses a page, and skips any row that cannot be read. Returns `None` if the body is not a model list.
    pub fn read(body: &[u8], protocol: UpstreamProtocol) -> Option<Self> {
        let page: Value = serde_json::from_slice(body).ok()?;
        let lists =
            [&page, &page["data"], &page["models"], &page["modelSummaries"], &page["inferenceProfileSummaries"]];
        let rows = match lists.into_iter().find_map(Value::as_array) {
            Some(rows) => rows.as_slice(),
            // Ollama sends no array if it has no models.
            None if page["object"] == "list" => &[],
            None => return None,
        };
        let mut models = Vec::new();
        for row in rows {
            if let Some(id) = read_id(row)
                && is_chat_model(id, row)
            {
                models.push((id.to_owned(), read_facts(row)));
            }
        }
        Some(Self { models, next: next_page_parameter(&page, rows, protocol) })
    }
}

/// Gemini and Bedrock page with a token. OpenAI and Anthropic page with the id of the last row.
fn next_page_parameter(page: &Value, rows: &[Value], protocol: UpstreamProtocol) -> Option<(&'static str, String)> {
    if let Some(token) = page["nextPageToken"].as_str()
        && !token.is_empty()
    {
        return Some(("pageToken", token.to_owned()));
    }
    if let Some(token) = page["nextToken"].as_str() {
        return Some(("nextToken", token.to_owned()));
    }
    if page["has_more"] != true {
        return None;
    }
    let last_id = page["last_id"].as_str().or(rows.last().and_then(read_id))?;
    let parameter = if protocol == UpstreamProtocol::Anthropic { "after_id" } else { "after" };
    Some((parameter, last_id.to_owned()))
}

fn read_id(row: &Value) -> Option<&str> {
    let keys = ["id", "slug", "key", "name", "modelId", "inferenceProfileId"];
    let mut id = [row].into_iter().chain(keys.map(|key| &row[key])).find_map(Value::as_str)?;
    // Gemini has no `id` field, and puts `models/` before each name. In an `id`, that may be a part of a file's path.
    if row["id"].is_null() {
        id = id.strip_prefix("models/").unwrap_or(id);
    }
    is_valid_id(id).then_some(id)
}

/// Whether nothing in the row or the id says that the model cannot chat and call tools.
fn is_chat_model(id: &str, row: &Value) -> bool {
    let kind = row["model_type"].as_str().or(row["type"].as_str()).filter(|kind| *kind != "model");
    let signals = [
        list_contains(&row["supportedGenerationMethods"], "generateContent"),
        row["capabilities"]["completion_chat"].as_bool(),
        row["responseStreamingSupported"].as_bool(),
        list_contains(&row["architecture"]["output_modalities"], "text"),
        row["architecture"]["modality"].as_str().map(|modality| modality.contains("->text")),
        list_contains(&row["metadata"]["tags"], "chat"),
        list_contains(&row["supported_features"], "tools"),
        kind.map(|kind| {
            !["embed", "image", "video", "audio", "rerank", "moder", "transcr"].iter().any(|word| kind.contains(word))
        }),
    ];
    !signals.contains(&Some(false)) && may_be_chat_model_id(id)
}

fn read_facts(row: &Value) -> ModelFacts {
    let first_count = |pointers: &[&str]| pointers.iter().find_map(|pointer| token_count(row.pointer(pointer)?));
    let capabilities = &row["capabilities"];
    let inputs =
        [&row["architecture"]["input_modalities"], &row["input_modalities"]].into_iter().find(|list| list.is_array());
    let accepts = |kind| list_contains(inputs?, kind);
    let parameters = &row["supported_parameters"];
    let thinking_types = supported_names(&capabilities["thinking"]["types"]);
    ModelFacts {
        display_name: read_display_name(row),
        // A local server may load a model with a smaller window than it supports, so the loaded size comes first.
        context_window: first_count(&[
            "/loaded_instances/0/config/context_length",
            "/meta/n_ctx",
            "/max_model_len",
            "/max_input_tokens",
            "/inputTokenLimit",
            "/context_length",
            "/context_window",
            "/max_context_length",
            "/context_size",
            "/metadata/context_length",
            "/meta/n_ctx_train",
        ]),
        output_cap: first_count(&[
            "/top_provider/max_completion_tokens",
            "/outputTokenLimit",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/max_tokens",
        ]),
        images: capabilities["image_input"]["supported"]
            .as_bool()
            .or(capabilities["vision"].as_bool())
            .or(accepts("image"))
            .or(list_contains(&row["inputModalities"], "IMAGE")),
        documents: capabilities["pdf_input"]["supported"].as_bool().or(accepts("file").filter(|&accepts| accepts)),
        reasons: (row["thinking"].as_bool().or(capabilities["reasoning"].as_bool()))
            .or(capabilities["thinking"]["supported"].as_bool())
            .or(list_contains(parameters, "reasoning")),
        efforts: supported_names(&capabilities["effort"]).map(sorted_efforts).filter(|efforts| !efforts.is_empty()),
        thinking_types: thinking_types.filter(|types| !types.is_empty()),
        tools: list_contains(parameters, "tools").filter(|calls| !calls),
        sampling: list_contains(parameters, "temperature"),
        price: read_price(&row["pricing"]),
        ..ModelFacts::default()
    }
}

fn read_display_name(row: &Value) -> Option<String> {
    let keys = ["display_name", "displayName", "modelName", "inferenceProfileName"];
    if let Some(name) = keys.into_iter().find_map(|key| display_name(&row[key])) {
        return Some(name);
    }
    // In a row with no `id`, the field `name` holds the id.
    if row["id"].is_string() { display_name(&row["name"]) } else { None }
}

/// Returns the names that are supported in one of Anthropic's `{name: {"supported": true}}` objects.
fn supported_names(names: &Value) -> Option<Vec<String>> {
    Some(
        names
            .as_object()?
            .iter()
            .filter(|(_, value)| value["supported"] == true)
            .map(|(name, _)| name.clone())
            .collect(),
    )
}

/// Reads prices that are written as strings, which are in dollars for one token. Prices that are written as numbers are
/// ignored, because their unit differs between providers.
fn read_price(pricing: &Value) -> Option<Price> {
    let per_million = |keys: &[&str]| {
        let dollars: f64 = keys.iter().find_map(|key| pricing[key].as_str())?.parse().ok()?;
        (0.0..0.01).contains(&dollars).then(|| (dollars * 1e12).round() / 1e6)
    };
    Some(Price {
        input: per_million(&["prompt", "input"])?,
        output: per_million(&["completion", "output"])?,
        cache_read: per_million(&["input_cache_read"]),
        cache_write: per_million(&["input_cache_write"]),
        ..Price::default()
    })
}
