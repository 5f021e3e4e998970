//! The HTTP clients that reach upstreams. They follow no redirect and make no retry of their own, because only a turn
//! may decide where a request goes and whether it is sent again.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;
use std::{env, fmt};

use arc_swap::ArcSwap;
use bytes::Bytes;
use ferrodex_core::config::{ResolvedConfig, is_private_host};
use ferrodex_core::routing::target::Target;
use ferrodex_wire::failure::{Failure, FailureKind};
use http::Uri;
use http_body_util::{BodyExt, Limited};
use hyper_util::client::proxy::matcher::Matcher;
use jiff::Timestamp;
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, RequestBuilder, redirect, retry};
use rustls::RootCertStore;
use rustls_native_certs::load_certs_from_paths;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::host::is_loopback;
use crate::suspend::SuspendDetector;

/// For the connection alone. The wait for a reply's headers is `connectTimeoutMs`, and belongs to the sender.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Beyond this many for one worker, its oldest client is dropped with its idle connections.
const MAX_CLIENTS: usize = 32;
/// For [`read_reply`]. A larger reply is a failure.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// Clients are built at first use, since reading the system's certificates is slower than the rest of a start.
pub(crate) struct HttpClients {
    config: Arc<ArcSwap<ResolvedConfig>>,
    clients: Mutex<Vec<(ClientSettings, Client, SuspendDetector)>>,
    last_uses: Mutex<HashMap<(ThreadId, String), Instant>>,
}

/// Requests with equal settings share one client, and so its connections.
#[derive(PartialEq)]
struct ClientSettings {
    /// Each worker has connections of its own.
    worker: ThreadId,
    proxy: ProxyChoice,
    needs_certificates: bool,
    http1_only: bool,
}

#[derive(PartialEq)]
enum ProxyChoice {
    Direct,
    /// As the environment or the system's settings say.
    System,
    /// The config's `proxy`, except for the hosts in `NO_PROXY`.
    Global(String),
    /// A provider's own proxy, for every host.
    Own(String),
}

impl HttpClients {
    pub(crate) fn new(config: Arc<ArcSwap<ResolvedConfig>>) -> Self {
        Self { config, clients: Mutex::default(), last_uses: Mutex::default() }
    }

    /// When each worker last used each base URL to which it keeps a connection open.
    pub(crate) fn last_uses(&self) -> MutexGuard<'_, HashMap<(ThreadId, String), Instant>> {
        self.last_uses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn client(&self, target: &Target) -> Client {
        self.get_or_build(target.base_url.as_str(), target.proxy.as_ref(), false)
    }

    /// The same over HTTP/1.1 alone, which a WebSocket upgrade needs.
    pub(crate) fn socket_client(&self, target: &Target) -> Client {
        self.get_or_build(target.base_url.as_str(), target.proxy.as_ref(), true)
    }

    /// For a URL that belongs to no provider.
    pub(crate) fn client_for_url(&self, url: &str) -> Client {
        self.get_or_build(url, None, false)
    }

    /// For a service that hands out a provider's tokens. One that is local to this machine is never behind a proxy.
    pub(crate) fn token_client(&self, url: &str, providers_proxy: Option<&SecretString>) -> Client {
        let is_local = url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_machine_local));
        self.get_or_build(url, providers_proxy.filter(|_| !is_local), false)
    }

    fn get_or_build(&self, url: &str, own_proxy: Option<&SecretString>, http1_only: bool) -> Client {
        let proxy = ProxyChoice::for_url(&url.parse().unwrap_or_default(), own_proxy, &self.config.load());
        let needs_certificates = proxy != ProxyChoice::Direct || !url.starts_with("http://");
        let worker = thread::current().id();
        let settings = ClientSettings { worker, proxy, needs_certificates, http1_only };
        let lock = || self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let mut clients = lock();
        clients.retain(|(_, _, since_built)| !since_built.was_suspended());
        if let Some((_, client, _)) = clients.iter().find(|(built_for, ..)| *built_for == settings) {
            return client.clone();
        }
        let own: Vec<usize> = (0..clients.len()).filter(|index| clients[*index].0.worker == worker).collect();
        if own.len() == MAX_CLIENTS {
            clients.remove(own[0]);
        }
        // Building is slow, and other workers must not wait for it.
        drop(clients);
        let client = settings.build();
        lock().push((settings, client.clone(), SuspendDetector::start()));
        client
    }
}

/// The config holds secrets, so nothing is shown.
impl fmt::Debug for HttpClients {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HttpClients")
    }
}

