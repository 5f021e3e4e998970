//! Who can read an opaque value.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;

/// The party that can check an opaque value: an endpoint and an account there. Each is held as a short hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issuer {
    pub endpoint: i64,
    pub account: i64,
}

impl Issuer {
    /// `account` is the ChatGPT account id or the API key. It must not be a token that rotates, because the issuer
    /// would change with it.
    pub fn new(base_url: &str, account: &str) -> Self {
        Self::with_fingerprint(base_url, Self::account_fingerprint(account))
    }

    /// The same as [`Self::new`], for an account that is known only by its [`Self::account_fingerprint`].
    pub(crate) fn with_fingerprint(base_url: &str, account: i64) -> Self {
        Self { endpoint: Digest::derive("endpoint", [base_url.trim_end_matches('/').as_bytes()]).short(), account }
    }

    pub(crate) fn account_fingerprint(account: &str) -> i64 {
        Digest::derive("account", [account.as_bytes()]).short()
    }

    /// Identifies one of several people who share this account, by the name of their client key.
    pub(crate) fn for_client_key(self, name: &str) -> Self {
        Self { account: Digest::derive("member", [&self.account.to_le_bytes(), name.as_bytes()]).short(), ..self }
    }
}
