//! Writes the model list in Codex's format, which merges the native models with the routed ones.

use serde_json::{Map, Value, json};

use super::{CatalogEntry, NativeModels, Visibility, configured_position, is_disabled, slug};
use crate::config::ResolvedConfig;
use crate::config::file::{MultiAgentMode, ToolMode};
use crate::model_id::{FAST_SUFFIX, NATIVE};

/// The system prompt that Codex uses for every routed model.
const INSTRUCTIONS: &str = include_str!("instructions.md");

/// A native model's priority is capped at this, so that adding to it cannot overflow.
const MAX_NATIVE_PRIORITY: u64 = 1 << 20;

/// Returns the list that Codex uses in place of its built-in one. Codex drops the entire list if it cannot read one
/// entry.
///
/// Codex's picker sorts by priority, lowest first. The models that the config orders come first, then the other
/// native models, and then the other routed ones.
pub fn codex(config: &ResolvedConfig, entries: &[CatalogEntry], NativeModels(native): NativeModels) -> Value {
    let entries: Vec<&CatalogEntry> = entries.iter().filter(|entry| entry.visibility != Visibility::Disabled).collect();
    let highest_native_priority = native.iter().map(native_priority).max().unwrap_or(0);
    let first_routed_priority = configured_position_count(config) + highest_native_priority + 1;

    let offers_routed_model = entries.iter().any(|entry| entry.visibility == Visibility::Listed);
    let agent_version = multi_agent_version(config, offers_routed_model);

    let mut models = Vec::new();
    let mut variants = Vec::new();
    for mut model in native {
        // A combo with `nativeAlias` replaces the native model that has its id.
        let is_replaced = entries.iter().any(|entry| entry.id == slug(&model));
        if !is_replaced {
            apply_config_to_native_model(config, agent_version, &mut model);
            variants.extend(variants_of(config, &model, first_routed_priority + entries.len()));
            models.push(Value::Object(model));
        }
    }
    for (index, entry) in entries.into_iter().enumerate() {
        let priority = match configured_position(config, &entry.id) {
            Some(position) if entry.visibility == Visibility::Listed => position + 1,
            Some(_) | None => first_routed_priority + index,
        };
        models.push(routed_model(entry, priority, agent_version.unwrap_or("v2")));
    }
    models.append(&mut variants);
    json!({"models": models})
}

/// Copies of a listed native model: one on each named login, and with `fastRows` one in the priority tier.
fn variants_of(config: &ResolvedConfig, model: &Map<String, Value>, priority: usize) -> Vec<Value> {
    if model.get("visibility").is_some_and(|visibility| visibility != "list") {
        return Vec::new();
    }
    let id = slug(model);
    let logins = config.providers.values().filter(|provider| provider.is_named_login());
    let fast = config.settings.fast_rows.then(|| format!("{id}{FAST_SUFFIX}"));
    let ids = logins.map(|login| format!("{}/{id}", login.name)).chain(fast).filter(|id| !is_disabled(config, id));
    let copy = |id: String| {
        let mut copy = model.clone();
        copy.extend([
            ("slug".into(), json!(id)),
            ("display_name".into(), json!(id)),
            ("priority".into(), json!(priority)),
        ]);
        Value::Object(copy)
    };
    ids.map(copy).collect()
}

/// Returns how many positions at the top of the picker the config fills.
fn configured_position_count(config: &ResolvedConfig) -> usize {
    config.settings.subagent_models.len() + config.settings.model_picker_order.len()
}

/// The sub-agent version to give every model, or `None` to leave each native model its own.
fn multi_agent_version(config: &ResolvedConfig, offers_routed_model: bool) -> Option<&'static str> {
    match config.settings.multi_agent_mode {
        Some(MultiAgentMode::V1) => Some("v1"),
        Some(MultiAgentMode::V2) => Some("v2"),
        // Under `v2` a native parent encrypts its task, and a routed sub-agent cannot read it.
        None if offers_routed_model && !config.plaintext_agent_messages => Some("v1"),
        Some(MultiAgentMode::Default) | None => None,
    }
}

fn native_priority(model: &Map<String, Value>) -> usize {
    model.get("priority").and_then(Value::as_u64).unwrap_or(0).min(MAX_NATIVE_PRIORITY) as usize
}

/// Changes the fields of a native model that the config overrides, and leaves all others as the backend sent them.
fn apply_config_to_native_model(config: &ResolvedConfig, agent_version: Option<&str>, model: &mut Map<String, Value>) {
    let id = slug(model).to_owned();
    let position_count = configured_position_count(config);
    if position_count > 0 {
        let priority = match configured_position(config, &id) {
            Some(position) => position + 1,
            None => position_count + native_priority(model),
        };
        model.insert("priority".into(), priority.into());
    }
    let supports_agents = model.get("multi_agent_version").is_none_or(|version| version != "disabled");
    if supports_agents && let Some(version) = agent_version {
        model.insert("multi_agent_version".into(), version.into());
    }
    if is_disabled(config, &id) {
        model.insert("visibility".into(), "hide".into());
    }
    if let Some(&cap) = config.settings.provider_context_caps.get(NATIVE)
        && cap > 0
    {
        for field in ["context_window", "max_context_window", "auto_compact_token_limit"] {
            if let Some(limit) = model.get_mut(field)
                && limit.as_u64().is_some_and(|tokens| tokens > cap)
            {
                *limit = cap.into();
            }
        }
    }
}

/// Describes a routed model or a combo, with every field that Codex requires.
fn routed_model(entry: &CatalogEntry, priority: usize, multi_agent_version: &str) -> Value {
    let levels = entry.efforts.iter().map(|effort| json!({"effort": effort, "description": describe_effort(effort)}));
    let mut model = json!({
        "slug": entry.id,
        // Otherwise Codex would have a native model review the thread's commands, with its prompt.
        "auto_review_model_override": entry.review_model.as_ref().unwrap_or(&entry.id),
        "display_name": entry.display_name,
        "description": entry.description(),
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

fn describe_effort(effort: &str) -> &'static str {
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
