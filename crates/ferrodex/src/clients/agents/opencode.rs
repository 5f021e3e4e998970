//! OpenCode, and Kilo, which is a fork of it with the same settings.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use ferrodex_wire::ClientKind;
use serde_json::{Map, Value, json};

use super::launch::{AgentRun, Launcher};
use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder, json_file};
use crate::clients::editor::{ExportFile, ExportedSetting, Syntax};

/// Holds a config that outranks the user's and the project's.
const CONFIG_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";

pub(super) const OPENCODE: Agent = Agent {
    id: "opencode",
    title: "OpenCode",
    kind: Some(ClientKind::OpenCode),
    files: || config_file("opencode"),
    settings: |offer| vec![vec![provider(offer)]],
    next_step: "Pick a model under `ferrodex` in `/models`.",
    launcher: Some(Launcher {
        install: "npm install -g opencode-ai",
        model_flags: &["-m", "--model"],
        model_prefix: "ferrodex/",
        model_suffixes: &[],
        prepare,
    }),
};

pub(super) const KILO: Agent = Agent {
    id: "kilo",
    title: "Kilo",
    kind: Some(ClientKind::Kilo),
    files: || config_file("kilo"),
    launcher: None,
    ..OPENCODE
};

fn config_file(name: &str) -> Result<Vec<ExportFile>> {
    let plain = folder("XDG_CONFIG_HOME", ".config")?.join(name).join(name).with_extension("json");
    let with_comments = plain.with_extension("jsonc");
    Ok(vec![json_file(if with_comments.exists() { with_comments } else { plain })])
}

fn provider(offer: &Offer) -> ExportedSetting {
    let models: Map<String, Value> = offer.models.iter().map(|model| (model.id.clone(), describe(model))).collect();
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "name": PROVIDER,
        "options": {"baseURL": offer.v1_url(), "apiKey": offer.key}, "models": models});
    ExportedSetting::set(&["provider", PROVIDER], provider)
}

fn describe(model: &Model) -> Value {
    let mut description = json!({"limit": {"context": model.window, "output": model.output_cap()},
        "reasoning": model.reasons(), "attachment": model.supports_images,
        "modalities": {"input": model.input_kinds(), "output": ["text"]}});
    if let Some(price) = &model.price {
        description["cost"] = json!({"input": price.input, "output": price.output,
            "cache_read": price.cache_read.unwrap_or(price.input)});
    }
    description
}

fn prepare(run: &AgentRun<'_>, command: &mut Command) -> Result<()> {
    let model = format!("{PROVIDER}/{}", run.offer.first_model().id);
    // Left to itself, OpenCode would send the prompt to any small model in the list for a title.
    let settings =
        [provider(run.offer), ExportedSetting::set(&["model"], &*model), ExportedSetting::set(&["small_model"], model)];
    let config = Syntax::Json.merged(&env::var(CONFIG_VARIABLE).unwrap_or_default(), &settings);
    let config = config.with_context(|| format!("cannot add to {CONFIG_VARIABLE}; correct it, or unset it"))?;
    // No JSON string spans lines, so this removes only indentation, which is half of the variable's size.
    command.env(CONFIG_VARIABLE, config.lines().map(str::trim_start).collect::<Vec<_>>().join("\n"));
    command.args(run.args);
    Ok(())
}
