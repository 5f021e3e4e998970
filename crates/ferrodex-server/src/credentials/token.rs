//! A secret that a source has given, with the time at which it must be renewed.

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ferrodex_wire::json::Rope;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::aws::Signer;

/// A token is renewed this long before it expires, or halfway through its life if that is later.
const RENEW_EARLY: SignedDuration = SignedDuration::from_mins(4);
/// A request must reach the provider before its token expires.
const EXPIRE_EARLY: SignedDuration = SignedDuration::from_secs(10);
const MAX_MESSAGE_CHARS: usize = 200;

pub(super) struct Token {
    proof: Proof,
    /// Go with it in every request.
    headers: HeaderMap,
    fetched_at: Timestamp,
    /// With `None`, it is used until a provider refuses it.
    expires_at: Option<Timestamp>,
}

enum Proof {
    Key(SecretString),
    Signature(Signer),
}

/// Why a source gave no token. It holds no secret.
#[derive(Debug, Clone)]
pub(super) struct SourceError {
    pub(super) message: String,
    pub(super) is_transient: bool,
}

impl SourceError {
    pub(super) fn new(message: impl Display) -> Self {
        let message = message.to_string();
        let first_line = message.lines().next().unwrap_or_default().trim_end_matches('.');
        Self { message: first_line.chars().take(MAX_MESSAGE_CHARS).collect(), is_transient: false }
    }

    pub(super) fn transient(message: impl Display) -> Self {
        Self { is_transient: true, ..Self::new(message) }
    }
}

impl Token {
    /// With no `expires_at`, a JWT's own expiry is used.
    pub(super) fn key(secret: &str, expires_at: Option<Timestamp>) -> Result<Self, SourceError> {
        let secret = secret.trim();
        if secret.is_empty() {
            return Err(SourceError::new("it gave an empty key"));
        }
        if !secret.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            return Err(SourceError::new("it gave more than one line of plain ASCII"));
        }
        Ok(Self::new(Proof::Key(secret.into()), expires_at.or_else(|| jwt_expiry(secret))))
    }

    pub(super) fn signature(signer: Signer, expires_at: Option<Timestamp>) -> Self {
        Self::new(Proof::Signature(signer), expires_at)
    }

    fn new(proof: Proof, expires_at: Option<Timestamp>) -> Self {
        Self { proof, headers: HeaderMap::new(), fetched_at: Timestamp::now(), expires_at }
    }

    pub(super) fn with_header(mut self, name: &'static str, value: Option<&str>) -> Self {
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            self.headers.insert(name, value);
        }
        self
    }

    pub(super) fn expires_within(&self, margin: SignedDuration, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at.duration_since(now) <= margin)
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_within(EXPIRE_EARLY.min(self.life() / 4), now)
    }

    pub(super) fn should_renew(&self, now: Timestamp) -> bool {
        self.expires_within(RENEW_EARLY.min(self.life() / 2), now)
    }

    fn life(&self) -> SignedDuration {
        self.expires_at.map_or(SignedDuration::MAX, |expires_at| expires_at.duration_since(self.fetched_at))
    }

    /// What an error must not repeat.
    pub(super) fn secrets(&self) -> Vec<&str> {
        match &self.proof {
            Proof::Key(secret) => vec![secret.expose_secret()],
            Proof::Signature(signer) => signer.secrets(),
        }
    }

    pub(super) async fn add_to(
        &self,
        request: &mut reqwest::Request,
        header: &HeaderName,
        body: &Rope,
    ) -> Result<(), SourceError> {
        request.headers_mut().extend(self.headers.clone());
        match &self.proof {
            Proof::Signature(signer) => signer.sign(request, body).await,
            Proof::Key(secret) => {
                let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
                let mut value =
                    HeaderValue::try_from([scheme, secret.expose_secret()].concat()).map_err(SourceError::new)?;
                value.set_sensitive(true);
                request.headers_mut().insert(header, value);
                Ok(())
            }
        }
    }
}

fn jwt_expiry(token: &str) -> Option<Timestamp> {
    Timestamp::from_second(jwt_claims(token)?["exp"].as_i64()?).ok()
}

/// The signature is not checked. The provider does that.
pub(super) fn jwt_claims(token: &str) -> Option<Value> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&claims).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires_however_short_its_life() {
        let now = Timestamp::now();
        let at = |seconds| now + SignedDuration::from_secs(seconds);
        for (life, fresh_at, renewed_at) in [(3600, 3300, 3400), (60, 20, 40)] {
            let token = Token::key("t", Some(at(life))).unwrap();
            assert!(!token.should_renew(at(fresh_at)) && token.should_renew(at(renewed_at)));
            assert!(!token.has_expired(at(renewed_at)) && token.has_expired(at(life - 1)));
        }
    }
}
