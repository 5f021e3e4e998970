//! Where a client is pointed, and the one check of whether its own settings name another endpoint.
//!
//! Such a user has bound their work to a cloud account or a company's gateway. If ferrodex takes that endpoint's place,
//! the native route would send the work, and the endpoint's key, to the public vendor. So that route is closed.

use ferrodex_server::BasePath;
use reqwest::Url;
use serde_json::Value;

use super::gateway::{Gateway, is_loopback};
use super::picks::Pick;
use crate::daemon::api;
use crate::daemon::instance::Instance;
use crate::home::Home;

const VENDOR_HOSTS: [&str; 3] = ["api.openai.com", "chatgpt.com", "api.anthropic.com"];

/// The ferrodex that a client is pointed at.
#[derive(Clone, Copy)]
pub(crate) enum ProxyEndpoint<'a> {
    /// A proxy at this URL, for one run.
    OneRun(&'a str),
    /// A proxy at this URL, for as long as it runs.
    Wired(&'a str),
    /// A team's gateway, until the user disconnects.
    Gateway(&'a Gateway),
}

impl ProxyEndpoint<'_> {
    pub(super) fn url(&self) -> &str {
        match self {
            Self::OneRun(url) | Self::Wired(url) => url,
            Self::Gateway(gateway) => &gateway.url,
        }
    }

    /// Returns `pick` if this ferrodex can still route its model.
    pub(crate) async fn offered(self, pick: Option<Pick>) -> Option<Pick> {
        let pick = pick?;
        self.describe_model(&pick.model).await.map(|_| pick)
    }

    pub(super) async fn describe_model(self, model: &str) -> Option<Value> {
        match self {
            Self::OneRun(url) | Self::Wired(url) => api::describe_model(url, model).await,
            Self::Gateway(gateway) => gateway.describe_model(model).await,
        }
    }
}

/// Whether `url` is neither the client's vendor nor a ferrodex of this home that has the native route open.
pub(crate) fn is_elsewhere(url: &str, home: &Home) -> bool {
    let Ok(url) = Url::parse(url.trim()) else { return !url.trim().is_empty() };
    if url.host_str().is_some_and(|host| VENDOR_HOSTS.contains(&host)) {
        return false;
    }
    let running = Instance::all(home).unwrap_or_default();
    let configured_port = home.read_config().ok().map(|config| config.port);
    let mut our_ports = running.iter().map(|instance| instance.address.port()).chain(configured_port);
    let is_ours = is_loopback(&url) && our_ports.any(|port| url.port() == Some(port));
    let (base_path, _) = BasePath::parse(url.path());
    !is_ours || base_path.closes_native_route
}

/// The line that tells the user what `setting` means for this run of `client`.
pub(crate) fn closed_note(client: &str, setting: &str) -> String {
    format!(
        "{client}'s {setting} names another endpoint, so its own models are off and only routed ones work. To use that \
         endpoint through ferrodex, add it with `ferrodex provider add`."
    )
}
