//! The requests by which Google and Microsoft hand out access tokens.

use ferrodex_core::config::is_private_host;
use ferrodex_wire::failure::Failure;
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::Network;
use super::token::{SourceError, Token};
use crate::http_clients::read_reply;

/// The address of a cloud's metadata service, from one of its own machines.
pub(super) const METADATA_HOST: &str = "169.254.169.254";

impl Network {
    pub(super) fn client(&self, url: &str) -> Client {
        self.clients.token_client(url, self.proxy.as_ref())
    }

    pub(super) fn get(&self, url: &str) -> RequestBuilder {
        self.client(url).get(url)
    }

    /// Posts `fields`, which hold a secret, in exchange for a token.
    pub(super) async fn exchange(&self, url: &str, fields: &[(&str, &str)]) -> Result<Token, SourceError> {
        let is_safe = |url: Url| url.scheme() == "https" || url.host_str().is_some_and(is_private_host);
        if !Url::parse(url).is_ok_and(is_safe) {
            return Err(SourceError::new("the address of its token service is not an https:// URL"));
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = self.client(url).post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        let secrets = fields.iter().filter(|(name, _)| !matches!(*name, "grant_type" | "scope" | "client_id"));
        request_token(request, &secrets.map(|(_, value)| *value).collect::<Vec<_>>()).await
    }
}

/// Sends a request that holds `secrets`, and reads the token in its reply.
pub(super) async fn request_token(request: RequestBuilder, secrets: &[&str]) -> Result<Token, SourceError> {
    let refused = |mut failure: Failure| {
        failure.redact(secrets.iter().copied());
        let message = format!("its token service failed: {}", failure.message);
        if failure.kind.is_transient() { SourceError::transient(message) } else { SourceError::new(message) }
    };
    read_token(&read_reply(request).await.map_err(refused)?)
}

/// Reads a token service's reply, or the Azure CLI's.
pub(super) fn read_token(reply: &[u8]) -> Result<Token, SourceError> {
    let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
    let token = reply["access_token"].as_str().or(reply["accessToken"].as_str());
    let token = token.ok_or_else(|| SourceError::new("its answer held no token"))?;
    // Azure writes these numbers as strings in some replies.
    let number = |key: &str| reply[key].as_i64().or_else(|| reply[key].as_str()?.parse().ok());
    let after = |seconds| Timestamp::now().checked_add(SignedDuration::from_secs(seconds)).ok();
    let expires_at =
        number("expires_in").and_then(after).or_else(|| Timestamp::from_second(number("expires_on")?).ok());
    Token::key(token, expires_at)
}

/// The value of an environment variable, unless it is unset or blank.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
