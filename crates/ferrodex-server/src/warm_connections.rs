//! Opens a connection to a provider before a turn needs it, and keeps one open while the provider is in use.
//!
//! A new connection costs a turn two round trips. No request is sent to open one or to keep it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrodex_core::routing::target::Target;
use ferrodex_core::routing::{self, Caller};
use ferrodex_store::log::LogFilter;
use http::{Method, Version, header};
use jiff::Timestamp;
use reqwest::Client;
use tokio::time::{Instant, sleep};
use url::Url;

use crate::host::is_loopback;
use crate::state::State;

/// How often a connection that the provider has closed is replaced.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);
/// A provider counts as in use for this long after a turn.
const IN_USE_FOR: Duration = Duration::from_mins(15);
/// The most connections that are kept open. Any others close once they are idle.
const MAX_KEPT: usize = 1024;
/// Which of the log's requests show the providers that a starting client is likely to use.
const RECENT_REQUESTS: u32 = 10;
const RECENT_AGE: Duration = Duration::from_hours(7 * 24);

/// Connects to the providers of the user's latest requests. Call it when a client starts.
pub(crate) async fn connect_to_recent(state: Arc<State>) {
    let Ok(mut database) = state.store.database().await else { return };
    let filter = LogFilter { since: Some(Timestamp::now() - RECENT_AGE), ..LogFilter::default() };
    let rows = database.requests(&filter, RECENT_REQUESTS).await.unwrap_or_default();
    let mut names: Vec<String> = rows.into_iter().filter_map(|row| row.record.provider).collect();
    names.sort();
    names.dedup();
    let config = state.config.load();
    for provider in names.iter().filter_map(|name| config.provider(name)) {
        // The native route has a WebSocket of its own, which Codex opens as it starts.
        if let Some(target) = routing::endpoint(&config, provider, &Caller::default()).ok().filter(Target::is_routed) {
            connect(&state, Arc::new(target));
        }
    }
}

/// Connects to `target` now unless a connection is idle, and then keeps one open.
pub(crate) fn connect(state: &Arc<State>, target: Arc<Target>) {
    if is_slow_to_connect(&target) {
        tokio::spawn(open_connection(state.clients.client(&target), target.base_url.join("")));
        keep_open(state, &target);
    }
}

/// Keeps a connection to `target` open until it is no longer in use, or the config changes.
pub(crate) fn keep_open(state: &Arc<State>, target: &Arc<Target>) {
    if !is_slow_to_connect(target) {
        return;
    }
    let key = (thread::current().id(), target.base_url.as_str().to_owned());
    let mut last_uses = state.clients.last_uses();
    let has_room = last_uses.len() < MAX_KEPT || last_uses.contains_key(&key);
    if !has_room || last_uses.insert(key.clone(), Instant::now()).is_some() {
        return;
    }
    let (state, target, config) = (Arc::clone(state), Arc::clone(target), state.config.load_full());
    tokio::spawn(async move {
        loop {
            sleep(CHECK_INTERVAL).await;
            let is_in_use = state.clients.last_uses().get(&key).is_some_and(|used| used.elapsed() < IN_USE_FOR);
            if !is_in_use || !Arc::ptr_eq(&config, &state.config.load()) {
                break;
            }
            open_connection(state.clients.client(&target), target.base_url.join("")).await;
        }
        state.clients.last_uses().remove(&key);
    });
}

/// A local server takes no time to connect to, and an idle connection can block one that has a single thread.
fn is_slow_to_connect(target: &Target) -> bool {
    let plain_host = target.base_url.as_str().strip_prefix("http://").and_then(|rest| rest.split('/').next());
    !plain_host.is_some_and(is_loopback)
}

/// Leaves a connection to the host of `url` in the pool of `client`, and restarts its idle timeout.
///
/// The HTTP client has no call for this. So it is given a request that it refuses once it has a connection, before it
/// writes anything: an HTTP/1 connection cannot carry an HTTP/2 request, and HTTP/2 allows no `CONNECT` with a body.
async fn open_connection(client: Client, url: Url) {
    let _ =
        client.request(Method::CONNECT, url).version(Version::HTTP_2).header(header::CONTENT_LENGTH, 1).send().await;
}

#[cfg(test)]
mod tests {
    use reqwest::ClientBuilder;
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// Opens a connection twice, then sends a `DELETE`. Returns the server's end of the first connection.
    async fn first_connection(builder: ClientBuilder) -> TcpStream {
        #[expect(deprecated, reason = "it is the provider that the binary installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
        let client = builder.no_proxy().tls_certs_only([]).timeout(Duration::from_secs(30)).build().unwrap();
        open_connection(client.clone(), url.clone()).await;
        let (connection, _) = listener.accept().await.unwrap();
        open_connection(client.clone(), url.clone()).await;
        tokio::spawn(client.delete(url).send());
        connection
    }

    #[tokio::test]
    async fn on_http_1_the_next_request_is_the_first_on_the_opened_connection() {
        let mut lines = BufReader::new(first_connection(Client::builder()).await).lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "DELETE / HTTP/1.1");
    }

    #[tokio::test]
    async fn on_http_2_the_next_request_is_the_first_on_the_opened_connection() {
        let connection = first_connection(Client::builder().http2_prior_knowledge()).await;
        let (request, reply) = h2::server::handshake(connection).await.unwrap().accept().await.unwrap().unwrap();
        assert_eq!((request.method(), reply.stream_id().as_u32()), (&Method::DELETE, 1));
    }
}
