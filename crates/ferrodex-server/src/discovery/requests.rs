//! The requests of discovery, each bounded in time and size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::catalog::listing::ModelListPage;
use ferrodex_core::catalog::{Models, published};
use ferrodex_core::credential::Credential;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::Rope;
use http::{HeaderMap, HeaderValue, Method, header};
use reqwest::{Request, RequestBuilder};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use url::Url;

use super::Discovery;
use crate::http_clients::{HttpClients, read_reply};

/// For one request. No further page of a list is asked for after it either.
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);
/// Past either, the rest of a list is left out. Its models can still be called.
const MAX_PAGES: usize = 50;
const MAX_MODELS: usize = 2000;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("ferrodex/", env!("CARGO_PKG_VERSION")));

impl Discovery {
    /// The list at the first of `urls` that has one, or for Bedrock at all of them. With no URL, this only tests that
    /// the key can be fetched.
    pub(super) async fn list(&self, target: &Target, key: &Credential, urls: &[String]) -> Result<Models, Failure> {
        if urls.is_empty() {
            let mut request = Request::new(Method::GET, target.base_url.join("/"));
            return self
                .credentials
                .authorize(&mut request, &Rope::default(), target, key)
                .await
                .map(|_| Models::new());
        }
        let mut outcome: Result<Models, Failure> = Err(not_a_list());
        for url in urls.iter().filter_map(|url| Url::parse(url).ok()) {
            match (&mut outcome, self.pages(target, key, &url).await) {
                (Ok(models), more) => models.extend(more.unwrap_or_default()),
                (Err(_), first) => outcome = first,
            }
            let is_stalled = outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Stalled);
            if is_stalled || (outcome.is_ok() && target.protocol != UpstreamProtocol::Converse) {
                break;
            }
        }
        outcome.map_err(|mut failure| {
            if failure.message.trim_start().starts_with('<') {
                let status = failure.status.unwrap_or_default();
                failure.message =
                    format!("the server answered with a web page (HTTP {status}), and not a list of models");
            }
            failure
        })
    }

    async fn pages(&self, target: &Target, key: &Credential, url: &Url) -> Result<Models, Failure> {
        let mut models = Models::new();
        // The query parameter that asks for the next page.
        let mut cursor: Option<(&str, String)> = None;
        let started = Instant::now();
        for _ in 0..MAX_PAGES {
            let mut url = url.clone();
            if let Some((name, value)) = &cursor {
                url.query_pairs_mut().append_pair(name, value);
            }
            let page =
                ModelListPage::read(&self.get(target, key, url).await?, target.protocol).ok_or_else(not_a_list)?;
            models.extend(page.models.into_iter().take(MAX_MODELS - models.len()));
            let is_enough = models.len() == MAX_MODELS || started.elapsed() > FETCH_TIMEOUT;
            if page.next.is_none() || page.next == cursor || is_enough {
                break;
            }
            cursor = page.next;
        }
        Ok(models)
    }

    /// The body of the reply to a `GET` of `url`, a route of the target's provider.
    pub(super) async fn get(&self, target: &Target, key: &Credential, url: Url) -> Result<Bytes, Failure> {
        let mut request = Request::new(Method::GET, url);
        let headers = request.headers_mut();
        *headers = target.headers_for(key, &HeaderMap::new());
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        if target.protocol == UpstreamProtocol::Anthropic {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        }
        let token = self.credentials.authorize(&mut request, &Rope::default(), target, key).await?;
        with_timeout(read_reply(RequestBuilder::from_parts(self.clients.client(target), request))).await.map_err(
            |mut failure| {
                // Some providers quote the key that they refuse.
                failure.redact(target.secrets(key));
                if let Some(token) = token {
                    token.on_failure(&mut failure);
                }
                failure
            },
        )
    }
}

pub(super) async fn published(
    clients: &HttpClients,
    url: &str,
    ids: BTreeSet<&'static str>,
) -> Result<BTreeMap<String, Models>, Failure> {
    let body =
        with_timeout(read_reply(clients.client_for_url(url).get(url).header(header::USER_AGENT, USER_AGENT))).await?;
    tokio::task::spawn_blocking(move || published::read(&body, &ids)).await.ok().flatten().ok_or_else(not_a_list)
}

/// Calls a local server's own API, which lies beside `/v1`. Returns `None` if the call fails in any way.
pub(super) async fn server_api(
    clients: &HttpClients,
    target: &Target,
    path: &str,
    body: Option<Value>,
) -> Option<Value> {
    let root = target.base_url.as_str().trim_end_matches("/v1");
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = clients.client(target).request(method, format!("{root}{path}"));
    request = request.headers(target.headers_for(target.first_credential(), &HeaderMap::new()));
    if let Some(body) = body {
        request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
    }
    serde_json::from_slice(&with_timeout(read_reply(request)).await.ok()?).ok()
}

pub(crate) async fn with_timeout<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let timed_out =
        |_| Failure::new(FailureKind::Stalled, format!("no answer within {} seconds", FETCH_TIMEOUT.as_secs()));
    timeout(FETCH_TIMEOUT, work).await.map_err(timed_out)?
}

pub(crate) fn not_a_list() -> Failure {
    Failure::new(FailureKind::Invalid, "the reply is not a list of models")
}
