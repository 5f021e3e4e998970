//! Writes the model list in the format of each kind of client: OpenAI's, Anthropic's, Gemini's and Codex's.

mod codex;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::picker::{configured_position, is_disabled};
use super::{CatalogEntry, Visibility};
use crate::config::ResolvedConfig;
use crate::model_id::NATIVE;
use crate::model_id::claude_id;
pub use codex::codex;

/// The models of the ChatGPT backend's own list. Every field is kept, even those that ferrodex does not know.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NativeModels(Vec<Map<String, Value>>);

impl NativeModels {
    /// Parses the backend's reply. Returns `None` if it is not a model list.
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut list: Map<String, Value> = serde_json::from_slice(body).ok()?;
        let mut models: Self = serde_json::from_value(list.remove("models")?).ok()?;
        models.retain(|slug| !slug.is_empty());
        Some(models)
    }

    /// Keeps only the models whose id satisfies `keep`.
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|model| keep(slug(model)));
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(slug)
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|model| slug(model) == id)
    }

    pub fn context_window(&self, id: &str) -> Option<u64> {
        self.0.iter().find(|model| slug(model) == id)?.get("context_window")?.as_u64()
    }
}

/// Returns a native model's id, which the backend calls its slug.
fn slug(model: &Map<String, Value>) -> &str {
    model.get("slug").and_then(Value::as_str).unwrap_or_default()
}

fn listed(entries: &[CatalogEntry]) -> impl Iterator<Item = &CatalogEntry> {
    entries.iter().filter(|entry| entry.visibility == Visibility::Listed)
}

/// Returns the list in OpenAI's format, with the native models first.
pub fn openai(config: &ResolvedConfig, entries: &[CatalogEntry], NativeModels(native): &NativeModels) -> Value {
    let mut models = Vec::new();
    for model in native {
        let id = slug(model);
        let is_visible = model.get("visibility").is_none_or(|visibility| visibility == "list");
        let is_replaced = entries.iter().any(|entry| entry.id == id);
        if is_visible && !is_replaced && !is_disabled(config, id) {
            models.push(openai_native_model(id));
        }
    }
    models.extend(listed(entries).map(openai_model));
    json!({"object": "list", "data": models})
}

/// Describes a native model in OpenAI's format.
pub fn openai_native_model(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": NATIVE})
}

/// Describes a routed model in OpenAI's format. SDKs require a creation time, which is not known, so it is 0.
pub fn openai_model(entry: &CatalogEntry) -> Value {
    json!({"id": entry.id, "object": "model", "created": 0, "owned_by": entry.provider,
        "context_length": entry.context_window, "description": entry.description(), "name": entry.display_name,
        "max_output_tokens": entry.output_cap, "supports_images": entry.images, "reasoning_efforts": entry.efforts,
        "price": entry.price})
}

/// Returns the list in Anthropic's format, as one page. Claude Code shows only ids that contain `claude`, so with
/// `for_claude_code` each id is given that form.
pub fn anthropic(entries: &[CatalogEntry], for_claude_code: bool) -> Value {
    let id = |entry: &CatalogEntry| {
        if for_claude_code { claude_id(&entry.provider, &entry.model) } else { entry.id.clone() }
    };
    let data: Vec<_> = listed(entries).map(|entry| anthropic_model(&id(entry), entry)).collect();
    let first_id = data.first().map(|model| &model["id"]);
    let last_id = data.last().map(|model| &model["id"]);
    json!({"data": data, "has_more": false, "first_id": first_id, "last_id": last_id})
}

/// Describes a routed model in Anthropic's format, under `id`.
pub fn anthropic_model(id: &str, entry: &CatalogEntry) -> Value {
    json!({"type": "model", "id": id, "display_name": entry.display_name, "created_at": "1970-01-01T00:00:00Z",
        "max_input_tokens": entry.context_window, "max_tokens": entry.output_cap, "description": entry.description()})
}

/// Returns the list in Gemini's format, as one page.
pub fn gemini(entries: &[CatalogEntry]) -> Value {
    json!({"models": listed(entries).map(|entry| gemini_model(&entry.id, entry)).collect::<Vec<_>>()})
}

/// Describes a routed model in Gemini's format, under `id`.
pub fn gemini_model(id: &str, entry: &CatalogEntry) -> Value {
    json!({"name": format!("models/{id}"), "displayName": entry.display_name, "description": entry.description(),
        "inputTokenLimit": entry.context_window, "outputTokenLimit": entry.output_cap,
        "thinking": !entry.efforts.is_empty(),
        "supportedGenerationMethods": ["generateContent", "streamGenerateContent", "countTokens"]})
}
