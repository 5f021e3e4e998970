use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use serde_json::{Value, json};

use super::listing::Page;
use super::shapes::NativeModels;
use super::*;
use crate::config::ResolvedConfig;
use crate::config::tests::config;

fn page(body: Value) -> Page {
    Page::read(body.to_string().as_bytes(), UpstreamProtocol::Anthropic).unwrap()
}

fn knowing(provider: &str, rows: Value) -> KnownModels {
    let listed = [(provider.to_owned(), Arc::new(page(rows).models.into_iter().collect()))].into();
    KnownModels { listed, ..KnownModels::default() }
}

fn ids(config: &ResolvedConfig, known: &KnownModels, visibility: Visibility) -> Vec<String> {
    entries(config, known).into_iter().filter(|entry| entry.visibility == visibility).map(|entry| entry.id).collect()
}

/// The facts that are known, with no nulls.
fn told(facts: &ModelFacts) -> Value {
    json!(facts).as_object().unwrap().iter().filter(|(_, fact)| !fact.is_null()).map(|(k, v)| (k, v.clone())).collect()
}

#[test]
fn each_vendors_row_gives_its_facts() {
    let (yes, no) = (json!({"supported": true}), json!({"supported": false}));
    for (row, expected) in [
        (json!("m"), json!({})),
        (
            json!({"id": "m", "context_length": "lots", "max_tokens": 0, "pricing": {"prompt": "-1", "completion": "-1"}}),
            json!({}),
        ),
        (
            json!({"id": "m", "type": "model", "display_name": "M\u{1b}", "max_input_tokens": 9, "max_tokens": 2, "capabilities": {
                "image_input": yes, "pdf_input": no, "effort": {"supported": true, "max": yes, "low": yes, "xhigh": no},
                "thinking": {"types": {"adaptive": yes, "enabled": no}}}}),
            json!({"displayName": "M", "contextWindow": 9, "outputCap": 2, "images": true, "documents": false,
                "efforts": ["low", "max"], "thinkingTypes": ["adaptive"]}),
        ),
        (
            json!({"name": "models/m", "inputTokenLimit": 9, "outputTokenLimit": 2, "thinking": true}),
            json!({"contextWindow": 9, "outputCap": 2, "reasons": true}),
        ),
        (
            json!({"id": "m", "context_length": 9, "architecture": {"input_modalities": ["text"]}, "supported_parameters": ["temperature"],
                "top_provider": {"max_completion_tokens": 2}, "pricing": {"prompt": "0.0000003", "completion": "0.000015"}}),
            json!({"contextWindow": 9, "outputCap": 2, "images": false, "reasons": false, "sampling": true,
                "price": {"input": 0.3, "output": 15.0, "cacheRead": null, "cacheWrite": null}}),
        ),
        (json!({"id": "m", "meta": {"n_ctx": 9, "n_ctx_train": 99}}), json!({"contextWindow": 9})),
        (
            json!({"key": "m", "max_context_length": 99, "loaded_instances": [{"config": {"context_length": 9}}], "capabilities": {"vision": true}}),
            json!({"contextWindow": 9, "images": true}),
        ),
    ] {
        let (id, facts) = page(json!([row])).models.remove(0);
        assert_eq!((&*id, told(&facts)), ("m", expected));
    }
}

