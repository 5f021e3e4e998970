//! A provider's own model list: where it is, and what its rows say. Every known shape is read from every provider.

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::profile::EFFORTS;
use serde_json::Value;

use super::ModelFacts;
use crate::config::Provider;
use crate::config::file::Price;

const MAX_ID_BYTES: usize = 256;
const MAX_NAME_CHARS: usize = 100;

/// Words that mark a model as no chat model, where its row says nothing of its kind.
const NOT_CHAT: [&str; 14] = [
    "dall",
    "embed",
    "embedding",
    "embeddings",
    "imagen",
    "moderation",
    "realtime",
    "rerank",
    "reranker",
    "sora",
    "transcribe",
    "tts",
    "veo",
    "whisper",
];

/// Whether discovery asks the provider. Azure's list holds what could be deployed, not what is.
pub fn is_asked(provider: &Provider) -> bool {
    let has_list =
        !provider.is_azure() && provider.preset_at_home().is_none_or(|preset| preset.has_list != Some(false));
    !provider.is_forward() && provider.settings.live_models.unwrap_or(has_list)
}

/// The addresses of the list, the most telling first.
pub fn urls(provider: &Provider) -> Vec<String> {
    let (address, base) = (&provider.address, provider.address.base_for(provider.protocol));
    let (usual, page_size) = match provider.protocol {
        UpstreamProtocol::Responses | UpstreamProtocol::Chat => (format!("{base}/models"), None),
        UpstreamProtocol::Anthropic => (format!("{base}/v1/models"), Some("limit=1000")),
        UpstreamProtocol::Gemini => (format!("{base}/v1beta/models"), Some("pageSize=1000")),
    };
    let query = address.query.as_deref().into_iter().chain(page_size).collect::<Vec<_>>().join("&");
    let rich =
        provider.preset.and_then(|preset| preset.rich_list_path).map(|path| format!("{}{path}", address.origin()));
    let own = provider.preset_at_home().and_then(|preset| preset.list_url).map(str::to_owned);
    rich.into_iter().chain(own).chain([if query.is_empty() { usual } else { format!("{usual}?{query}") }]).collect()
}

pub struct Page {
    /// The chat models alone.
    pub models: Vec<(String, ModelFacts)>,
    /// The query parameter that asks for the next page.
    pub next: Option<(&'static str, String)>,
}

impl Page {
    /// `None` if the body is no model list. A row that makes no sense is passed over.
    pub fn read(body: &[u8], protocol: UpstreamProtocol) -> Option<Self> {
        let page: Value = serde_json::from_slice(body).ok()?;
        let rows = match [&page, &page["data"], &page["models"]].into_iter().find_map(Value::as_array) {
            Some(rows) => rows.as_slice(),
            // Ollama with no model pulled.
            None if page["object"] == "list" => &[],
            None => return None,
        };
        let last = page["last_id"].as_str().or(rows.last().and_then(id)).filter(|_| page["has_more"] == true);
        let next = match page["nextPageToken"].as_str().filter(|token| !token.is_empty()) {
            Some(token) => Some(("pageToken", token)),
            None => last.map(|last| (if protocol == UpstreamProtocol::Anthropic { "after_id" } else { "after" }, last)),
        };
        let models =
            rows.iter().filter_map(|row| Some((id(row).filter(|id| is_chat(id, row))?.to_owned(), facts(row))));
        Some(Self { models: models.collect(), next: next.map(|(name, value)| (name, value.to_owned())) })
    }
}

fn id(row: &Value) -> Option<&str> {
    let id = [row, &row["id"], &row["slug"], &row["key"], &row["name"]].into_iter().find_map(Value::as_str)?;
    // Gemini's prefix. Other servers may have a folder of that name in a model's path.
    let id = id.strip_prefix("models/").filter(|_| row["id"].is_null()).unwrap_or(id);
    is_plain_id(id).then_some(id)
}

pub(super) fn is_plain_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.trim() == id && !id.contains(char::is_control)
}

