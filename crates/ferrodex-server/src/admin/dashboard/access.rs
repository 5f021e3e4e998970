//! The admin token, and how a browser obtains it.
//!
//! The token is in a file that only its owner can read. Other users of the machine can see a browser's command line, so
//! the link that `ferrodex dashboard` opens does not contain the token. It contains a ticket, which can be exchanged
//! for the token once and only for a short time.
//!
//! Replicas share no files. They are all given the same token in the environment, and the operator pastes it into the
//! sign-in page.

use std::io;
use std::path::Path;
use std::time::Duration;

use ferrodex_core::config::ADMIN_TOKEN_VARIABLE;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::atomic::{self, Mode};
use crate::config::file;
use crate::listener::auth;
use crate::secrets::{new_secret, persistent_secret, secrets_match};

/// A shorter token in the environment is ignored, because it could be guessed.
const MIN_TOKEN_BYTES: usize = 16;

const TOKEN_FILE: &str = "admin-token";
const TICKET_FILE: &str = "admin-ticket";
const TICKET_LIFETIME: Duration = Duration::from_mins(10);

/// Reads the admin token from its file, which it creates if there is none.
pub fn admin_token(data_dir: &Path) -> io::Result<String> {
    persistent_secret(&data_dir.join(TOKEN_FILE))
}

/// Creates a ticket, which replaces any earlier one. It also creates the admin token if there is none.
pub fn issue_ticket(data_dir: &Path) -> io::Result<String> {
    admin_token(data_dir)?;
    let ticket = new_secret()?;
    atomic::write(&data_dir.join(TICKET_FILE), ticket.as_bytes(), Mode::Private)?;
    Ok(ticket)
}

fn token_in_environment() -> Option<String> {
    let token = file::variable(ADMIN_TOKEN_VARIABLE)?.trim().to_owned();
    (token.len() >= MIN_TOKEN_BYTES).then_some(token)
}

/// Returns a warning for startup if the token in the environment is too short to be used.
pub(crate) fn token_warning() -> Option<String> {
    let is_set = file::variable(ADMIN_TOKEN_VARIABLE).is_some_and(|token| !token.trim().is_empty());
    (is_set && token_in_environment().is_none())
        .then(|| format!("{ADMIN_TOKEN_VARIABLE} is not used; give it at least {MIN_TOKEN_BYTES} characters"))
}

/// Uses up a valid ticket, and returns the admin token. The admin token itself is accepted as a ticket too.
pub(super) async fn redeem(data_dir: &Path, ticket: &str) -> Option<String> {
    if is_token(data_dir, ticket.as_bytes()).await {
        return Some(ticket.to_owned());
    }
    let file = data_dir.join(TICKET_FILE);
    let age = tokio::fs::metadata(&file).await.ok()?.modified().ok()?.elapsed().unwrap_or_default();
    let issued = read_secret(&file).await?;
    if age >= TICKET_LIFETIME || !secrets_match(&issued, ticket.as_bytes()) {
        return None;
    }
    // If two requests redeem the ticket at the same time, only one of them can remove the file.
    tokio::fs::remove_file(&file).await.ok()?;
    token_in_environment().or(read_secret(&data_dir.join(TOKEN_FILE)).await)
}

/// Whether the request carries the admin token.
pub(super) async fn is_admin(data_dir: &Path, headers: &HeaderMap) -> bool {
    let Some(presented) = headers.get(AUTHORIZATION).map(auth::token) else { return false };
    is_token(data_dir, presented).await
}

/// The file is read each time, so that deleting it signs every browser out.
async fn is_token(data_dir: &Path, presented: &[u8]) -> bool {
    let in_file = read_secret(&data_dir.join(TOKEN_FILE)).await;
    token_in_environment().into_iter().chain(in_file).any(|token| secrets_match(&token, presented))
}

async fn read_secret(file: &Path) -> Option<String> {
    let text = tokio::fs::read_to_string(file).await.ok()?;
    Some(text.trim().to_owned()).filter(|secret| !secret.is_empty())
}