#[test]
fn rows_that_are_no_chat_models_are_passed_over() {
    let rows = json!({"data": [null, 7, {"id": ""}, {"id": "a\nb"}, {"id": "nomic-embed-text"}, {"id": "x", "type": "image"},
        {"name": "models/x", "supportedGenerationMethods": ["predict"]}, {"id": "x", "capabilities": {"completion_chat": false}},
        {"id": "kept"}]});
    assert_eq!(page(rows).models.iter().map(|(id, _)| id).collect::<Vec<_>>(), ["kept"]);
    assert!(page(json!({"object": "list", "data": null})).models.is_empty());
    assert!(
        ["<html>", r#"{"error": "no"}"#]
            .iter()
            .all(|body| Page::read(body.as_bytes(), UpstreamProtocol::Chat).is_none())
    );
}

#[test]
fn the_config_outranks_the_providers_list_which_outranks_models_dev() {
    let config = config(json!({"providers": {"groq": {"modelContextWindows": {"a": 1}}}}));
    let row = json!({"limit": {"context": 3, "output": 4}, "cost": {"input": 1, "output": 2}, "reasoning": true,
        "reasoning_options": [{"type": "effort", "values": [null, "high", "low"]}], "modalities": {"input": ["text"]}});
    let body = json!({"groq": {"models": {"a": row, "b": row, "c": row, "retired": row}}, "other": 1}).to_string();
    let published = published::read(body.as_bytes(), &published::question(&config).unwrap().1).unwrap();
    let listed = knowing("groq", json!([{"id": "a", "context_window": 2}, {"id": "b", "context_window": 2}, "c", "d"]));
    let entries = entries(&config, &KnownModels { published: Arc::new(published), ..listed });
    assert_eq!(entries.iter().map(|entry| entry.context_window).collect::<Vec<_>>(), [1, 2, 3, 128_000]);
    let first = &entries[0];
    assert_eq!((first.images, first.output_cap, first.price.unwrap().output), (false, Some(4), 2.0));
    assert_eq!((first.efforts.join(" "), first.default_effort.as_deref()), ("low high".to_owned(), Some("high")));
}

#[test]
fn models_dev_is_asked_only_for_a_configured_provider_that_is_not_local() {
    for file in [
        json!({}),
        json!({"providers": {"lm-studio": {}, "groq": {"baseUrl": "http://192.168.1.2/v1"}, "a": {"baseUrl": "https://a.example"}}}),
        json!({"providers": {"groq": {"disabled": true}}}),
        json!({"providers": {"groq": {}}, "modelFacts": false}),
    ] {
        assert_eq!(published::question(&config(file)), None);
    }
}

#[test]
fn the_config_chooses_what_the_picker_shows() {
    let config =
        config(json!({"disabledModels": ["a/v-off"], "customModels": [{"provider": "b", "modelId": "custom"}],
        "modelPickerOrder": ["b/kept"], "providers": {
        "a": {"baseUrl": "http://a", "alias": "x", "modelAliases": {"v/big": "big"}},
        "b": {"baseUrl": "http://b", "models": ["kept", "other"], "selectedModels": ["kept"]}}}));
    let known = knowing("a", json!(["v/big", "v/off"]));
    assert_eq!(ids(&config, &known, Visibility::Listed), ["b/kept", "a/v/big", "b/custom"]);
    assert_eq!(ids(&config, &known, Visibility::Unlisted), ["a/v-big", "a/big", "x/v-big", "x/big", "big"]);
    assert_eq!(ids(&config, &known, Visibility::Disabled), ["a/v/off", "b/other"]);
}

#[test]
fn a_preset_is_on_offer_once_it_is_named() {
    let (config, mut known) = (config(json!({})), knowing("deepseek", json!(["deepseek-chat"])));
    assert!(entries(&config, &known).is_empty());
    known.name("deepseek", "new");
    assert_eq!(ids(&config, &known, Visibility::Listed), ["deepseek/deepseek-chat"]);
    assert_eq!(ids(&config, &known, Visibility::Unlisted), ["deepseek/new"]);
    (0..1000).for_each(|count| known.name("deepseek", &count.to_string()));
    assert!(known.named.len() < 100 && known.is_named("deepseek", "999"));
}

#[test]
fn a_combo_promises_what_every_target_can_do() {
    let config = config(json!({"providerContextCaps": {"b": 50}, "providers": {
        "a": {"baseUrl": "http://a", "contextWindow": 70, "noVisionModels": ["m"]}, "b": {"baseUrl": "http://b"}},
        "combos": {"c": {"alias": "daily", "targets": [{"provider": "a", "model": "m"}, {"provider": "b", "model": "m"}]}}}));
    let found = entries(&config, &KnownModels::default());
    let found: Vec<_> = found.iter().map(|it| (&*it.id, it.visibility, it.context_window, it.images)).collect();
    assert_eq!(found, [("daily", Visibility::Listed, 50, false), ("combo/c", Visibility::Unlisted, 50, false)]);
}

fn for_codex(mut file: Value) -> (Value, Vec<Value>) {
    let native = json!({"models": [{"slug": "gpt-a", "priority": 1, "multi_agent_version": "v2", "future": {"x": 1}},
        {"slug": "gpt-b", "priority": 2, "visibility": "list"}]});
    file["providers"] = json!({"p": {"baseUrl": "http://p", "models": ["one", "two"]}});
    let (config, read) = (config(file), NativeModels::read(native.to_string().as_bytes()).unwrap());
    let mut list = shapes::codex(&config, &entries(&config, &KnownModels::default()), read);
    let mut models: Vec<Value> = serde_json::from_value(list["models"].take()).unwrap();
    models.sort_by_key(|model| model["priority"].as_u64());
    (native, models)
}

fn each(models: &[Value], key: &str) -> Value {
    models.iter().map(|model| model[key].clone()).collect()
}

#[test]
fn native_entries_come_first_and_as_they_are() {
    let (native, models) = for_codex(json!({}));
    assert_eq!(json!(models[..2]), native["models"]);
    assert_eq!(each(&models[2..], "multi_agent_version"), json!(["v2", "v2"]));
}

#[test]
fn sub_agent_settings_reach_every_entry() {
    let (_, models) =
        for_codex(json!({"multiAgentMode": "v1", "subagentModels": ["p/two", "gpt-b", "p/more", "gpt-gone"],
        "disabledModels": ["gpt-a"]}));
    assert_eq!(each(&models, "slug"), json!(["p/two", "gpt-b", "p/more", "gpt-a", "p/one"]));
    assert_eq!(each(&models, "visibility"), json!(["list", "list", "list", "hide", "list"]));
    assert!(models.iter().all(|model| model["multi_agent_version"] == "v1"));
}
