use ferrodex_wire::profile::Dialect;
use ferrodex_wire::quirks::ThinkSwitch;
use serde_json::{Value, json};

use super::*;
use crate::catalog::ModelFacts;
use crate::config::tests::config;
use crate::credential::CredentialSource;

fn sample() -> ResolvedConfig {
    config(json!({"defaultProvider": "other", "providers": {
        "gateway": {"baseUrl": "http://gateway/v1", "alias": "gw", "defaultModel": "coder", "models": ["vendor/big-2", "mine"],
            "modelAliases": {"vendor/big-2": "big", "a": "twin"}},
        "other": {"baseUrl": "http://other/v1", "modelAliases": {"b": "twin"}},
        "anthropic-work": {"adapter": "anthropic", "baseUrl": "http://claude"},
        "off": {"baseUrl": "http://off/v1", "disabled": true},
        "unset": {"baseUrl": "http://unset/v1", "apiKey": "${GONE}"},
    }, "combos": {"main": {"alias": "daily", "defaultEffort": "high", "targets": [
        {"provider": "off", "model": "m"}, {"provider": "gateway", "model": "big"}, {"provider": "openai", "model": "gpt-5.5"}]}}}))
}

fn routed(config: &ResolvedConfig, model: &str) -> Result<Route, Failure> {
    let listed = [("gateway".to_owned(), Arc::new([("found/it".to_owned(), ModelFacts::default())].into()))].into();
    route(config, &KnownModels { listed, ..KnownModels::default() }, model, &Caller::default())
}

fn target(top: Value, name: &str, entry: Value) -> Arc<Target> {
    let mut file = top;
    file["providers"][name] = entry;
    routed(&config(file), &format!("{name}/m")).unwrap().targets.remove(0)
}

#[test]
fn each_spelling_of_an_id_finds_its_model() {
    let config = sample();
    for (id, expected) in [
        ("gateway/new", "gateway new"),
        ("GW/big", "gateway vendor/big-2"),
        ("big", "gateway vendor/big-2"),
        ("gateway/vendor/big-2", "gateway vendor/big-2"),
        ("gateway/vendor-big-2", "gateway vendor/big-2"),
        ("gateway/found-it", "gateway found/it"),
        ("vendor/big-2", "gateway vendor/big-2"),
        ("claude-ocx2-gateway--vendor~sbig-2[1m]", "gateway vendor/big-2"),
        ("claude-ocx-native--gpt-5.5", "openai gpt-5.5"),
        ("gpt-5.5--fast", "openai gpt-5.5"),
        ("codex-auto-review", "openai codex-auto-review"),
        ("coder", "gateway coder"),
        ("mine", "gateway mine"),
        ("claude-opus-5", "other claude-opus-5"),
        ("anything", "other anything"),
        ("deepseek/deepseek-chat", "deepseek deepseek-chat"),
        ("daily", "gateway vendor/big-2, openai gpt-5.5"),
        ("combo/main", "gateway vendor/big-2, openai gpt-5.5"),
    ] {
        let targets = routed(&config, id).unwrap().targets;
        let found: Vec<_> =
            targets.iter().map(|target| format!("{} {}", target.provider, target.profile.model)).collect();
        assert_eq!(found.join(", "), expected, "{id}");
    }
}

#[test]
fn an_id_that_leads_nowhere_is_refused_with_the_fix() {
    let config = sample();
    let ids = ["gatway/m", "combo/man", "twin", "off/m", "unset/m", "groq/m", "azure-openai/m", "gateway/"];
    insta::assert_snapshot!(ids.map(|id| format!("{id}: {}", routed(&config, id).unwrap_err().message)).join("\n"));
}

#[test]
fn no_key_from_the_environment_is_used_until_its_preset_is_named() {
    let config = config(json!({}));
    assert_eq!(routed(&config, "deepseek-chat").unwrap_err().kind, FailureKind::UnknownModel);
    assert!(matches!(
        routed(&config, "deepseek/deepseek-chat").unwrap().targets[0].first_credential().source,
        CredentialSource::ApiKey { .. }
    ));
}

