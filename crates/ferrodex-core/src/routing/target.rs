//! A target: one model at one provider, with everything that is needed to send to it.

use std::sync::Arc;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::model::event::Usage;
use ferrodex_wire::profile::Profile;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{BaseUrl, ContentSummary};
use crate::catalog::Models;
use crate::config::SendPolicy;
use crate::credential::{Billing, Credential, CredentialSource, Owner, SecretSource};
use crate::headers;
use crate::health::HealthKey;
use crate::model_id::is_routed_provider;
use crate::price::{Price, TierPrices};

/// One model at one provider. Routing builds it from the config, so a turn reads no provider's settings itself.
#[derive(Debug, Clone)]
pub struct Target {
    /// The provider's name in the config.
    pub provider: String,
    pub protocol: UpstreamProtocol,
    pub base_url: BaseUrl,
    /// Replaces the protocol's usual route: `responsesPath` or `chatCompletionsPath`.
    pub path: Option<String>,
    /// Never empty. There are several if the provider has a pool of keys; the active key is first.
    pub credentials: Arc<[Credential]>,
    /// The provider's extra headers, marked sensitive.
    pub headers: HeaderMap,
    /// The provider's own outbound proxy.
    pub proxy: Option<SecretString>,
    /// Whether the upstream is tried over a WebSocket when the client uses one.
    pub websockets: bool,
    /// The operator pays nothing for it: the model has no price, and runs on a local server or the caller's own account.
    pub(crate) is_free: bool,
    /// Sends ask for a service tier that costs more than the standard one. `price` is that tier's.
    pub(crate) is_premium_tier: bool,
    /// The model is known to take images, so a refusal of one is about that image.
    pub(crate) takes_images: bool,
    /// False only if the model is known to call no tools.
    pub(crate) takes_tools: bool,
    pub send_policy: SendPolicy,
    pub profile: Profile,
    /// Its share of a combo's new threads. With 0 it serves only when the others cannot.
    pub weight: u32,
    /// `None` if it is not known, or if a ChatGPT plan pays and the config names none.
    pub price: Option<Price>,
    /// These apply if the reply names the tier that served it.
    pub(crate) prices: TierPrices,
    /// The provider's own list of models, for a suggestion if it turns out not to have this one.
    pub(crate) listed_models: Option<Arc<Models>>,
}

impl Target {
    /// A target that is no provider in the config, and so has the default of every setting.
    pub(super) fn unconfigured(
        name: &str,
        model: &str,
        protocol: UpstreamProtocol,
        base_url: BaseUrl,
        credential: Credential,
    ) -> Self {
        Self {
            provider: name.to_owned(),
            protocol,
            base_url,
            path: None,
            credentials: [credential].into(),
            headers: HeaderMap::new(),
            proxy: None,
            websockets: false,
            is_free: false,
            is_premium_tier: false,
            takes_images: true,
            takes_tools: true,
            send_policy: SendPolicy::default(),
            profile: Profile { model: model.to_owned(), ..Profile::default() },
            weight: 1,
            price: None,
            prices: TierPrices::default(),
            listed_models: None,
        }
    }

    /// `provider/model`.
    pub fn label(&self) -> String {
        format!("{}/{}", self.provider, self.profile.model)
    }

    /// The health table's entry for each of its credentials. That of a caller's own login matches no real caller.
    pub fn health_keys(&self) -> impl Iterator<Item = HealthKey> {
        let issuers = self.credentials.iter().map(|credential| credential.issuer(self.base_url.as_str(), ""));
        issuers.map(|issuer| HealthKey::of_peer(&self.provider, issuer))
    }

    pub(crate) fn is_search_api(&self) -> bool {
        matches!(self.protocol, UpstreamProtocol::Search(_))
    }

    /// The credential for requests that have no failover, such as the model list.
    pub fn first_credential(&self) -> &Credential {
        &self.credentials[0]
    }

    /// Whether sends go out under the caller's own login or key.
    pub fn uses_callers_credential(&self) -> bool {
        self.first_credential().owner == Owner::Caller
    }

    /// Whether it is not one of the clients' own vendors.
    pub fn is_routed(&self) -> bool {
        is_routed_provider(&self.provider) && !self.is_on_plan()
    }

    /// Whether a ChatGPT plan pays for it.
    pub fn is_on_plan(&self) -> bool {
        self.first_credential().billing == Billing::Plan
    }

    /// Whether nothing is known to keep it from taking a request with this `content` whole.
    pub fn can_take(&self, content: &ContentSummary) -> bool {
        let profile = &self.profile;
        let lacks_feature = (content.has_image && profile.no_images)
            || (content.has_tools && !self.takes_tools)
            || (content.has_output_schema && profile.quirks.no_json_schema);
        !lacks_feature && profile.context_window.is_none_or(|window| content.input_tokens <= window)
    }

    /// What a request of this size and a short answer would cost. It is infinite if the price is not known.
    pub(crate) fn expected_cost(&self, input_tokens: u64) -> f64 {
        let usage = Usage { input: input_tokens, output: 1000, ..Usage::default() };
        self.price.as_ref().map_or(if self.is_free { 0.0 } else { f64::INFINITY }, |price| price.of(&usage))
    }

    /// Whether a budget can count what a send to it costs.
    pub fn has_known_cost(&self) -> bool {
        self.price.is_some() || self.is_free
    }

    /// The secrets that a send with `credential` carries, which an error must not repeat.
    pub fn secrets<'a>(&'a self, credential: &'a Credential) -> impl Iterator<Item = &'a str> {
        // A shorter header value is a switch or a number.
        const MIN_SECRET_HEADER_BYTES: usize = 6;
        let header_values = self.headers.values().filter_map(|value| value.to_str().ok());
        credential.secret().into_iter().chain(header_values.filter(|value| value.len() >= MIN_SECRET_HEADER_BYTES))
    }

    /// The URL for a request whose protocol puts it at `route`, unless the provider has a path of its own.
    pub(crate) fn url(&self, route: &str) -> Url {
        let Some(custom) = &self.path else { return self.base_url.join(route) };
        if !route.ends_with("/compact") {
            return self.base_url.join(custom);
        }
        let (path, query) = custom.split_at(custom.find('?').unwrap_or(custom.len()));
        self.base_url.join(&format!("{path}/compact{query}"))
    }

    /// The headers of a request with `credential`. The server adds a secret that has to be fetched. The caller's
    /// headers go only with a login of the caller's.
    pub fn headers_for(&self, credential: &Credential, caller: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        match &credential.source {
            CredentialSource::Fetched { source: SecretSource::ChatGptLogin { .. }, .. } => {
                // The backend needs Codex's other headers, and must get nothing of Codex's own login.
                headers = headers::forwarded(caller);
                for name in ["authorization", "chatgpt-account-id", "x-api-key", "cookie"] {
                    headers.remove(name);
                }
            }
            CredentialSource::None | CredentialSource::Fetched { .. } => {}
            CredentialSource::Caller => headers = headers::forwarded(caller),
            CredentialSource::ApiKey { header, secret } => {
                let scheme = if header == AUTHORIZATION { "Bearer " } else { "" };
                // The config has checked that the key is a valid header value.
                if let Ok(mut value) = HeaderValue::try_from([scheme, secret.expose_secret()].concat()) {
                    value.set_sensitive(true);
                    headers.insert(header, value);
                }
            }
        }
        headers.extend(self.headers.clone());
        headers
    }
}
