//! Makes and compares secrets.

/// 192 random bits, in hexadecimal.
pub fn new_secret() -> std::io::Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(hex::encode(bytes))
}

/// Compares in constant time, which is how BLAKE3 hashes compare.
pub(crate) fn secrets_match(secret: &str, presented: &[u8]) -> bool {
    blake3::hash(secret.as_bytes()) == blake3::hash(presented)
}
