//! What models.dev publishes about the models of the presets.

use std::collections::{BTreeMap, BTreeSet};

use ferrodex_wire::UpstreamProtocol;
use serde_json::Value;
use serde_json::value::RawValue;

use super::listing::{has, is_chat_name, is_plain_id, ladder, name, tokens};
use super::{ModelFacts, Models};
use crate::config::ResolvedConfig;
use crate::config::file::Price;

/// Where to ask, and about which of its providers. `None` if it is not to be asked.
pub fn question(config: &ResolvedConfig) -> Option<(&str, BTreeSet<&'static str>)> {
    let ids: BTreeSet<_> = config.providers.values().filter_map(|provider| config.models_dev_id(provider)).collect();
    let url = config.settings.model_facts_url.as_deref().unwrap_or("https://models.dev/api.json");
    (!ids.is_empty()).then_some((url.trim(), ids))
}

/// The chat models of the providers `ids`. `None` if the body is not models.dev's.
pub fn read(body: &[u8], ids: &BTreeSet<&str>) -> Option<BTreeMap<String, Models>> {
    // It runs to megabytes, of which a few providers are wanted.
    let providers: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let models = |id: &str| {
        let provider: Value = serde_json::from_str(providers.get(id)?.get()).ok()?;
        let rows = provider["models"].as_object()?.iter().filter(|(id, row)| is_chat(id, row));
        Some(rows.map(|(id, row)| (id.clone(), facts(row))).collect())
    };
    let found: BTreeMap<_, _> = ids.iter().filter_map(|&id| Some((id.to_owned(), models(id)?))).collect();
    (!found.is_empty()).then_some(found)
}

fn is_chat(id: &str, row: &Value) -> bool {
    is_plain_id(id) && is_chat_name(id) && has(&row["modalities"]["output"], "text") != Some(false)
}

fn facts(row: &Value) -> ModelFacts {
    let (limit, cost, inputs) = (&row["limit"], &row["cost"], &row["modalities"]["input"]);
    let options = row["reasoning_options"].as_array().map_or(&[][..], Vec::as_slice);
    let efforts = options.iter().filter(|option| option["type"] == "effort").filter_map(|it| it["values"].as_array());
    let efforts = efforts.flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    let dollars = |key| cost[key].as_f64().filter(|dollars| *dollars >= 0.0);
    ModelFacts {
        display_name: name(&row["name"]),
        context_window: tokens(&limit["input"]).or(tokens(&limit["context"])),
        output_cap: tokens(&limit["output"]),
        images: has(inputs, "image"),
        documents: has(inputs, "pdf"),
        reasons: row["reasoning"].as_bool(),
        efforts: Some(ladder(efforts)).filter(|efforts| !efforts.is_empty()),
        sampling: row["temperature"].as_bool(),
        protocol: protocol(&row["provider"]),
        price: dollars("input").zip(dollars("output")).map(|(input, output)| Price {
            input,
            output,
            cache_read: dollars("cache_read"),
            cache_write: dollars("cache_write"),
        }),
        ..ModelFacts::default()
    }
}

/// A model's own address is not taken: a third party does not get to say where a key goes.
fn protocol(provider: &Value) -> Option<UpstreamProtocol> {
    Some(match (provider["shape"].as_str(), provider["npm"].as_str()) {
        (Some("completions"), _) | (None, Some("@ai-sdk/openai-compatible")) => UpstreamProtocol::Chat,
        (Some("responses"), _) | (None, Some("@ai-sdk/openai")) => UpstreamProtocol::Responses,
        (_, Some("@ai-sdk/anthropic")) => UpstreamProtocol::Anthropic,
        (_, Some("@ai-sdk/google")) => UpstreamProtocol::Gemini,
        _ => return None,
    })
}
