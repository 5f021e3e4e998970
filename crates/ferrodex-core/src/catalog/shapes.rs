//! The model list as each kind of client reads it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::entries::{is_disabled, place};
use super::{CatalogEntry, Visibility};
use crate::config::file::{MultiAgentMode, ToolMode};
use crate::config::{NATIVE, ResolvedConfig};
use crate::routing::claude_id;

const INSTRUCTIONS: &str = include_str!("instructions.md");

/// The entries of the ChatGPT backend's list, with every field that they have.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NativeModels(Vec<Map<String, Value>>);

impl NativeModels {
    /// `None` if the body is not such a list.
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut list: Map<String, Value> = serde_json::from_slice(body).ok()?;
        let mut models: Self = serde_json::from_value(list.remove("models")?).ok()?;
        models.retain(|slug| !slug.is_empty());
        Some(models)
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|model| keep(slug(model)));
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|model| slug(model) == id)
    }
}

fn slug(model: &Map<String, Value>) -> &str {
    model.get("slug").and_then(Value::as_str).unwrap_or_default()
}

/// The list for Codex, which takes it in place of its own. One entry that it cannot read makes it drop them all.
pub fn codex(config: &ResolvedConfig, entries: &[CatalogEntry], NativeModels(native): NativeModels) -> Value {
    let file = &config.settings;
    let version = file.multi_agent_mode.and_then(|mode| match mode {
        MultiAgentMode::V1 => Some("v1"),
        MultiAgentMode::V2 => Some("v2"),
        MultiAgentMode::Default => None,
    });
    let entries = || entries.iter().filter(|entry| entry.visibility != Visibility::Disabled);
    // Codex's picker goes by priority: first what the config places, then the native models, then the routed ones.
    let placed = file.subagent_models.len() + file.model_picker_order.len();
    let own_priority =
        |model: &Map<_, Value>| model.get("priority").and_then(Value::as_u64).unwrap_or(0).min(1 << 20) as usize;
    let first_routed = placed + 1 + native.iter().map(own_priority).max().unwrap_or(0);

    let mut models = Vec::new();
    for mut model in native {
        let slug = slug(&model).to_owned();
        // A combo with `nativeAlias` takes its place.
        if entries().any(|entry| entry.id == slug) {
            continue;
        }
        if placed > 0 {
            let priority = place(config, &slug).map_or(placed + own_priority(&model), |at| at + 1);
            model.insert("priority".into(), priority.into());
        }
        if let Some(version) = version.filter(|_| model.get("multi_agent_version").is_none_or(|it| it != "disabled")) {
            model.insert("multi_agent_version".into(), version.into());
        }
        if is_disabled(config, &slug) {
            model.insert("visibility".into(), "hide".into());
        }
        if let Some(cap) = file.provider_context_caps.get(NATIVE).filter(|cap| **cap > 0) {
            let limits = ["context_window", "max_context_window", "auto_compact_token_limit"];
            for (_, limit) in
                model.iter_mut().filter(|(key, limit)| limits.contains(&&***key) && limit.as_u64() > Some(*cap))
            {
                *limit = (*cap).into();
            }
        }
        models.push(Value::Object(model));
    }
    models.extend(entries().enumerate().map(|(at, entry)| {
        let place = place(config, &entry.id).filter(|_| entry.visibility == Visibility::Listed);
        routed(entry, place.map_or(first_routed + at, |place| place + 1), version.unwrap_or("v2"))
    }));
    json!({"models": models})
}

fn routed(entry: &CatalogEntry, priority: usize, multi_agent_version: &str) -> Value {
    let levels = entry.efforts.iter().map(|effort| json!({"effort": effort, "description": describe(effort)}));
    let members: Vec<_> = entry.members.iter().map(|(provider, model)| format!("{model} at {provider}")).collect();
    let mut model = json!({
        "slug": entry.id,
        "display_name": entry.display_name,
        "description": members.join(", "),
        "visibility": if entry.visibility == Visibility::Listed { "list" } else { "hide" },
        "priority": priority,
        "supported_in_api": true,
        "context_window": entry.context_window.min(u32::MAX.into()),
        "input_modalities": modalities(entry),
        "supported_reasoning_levels": levels.collect::<Vec<_>>(),
        "support_verbosity": false,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "tokens", "limit": (entry.context_window / 4).clamp(256, 10_000)},
        "multi_agent_version": multi_agent_version,
        "base_instructions": INSTRUCTIONS,
    });
    if let Some(effort) = &entry.default_effort {
        model["default_reasoning_level"] = json!(effort);
    }
    if entry.tool_mode == ToolMode::CodeModeOnly {
        model["tool_mode"] = "code_mode_only".into();
    }
    model
}

fn modalities(entry: &CatalogEntry) -> &'static [&'static str] {
    if entry.images { &["text", "image"] } else { &["text"] }
}

fn describe(effort: &str) -> &'static str {
    match effort {
        "none" => "Answers without thinking",
        "minimal" => "Barely thinks",
        "low" => "Thinks briefly",
        "medium" => "Thinks for a moderate time",
        "high" => "Thinks at length",
        "xhigh" => "Thinks at great length",
        _ => "Thinks for as long as it can",
    }
}

fn listed(entries: &[CatalogEntry]) -> impl Iterator<Item = &CatalogEntry> {
    entries.iter().filter(|entry| entry.visibility == Visibility::Listed)
}

/// OpenAI's list. No provider tells when a model was made, and SDKs require a number.
pub fn openai(config: &ResolvedConfig, entries: &[CatalogEntry], NativeModels(native): &NativeModels) -> Value {
    let native = native.iter().filter(|model| model.get("visibility").is_none_or(|it| it == "list"));
    let native =
        native.map(slug).filter(|slug| !is_disabled(config, slug) && !entries.iter().any(|entry| entry.id == *slug));
    let native = native.map(openai_native_model);
    json!({"object": "list", "data": native.chain(listed(entries).map(openai_model)).collect::<Vec<_>>()})
}

pub fn openai_native_model(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": NATIVE})
}

pub fn openai_model(entry: &CatalogEntry) -> Value {
    json!({"id": entry.id, "object": "model", "created": 0, "owned_by": entry.provider,
        "context_length": entry.context_window})
}

/// Anthropic's list, in one page. Claude Code shows only ids that hold `claude`.
pub fn anthropic(entries: &[CatalogEntry], for_claude_code: bool) -> Value {
    let id = |entry: &CatalogEntry| {
        if for_claude_code { claude_id(&entry.provider, &entry.model) } else { entry.id.clone() }
    };
    let data: Vec<_> = listed(entries).map(|entry| anthropic_model(&id(entry), entry)).collect();
    let (first, last) = (data.first().map(|model| &model["id"]), data.last().map(|model| &model["id"]));
    json!({"data": data, "has_more": false, "first_id": first, "last_id": last})
}

pub fn anthropic_model(id: &str, entry: &CatalogEntry) -> Value {
    json!({"type": "model", "id": id, "display_name": entry.display_name, "created_at": "1970-01-01T00:00:00Z",
        "max_input_tokens": entry.context_window, "max_tokens": entry.output_cap})
}
