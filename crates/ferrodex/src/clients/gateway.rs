//! A team's gateway as a user sees it: a ferrodex on another machine, reached with a URL and a client key.

pub(crate) mod connection;

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::config::HIDDEN;
use ferrodex_core::headers::CLIENT_KEY_HEADERS;
use reqwest::header::{HeaderValue, LOCATION};
use reqwest::{Client, StatusCode, Url, redirect};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::daemon::api::MODELS_TIMEOUT;

/// The header that carries the client key, which leaves `authorization` free for the user's own login.
pub(crate) const KEY_HEADER: &str = CLIENT_KEY_HEADERS[0];
/// A longer body is cut off, and then fails to parse as JSON.
const MAX_BODY_BYTES: usize = 16 << 20;
/// Routes that users paste as a part of the gateway's URL, and that are removed from it.
const PASTED_ROUTES: [&str; 7] =
    ["/v1", "/v1/models", "/v1/responses", "/v1/messages", "/v1/chat/completions", "/healthz", "/readyz"];

/// A gateway's URL, with the user's key for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Gateway {
    /// As [`normalize_url`] returns it, such as `https://gateway.example.com`.
    pub(crate) url: String,
    pub(crate) key: String,
    /// The environment variable from which the clients read the key, if it must not be written to their files.
    #[serde(rename = "keyVariable", default, skip_serializing_if = "Option::is_none")]
    pub(crate) key_variable: Option<String>,
}

/// Whether an `http://` URL is accepted for a host other than this machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PlainHttp {
    LoopbackOnly,
    AnyHost,
}

/// Turns what the user pasted into the gateway's URL, with a scheme and with no route or trailing slash.
///
/// No error quotes `pasted`, because it may hold a key.
pub(crate) fn normalize_url(pasted: &str, plain_http: PlainHttp) -> Result<String> {
    let pasted = pasted.trim().trim_matches(['<', '>', '"', '\'']);
    ensure!(!pasted.starts_with("fdx_"), "that is a key; give the gateway's URL, and ferrodex asks for the key");
    let url = parse_with_default_scheme(pasted)
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("that is not a gateway's URL; write it as https://gateway.example.com")?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none_or(str::is_empty),
        "a gateway's URL has no credential and no query; leave them out, and ferrodex asks for the key"
    );
    ensure!(
        url.scheme() == "https" || is_loopback(&url) || plain_http == PlainHttp::AnyHost,
        "over http:// your key, your login and your conversations cross the network unencrypted; \
         use https://, or pass --allow-http if you trust that network"
    );
    let path = url.path().trim_end_matches('/');
    let path = PASTED_ROUTES.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    Ok(url.origin().ascii_serialization() + path.trim_end_matches('/'))
}

/// A URL with no scheme gets `http` if it names this machine, and `https` otherwise.
fn parse_with_default_scheme(text: &str) -> Option<Url> {
    if text.contains("://") {
        return Url::parse(text).ok();
    }
    let https = Url::parse(&format!("https://{text}")).ok()?;
    if is_loopback(&https) { Url::parse(&format!("http://{text}")).ok() } else { Some(https) }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Fails unless a ferrodex answers at `url`. The request carries no key, since the URL may be mistyped.
pub(crate) async fn ensure_ferrodex(url: &str) -> Result<()> {
    let (status, body) = get(url, &["healthz"], None).await?;
    if body["service"] == "ferrodex" {
        return Ok(());
    }
    match body["error"]["message"].as_str() {
        Some(message) if status == StatusCode::FORBIDDEN => bail!("{url} refuses this request: {message}"),
        _ if status.is_server_error() => bail!("{url} is not available (HTTP {status}); try again later"),
        _ => bail!("{url} is not a ferrodex gateway, judging by its /healthz (HTTP {status}); check the URL"),
    }
}

impl Gateway {
    pub(crate) fn new(url: String, key: &str) -> Result<Self> {
        let key = key.trim_start_matches('\u{feff}').trim();
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()),
            "that is not a key, which is one line of plain ASCII; copy it again, with nothing around it"
        );
        Ok(Self { url, key: key.to_owned(), key_variable: None })
    }

    /// Fetches the models that the key may use, in OpenAI's list format. This also tests the key.
    pub(crate) async fn list_models(&self) -> Result<Value> {
        let url = &self.url;
        let (status, body) = get(url, &["v1", "models"], Some(&self.key)).await?;
        let message = body["error"]["message"].as_str().map(|message| message.replace(&self.key, HIDDEN));
        let message = message.unwrap_or_else(|| format!("HTTP {status}"));
        match status {
            StatusCode::OK if body["data"].is_array() => Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!("{url} refuses the key: {message}"),
            _ => bail!("{url} cannot check the key now, so try again later: {message}"),
        }
    }

    /// Fetches the list in Codex's own format, for a Codex of this version.
    pub(crate) async fn list_codex_models(&self, version: &str) -> Result<Value> {
        let (status, body) =
            get_with_query(&self.url, &["v1", "models"], Some(("client_version", version)), Some(&self.key)).await?;
        ensure!(status.is_success(), "{} answered HTTP {status}", self.url);
        Ok(body)
    }

    /// Fetches the gateway's description of one model. Returns `None` on any failure.
    pub(crate) async fn describe_model(&self, model: &str) -> Option<Value> {
        let (status, body) = get(&self.url, &["v1", "models", model], Some(&self.key)).await.ok()?;
        status.is_success().then_some(body)
    }
}

