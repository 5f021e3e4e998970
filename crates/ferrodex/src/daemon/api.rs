//! The HTTP requests that commands send to a proxy on this machine.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferrodex_core::health::HealthReport;
use ferrodex_server::BasePath;
use ferrodex_store::StoreHealth;
use reqwest::{Client, Method, Response, Url, redirect};
use serde::Deserialize;
use serde_json::Value;

/// How long a proxy may take to list its models.
pub(crate) const MODELS_TIMEOUT: Duration = Duration::from_secs(15);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);
const ACTION_TIMEOUT: Duration = Duration::from_secs(90);

/// The two routes that return a [`HealthResponse`].
#[derive(Clone, Copy)]
pub(crate) enum HealthRoute {
    Healthz,
    Readyz,
}

/// The body that `/healthz` and `/readyz` return.
#[derive(Debug, Deserialize)]
pub(crate) struct HealthResponse {
    service: String,
    pub(crate) pid: u32,
    pub(crate) status: String,
    pub(crate) version: String,
    /// In seconds.
    pub(crate) uptime: f64,
    pub(crate) store: Option<StoreHealth>,
    /// The proxy includes these only for its own user and its operator.
    #[serde(default)]
    pub(crate) providers: Vec<HealthReport>,
}

/// Queries whichever ferrodex listens at `address`, from any home. Returns `None` if no ferrodex answers there.
pub(crate) async fn health(
    address: SocketAddr,
    route: HealthRoute,
    owner_token: Option<&str>,
) -> Option<HealthResponse> {
    let path = match route {
        HealthRoute::Healthz => "healthz",
        HealthRoute::Readyz => "readyz",
    };
    let base_path = BasePath { secret: owner_token.map(str::to_owned), ..BasePath::default() };
    let url = base_path.url(&format!("http://{address}"));
    let request = client().ok()?.get(format!("{url}/{path}")).timeout(HEALTH_TIMEOUT);
    let body = request.send().await.ok()?.bytes().await.ok()?;
    let health: HealthResponse = serde_json::from_slice(&body).ok()?;
    (health.service == "ferrodex").then_some(health)
}

/// Where to look for a proxy that has no record in this home.
pub(crate) fn on_loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// The message with which the proxy at `address` refuses new connections, if it has too many.
pub(crate) async fn refusal(address: SocketAddr) -> Option<String> {
    let request = client().ok()?.get(format!("http://{address}/healthz")).timeout(HEALTH_TIMEOUT);
    let body: Value = serde_json::from_slice(&request.send().await.ok()?.bytes().await.ok()?).ok()?;
    body["error"]["message"].as_str().map(str::to_owned)
}

/// Fetches the proxy's list of models. Returns `None` on any failure.
pub(crate) async fn list_models(proxy_url: &str) -> Option<Value> {
    get_json(models_url(proxy_url)?).await
}

/// The ids of the routed models in the proxy's list, which alone have a context window there.
pub(crate) fn routed_ids(model_list: &Value) -> Vec<&str> {
    let models = model_list["data"].as_array().into_iter().flatten();
    models.filter(|model| model["context_length"].is_u64()).filter_map(|model| model["id"].as_str()).collect()
}

/// Fetches the proxy's description of one model. Returns `None` on any failure.
pub(crate) async fn describe_model(proxy_url: &str, model: &str) -> Option<Value> {
    describe_model_or_say_why(proxy_url, model).await.ok()
}

/// Like [`describe_model`]. The error has the proxy's own message.
pub(crate) async fn describe_model_or_say_why(proxy_url: &str, model: &str) -> Result<Value> {
    let mut url = models_url(proxy_url).context("the proxy's URL is not valid")?;
    url.path_segments_mut().ok().context("the proxy's URL has no path")?.push(model);
    // The URL may hold the owner token, so no error names it.
    let response = client()?.get(url).timeout(MODELS_TIMEOUT).send().await.map_err(reqwest::Error::without_url);
    body_or_message(response.context("the proxy does not answer")?).await
}

async fn body_or_message(response: Response) -> Result<Value> {
    let status = response.status();
    let bytes = response.bytes().await.map_err(reqwest::Error::without_url)?;
    let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    ensure!(status.is_success(), "{}", body["error"]["message"].as_str().unwrap_or(status.as_str()));
    Ok(body)
}

/// Calls a route under `/api`. The error has the proxy's own message.
pub(super) async fn call_as_admin(proxy_url: &str, token: &str, method: Method, route: &[&str]) -> Result<Value> {
    let mut url = Url::parse(proxy_url)?;
    url.path_segments_mut().ok().context("the proxy's URL has no path")?.push("api").extend(route);
    let timeout = if method == Method::GET { HEALTH_TIMEOUT } else { ACTION_TIMEOUT };
    let response = client()?.request(method, url).bearer_auth(token).timeout(timeout).send().await;
    body_or_message(response.with_context(|| format!("the ferrodex at {proxy_url} does not answer"))?).await
}

/// An HTTP client for a proxy on this machine, which needs no outbound proxy and no certificates.
pub(crate) fn client() -> reqwest::Result<Client> {
    Client::builder().no_proxy().redirect(redirect::Policy::none()).tls_certs_only([]).build()
}

fn models_url(proxy_url: &str) -> Option<Url> {
    Url::parse(&format!("{proxy_url}/v1/models")).ok()
}

pub(crate) async fn get_json(url: Url) -> Option<Value> {
    let response = client().ok()?.get(url).timeout(MODELS_TIMEOUT).send().await.ok()?;
    let body = response.error_for_status().ok()?.bytes().await.ok()?;
    serde_json::from_slice(&body).ok()
}
