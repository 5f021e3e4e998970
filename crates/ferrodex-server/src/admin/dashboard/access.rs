//! The admin token, and how a browser comes by it.
//!
//! The token is a file that only its owner can read. Other users can see a browser's command line, so the link that
//! `ferrodex dashboard` opens holds a ticket instead, which buys the token once and only for a short while.
//! Replicas share no file, so they are all given one token in the environment, which is typed into the page.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use ferrodex_core::config::ADMIN_TOKEN_VARIABLE;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::atomic::{self, Mode};
use crate::config::file;
use crate::listener::auth;

/// A shorter one could be guessed, and admits nobody.
const MIN_TOKEN_BYTES: usize = 16;

const TOKEN_FILE: &str = "admin-token";
const TICKET_FILE: &str = "admin-ticket";
const TICKET_LIFE: Duration = Duration::from_mins(10);

/// Makes a ticket in place of any earlier one, and the admin token if there is none.
pub fn issue_ticket(data_dir: &Path) -> io::Result<String> {
    match fs::read_to_string(data_dir.join(TOKEN_FILE)) {
        Ok(token) if !token.trim().is_empty() => {}
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => _ = write_secret(&data_dir.join(TOKEN_FILE))?,
    }
    write_secret(&data_dir.join(TICKET_FILE))
}

fn token_in_environment() -> Option<String> {
    let token = file::variable(ADMIN_TOKEN_VARIABLE)?.trim().to_owned();
    (token.len() >= MIN_TOKEN_BYTES).then_some(token)
}

/// What to say at the start, if the variable is set to something that admits nobody.
pub(crate) fn token_warning() -> Option<String> {
    let is_set = file::variable(ADMIN_TOKEN_VARIABLE).is_some_and(|token| !token.trim().is_empty());
    (is_set && token_in_environment().is_none())
        .then(|| format!("{ADMIN_TOKEN_VARIABLE} is not used; give it at least {MIN_TOKEN_BYTES} characters"))
}

/// Spends the ticket, and returns the admin token. That token itself is a ticket too.
pub(super) async fn redeem(data_dir: &Path, ticket: &str) -> Option<String> {
    if is_token(data_dir, ticket.as_bytes()).await {
        return Some(ticket.to_owned());
    }
    let file = data_dir.join(TICKET_FILE);
    let age = tokio::fs::metadata(&file).await.ok()?.modified().ok()?.elapsed().unwrap_or_default();
    read_secret(&file).await.filter(|issued| age < TICKET_LIFE && is_same(issued, ticket.as_bytes()))?;
    // Of two that race, only one can remove it.
    tokio::fs::remove_file(&file).await.ok()?;
    token_in_environment().or(read_secret(&data_dir.join(TOKEN_FILE)).await)
}

pub(super) async fn is_admin(data_dir: &Path, headers: &HeaderMap) -> bool {
    let Some(shown) = headers.get(AUTHORIZATION).map(auth::token) else { return false };
    is_token(data_dir, shown).await
}

/// The file is read each time, so that deleting it signs every browser out.
async fn is_token(data_dir: &Path, shown: &[u8]) -> bool {
    let in_file = read_secret(&data_dir.join(TOKEN_FILE)).await;
    token_in_environment().into_iter().chain(in_file).any(|token| is_same(&token, shown))
}

fn write_secret(file: &Path) -> io::Result<String> {
    let secret = auth::new_secret()?;
    atomic::write(file, secret.as_bytes(), Mode::Private).map(|()| secret)
}

async fn read_secret(file: &Path) -> Option<String> {
    let text = tokio::fs::read_to_string(file).await.ok()?;
    Some(text.trim().to_owned()).filter(|secret| !secret.is_empty())
}

/// Hashes compare in constant time.
fn is_same(secret: &str, shown: &[u8]) -> bool {
    blake3::hash(secret.as_bytes()) == blake3::hash(shown)
}
