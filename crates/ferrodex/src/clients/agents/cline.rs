//! Cline.

use ferrodex_wire::ClientKind;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder};
use crate::clients::editor::{ExportFile, ExportedSetting, Syntax};
use crate::home::folder_from_env;

const NEW_FILE: &str = "{\n  \"version\": 1,\n  \"providers\": {}\n}\n";

pub(super) const CLINE: Agent = Agent {
    id: "cline",
    title: "Cline",
    kind: Some(ClientKind::Cline),
    files: || {
        let data = match folder_from_env("CLINE_DATA_DIR")? {
            Some(data) => data,
            None => folder("CLINE_DIR", ".cline")?.join("data"),
        };
        let file = |name| ExportFile { path: data.join("settings").join(name), syntax: Syntax::JsonFrom(NEW_FILE) };
        Ok(vec![file("providers.json"), file("models.json")])
    },
    settings: |offer| vec![providers(offer), models(offer)],
    next_step: "Cline now starts on the provider `ferrodex`. For another model, run `cline -m PROVIDER/MODEL`.",
    launcher: None,
};

fn providers(offer: &Offer) -> Vec<ExportedSetting> {
    let settings = json!({"provider": PROVIDER, "protocol": "openai-chat", "client": "openai-compatible",
        "baseUrl": offer.v1_url(), "apiKey": offer.key, "model": offer.first_model().id});
    let entry = json!({"settings": settings, "updatedAt": format!("{:.3}", Timestamp::now()), "tokenSource": "manual"});
    vec![ExportedSetting::set(&["providers", PROVIDER], entry), ExportedSetting::set(&["lastUsedProvider"], PROVIDER)]
}

fn models(offer: &Offer) -> Vec<ExportedSetting> {
    let provider = json!({"name": PROVIDER, "baseUrl": offer.v1_url(), "defaultModelId": offer.first_model().id,
        "protocol": "openai-chat", "client": "openai-compatible"});
    let models: Map<String, Value> = offer.models.iter().map(|model| (model.id.clone(), describe(model))).collect();
    vec![ExportedSetting::set(&["providers", PROVIDER], json!({"provider": provider, "models": models}))]
}

fn describe(model: &Model) -> Value {
    let mut description = json!({"id": model.id, "name": model.id, "contextWindow": model.window,
        "maxTokens": model.output_cap(), "capabilities": ["tools", "streaming"],
        "supportsVision": model.supports_images, "supportsReasoning": model.reasons()});
    if let Some(price) = &model.price {
        description["inputPrice"] = price.input.into();
        description["outputPrice"] = price.output.into();
    }
    description
}
