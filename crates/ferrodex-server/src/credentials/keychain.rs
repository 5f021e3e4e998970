//! Keys in the OS keychain: the Secret Service, the macOS Keychain or the Windows Credential Manager.

#[cfg(target_os = "macos")]
use apple_native_keyring_store::keychain::Store;
#[cfg(all(unix, not(target_os = "macos")))]
use dbus_secret_service_keyring_store::Store;
use keyring_core::Error;
use keyring_core::api::CredentialStoreApi;
use tokio::task::spawn_blocking;
#[cfg(windows)]
use windows_native_keyring_store::Store;

use super::token::{SourceError, Token};

const SERVICE: &str = "ferrodex";
/// An imported config refers to the items that OpenCodex stored.
const OPENCODEX_SERVICE: &str = "opencodex.provider-api-key.v1";

pub(super) async fn token(name: &str) -> Result<Token, SourceError> {
    let name = name.to_owned();
    let read = move || {
        // This connects anew each time, because the keychain may start after the proxy does, or restart.
        let store = Store::new()?;
        match store.build(SERVICE, &name, None)?.get_password() {
            Err(Error::NoEntry) => store.build(OPENCODEX_SERVICE, &name, None)?.get_password(),
            outcome => outcome,
        }
    };
    let key = spawn_blocking(read).await.map_err(SourceError::new)?.map_err(|error| SourceError::new(cause(&error)))?;
    Token::key(&key, None)
}

/// Stores `key` as the item `name`, in place of any that is there. The error says why it could not.
pub async fn store_in_keychain(name: &str, key: &str) -> Result<(), String> {
    let (name, key) = (name.to_owned(), key.to_owned());
    let stored = spawn_blocking(move || Store::new()?.build(SERVICE, &name, None)?.set_password(&key)).await;
    stored.map_err(|error| error.to_string())?.map_err(|error| cause(&error))
}

fn cause(error: &Error) -> String {
    match error {
        Error::NoEntry => "the keychain has no such item".to_owned(),
        other => other.to_string(),
    }
}
