//! Runs a program that prints a secret.

use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::token::{SourceError, Token};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub(super) async fn token(words: &[String]) -> Result<Token, SourceError> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    Token::key(&output(&words).await?, None)
}

/// A command for `program`. On Windows, that may be a `.cmd` file.
pub(super) fn find(program: &str) -> Result<Command, SourceError> {
    let path =
        which::which(program).map_err(|_| SourceError::new(format!("`{program}` is not on the proxy's PATH")))?;
    let mut command = Command::new(path);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    Ok(command)
}

/// What the program prints. Its error output may hold a secret too, so that is never read.
pub(super) async fn output(words: &[&str]) -> Result<String, SourceError> {
    let (program, arguments) = words.split_first().ok_or_else(|| SourceError::new("it is empty"))?;
    let failed = |error| SourceError::new(format!("`{program}` could not be run: {error}"));
    let mut child = find(program)?.args(arguments).kill_on_drop(true).spawn().map_err(failed)?;
    let mut printed = String::new();
    let stdout = child.stdout.take().expect("it is piped");
    stdout.take(MAX_OUTPUT_BYTES).read_to_string(&mut printed).await.map_err(failed)?;
    if printed.len() as u64 == MAX_OUTPUT_BYTES {
        return Err(SourceError::new(format!("`{program}` printed too much for a key")));
    }
    let status = child.wait().await.map_err(failed)?;
    if !status.success() {
        return Err(SourceError::new(format!("`{program}` ended with {status}")));
    }
    Ok(printed.trim_start_matches('\u{feff}').to_owned())
}
