//! Takes over a config of OpenCodex, and tells what did not carry over.

use serde::Serialize;
use serde_json::{Value, json};

use super::Draft;
use crate::config::{ConfigError, Env, Provider, ResolvedConfig};

const SIDECARS: [&str; 2] = ["webSearchSidecar", "visionSidecar"];

pub const POOLS: &str = "OpenAI's terms forbid moving between ChatGPT logins at a limit, so ferrodex has no pool; \
    `ferrodex account add NAME` adds a login that you can pick";
const GUIDANCE: &str = "ferrodex adds no delegation advice to prompts; put yours in AGENTS.md";
const AGENTS: &str = "set sub-agent defaults under [agents] in Codex's own config";
const WIRING: &str = "`ferrodex start` chooses how to wire Codex";
const STARTING: &str = "`ferrodex service install` starts ferrodex at each login";

/// OpenCodex's top-level keys for what ferrodex lacks, and what to do in their place.
const LACKING: &[(&str, &str)] = &[
    ("accountPoolStrategy", POOLS),
    ("activeCodexAccountId", POOLS),
    ("agentTaskRecovery", "ferrodex never tries to decrypt a task; set `multiAgentMode` to `v1`"),
    ("autoSwitchThreshold", POOLS),
    ("clientIntegrations", "`ferrodex serve` runs the proxy without wiring Codex"),
    ("codexAccountNamespaces", POOLS),
    ("codexAccounts", POOLS),
    ("codexAutoStart", STARTING),
    ("codexClientCompaction", WIRING),
    ("codexDesktopAuthless", WIRING),
    ("codexShimAutoRestore", STARTING),
    ("dropCodexSafetyBuffering", "the ChatGPT backend's replies pass through as they are"),
    ("injectionEffort", GUIDANCE),
    ("injectionModel", GUIDANCE),
    ("injectionPrompt", GUIDANCE),
    ("multiAgentGuidanceEnabled", GUIDANCE),
    ("syncCodexSubagentDefaults", AGENTS),
];

/// A setting of OpenCodex that was not imported, or has no effect.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Omission {
    pub key: String,
    pub why: String,
}

impl Draft {
    /// OpenCodex's config, without what ferrodex lacks or cannot read. Only a file that is not JSON is refused.
    pub fn from_opencodex(file: &[u8], env: Env<'_>) -> Result<(Self, Vec<Omission>), ConfigError> {
        let mut draft = Self::open(file)?;
        let written = draft.value.clone();
        let mut omissions = Vec::new();
        let mut omit = |key: &str, why: &str| omissions.push(Omission { key: key.to_owned(), why: why.to_owned() });
        // Each round removes the part that the config is refused for, until it is valid.
        let config = loop {
            let error = match ResolvedConfig::parse(draft.value.to_string().as_bytes(), env) {
                Ok(config) => break config,
                Err(error) => error,
            };
            let path: Vec<_> = error.path.iter().map(String::as_str).collect();
            let part = smallest_part(&path);
            // The error may name a key that the file lacks, so its nearest parent is removed instead.
            let part = (1..=part.len()).rev().map(|length| &part[..length]).find(|part| draft.get(part).is_some());
            let part = part.ok_or_else(|| error.clone())?;
            draft.unset(part);
            let inner = error.path[part.len()..].to_vec();
            omit(&part.join("."), &ConfigError { line: None, path: inner, message: error.message.clone() }.to_string());
        };
        for key in &config.unknown_keys {
            match LACKING.iter().find(|(lacking, _)| lacking == key) {
                Some((_, why)) if draft.unset(&[key]).is_some_and(|value| is_on(&value)) => omit(key, why),
                Some(_) => {}
                None if key.ends_with(".webSearchBridge") => {
                    omit(key, "`webSearchSidecar` serves every provider that does not search");
                }
                None => omit(key, "ferrodex does not know this key; it is kept, with no effect"),
            }
        }
        // OpenCodex has both on unless they are turned off, by the user's ChatGPT login.
        let has_login = config.providers.values().any(Provider::is_forward);
        for key in SIDECARS.into_iter().filter(|key| has_login && written.get(key).is_none()) {
            draft.set(&[key], json!({"backend": "openai"}))?;
        }
        for (name, why) in config.disabled.iter().filter(|(name, _)| !config.settings.providers[*name].is_turned_off())
        {
            omit(&format!("providers.{name}"), why.split_once(": ").map_or(why, |(_, why)| why));
        }
        Ok((draft, omissions))
    }

    /// Adds the keys, providers and combos of `other` that this lacks. Returns those that both have, and that differ.
    pub fn absorb(&mut self, other: &Self) -> Result<Vec<String>, ConfigError> {
        let mut kept = Vec::new();
        for (key, value) in other.value.as_object().into_iter().flatten() {
            let parts = match value.as_object().filter(|_| matches!(key.as_str(), "providers" | "combos")) {
                Some(entries) => entries.iter().map(|(name, entry)| (vec![&**key, name], entry)).collect(),
                None => vec![(vec![&**key], value)],
            };
            for (path, theirs) in parts {
                match self.get(&path) {
                    Some(own) => kept.extend((own != theirs).then(|| path.join("."))),
                    None => self.set(&path, theirs.clone())?,
                }
            }
        }
        Ok(kept)
    }
}

/// What to remove for an error at `path`. A provider, key or combo is removed whole if the rest of it would send
/// requests elsewhere, or allow more, than the user wrote.
fn smallest_part<'a>(path: &'a [&'a str]) -> &'a [&'a str] {
    match path {
        ["providers", _, "adapter" | "authMode" | "apiKey" | "baseUrl" | "disabled" | "proxy", ..]
        | ["apiKeys", _, ..]
        | ["combos", _, "targets" | "require", ..]
        | ["routingProfiles", _, "candidates" | "require", ..] => &path[..2],
        ["webSearchSidecar" | "visionSidecar", "backend" | "enabled" | "model", ..] => &path[..1],
        ["claudeCode", "webSearchSidecar" | "visionSidecar", ..] => &path[..2],
        _ => path,
    }
}

fn is_on(value: &Value) -> bool {
    let is_empty =
        value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(serde_json::Map::is_empty);
    !(value.is_null() || *value == false || value["enabled"] == false || is_empty)
}
