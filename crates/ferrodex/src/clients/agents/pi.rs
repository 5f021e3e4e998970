//! Pi.

use std::fs;
use std::process::Command;

use anyhow::Result;
use ferrodex_wire::ClientKind;
use serde_json::{Value, json};

use super::launch::{AgentRun, Launcher};
use super::offer::{Model, Offer};
use super::{Agent, PROVIDER, folder, json_file};
use crate::clients::editor::ExportedSetting;

/// These run no model, and take none of the flags that a launch adds.
const SUBCOMMANDS: [&str; 6] = ["install", "remove", "uninstall", "update", "list", "config"];

pub(super) const PI: Agent = Agent {
    id: "pi",
    title: "Pi",
    kind: Some(ClientKind::Pi),
    files: || Ok(vec![json_file(folder("PI_CODING_AGENT_DIR", ".pi/agent")?.join("models.json"))]),
    settings: |offer| vec![vec![ExportedSetting::set(&["providers", PROVIDER], provider(offer))]],
    next_step: "Pick a model of `ferrodex` in `/model`.",
    launcher: Some(Launcher {
        install: "npm install -g @earendil-works/pi-coding-agent",
        model_flags: &["--model"],
        model_prefix: "ferrodex/",
        model_suffixes: &[":off", ":minimal", ":low", ":medium", ":high", ":xhigh"],
        prepare,
    }),
};

fn provider(offer: &Offer) -> Value {
    json!({"baseUrl": offer.v1_url(), "api": "openai-completions", "apiKey": offer.key,
        "models": offer.models.iter().map(describe).collect::<Value>()})
}

fn describe(model: &Model) -> Value {
    let price = model.price.clone().unwrap_or_default();
    json!({"id": model.id, "name": model.id, "reasoning": model.reasons(), "input": model.input_kinds(),
        "contextWindow": model.window, "maxTokens": model.output_cap(),
        "cost": {"input": price.input, "output": price.output, "cacheRead": price.cache_read.unwrap_or(price.input),
            "cacheWrite": price.cache_write.unwrap_or(price.input)},
        "compat": {"sendSessionAffinityHeaders": true}})
}

/// Pi takes a provider from no variable or flag, but an extension can add one.
fn prepare(run: &AgentRun<'_>, command: &mut Command) -> Result<()> {
    if !run.args.first().is_some_and(|first| SUBCOMMANDS.iter().any(|name| first == name)) {
        let extension = run.folder.join("ferrodex.js");
        fs::write(
            &extension,
            format!("export default (pi) => pi.registerProvider({PROVIDER:?}, {});\n", provider(run.offer)),
        )?;
        command.arg("--extension").arg(extension);
        if !run.names_model {
            command.arg("--model").arg(format!("{PROVIDER}/{}", run.offer.first_model().id));
        }
    }
    command.args(run.args);
    Ok(())
}
