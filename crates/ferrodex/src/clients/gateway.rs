//! A team's gateway as one of its members sees it: a URL and a key.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ferrodex_core::config::HIDDEN;
use ferrodex_core::headers::CLIENT_KEY_HEADERS;
use reqwest::header::{HeaderValue, LOCATION};
use reqwest::{Client, StatusCode, Url, redirect};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::atomic::{self, Mode};
use crate::clients::edit_record;
use crate::daemon::proxy::FETCH_TIMEOUT;
use crate::home::Home;

/// It leaves `authorization` free for the person's own login.
pub(crate) const KEY_HEADER: &str = CLIENT_KEY_HEADERS[0];
/// The rest of a longer answer is not read, which makes it no JSON.
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// What people paste along with the address.
const ROUTES: [&str; 7] =
    ["/v1", "/v1/models", "/v1/responses", "/v1/messages", "/v1/chat/completions", "/healthz", "/readyz"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Gateway {
    /// As [`address`] gives it, such as `https://gateway.example.com`.
    pub(crate) url: String,
    pub(crate) key: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClientName {
    Codex,
    Claude,
}

/// What the last `ferrodex connect` was told. The clients' journals say what it did.
#[derive(Serialize, Deserialize)]
pub(crate) struct Connection {
    #[serde(flatten)]
    pub(crate) gateway: Gateway,
    pub(crate) only: Option<ClientName>,
}

impl Connection {
    pub(crate) fn load(home: &Home) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::file(home)).ok()?).ok()
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        Ok(atomic::write(&Self::file(home), &serde_json::to_vec_pretty(self)?, Mode::Private)?)
    }

    pub(crate) fn forget(home: &Home) -> Result<()> {
        Some(Self::file(home)).filter(|file| file.exists()).map_or(Ok(()), |file| edit_record::remove(&file))
    }

    fn file(home: &Home) -> PathBuf {
        home.data_dir().join("connection.json")
    }
}

/// The gateway's URL with no route and no trailing slash. No error quotes `pasted`, which may hold a key.
pub(crate) fn address(pasted: &str, allow_http: bool) -> Result<String> {
    const NO_URL: &str = "that is not a gateway's URL; write it as https://gateway.example.com";
    let pasted = pasted.trim().trim_matches(['<', '>', '"', '\'']);
    ensure!(!pasted.starts_with("fdx_"), "that is a key; give the gateway's URL, and ferrodex asks for the key");
    let mut url = Url::parse(&if pasted.contains("://") { pasted.into() } else { format!("https://{pasted}") });
    if !pasted.contains("://") && url.as_ref().is_ok_and(is_loopback) {
        url = Url::parse(&format!("http://{pasted}"));
    }
    let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).context(NO_URL)?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none_or(str::is_empty),
        "a gateway's URL has no credential and no query; leave them out, and ferrodex asks for the key"
    );
    ensure!(
        url.scheme() == "https" || is_loopback(&url) || allow_http,
        "over http:// your key, your login and your conversations cross the network unencrypted; \
         use https://, or pass --allow-http if you trust that network"
    );
    let path = url.path().trim_end_matches('/');
    let path = ROUTES.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    Ok(url.origin().ascii_serialization() + path.trim_end_matches('/'))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Fails unless a ferrodex answers at `url`. It is sent no key.
pub(crate) async fn ensure_ferrodex(url: &str) -> Result<()> {
    let (status, body) = get(url, &["healthz"], None).await?;
    if body["service"] == "ferrodex" {
        return Ok(());
    }
    match body["error"]["message"].as_str() {
        Some(words) if status == StatusCode::FORBIDDEN => bail!("{url} refuses this request: {words}"),
        _ if status.is_server_error() => bail!("{url} is not available (HTTP {status}); try again later"),
        _ => bail!("{url} is not a ferrodex gateway, going by its /healthz (HTTP {status}); check the URL"),
    }
}

