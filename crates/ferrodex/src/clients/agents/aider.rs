//! Aider. It sends a model to an OpenAI-compatible server if its name starts with `openai/`, and removes that.

use std::fs;
use std::process::Command;

use anyhow::Result;
use ferrodex_wire::ClientKind;
use serde_json::json;

use super::launch::{AgentRun, Launcher};
use super::offer::{Model, Offer};
use super::{Agent, json_file, user_home};
use crate::clients::editor::{ExportFile, ExportedSetting, Syntax};

const PREFIX: &str = "openai/";
const TOKENS_PER_PRICE: f64 = 1e6;

pub(super) const AIDER: Agent = Agent {
    id: "aider",
    title: "Aider",
    kind: Some(ClientKind::Aider),
    files: || {
        let home = user_home()?;
        let config = ExportFile { path: home.join(".aider.conf.yml"), syntax: Syntax::Yaml };
        Ok(vec![config, json_file(home.join(".aider.model.metadata.json"))])
    },
    settings: |offer| {
        let options = options(offer).map(|(name, value)| ExportedSetting::set(&[name], value));
        vec![options.into(), metadata(offer)]
    },
    next_step: "For another model, run `aider --model openai/PROVIDER/MODEL`.",
    launcher: Some(Launcher {
        install: "python -m pip install aider-install && aider-install",
        model_flags: &["--model"],
        model_prefix: PREFIX,
        model_suffixes: &[],
        prepare,
    }),
};

fn options(offer: &Offer) -> [(&'static str, String); 3] {
    [("openai-api-base", offer.v1_url()), ("openai-api-key", offer.key.clone()), ("model", name(offer.first_model()))]
}

fn name(model: &Model) -> String {
    format!("{PREFIX}{}", model.id)
}

fn metadata(offer: &Offer) -> Vec<ExportedSetting> {
    let describe = |model: &Model| {
        let price = model.price.clone().unwrap_or_default();
        let description = json!({"litellm_provider": "openai", "mode": "chat", "max_input_tokens": model.window,
            "max_output_tokens": model.output_cap(), "supports_vision": model.supports_images,
            "input_cost_per_token": price.input / TOKENS_PER_PRICE, "output_cost_per_token": price.output / TOKENS_PER_PRICE});
        ExportedSetting::set(&[&name(model)], description)
    };
    offer.models.iter().map(describe).collect()
}

/// Each option has a variable, which outranks Aider's config files. The metadata adds to the user's own.
fn prepare(run: &AgentRun<'_>, command: &mut Command) -> Result<()> {
    let metadata_file = run.folder.join("metadata.json");
    fs::write(&metadata_file, Syntax::Json.merged("", &metadata(run.offer))?)?;
    for (option, value) in options(run.offer) {
        command.env(format!("AIDER_{}", option.to_uppercase().replace('-', "_")), value);
    }
    command.env("AIDER_MODEL_METADATA_FILE", metadata_file).args(run.args);
    Ok(())
}
