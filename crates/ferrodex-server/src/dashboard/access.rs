//! The admin token, and how a browser comes by it.
//!
//! The token is a file that only its owner can read. Other users can see a browser's command line, so the link that
//! `ferrodex dashboard` opens holds a ticket instead, which buys the token once and only for a short while.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::atomic::{self, Mode};
use crate::guard;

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

/// Spends the ticket, and returns the admin token.
pub(super) async fn redeem(data_dir: &Path, ticket: &str) -> Option<String> {
    let file = data_dir.join(TICKET_FILE);
    let age = tokio::fs::metadata(&file).await.ok()?.modified().ok()?.elapsed().unwrap_or_default();
    read_secret(&file).await.filter(|issued| age < TICKET_LIFE && is_same(issued, ticket.as_bytes()))?;
    // Of two that race, only one can remove it.
    tokio::fs::remove_file(&file).await.ok()?;
    read_secret(&data_dir.join(TOKEN_FILE)).await
}

/// The file is read each time, so that deleting it signs every browser out.
pub(super) async fn is_admin(data_dir: &Path, headers: &HeaderMap) -> bool {
    let Some(shown) = headers.get(AUTHORIZATION).map(guard::token) else { return false };
    read_secret(&data_dir.join(TOKEN_FILE)).await.is_some_and(|token| is_same(&token, shown))
}

fn write_secret(file: &Path) -> io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    let secret: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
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