#[test]
fn a_caller_with_an_api_key_goes_to_openais_api() {
    let config = ResolvedConfig::default();
    let to = |has_api_key| native(&config, &Caller { has_api_key, ..Caller::default() }).unwrap();
    assert_eq!((to(true).base_url.as_str(), to(true).profile.dialect), ("https://api.openai.com/v1", Dialect::OpenAi));
    assert_eq!(
        (to(false).base_url.as_str(), to(false).profile.dialect),
        (crate::config::CHATGPT_URL, Dialect::ChatGpt)
    );
}

#[test]
fn each_protocol_carries_the_key_in_its_own_header() {
    for (mut entry, expected) in [
        (json!({"adapter": "openai-chat"}), "authorization"),
        (json!({"adapter": "anthropic"}), "x-api-key"),
        (json!({"adapter": "anthropic", "apiKeyTransport": "bearer"}), "authorization"),
        (json!({"adapter": "google"}), "x-goog-api-key"),
        (json!({"adapter": "azure"}), "api-key"),
        (json!({"quirks": ["auth=x-token"]}), "x-token"),
        (json!({"modelAdapters": {"m": "anthropic"}}), "x-api-key"),
    ] {
        (entry["baseUrl"], entry["apiKey"]) = ("http://a/v1".into(), "k".into());
        let target = target(json!({}), "a", entry);
        let CredentialSource::ApiKey { header, .. } = &target.first_credential().source else { panic!("no key") };
        assert_eq!(header, expected);
    }
}

#[test]
fn a_model_on_another_adapter_goes_where_the_preset_serves_that() {
    let target = target(json!({}), "deepseek", json!({"modelAdapters": {"m": "anthropic"}}));
    assert_eq!(
        (target.protocol, target.base_url.as_str()),
        (UpstreamProtocol::Anthropic, "https://api.deepseek.com/anthropic")
    );
}

#[test]
fn keys_for_one_model_reach_its_profile() {
    let entry = json!({"baseUrl": "http://a/v1?v=1", "contextWindow": 1, "modelContextWindows": {"m": 2},
        "defaultMaxOutputTokens": 3, "noVisionModels": ["m"], "modelReasoningEfforts": {"m": ["low", "high"]},
        "modelReasoningEffortMap": {"m": {"high": "deep"}}, "noTemperatureModels": ["m"], "noTopPModels": ["other"],
        "dropParams": ["user"], "extraBody": {"top_k": 4}, "autoToolChoiceOnlyModels": ["m"], "parallelToolCalls": false});
    let target = target(json!({"effortCap": "high"}), "a", entry);
    let profile = &target.profile;
    assert_eq!(target.url("/chat/completions").as_str(), "http://a/v1/chat/completions?v=1");
    assert_eq!((profile.context_window, profile.max_output(None)), (Some(2), Some(3)));
    assert_eq!((profile.effort(Some("max")), &*profile.quirks.think), (Some("deep"), &[ThinkSwitch::Effort][..]));
    assert_eq!(
        (json!(profile.drop_params), json!(profile.extra_body)),
        (json!(["temperature", "user"]), json!({"top_k": 4}))
    );
    assert!(profile.no_images && profile.quirks.no_forced_tool && profile.quirks.no_parallel);
}

#[test]
fn a_model_that_does_not_reason_is_sent_no_effort() {
    let profile =
        &target(json!({"modelPinnedEfforts": {"m": "high"}}), "deepseek", json!({"noReasoningModels": ["m"]})).profile;
    assert!(profile.quirks.think.is_empty() && profile.effort(Some("high")).is_none());
}

#[test]
fn the_priority_tier_is_asked_only_of_openai() {
    let tier = |name| target(json!({"fastMode": true}), name, json!({"apiKey": "k"})).profile.extra_body.len();
    assert_eq!((tier("openai-apikey"), tier("groq")), (1, 0));
}
