//! The results of the checks that `doctor`, `init` and `provider test` run.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::output::{OutputFormat, exit_code};
use crate::terminal::{self, single_line};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Ok,
    Warn,
    Fail,
}

/// The result of one check.
#[derive(Serialize)]
pub(super) struct Finding {
    #[serde(rename = "level")]
    severity: Severity,
    /// What was checked, such as `config` or the name of a provider.
    subject: String,
    message: String,
    /// What the user should do. Only a warning or a failure has one.
    fix: Option<String>,
}

impl Finding {
    pub(super) fn ok(subject: &str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, subject: subject.to_owned(), message: message.into(), fix: None }
    }

    pub(super) fn warn(subject: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::problem(Severity::Warn, subject, message.into(), fix.into())
    }

    pub(super) fn fail(subject: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::problem(Severity::Fail, subject, message.into(), fix.into())
    }

    /// Splits one of ferrodex's own errors, which have the form `cause; fix`. An error with no fix gets `default_fix`.
    pub(super) fn from_error(severity: Severity, subject: &str, error: &str, default_fix: &str) -> Self {
        let (message, fix) = error.split_once("; ").unwrap_or((error, default_fix));
        Self::problem(severity, subject, message.to_owned(), fix.to_owned())
    }

    fn problem(severity: Severity, subject: &str, message: String, fix: String) -> Self {
        Self { severity, subject: subject.to_owned(), message, fix: Some(fix) }
    }

    /// Formats the finding on one line, with its fix on a second.
    pub(super) fn to_text(&self) -> String {
        let label = match self.severity {
            Severity::Ok => "ok  ",
            Severity::Warn => "warn",
            Severity::Fail => "FAIL",
        };
        let fix = self.fix.as_ref().map(|fix| format!("\n      fix: {}", single_line(fix))).unwrap_or_default();
        format!("{label}  {}: {}{fix}", single_line(&self.subject), single_line(&self.message))
    }
}

pub(super) fn has_failure(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Fail)
}

/// Prints the findings. The exit code is 1 if any of them is a failure.
pub(super) fn report(findings: &[Finding], format: OutputFormat) -> Result<ExitCode> {
    let ok = !has_failure(findings);
    if format.json {
        terminal::print_json(&json!({"ok": ok, "findings": findings}))?;
    } else {
        terminal::print_labelled(findings.iter().map(Finding::to_text).collect::<Vec<_>>().join("\n"))?;
    }
    Ok(exit_code(ok))
}
