//! The settings of a proxy that serves other people: their keys, its public names and its database.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use super::file::{ClientKeyFile, Hosts};
use super::{ConfigError, Env, Secret, address};
use crate::access::KeyPolicy;
use crate::digest::Digest;

/// Each may hold the operator's own key, which has no scope and no name.
pub const CLIENT_KEY_VARIABLES: [&str; 2] = ["FERRODEX_API_AUTH_TOKEN", "OPENCODEX_API_AUTH_TOKEN"];

/// Each overrides the config key of the same meaning.
const DATABASE_VARIABLE: &str = "FERRODEX_DATABASE_URL";
const PUBLIC_HOST_VARIABLE: &str = "FERRODEX_PUBLIC_HOST";
/// Signs in to the dashboard of every replica.
pub const ADMIN_TOKEN_VARIABLE: &str = "FERRODEX_ADMIN_TOKEN";
/// The variables that make a process one replica of a gateway. They may hold secrets.
pub const REPLICA_VARIABLES: [&str; 3] = [DATABASE_VARIABLE, PUBLIC_HOST_VARIABLE, ADMIN_TOKEN_VARIABLE];

/// A key to ferrodex that the config or the environment holds.
#[derive(Debug, Clone)]
pub struct ClientKey {
    pub secret: SecretString,
    /// Keys are compared by their hashes, so that the time taken tells nothing of a secret.
    pub hash: Digest,
    pub policy: Arc<KeyPolicy>,
    /// Set if the key admits nobody. It is kept, so that its holder is refused and not taken for a caller with no key.
    pub refusal: Option<String>,
}

impl ClientKey {
    fn new(secret: SecretString, policy: KeyPolicy) -> Self {
        Self { hash: Digest::of(secret.expose_secret().as_bytes()), secret, policy: Arc::new(policy), refusal: None }
    }
}

pub(super) fn client_keys(
    written: &[ClientKeyFile],
    unknown_keys: &[String],
    env: Env<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<ClientKey>, ConfigError> {
    let mut keys = Vec::new();
    for (index, entry) in written.iter().cloned().enumerate() {
        let ClientKeyFile { id, name, key, allowed_providers, allowed_models } = entry;
        if key.is_blank() {
            return Err(ConfigError::at(&["apiKeys", &index.to_string(), "key"], "write a key, or remove the entry"));
        }
        let name = name.into_iter().chain(id).find(|name| !name.trim().is_empty());
        match key.resolve(env) {
            Ok(secret) => {
                // The name comes from the hash. A position in the list could pass to another key, with its threads.
                let unnamed = || format!("key-{:.8}", Digest::of(secret.expose_secret().as_bytes()).to_string());
                let name = name.unwrap_or_else(unnamed);
                // The unknown key may be a misspelt scope, and without its scope the key could use everything.
                let unknown = unknown_keys.iter().find(|path| path.starts_with(&format!("apiKeys.{index}.")));
                let refusal = unknown.map(|path| {
                    format!(
                        "the client key `{name}` admits nobody, because `{path}` is not a config key; the gateway's \
                         operator must write `allowedModels` or `allowedProviders`, or remove it"
                    )
                });
                warnings.extend(refusal.clone());
                let policy = KeyPolicy { name, allowed_providers, allowed_models, ..KeyPolicy::default() };
                keys.push(ClientKey { refusal, ..ClientKey::new(secret, policy) });
            }
            Err(why) => {
                let name = name.unwrap_or_else(|| format!("apiKeys.{index}"));
                warnings.push(format!("the client key `{name}` admits nobody: {why}"));
            }
        }
    }
    let tokens = CLIENT_KEY_VARIABLES.into_iter().filter_map(|name| non_empty_variable(env, name));
    keys.extend(tokens.map(|token| ClientKey::new(token.into(), KeyPolicy::default())));
    Ok(keys)
}

/// The host names in `publicHost`. Each may be written as a whole URL.
pub(super) fn public_hosts(written: Option<&Hosts>, env: Env<'_>) -> Result<Vec<String>, ConfigError> {
    let (source, hosts) = match non_empty_variable(env, PUBLIC_HOST_VARIABLE) {
        Some(hosts) => (PUBLIC_HOST_VARIABLE, Hosts::Joined(hosts).each()),
        None => ("publicHost", written.map(Hosts::each).unwrap_or_default()),
    };
    let host_name = |written: &String| {
        let without_scheme = written.split_once("://").map_or(written.as_str(), |(_, rest)| rest);
        let url = Url::parse(&format!("http://{without_scheme}")).ok()?;
        url.host_str().filter(|name| !name.contains('*')).map(str::to_owned)
    };
    let names: Option<Vec<String>> = hosts.iter().map(host_name).collect();
    names.ok_or_else(|| ConfigError::at(&[source], "write whole host names, such as gateway.example.com"))
}

/// A URL that cannot be used is an error. A replica that fell back to SQLite would seem to work, but share nothing.
pub(super) fn database_url(written: Option<&Secret>, env: Env<'_>) -> Result<Option<SecretString>, ConfigError> {
    let (source, url) = match (non_empty_variable(env, DATABASE_VARIABLE), written.filter(|url| !url.is_blank())) {
        (Some(url), _) => (DATABASE_VARIABLE, Ok(url.into())),
        (None, Some(url)) => ("databaseUrl", url.resolve(env)),
        (None, None) => return Ok(None),
    };
    let url = url.map_err(|why| ConfigError::at(&[source], why.to_string()))?;
    let is_postgres = |url: Url| matches!(url.scheme(), "postgres" | "postgresql") && url.fragment().is_none();
    if !Url::parse(url.expose_secret()).is_ok_and(is_postgres) {
        let fix = "write postgres://USER:PASSWORD@HOST/DATABASE, with any `/`, `?` or `#` of the password \
                   percent-encoded; leave it out to use SQLite";
        return Err(ConfigError::at(&[source], fix));
    }
    Ok(Some(with_verified_tls(url)))
}

/// The driver's default checks no certificate, and falls back to no encryption. So beyond private networks, a URL that
/// names no `sslmode` gets the strictest.
fn with_verified_tls(written: SecretString) -> SecretString {
    let Ok(mut url) = Url::parse(written.expose_secret()) else { return written };
    let parameter =
        |names: &[&str]| url.query_pairs().find(|(name, _)| names.contains(&&**name)).map(|(_, value)| value);
    let host = parameter(&["hostaddr"]).or(parameter(&["host"])).or(url.host_str().map(Into::into)).unwrap_or_default();
    // What is not a host name or an address is the path of a Unix socket.
    let host = Host::parse(&host).or_else(|_| Host::parse(&format!("[{host}]")));
    if parameter(&["sslmode", "ssl-mode"]).is_some() || !host.is_ok_and(|host| !address::is_private(&host)) {
        return written;
    }
    url.query_pairs_mut().append_pair("sslmode", "verify-full");
    String::from(url).into()
}

fn non_empty_variable(env: Env<'_>, name: &str) -> Option<String> {
    env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
