//! Grok Build, which has one table for each model.

use ferrodex_wire::ClientKind;
use serde_json::json;

use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder};
use crate::clients::editor::{ExportFile, ExportedSetting, Syntax};

pub(super) const GROK: Agent = Agent {
    id: "grok",
    title: "Grok Build",
    kind: Some(ClientKind::GrokBuild),
    files: || Ok(vec![ExportFile { path: folder("GROK_HOME", ".grok")?.join("config.toml"), syntax: Syntax::Toml }]),
    settings: |offer| vec![offer.models.iter().map(|model| table(model, offer)).collect()],
    next_step: "Pick a model whose name starts with `ferrodex/`.",
    launcher: None,
};

fn table(model: &Model, offer: &Offer) -> ExportedSetting {
    let name = format!("{PROVIDER}/{}", model.id);
    let table = json!({"model": model.id, "name": name, "base_url": offer.v1_url(), "api_backend": "responses",
        "api_key": offer.key, "context_window": model.window});
    ExportedSetting::set(&["model", &name], table)
}
