//! Keys in the OS keychain: the Secret Service, the macOS Keychain or the Windows Credential Manager.

use keyring::{Entry, Error};
use tokio::task::spawn_blocking;

use super::token::{SourceError, Token};

const SERVICE: &str = "ferrodex";
/// An imported config refers to the items that OpenCodex stored.
const OPENCODEX_SERVICE: &str = "opencodex.provider-api-key.v1";

pub(super) async fn token(name: &str) -> Result<Token, SourceError> {
    let name = name.to_owned();
    let read = move || match Entry::new(SERVICE, &name)?.get_password() {
        Err(Error::NoEntry) => Entry::new(OPENCODEX_SERVICE, &name)?.get_password(),
        outcome => outcome,
    };
    let key = spawn_blocking(read).await.map_err(SourceError::new)?.map_err(|error| SourceError::new(cause(&error)))?;
    Token::key(&key, None)
}

/// Stores `key` as the item `name`, in place of any that is there. The error says why it could not.
pub async fn store_in_keychain(name: &str, key: &str) -> Result<(), String> {
    let (name, key) = (name.to_owned(), key.to_owned());
    let stored = spawn_blocking(move || Entry::new(SERVICE, &name)?.set_password(&key)).await;
    stored.map_err(|error| error.to_string())?.map_err(|error| cause(&error))
}

fn cause(error: &Error) -> String {
    match error {
        Error::NoEntry => "the keychain has no such item".to_owned(),
        Error::NoDefaultStore => "no keychain was running when ferrodex first looked".to_owned(),
        other => other.to_string(),
    }
}
