//! Findings, and the check of one provider that `doctor`, `init` and `provider test` share.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::catalog::listing;
use ferrodex_core::config::{ConfiguredAuth, Provider};
use ferrodex_core::log::display::counted;
use ferrodex_server::{Discovery, Probe};
use ferrodex_wire::failure::FailureKind;
use serde::Serialize;
use serde_json::json;

use crate::commands::output::Format;
use crate::terminal::{self, one_line};

/// A provider's error may be a whole web page.
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) level: Level,
    subject: String,
    message: String,
    fix: Option<String>,
}

impl Finding {
    pub(crate) fn ok(subject: &str, message: impl Into<String>) -> Self {
        Self { level: Level::Ok, subject: subject.to_owned(), message: message.into(), fix: None }
    }

    pub(crate) fn warn(subject: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Warn, fix: Some(fix.into()), ..Self::ok(subject, message) }
    }

    pub(crate) fn fail(subject: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { level: Level::Fail, ..Self::warn(subject, message, fix) }
    }

    /// From one of our own messages, which give the cause, a semicolon and the fix.
    pub(crate) fn of(level: Level, subject: &str, words: &str, usual_fix: &str) -> Self {
        let (message, fix) = words.split_once("; ").unwrap_or((words, usual_fix));
        Self { level, ..Self::warn(subject, message, fix) }
    }

    pub(crate) fn lines(&self) -> String {
        let level = match self.level {
            Level::Ok => "ok  ",
            Level::Warn => "warn",
            Level::Fail => "FAIL",
        };
        let fix = self.fix.as_ref().map(|fix| format!("\n      fix: {}", one_line(fix))).unwrap_or_default();
        format!("{level}  {}: {}{fix}", one_line(&self.subject), one_line(&self.message))
    }
}

pub(crate) fn has_failure(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.level == Level::Fail)
}

/// Prints the findings. The exit code is 1 if any is a failure.
pub(crate) fn report(findings: &[Finding], format: Format) -> Result<ExitCode> {
    let ok = !has_failure(findings);
    match format.json {
        true => terminal::json(&json!({"ok": ok, "findings": findings}))?,
        false => terminal::say(findings.iter().map(Finding::lines).collect::<Vec<_>>().join("\n"))?,
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Asks the provider for its models with each of its keys, which costs nothing, and looks for known traps.
pub(crate) async fn provider(discovery: &Discovery, provider: &Provider) -> Vec<Finding> {
    let name = &provider.name;
    let access = match &provider.access {
        Ok(access) => access,
        Err(fault) => return vec![Finding::of(Level::Fail, name, fault, "correct the config")],
    };
    let mut findings: Vec<_> =
        discovery.probe(provider).await.into_iter().map(|probe| judge(provider, probe)).collect();
    let (address, file) = (&provider.address, &provider.settings);
    if matches!(access.credential, ConfiguredAuth::Keys(_))
        && address.as_str().starts_with("http:")
        && !address.is_local()
    {
        findings.push(Finding::warn(name, "its key crosses the network unencrypted", "use an https:// `baseUrl`"));
    }
    let is_ollama = name == "ollama" || address.origin().ends_with(":11434");
    if is_ollama && file.context_window.is_none() && file.model_context_windows.is_empty() {
        let fix = format!(
            "start Ollama with OLLAMA_CONTEXT_LENGTH=65536, then run `ferrodex config set providers.{name}.contextWindow 65536`"
        );
        findings.push(Finding::warn(
            name,
            "Ollama's default context can be 4096 tokens, and it cuts a longer prompt silently",
            fix,
        ));
    }
    findings
}

fn judge(provider: &Provider, probe: Probe) -> Finding {
    let (name, url) = (&provider.name, provider.address.as_str());
    let subject = &probe.key.map_or_else(|| name.clone(), |key| format!("{name}, key {key}"));
    let fault = match probe.outcome {
        Err(fault) if matches!(fault.kind, FailureKind::Unreachable | FailureKind::Stalled) => {
            let fix = match provider.address.is_local() {
                true => "start the server, or correct `baseUrl`",
                false => "check your network, `baseUrl`, and `proxy` or HTTPS_PROXY",
            };
            return Finding::fail(subject, format!("cannot reach {url}: {}", fault.message), fix);
        }
        // Only Codex holds the login, so any answer will do.
        _ if provider.is_forward() => return Finding::ok(subject, "the ChatGPT backend can be reached"),
        Ok(models) if models.is_empty() && listing::is_asked(provider) => {
            return Finding::warn(subject, "it lists no chat model", "load or enable one at the provider");
        }
        Ok(models) => {
            let count = format!("it lists {}", counted(models.len() as u64, "model"));
            let caveat =
                if provider.quirks.public_models { "; the list is public, so the key is not tested" } else { "" };
            return Finding::ok(subject, count + caveat);
        }
        Err(fault) => fault,
    };
    let words: String = fault.message.chars().take(MAX_QUOTED_CHARS).collect();
    match fault.kind {
        FailureKind::Auth => {
            let fix = match provider.settings.api_key.as_ref().and_then(|key| key.variable()) {
                Some(variable) => format!("export a valid key as {variable}"),
                None => format!("set a valid key with `ferrodex provider edit {name} --api-key -`"),
            };
            Finding::fail(subject, format!("it refuses the key: {words}"), fix)
        }
        FailureKind::Quota => {
            Finding::fail(subject, format!("the account has no balance: {words}"), "add credit at the provider")
        }
        kind if kind.is_transient() => {
            Finding::warn(subject, format!("it is busy or failing: {words}"), "try again later")
        }
        _ if !listing::is_asked(provider) => {
            Finding::ok(subject, "it answers; with no model list, the key is not tested")
        }
        _ => Finding::warn(
            subject,
            format!("{url} gives no model list: {words}"),
            format!("check `baseUrl`, which often ends in /v1, or name models with `ferrodex models add {name} MODEL`"),
        ),
    }
}