impl ProxyChoice {
    fn for_url(url: &Uri, own_proxy: Option<&SecretString>, config: &ResolvedConfig) -> Self {
        match (own_proxy, &config.proxy) {
            (Some(own), _) => Self::Own(own.expose_secret().to_owned()),
            _ if url.host().is_some_and(is_machine_local) || is_exempt(url, &config.no_proxy) => Self::Direct,
            (None, Ok(Some(global))) => Self::Global(global.expose_secret().to_owned()),
            // Of the system's settings, only the proxy is read and not its list of exceptions.
            _ if url.host().is_some_and(is_private_host) && Matcher::from_env().intercept(url).is_none() => {
                Self::Direct
            }
            // Routing makes no target while the config's proxy cannot be used.
            (None, Ok(None) | Err(_)) => Self::System,
        }
    }
}

/// Loopback, or a cloud's metadata service.
fn is_machine_local(host: &str) -> bool {
    is_loopback(host) || host == "metadata.google.internal" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_link_local())
}

/// Whether `hosts`, written as in `NO_PROXY`, covers `url`. The matcher has no direct test for that, so it is
/// given a dummy proxy and asked whether it would use it.
fn is_exempt(url: &Uri, hosts: &[String]) -> bool {
    !hosts.is_empty() && Matcher::builder().all("http://proxy").no(hosts.join(",")).build().intercept(url).is_none()
}

impl ClientSettings {
    fn build(&self) -> Client {
        if self.needs_certificates {
            match self.builder().and_then(|builder| builder.tls_certs_merge(extra_roots()).build()) {
                Ok(client) => return client,
                Err(error) => {
                    tracing::warn!(
                        "HTTPS will fail; install the system's CA certificates, or set SSL_CERT_FILE: {error:?}"
                    );
                }
            }
        }
        let without_certificates = self.builder().and_then(|builder| builder.tls_certs_only([]).build());
        without_certificates.expect("the config checks proxy URLs, and nothing else is read")
    }

    fn builder(&self) -> reqwest::Result<ClientBuilder> {
        let builder =
            Client::builder().redirect(redirect::Policy::none()).retry(retry::never()).connect_timeout(CONNECT_TIMEOUT);
        let builder = if self.http1_only { builder.http1_only() } else { builder };
        Ok(match &self.proxy {
            ProxyChoice::Direct => builder.no_proxy(),
            ProxyChoice::System => builder,
            ProxyChoice::Global(url) => builder.proxy(Proxy::all(url)?.no_proxy(NoProxy::from_env())),
            ProxyChoice::Own(url) => builder.proxy(Proxy::all(url)?),
        })
    }
}

/// The certificates to trust beside those that the TLS library finds, so that `SSL_CERT_FILE` adds to the system's.
///
/// On Linux the library reads that file in place of the system's folders. Elsewhere it ignores the variable.
fn extra_roots() -> Vec<Certificate> {
    const SYSTEM_FOLDERS: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
    let Some(file) = env::var_os("SSL_CERT_FILE") else { return Vec::new() };
    let mut roots = load_certs_from_paths(Some(Path::new(&file)), None).certs;
    for folder in SYSTEM_FOLDERS.into_iter().filter(|_| cfg!(target_os = "linux")) {
        roots.extend(load_certs_from_paths(None, Some(Path::new(folder))).certs);
    }
    // One certificate that cannot be parsed would fail the whole client.
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    roots.iter().filter_map(|root| Certificate::from_der(root).ok()).collect()
}

/// Sends a request that is no turn, and returns the body of its reply. An error status is a failure.
pub(crate) async fn read_reply(request: RequestBuilder) -> Result<Bytes, Failure> {
    let unreachable = |error: &dyn std::error::Error| Failure::new(FailureKind::Unreachable, root_cause(error));
    let reply = request.send().await.map_err(|error| unreachable(&error.without_url()))?;
    let (head, body) = http::Response::from(reply).into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| unreachable(&*error))?.to_bytes();
    if !head.status.is_success() {
        return Err(Failure::from_http(head.status.as_u16(), &head.headers, &body, Timestamp::now()));
    }
    Ok(body)
}

/// The innermost cause of `error`. The outer ones say little, and quote the URL.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_listed_hosts_skip_the_proxy_unless_it_is_the_providers_own() {
        let file = br#"{"proxy": "http://shared:1", "noProxy": ".corp.example, 10.0.0.0/8"}"#;
        let config = ResolvedConfig::parse(file, &|_| None).unwrap();
        let proxy = |url: &str, own: Option<&str>| {
            ProxyChoice::for_url(&url.parse().unwrap(), own.map(Into::into).as_ref(), &config)
        };
        for url in ["http://localhost:1", "http://[::1]:1/v1", "https://llm.corp.example/v1", "http://10.1.2.3"] {
            assert!(proxy(url, None) == ProxyChoice::Direct, "{url}");
            assert!(proxy(url, Some("socks5://own:1")) == ProxyChoice::Own("socks5://own:1".into()), "{url}");
        }
        for url in ["https://localhost.example", "https://notcorp.example"] {
            assert!(proxy(url, None) == ProxyChoice::Global("http://shared:1".into()), "{url}");
        }
    }
}