/// Returns the status and the body, which is null if it is not JSON.
///
/// Redirects are not followed, because that would send the key to another address.
async fn get(base: &str, route: &[&str], key: Option<&str>) -> Result<(StatusCode, Value)> {
    get_with_query(base, route, None, key).await
}

async fn get_with_query(
    base: &str,
    route: &[&str],
    query: Option<(&str, &str)>,
    key: Option<&str>,
) -> Result<(StatusCode, Value)> {
    let mut url = Url::parse(base)?;
    if let Some((name, value)) = query {
        url.query_pairs_mut().append_pair(name, value);
    }
    url.path_segments_mut().ok().context("the gateway's URL has no path")?.pop_if_empty().extend(route);
    let mut client = Client::builder().redirect(redirect::Policy::none()).timeout(MODELS_TIMEOUT);
    if is_loopback(&url) {
        client = client.no_proxy();
    }
    let mut request = client.build()?.get(url);
    if let Some(key) = key {
        let mut value = HeaderValue::try_from(key)?;
        value.set_sensitive(true);
        request = request.header(KEY_HEADER, value);
    }
    let unreachable = || format!("cannot reach {base}; check the URL, and your network or VPN");
    let mut response = request.send().await.with_context(unreachable)?;
    if response.status().is_redirection()
        && let Some(location) = response.headers().get(LOCATION)
    {
        // The query is left out of the message, because it may hold a secret.
        let location = location.to_str().unwrap_or_default().split('?').next().unwrap_or_default();
        bail!("{base} redirects to {location}; give the URL at which the gateway itself answers");
    }
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await.with_context(unreachable)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_url_is_normalized() {
        for (pasted, url) in [
            ("gateway.example.com", "https://gateway.example.com"),
            (" <HTTPS://Gateway.example.com:443/v1/>\n", "https://gateway.example.com"),
            ("gateway.example.com:8443/team/v1/models", "https://gateway.example.com:8443/team"),
            ("https://gateway.example.com/#usage", "https://gateway.example.com"),
            ("localhost:10100/v1", "http://localhost:10100"),
            ("[::1]:10100", "http://[::1]:10100"),
            ("https://127.0.0.1:8443//", "https://127.0.0.1:8443"),
        ] {
            assert_eq!(normalize_url(pasted, PlainHttp::LoopbackOnly).unwrap(), url);
        }
    }

    #[test]
    fn plain_http_beyond_loopback_needs_the_flag() {
        for url in ["http://gateway.example.com", "http://192.0.2.1:10100", "http://localhost.example.com"] {
            assert!(
                normalize_url(url, PlainHttp::LoopbackOnly).unwrap_err().to_string().contains("--allow-http"),
                "{url}"
            );
            assert_eq!(normalize_url(url, PlainHttp::AnyHost).unwrap(), url);
        }
    }

    #[test]
    fn invalid_url_is_refused_without_being_quoted() {
        for pasted in ["", "fdx_secret", "ftp://secret", "a secret", "https://me:secret@a.example", "a.example?secret"]
        {
            assert!(!normalize_url(pasted, PlainHttp::AnyHost).unwrap_err().to_string().contains("secret"), "{pasted}");
        }
    }
}
