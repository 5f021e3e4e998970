//! The requests of discovery, each bounded in time and size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ferrodex_core::catalog::listing::ModelListPage;
use ferrodex_core::catalog::{Models, published};
use ferrodex_core::config::HIDDEN;
use ferrodex_core::credential::Credential;
use ferrodex_core::routing::target::Target;
use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{Failure, FailureKind};
use http::{HeaderMap, HeaderValue, header};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use reqwest::RequestBuilder;
use tokio::time::timeout;
use url::Url;

use crate::upstream::clients::{HttpClients, root_cause};

/// For a whole list, with all its pages.
const PATIENCE: Duration = Duration::from_secs(15);
/// A larger reply is a failure.
const MAX_BYTES: usize = 32 << 20;
/// Past either, the rest of a list is left out. Its models can still be called.
const MAX_PAGES: usize = 50;
const MAX_MODELS: usize = 2000;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("ferrodex/", env!("CARGO_PKG_VERSION")));

/// The list at the first of `urls` that has one.
pub(super) async fn list(
    outbound: &HttpClients,
    target: &Target,
    key: &Credential,
    urls: &[String],
) -> Result<Models, Failure> {
    let mut headers = target.headers_for(key, &HeaderMap::new());
    headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
    if target.protocol == UpstreamProtocol::Anthropic {
        headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
    }
    let client = outbound.client(target);
    let first = async {
        let mut outcome = Err(no_list());
        for url in urls.iter().filter_map(|url| Url::parse(url).ok()) {
            outcome = pages(&client, &url, &headers, target.protocol).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    };
    in_time(first).await.map_err(|mut fault| {
        // Some providers quote the key that they refuse.
        let secrets = key.secret().into_iter();
        for secret in secrets.chain(target.headers.values().filter_map(|value| value.to_str().ok())) {
            fault.message = if secret.len() < 8 { fault.message } else { fault.message.replace(secret, HIDDEN) };
        }
        fault
    })
}

async fn pages(
    client: &reqwest::Client,
    url: &Url,
    headers: &HeaderMap,
    protocol: UpstreamProtocol,
) -> Result<Models, Failure> {
    let (mut models, mut cursor) = (Models::new(), None::<(&str, String)>);
    for _ in 0..MAX_PAGES {
        let mut url = url.clone();
        if let Some((name, value)) = &cursor {
            url.query_pairs_mut().append_pair(name, value);
        }
        let page =
            ModelListPage::read(&get(client.get(url).headers(headers.clone())).await?, protocol).ok_or_else(no_list)?;
        models.extend(page.models.into_iter().take(MAX_MODELS - models.len()));
        if page.next.is_none() || page.next == cursor || models.len() == MAX_MODELS {
            break;
        }
        cursor = page.next;
    }
    Ok(models)
}

pub(super) async fn published(
    outbound: &HttpClients,
    url: &str,
    ids: BTreeSet<&'static str>,
) -> Result<BTreeMap<String, Models>, Failure> {
    let body = in_time(get(outbound.client_for_url(url).get(url).header(header::USER_AGENT, USER_AGENT))).await?;
    tokio::task::spawn_blocking(move || published::read(&body, &ids)).await.ok().flatten().ok_or_else(no_list)
}

pub(crate) async fn get(request: RequestBuilder) -> Result<Bytes, Failure> {
    let unreached = |error: &dyn std::error::Error| Failure::new(FailureKind::Unreachable, root_cause(error));
    let reply = request.send().await.map_err(|error| unreached(&error.without_url()))?;
    let (head, body) = http::Response::from(reply).into_parts();
    let body = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| unreached(&*error))?.to_bytes();
    match head.status.is_success() {
        true => Ok(body),
        false => Err(Failure::from_http(head.status.as_u16(), &head.headers, &body, Timestamp::now())),
    }
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let silent = |_| Failure::new(FailureKind::Stalled, format!("no answer within {} seconds", PATIENCE.as_secs()));
    timeout(PATIENCE, work).await.map_err(silent)?
}

pub(crate) fn no_list() -> Failure {
    Failure::new(FailureKind::Invalid, "the reply is not a list of models")
}
