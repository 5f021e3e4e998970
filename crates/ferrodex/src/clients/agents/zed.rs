//! Zed's agent panel.

use ferrodex_wire::ClientKind;
use serde_json::{Value, json};

use super::offer::Model;
use super::{Agent, PROVIDER, folder, json_file};
use crate::clients::editor::ExportedSetting;

pub(super) const ZED: Agent = Agent {
    id: "zed",
    title: "Zed",
    kind: Some(ClientKind::Zed),
    files: || {
        let folder = if cfg!(windows) {
            folder("APPDATA", "AppData/Roaming")?.join("Zed")
        } else {
            folder("XDG_CONFIG_HOME", ".config")?.join("zed")
        };
        Ok(vec![json_file(folder.join("settings.json"))])
    },
    settings: |offer| {
        let models: Value = offer.models.iter().map(describe).collect();
        let provider = json!({"api_url": offer.v1_url(), "available_models": models});
        vec![vec![ExportedSetting::set(&["language_models", "openai_compatible", PROVIDER], provider)]]
    },
    next_step: "In Zed's agent settings, give the provider `ferrodex` a key: your client key for a gateway, or else any text.",
    launcher: None,
};

/// `max_tokens` is the window.
fn describe(model: &Model) -> Value {
    json!({"name": model.id, "max_tokens": model.window, "max_output_tokens": model.output_cap(),
        "capabilities": {"tools": true, "images": model.supports_images, "parallel_tool_calls": true,
            "prompt_cache_key": true}})
}
