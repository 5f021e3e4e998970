//! Claude Desktop's gateway mode. The app keeps profiles in a folder, and `_meta.json` there selects one.

use ferrodex_core::model_id::plain_claude_id;
use serde_json::{Value, json};

use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder, json_file, user_home};
use crate::clients::editor::ExportedSetting;

/// The app names each profile by a UUID. Any fixed one will do.
const PROFILE_ID: &str = "fe220de8-0000-4000-8000-000000010100";

pub(super) const CLAUDE_DESKTOP: Agent = Agent {
    id: "claude-desktop",
    title: "Claude Desktop",
    // Much of its work is done by Claude Code, which must get the errors that it acts on.
    kind: None,
    files: || {
        let data = if cfg!(target_os = "macos") {
            user_home()?.join("Library/Application Support")
        } else if cfg!(windows) {
            folder("LOCALAPPDATA", "AppData/Local")?
        } else {
            folder("XDG_CONFIG_HOME", ".config")?
        };
        let library = data.join("Claude-3p").join("configLibrary");
        Ok([&format!("{PROFILE_ID}.json"), "_meta.json"].map(|name| json_file(library.join(name))).into())
    },
    settings: |offer| {
        let selection = vec![
            ExportedSetting::set(&["appliedId"], PROFILE_ID),
            ExportedSetting::append(&["entries"], json!({"id": PROFILE_ID, "name": PROVIDER})),
        ];
        vec![profile(offer), selection]
    },
    next_step: "Restart Claude Desktop. It then uses ferrodex for everything, and not your claude.ai login.",
    launcher: None,
};

fn profile(offer: &Offer) -> Vec<ExportedSetting> {
    let describe = |(index, model): (usize, &Model)| {
        json!({"name": plain_claude_id(&model.id), "labelOverride": model.id, "anthropicFamilyTier": "sonnet",
            "isFamilyDefault": index == 0})
    };
    vec![
        ExportedSetting::set(&["inferenceProvider"], "gateway"),
        ExportedSetting::set(&["inferenceCredentialKind"], "static"),
        ExportedSetting::set(&["inferenceGatewayBaseUrl"], &*offer.url),
        ExportedSetting::set(&["inferenceGatewayApiKey"], &*offer.key),
        ExportedSetting::set(&["modelDiscoveryEnabled"], false),
        ExportedSetting::set(&["inferenceModels"], offer.models.iter().enumerate().map(describe).collect::<Value>()),
    ]
}
