//! Parses the data of models.dev, a public database that has the limits and prices of the presets' models.

use std::collections::{BTreeMap, BTreeSet};

use ferrodex_wire::UpstreamProtocol;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::{display_name, is_valid_id, list_contains, may_be_chat_model_id, sorted_efforts, token_count};
use super::{ModelFacts, Models};
use crate::config::ResolvedConfig;
use crate::price::{LongInputPrice, Price};

/// Returns the URL to fetch, and models.dev's ids for the providers to read from it. Returns `None` if there is no
/// provider to ask about.
pub fn url_and_provider_ids(config: &ResolvedConfig) -> Option<(&str, BTreeSet<&'static str>)> {
    let ids: BTreeSet<_> = config.providers.values().filter_map(|provider| config.models_dev_id(provider)).collect();
    let url = config.settings.model_facts_url.as_deref().unwrap_or("https://models.dev/api.json");
    (!ids.is_empty()).then_some((url.trim(), ids))
}

/// Returns the chat models of each provider in `ids`. Returns `None` if the body is not valid or has none of them.
pub fn read(body: &[u8], ids: &BTreeSet<&str>) -> Option<BTreeMap<String, Models>> {
    // The body has several megabytes, so only the providers that are wanted are parsed in full.
    let providers: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let read_models = |id: &str| {
        let provider: Value = serde_json::from_str(providers.get(id)?.get()).ok()?;
        let rows = provider["models"].as_object()?.iter().filter(|(id, row)| is_chat_model(id, row));
        Some(rows.map(|(id, row)| (id.clone(), read_facts(row))).collect())
    };
    let found: BTreeMap<_, _> = ids.iter().filter_map(|&id| Some((id.to_owned(), read_models(id)?))).collect();
    (!found.is_empty()).then_some(found)
}

fn is_chat_model(id: &str, row: &Value) -> bool {
    is_valid_id(id) && may_be_chat_model_id(id) && list_contains(&row["modalities"]["output"], "text") != Some(false)
}

fn read_facts(row: &Value) -> ModelFacts {
    let limit = &row["limit"];
    let modes = &row["experimental"]["modes"];
    let inputs = &row["modalities"]["input"];
    let options = row["reasoning_options"].as_array().map_or(&[][..], Vec::as_slice);
    let effort_lists =
        options.iter().filter(|option| option["type"] == "effort").filter_map(|option| option["values"].as_array());
    let efforts = effort_lists.flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    ModelFacts {
        display_name: display_name(&row["name"]),
        context_window: token_count(&limit["input"]).or(token_count(&limit["context"])),
        output_cap: token_count(&limit["output"]),
        images: list_contains(inputs, "image"),
        documents: list_contains(inputs, "pdf"),
        reasons: row["reasoning"].as_bool(),
        efforts: Some(sorted_efforts(efforts)).filter(|efforts| !efforts.is_empty()),
        tools: row["tool_call"].as_bool().filter(|calls| !calls),
        sampling: row["temperature"].as_bool(),
        protocol: read_protocol(&row["provider"]),
        price: read_price(&row["cost"]),
        priority_price: read_price(&modes["fast"]["cost"]),
        flex_price: read_price(&modes["flex"]["cost"]),
        ..ModelFacts::default()
    }
}

fn read_price(cost: &Value) -> Option<Price> {
    let dollars = |key| cost[key].as_f64().filter(|dollars| *dollars >= 0.0);
    let read_tier = |tier: &Value| {
        let is_by_context = tier["tier"]["type"].as_str().is_none_or(|kind| kind == "context");
        let above = token_count(&tier["tier"]["size"]).filter(|_| is_by_context)?;
        Some(LongInputPrice::new(above, &read_price(tier)?))
    };
    Some(Price {
        input: dollars("input")?,
        output: dollars("output")?,
        cache_read: dollars("cache_read"),
        cache_write: dollars("cache_write"),
        tiers: cost["tiers"].as_array().into_iter().flatten().filter_map(read_tier).collect(),
        ..Price::default()
    })
}

/// Reads the protocol of a model that differs from its provider's. models.dev may also give such a model a URL, which
/// is ignored, because a third party must not decide where an API key is sent.
fn read_protocol(provider: &Value) -> Option<UpstreamProtocol> {
    Some(match (provider["shape"].as_str(), provider["npm"].as_str()) {
        (Some("completions"), _) | (None, Some("@ai-sdk/openai-compatible")) => UpstreamProtocol::Chat,
        (Some("responses"), _) | (None, Some("@ai-sdk/openai")) => UpstreamProtocol::Responses,
        (_, Some("@ai-sdk/anthropic")) => UpstreamProtocol::Anthropic,
        (_, Some("@ai-sdk/google")) => UpstreamProtocol::Gemini,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_tier_by_the_size_of_the_context_is_a_price_for_long_input() {
        let tier = |kind| json!({"input": 4, "output": 8, "tier": {"type": kind, "size": 200_000}});
        let price = read_price(&json!({"input": 2, "output": 4, "tiers": [tier("context"), tier("other")]})).unwrap();
        assert_eq!(price.tiers, [LongInputPrice { above: 200_000, input: 4.0, output: 8.0, ..Default::default() }]);
    }
}
