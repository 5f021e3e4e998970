//! Tests of the list of models that clients get.

use std::sync::Arc;

use serde_json::{Value, json};

use super::shapes::NativeModels;
use super::*;
use crate::catalog::tests::known_with_list;
use crate::catalog::{KnownModels, published};
use crate::config::ResolvedConfig;
use crate::config::tests::config;

fn ids(config: &ResolvedConfig, known: &KnownModels, visibility: Visibility) -> Vec<String> {
    entries(config, known).into_iter().filter(|entry| entry.visibility == visibility).map(|entry| entry.id).collect()
}

#[test]
fn the_config_outranks_the_providers_list_which_outranks_models_dev() {
    let config = config(json!({"providers": {"groq": {"modelContextWindows": {"a": 1}}}}));
    let row = json!({"limit": {"context": 3, "output": 4}, "cost": {"input": 1, "output": 2}, "reasoning": true,
        "reasoning_options": [{"type": "effort", "values": [null, "high", "low"]}], "modalities": {"input": ["text"]}});
    let body = json!({"groq": {"models": {"a": row, "b": row, "c": row, "retired": row}}, "other": 1}).to_string();
    let published = published::read(body.as_bytes(), &published::url_and_provider_ids(&config).unwrap().1).unwrap();
    let listed =
        known_with_list("groq", json!([{"id": "a", "context_window": 2}, {"id": "b", "context_window": 2}, "c", "d"]));
    let entries = entries(&config, &KnownModels { published: Arc::new(published), ..listed });
    assert_eq!(entries.iter().map(|entry| entry.context_window).collect::<Vec<_>>(), [1, 2, 3, 128_000]);
    let first = &entries[0];
    assert_eq!((first.images, first.output_cap, first.price.as_ref().unwrap().output), (false, Some(4), 2.0));
    assert_eq!((first.efforts.join(" "), first.default_effort.as_deref()), ("low high".to_owned(), Some("high")));
}

#[test]
fn the_config_chooses_what_the_picker_shows() {
    let config =
        config(json!({"disabledModels": ["a/v-off"], "customModels": [{"provider": "b", "modelId": "custom"}],
        "modelPickerOrder": ["b/kept"], "providers": {
        "a": {"baseUrl": "http://a", "alias": "x", "modelAliases": {"v/big": "big"}},
        "b": {"baseUrl": "http://b", "models": ["kept", "other"], "selectedModels": ["kept"]}}}));
    let known = known_with_list("a", json!(["v/big", "v/off"]));
    assert_eq!(ids(&config, &known, Visibility::Listed), ["b/kept", "a/v/big", "b/custom"]);
    assert_eq!(ids(&config, &known, Visibility::Unlisted), ["a/v-big", "a/big", "x/v-big", "x/big", "big"]);
    assert_eq!(ids(&config, &known, Visibility::Disabled), ["a/v/off", "b/other"]);
}

#[test]
fn a_preset_is_offered_once_a_client_asks_for_it() {
    let config = config(json!({}));
    let mut known = known_with_list("deepseek", json!(["deepseek-chat"]));
    assert!(entries(&config, &known).is_empty());
    known.record_request("deepseek", "new");
    assert_eq!(ids(&config, &known, Visibility::Listed), ["deepseek/deepseek-chat"]);
    assert_eq!(ids(&config, &known, Visibility::Unlisted), ["deepseek/new"]);
    for count in 0..1000 {
        known.record_request("deepseek", &count.to_string());
    }
    assert!(known.requested.len() < 100 && known.was_requested("deepseek", "999"));
}

#[test]
fn a_combo_offers_its_smallest_window_and_images_if_any_target_takes_them() {
    let config = config(json!({"providerContextCaps": {"b": 50}, "providers": {
        "a": {"baseUrl": "http://a", "contextWindow": 70, "noVisionModels": ["m"]}, "b": {"baseUrl": "http://b"}},
        "combos": {"c": {"alias": "daily", "targets": [{"provider": "a", "model": "m"}, {"provider": "b", "model": "m"}]}}}));
    let found = entries(&config, &KnownModels::default());
    let found: Vec<_> =
        found.iter().map(|entry| (&*entry.id, entry.visibility, entry.context_window, entry.images)).collect();
    assert_eq!(found, [("daily", Visibility::Listed, 50, true), ("combo/c", Visibility::Unlisted, 50, true)]);
}

/// Returns the backend's list, and the models that Codex gets with the config `file`, in the order of its picker.
fn codex_list(mut file: Value) -> (Value, Vec<Value>) {
    let native = json!({"models": [{"slug": "gpt-a", "priority": 1, "multi_agent_version": "v2", "future": {"x": 1}},
        {"slug": "gpt-b", "priority": 2, "visibility": "list"}]});
    file["providers"] = json!({"p": {"baseUrl": "http://p", "models": ["one", "two"]}});
    let config = config(file);
    let native_models = NativeModels::read(native.to_string().as_bytes()).unwrap();
    let mut list = shapes::codex(&config, &entries(&config, &KnownModels::default()), native_models);
    let mut models: Vec<Value> = serde_json::from_value(list["models"].take()).unwrap();
    models.sort_by_key(|model| model["priority"].as_u64());
    (native, models)
}

fn field_of_each(models: &[Value], key: &str) -> Value {
    models.iter().map(|model| model[key].clone()).collect()
}

#[test]
fn native_entries_come_first_and_change_only_their_multi_agent_version() {
    let (mut native, models) = codex_list(json!({}));
    for model in native["models"].as_array_mut().unwrap() {
        model["multi_agent_version"] = "v1".into();
    }
    assert_eq!(json!(models[..2]), native["models"]);
    assert_eq!(field_of_each(&models[2..], "multi_agent_version"), json!(["v1", "v1"]));
}

#[test]
fn sub_agent_settings_reach_every_entry() {
    let (_, models) =
        codex_list(json!({"multiAgentMode": "v1", "subagentModels": ["p/two", "gpt-b", "p/more", "gpt-gone"],
        "disabledModels": ["gpt-a"]}));
    assert_eq!(field_of_each(&models, "slug"), json!(["p/two", "gpt-b", "p/more", "gpt-a", "p/one"]));
    assert_eq!(field_of_each(&models, "visibility"), json!(["list", "list", "list", "hide", "list"]));
    assert!(models.iter().all(|model| model["multi_agent_version"] == "v1"));
}