fn is_chat(id: &str, row: &Value) -> bool {
    let kind = row["model_type"].as_str().or(row["type"].as_str()).filter(|kind| *kind != "model");
    let stated = [
        has(&row["supportedGenerationMethods"], "generateContent"),
        row["capabilities"]["completion_chat"].as_bool(),
        has(&row["architecture"]["output_modalities"], "text"),
        row["architecture"]["modality"].as_str().map(|modality| modality.contains("->text")),
        has(&row["metadata"]["tags"], "chat"),
        has(&row["supported_features"], "tools"),
        kind.map(|kind| {
            !["embed", "image", "video", "audio", "rerank", "moder", "transcr"].iter().any(|k| kind.contains(k))
        }),
    ];
    !stated.contains(&Some(false)) && is_chat_name(id)
}

pub(super) fn is_chat_name(id: &str) -> bool {
    !id.to_lowercase().split(|c: char| !c.is_ascii_alphanumeric()).any(|word| NOT_CHAT.contains(&word))
}

fn facts(row: &Value) -> ModelFacts {
    let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| tokens(row.pointer(pointer)?));
    let can = &row["capabilities"];
    let inputs =
        [&row["architecture"]["input_modalities"], &row["input_modalities"]].into_iter().find(|v| v.is_array());
    let takes = |kind| has(inputs?, kind);
    let parameters = &row["supported_parameters"];
    let thinking_types = supported(&can["thinking"]["types"]);
    ModelFacts {
        display_name: ["display_name", "displayName"].iter().find_map(|key| name(&row[key])).or_else(|| {
            // Where `name` is not the id.
            name(&row["name"]).filter(|_| row["id"].is_string())
        }),
        // What a local server has loaded counts before what the model could take.
        context_window: first(&[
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
        output_cap: first(&[
            "/top_provider/max_completion_tokens",
            "/outputTokenLimit",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/max_tokens",
        ]),
        images: can["image_input"]["supported"].as_bool().or(can["vision"].as_bool()).or(takes("image")),
        documents: can["pdf_input"]["supported"].as_bool().or(takes("file").filter(|&takes| takes)),
        reasons: (row["thinking"].as_bool().or(can["reasoning"].as_bool()))
            .or(can["thinking"]["supported"].as_bool())
            .or(has(parameters, "reasoning")),
        efforts: supported(&can["effort"]).map(ladder).filter(|efforts| !efforts.is_empty()),
        thinking_types: thinking_types.filter(|types| !types.is_empty()),
        sampling: has(parameters, "temperature"),
        price: price(&row["pricing"]),
        ..ModelFacts::default()
    }
}

/// The names in one of Anthropic's `{name: {"supported": true}}` objects.
fn supported(names: &Value) -> Option<Vec<String>> {
    Some(names.as_object()?.iter().filter(|(_, it)| it["supported"] == true).map(|(name, _)| name.clone()).collect())
}

/// Only prices in strings are known to be dollars for one token. Hosts that write numbers each have their own unit.
fn price(pricing: &Value) -> Option<Price> {
    let per_million = |keys: &[&str]| {
        let dollars: f64 = keys.iter().find_map(|key| pricing[key].as_str())?.parse().ok()?;
        (0.0..0.01).contains(&dollars).then(|| (dollars * 1e12).round() / 1e6)
    };
    Some(Price {
        input: per_million(&["prompt", "input"])?,
        output: per_million(&["completion", "output"])?,
        cache_read: per_million(&["input_cache_read"]),
        cache_write: per_million(&["input_cache_write"]),
    })
}

/// Whether `list` holds `word`, if it is a list.
pub(super) fn has(list: &Value, word: &str) -> Option<bool> {
    Some(list.as_array()?.iter().any(|item| item == word))
}

pub(super) fn tokens(count: &Value) -> Option<u64> {
    count.as_u64().filter(|count| (1..=u32::MAX.into()).contains(count))
}

pub(super) fn name(name: &Value) -> Option<String> {
    let name: String = name.as_str()?.trim().chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect();
    (!name.is_empty()).then_some(name)
}

/// The known efforts among `efforts`, from least to most.
pub(super) fn ladder(efforts: Vec<String>) -> Vec<String> {
    EFFORTS.into_iter().filter(|known| efforts.iter().any(|effort| effort == known)).map(str::to_owned).collect()
}
