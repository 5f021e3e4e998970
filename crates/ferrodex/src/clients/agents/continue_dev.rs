//! Continue. It reads every file in its `models` folder beside the user's config, so ferrodex gets a file of its own.

use ferrodex_wire::ClientKind;
use serde_json::{Value, json};

use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder, json_file};
use crate::clients::editor::ExportedSetting;

pub(super) const CONTINUE: Agent = Agent {
    id: "continue",
    title: "Continue",
    kind: Some(ClientKind::Continue),
    // JSON is also YAML.
    files: || Ok(vec![json_file(folder("CONTINUE_GLOBAL_DIR", ".continue")?.join("models").join("ferrodex.yaml"))]),
    settings: |offer| {
        let models: Value = offer.models.iter().map(|model| describe(model, offer)).collect();
        let fields =
            [("name", PROVIDER.into()), ("version", "1.0.0".into()), ("schema", "v1".into()), ("models", models)];
        vec![fields.map(|(key, value)| ExportedSetting::set(&[key], value)).into()]
    },
    next_step: "Reload Continue's config, and pick a model.",
    launcher: None,
};

fn describe(model: &Model, offer: &Offer) -> Value {
    let capabilities: &[&str] = if model.supports_images { &["tool_use", "image_input"] } else { &["tool_use"] };
    json!({"name": model.id, "provider": "openai", "model": model.id, "apiBase": offer.v1_url(), "apiKey": offer.key,
        "capabilities": capabilities,
        "defaultCompletionOptions": {"contextLength": model.window, "maxTokens": model.output_cap()}})
}
