//! The HTTP clients that reach upstreams: which proxy, which certificates, and never a redirect or a hidden resend.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use ferrodex_core::config::ResolvedConfig;
use ferrodex_core::routing::target::Target;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, redirect, retry};
use secrecy::{ExposeSecret, SecretString};

use crate::listener::guard::is_loopback;

/// For the connection alone. The wait for a reply's headers is `connectTimeoutMs`, and belongs to the sender.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Past this many, the oldest client goes, and its idle connections with it.
const MAX_CLIENTS: usize = 32;

/// Clients are built at first use, since reading the system's certificates is slower than the rest of a start.
pub(crate) struct HttpClients {
    config: Arc<ArcSwap<ResolvedConfig>>,
    clients: Mutex<Vec<(Policy, Client)>>,
}

/// All that tells one client from another.
#[derive(PartialEq)]
struct Policy {
    way: Way,
    is_tls: bool,
    http1_only: bool,
}

#[derive(PartialEq)]
enum Way {
    Direct,
    /// As the environment or the system's settings say.
    System,
    /// The config's proxy, but for the hosts in `NO_PROXY`.
    Shared(String),
    /// A provider's own proxy, for every host.
    Own(String),
}

impl HttpClients {
    pub(crate) fn new(config: Arc<ArcSwap<ResolvedConfig>>) -> Self {
        Self { config, clients: Mutex::default() }
    }

    pub(crate) fn client(&self, target: &Target) -> Client {
        self.find(target.base_url.as_str(), target.proxy.as_ref(), false)
    }

    /// The same over HTTP/1.1 alone, which a WebSocket upgrade needs.
    pub(crate) fn socket_client(&self, target: &Target) -> Client {
        self.find(target.base_url.as_str(), target.proxy.as_ref(), true)
    }

    /// For a URL that belongs to no provider.
    pub(crate) fn client_for_url(&self, url: &str) -> Client {
        self.find(url, None, false)
    }

    fn find(&self, url: &str, own_proxy: Option<&SecretString>, http1_only: bool) -> Client {
        let way = Way::to(&url.parse().unwrap_or_default(), own_proxy, &self.config.load());
        let is_tls = way != Way::Direct || !url.starts_with("http://");
        let policy = Policy { way, is_tls, http1_only };
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = clients.iter().find(|(built_for, _)| *built_for == policy) {
            return client.clone();
        }
        if clients.len() == MAX_CLIENTS {
            clients.remove(0);
        }
        let client = policy.build();
        clients.push((policy, client.clone()));
        client
    }
}

impl Way {
    fn to(url: &Uri, own_proxy: Option<&SecretString>, config: &ResolvedConfig) -> Self {
        match (own_proxy, &config.proxy) {
            (Some(own), _) => Self::Own(own.expose_secret().to_owned()),
            _ if url.host().is_some_and(is_loopback) || is_exempt(url, &config.no_proxy) => Self::Direct,
            (None, Some(shared)) => Self::Shared(shared.expose_secret().to_owned()),
            (None, None) => Self::System,
        }
    }
}

/// Whether `hosts`, written as in `NO_PROXY`, covers `url`. The matcher tells only by not choosing a proxy.
fn is_exempt(url: &Uri, hosts: &[String]) -> bool {
    !hosts.is_empty() && Matcher::builder().all("http://proxy").no(hosts.join(",")).build().intercept(url).is_none()
}

impl Policy {
    fn build(&self) -> Client {
        let trusting = self.is_tls.then(|| self.builder().and_then(ClientBuilder::build)).transpose();
        let trusting = trusting.unwrap_or_else(|error| {
            tracing::warn!("HTTPS will fail; install the system's CA certificates, or set SSL_CERT_FILE: {error:?}");
            None
        });
        trusting.unwrap_or_else(|| {
            let plain = self.builder().and_then(|builder| builder.tls_certs_only([]).build());
            plain.expect("the config checks proxy URLs, and nothing else is read")
        })
    }

    fn builder(&self) -> reqwest::Result<ClientBuilder> {
        let builder =
            Client::builder().redirect(redirect::Policy::none()).retry(retry::never()).connect_timeout(CONNECT_TIMEOUT);
        let builder = if self.http1_only { builder.http1_only() } else { builder };
        Ok(match &self.way {
            Way::Direct => builder.no_proxy(),
            Way::System => builder,
            Way::Shared(url) => builder.proxy(Proxy::all(url)?.no_proxy(NoProxy::from_env())),
            Way::Own(url) => builder.proxy(Proxy::all(url)?),
        })
    }
}

/// The outer causes say little, and quote the URL.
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
        let way = |url: &str, own: Option<&str>| Way::to(&url.parse().unwrap(), own.map(Into::into).as_ref(), &config);
        for url in ["http://localhost:1", "http://[::1]:1/v1", "https://llm.corp.example/v1", "http://10.1.2.3"] {
            assert!(way(url, None) == Way::Direct, "{url}");
            assert!(way(url, Some("socks5://own:1")) == Way::Own("socks5://own:1".into()), "{url}");
        }
        for url in ["https://localhost.example", "https://notcorp.example"] {
            assert!(way(url, None) == Way::Shared("http://shared:1".into()), "{url}");
        }
    }
}
