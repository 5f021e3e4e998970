//! Prints the result of a command as text, or as JSON if `--json` was given.

use std::process::ExitCode;

use anyhow::Result;
use ferrodex_core::config::ConfigError;
use ferrodex_core::config::edit::Draft;
use serde::Serialize;
use serde_json::json;

use super::config_edit;
use crate::home::Home;
use crate::terminal;

/// The `--json` flag.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct OutputFormat {
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl OutputFormat {
    /// Prints `rows` as JSON or as a table. If the table would be empty, prints `empty_message` instead.
    pub(super) fn print_list<Row: Serialize, const N: usize>(
        self,
        rows: &[Row],
        header: [&str; N],
        cells: impl Fn(&Row) -> [String; N],
        empty_message: &str,
    ) -> Result<ExitCode> {
        if self.json {
            terminal::print_json(&rows)?;
        } else if rows.is_empty() {
            terminal::print(empty_message)?;
        } else {
            terminal::print_table(&header, rows.iter().map(cells))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Saves a change to the config file, which a running proxy then reloads by itself.
    ///
    /// Prints the message that `change` returns, and any warning that the config did not have before.
    pub(super) async fn edit_config(
        self,
        home: &Home,
        change: impl FnOnce(&mut Draft) -> Result<String, ConfigError>,
    ) -> Result<ExitCode> {
        let (message, warnings) = config_edit::save(home, change).await?;
        self.print_done(&message, &warnings)
    }

    /// Reports that a command succeeded.
    pub(super) fn print_done(self, message: &str, warnings: &[String]) -> Result<ExitCode> {
        if self.json {
            terminal::print_json(&json!({"ok": true, "message": message, "warnings": warnings}))?;
        } else {
            terminal::print(message)?;
            for warning in warnings {
                terminal::eprint(format_args!("warning: {warning}"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Formats a table cell that may have no value.
pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Returns 0 for a success and 1 for a failure.
pub(super) fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