impl Gateway {
    pub(crate) fn new(url: String, key: &str) -> Result<Self> {
        let key = key.trim_start_matches('\u{feff}').trim();
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()),
            "that is not a key, which is one line of plain ASCII; copy it again, with nothing around it"
        );
        Ok(Self { url, key: key.to_owned() })
    }

    /// The models that the key may use, as OpenAI lists them. This is also the test of the key.
    pub(crate) async fn models(&self) -> Result<Value> {
        let url = &self.url;
        let (status, body) = get(url, &["v1", "models"], Some(&self.key)).await?;
        let words = body["error"]["message"].as_str().map(|words| words.replace(&self.key, HIDDEN));
        let words = words.unwrap_or_else(|| format!("HTTP {status}"));
        match status {
            StatusCode::OK if body["data"].is_array() => Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!("{url} refuses the key: {words}"),
            _ => bail!("{url} cannot check the key now, so try again later: {words}"),
        }
    }

    /// What the gateway says of one model.
    pub(crate) async fn describe(&self, model: &str) -> Option<Value> {
        let (status, body) = get(&self.url, &["v1", "models", model], Some(&self.key)).await.ok()?;
        status.is_success().then_some(body)
    }
}

/// The status of an answer, and its JSON or else null. No redirect is followed, as it would take the key along.
async fn get(base: &str, route: &[&str], key: Option<&str>) -> Result<(StatusCode, Value)> {
    let mut url = Url::parse(base)?;
    url.path_segments_mut().ok().context("the gateway's URL has no path")?.pop_if_empty().extend(route);
    let client = Client::builder().redirect(redirect::Policy::none()).timeout(FETCH_TIMEOUT);
    let mut request = if is_loopback(&url) { client.no_proxy() } else { client }.build()?.get(url);
    if let Some(key) = key {
        let mut value = HeaderValue::try_from(key)?;
        value.set_sensitive(true);
        request = request.header(KEY_HEADER, value);
    }
    let unreachable = || format!("cannot reach {base}; check the URL, and your network or VPN");
    let mut answer = request.send().await.with_context(unreachable)?;
    if let Some(location) = answer.headers().get(LOCATION).filter(|_| answer.status().is_redirection()) {
        let location = location.to_str().unwrap_or_default().split('?').next().unwrap_or_default();
        bail!("{base} redirects to {location}; give the URL at which the gateway itself answers");
    }
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = answer.chunk().await.with_context(unreachable)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((answer.status(), serde_json::from_slice(&body).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_is_taken_as_people_paste_it() {
        for (pasted, url) in [
            ("gateway.example.com", "https://gateway.example.com"),
            (" <HTTPS://Gateway.example.com:443/v1/>\n", "https://gateway.example.com"),
            ("gateway.example.com:8443/team/v1/models", "https://gateway.example.com:8443/team"),
            ("https://gateway.example.com/#usage", "https://gateway.example.com"),
            ("localhost:10100/v1", "http://localhost:10100"),
            ("[::1]:10100", "http://[::1]:10100"),
            ("https://127.0.0.1:8443//", "https://127.0.0.1:8443"),
        ] {
            assert_eq!(address(pasted, false).unwrap(), url);
        }
    }

    #[test]
    fn plain_http_beyond_loopback_needs_the_flag() {
        for url in ["http://gateway.example.com", "http://192.0.2.1:10100", "http://localhost.example.com"] {
            assert!(address(url, false).unwrap_err().to_string().contains("--allow-http"), "{url}");
            assert_eq!(address(url, true).unwrap(), url);
        }
    }

    #[test]
    fn what_is_no_url_is_refused_and_not_quoted() {
        for pasted in ["", "fdx_secret", "ftp://secret", "a secret", "https://me:secret@a.example", "a.example?secret"]
        {
            assert!(!address(pasted, true).unwrap_err().to_string().contains("secret"), "{pasted}");
        }
    }
}
