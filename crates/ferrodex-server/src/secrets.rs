//! Makes and compares secrets.

use std::path::Path;
use std::{fs, io};

use crate::atomic::{self, Mode};

/// 192 random bits, in hexadecimal.
pub fn new_secret() -> io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

/// Reads the secret in `file`. If there is none, a new one is written there, for its owner's eyes only.
pub(crate) fn persistent_secret(file: &Path) -> io::Result<String> {
    let read = || Some(fs::read_to_string(file).ok()?.trim().to_owned()).filter(|secret| !secret.is_empty());
    if let Some(secret) = read() {
        return Ok(secret);
    }
    if let Some(folder) = file.parent() {
        atomic::create_private_dir(folder)?;
    }
    // Two processes that start at once must not each write a secret.
    let lock = fs::File::create(file.with_extension("lock"))?;
    lock.lock()?;
    if let Some(secret) = read() {
        return Ok(secret);
    }
    let secret = new_secret()?;
    atomic::write(file, secret.as_bytes(), Mode::Private)?;
    Ok(secret)
}

/// Compares in constant time, which is how BLAKE3 hashes compare.
pub(crate) fn secrets_match(secret: &str, presented: &[u8]) -> bool {
    blake3::hash(secret.as_bytes()) == blake3::hash(presented)
}
