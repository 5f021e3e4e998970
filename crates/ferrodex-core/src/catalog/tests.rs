//! Tests of the parsing of providers' lists, and of when models.dev is asked.

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use serde_json::{Value, json};

use super::listing::ModelListPage;
use super::*;
use crate::config::tests::config;

fn page(body: Value) -> ModelListPage {
    ModelListPage::read(body.to_string().as_bytes(), UpstreamProtocol::Anthropic).unwrap()
}

/// Returns what is known once `provider` has listed `rows`.
pub(crate) fn known_with_list(provider: &str, rows: Value) -> KnownModels {
    let listed = [(provider.to_owned(), Arc::new(page(rows).models.into_iter().collect()))].into();
    KnownModels { listed, ..KnownModels::default() }
}

/// Returns `facts` as JSON, without the fields that are unknown.
fn known_facts(facts: &ModelFacts) -> Value {
    json!(facts)
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, fact)| !fact.is_null())
        .map(|(name, fact)| (name, fact.clone()))
        .collect()
}

#[test]
fn each_vendors_row_gives_its_facts() {
    let yes = json!({"supported": true});
    let no = json!({"supported": false});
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
            json!({"contextWindow": 9, "outputCap": 2, "images": false, "reasons": false, "sampling": true, "tools": false,
                "price": {"input": 0.3, "output": 15.0, "cacheRead": null, "cacheWrite": null}}),
        ),
        (json!({"id": "m", "meta": {"n_ctx": 9, "n_ctx_train": 99}}), json!({"contextWindow": 9})),
        (
            json!({"key": "m", "max_context_length": 99, "loaded_instances": [{"config": {"context_length": 9}}], "capabilities": {"vision": true}}),
            json!({"contextWindow": 9, "images": true}),
        ),
    ] {
        let (id, facts) = page(json!([row])).models.remove(0);
        assert_eq!((&*id, known_facts(&facts)), ("m", expected));
    }
}

#[test]
fn rows_that_are_not_chat_models_are_skipped() {
    let rows = json!({"data": [null, 7, {"id": ""}, {"id": "a\nb"}, {"id": "nomic-embed-text"}, {"id": "x", "type": "image"},
        {"name": "models/x", "supportedGenerationMethods": ["predict"]}, {"id": "x", "capabilities": {"completion_chat": false}},
        {"id": "kept"}]});
    assert_eq!(page(rows).models.iter().map(|(id, _)| id).collect::<Vec<_>>(), ["kept"]);
    assert!(page(json!({"object": "list", "data": null})).models.is_empty());
    assert!(
        ["<html>", r#"{"error": "no"}"#].iter().all(|body| ModelListPage::read(
            body.as_bytes(),
            UpstreamProtocol::Chat
        )
        .is_none())
    );
}

#[test]
fn models_dev_is_asked_only_for_a_configured_provider_that_is_not_local() {
    for file in [
        json!({}),
        json!({"providers": {"lm-studio": {}, "groq": {"baseUrl": "http://192.168.1.2/v1"}, "a": {"baseUrl": "https://a.example"}}}),
        json!({"providers": {"groq": {"disabled": true}}}),
        json!({"providers": {"groq": {}}, "modelFacts": false}),
    ] {
        assert_eq!(published::url_and_provider_ids(&config(file)), None);
    }
}
