//! What a send is authorised with: which account, which secret, whose it is and who pays.

mod fetched;

use http::HeaderName;
use http::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};

use crate::issuer::Issuer;
pub use fetched::SecretSource;

/// One way to call a provider. A target has one for each key in its provider's pool.
#[derive(Debug, Clone)]
pub struct Credential {
    /// The key's id in its pool, if the config gives it one. It is safe to show.
    pub id: Option<String>,
    pub account: Account,
    pub source: CredentialSource,
    pub owner: Owner,
    pub billing: Billing,
}

/// The lasting identity behind a credential. Custody, cooldowns and affinity know only this, and never the secret, so
/// a secret that rotates does not disturb them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Account {
    /// An account that the config fixes, as its fingerprint.
    Configured(i64),
    /// The account that the caller is logged in to, which each request states.
    Caller,
}

/// Where the secret for a send comes from. The server applies it after the request has been encoded.
#[derive(Debug, Clone)]
pub enum CredentialSource {
    /// The provider needs no secret.
    None,
    /// A fixed key, sent in this header. In `Authorization` it goes as a bearer token.
    ApiKey { header: HeaderName, secret: SecretString },
    /// A secret that the server gets when it is needed, and sends in this header.
    Fetched { header: HeaderName, source: SecretSource },
    /// The caller's own request headers are forwarded, its login among them.
    Caller,
}

/// Whose credential it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// It belongs to whoever runs ferrodex. Clients never see it, and cannot fix it.
    Operator,
    /// It belongs to the client, which can act on the upstream's errors itself, for example by refreshing its login.
    Caller,
}

/// How its use is paid for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    /// By the token.
    Metered,
    /// By a subscription that is already paid for.
    Plan,
}

/// An API key as the config gives it.
#[derive(Debug, Clone)]
pub struct ApiKey {
    /// Its id in the pool. It is safe to show.
    pub id: Option<String>,
    pub value: KeyValue,
}

#[derive(Debug, Clone)]
pub enum KeyValue {
    Fixed(SecretString),
    Fetched(SecretSource),
}

impl Credential {
    /// For a provider that needs no key.
    pub(crate) fn anonymous() -> Self {
        Self {
            id: None,
            account: Account::Configured(Issuer::account_fingerprint("")),
            source: CredentialSource::None,
            owner: Owner::Operator,
            billing: Billing::Metered,
        }
    }

    /// A fixed key never rotates, so its fingerprint serves as its account. `header` is where the provider takes a key.
    pub(crate) fn api_key(key: &ApiKey, header: HeaderName) -> Self {
        let (account, source) = match key.value.clone() {
            KeyValue::Fixed(secret) => {
                (Issuer::account_fingerprint(secret.expose_secret()), CredentialSource::ApiKey { header, secret })
            }
            KeyValue::Fetched(source) => {
                let header = if source.yields_api_key() { header } else { AUTHORIZATION };
                (Issuer::account_fingerprint(&source.account()), CredentialSource::Fetched { header, source })
            }
        };
        let is_plan = matches!(key.value, KeyValue::Fetched(SecretSource::ChatGptLogin { .. }));
        let billing = if is_plan { Billing::Plan } else { Billing::Metered };
        Self { id: key.id.clone(), account: Account::Configured(account), source, owner: Owner::Operator, billing }
    }

    /// Where its secret is fetched from, if it is not fixed.
    pub fn secret_source(&self) -> Option<&SecretSource> {
        match &self.source {
            CredentialSource::Fetched { source, .. } => Some(source),
            CredentialSource::None | CredentialSource::ApiKey { .. } | CredentialSource::Caller => None,
        }
    }

    /// The login or key that the caller sent with its request.
    pub(crate) fn from_caller(billing: Billing) -> Self {
        Self { id: None, account: Account::Caller, source: CredentialSource::Caller, owner: Owner::Caller, billing }
    }

    /// The secret that ferrodex itself holds for it, if any.
    pub fn secret(&self) -> Option<&str> {
        match &self.source {
            CredentialSource::ApiKey { secret, .. } => Some(secret.expose_secret()),
            CredentialSource::None | CredentialSource::Fetched { .. } | CredentialSource::Caller => None,
        }
    }

    /// Who issues opaque values when this credential is used at `base_url` by a caller with `callers_account`.
    pub(crate) fn issuer(&self, base_url: &str, callers_account: &str) -> Issuer {
        match self.account {
            Account::Configured(fingerprint) => Issuer::with_fingerprint(base_url, fingerprint),
            Account::Caller => Issuer::new(base_url, callers_account),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_key_has_the_issuer_that_stored_ledgers_know_it_by() {
        let key = ApiKey { id: None, value: KeyValue::Fixed("sk-one".into()) };
        let issuer = |credential: Credential| credential.issuer("https://a.example/v1", "the caller");
        assert_eq!(issuer(Credential::api_key(&key, AUTHORIZATION)), Issuer::new("https://a.example/v1", "sk-one"));
        assert_eq!(issuer(Credential::anonymous()), Issuer::new("https://a.example/v1", ""));
        assert_eq!(issuer(Credential::from_caller(Billing::Plan)), Issuer::new("https://a.example/v1", "the caller"));
    }
}
