//! Resolves the secrets of a provider: its keys, its extra headers and its proxy.

use std::fmt::Display;
use std::sync::Arc;

use ferrodex_wire::quirks::Quirks;
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::{Cloud, ProviderEntry};
use crate::config::{Address, HIDDEN, Preset, Secret, check_proxy};
use crate::credential::{ApiKey, KeyValue, SecretSource};

#[derive(Debug, Clone)]
pub struct Access {
    pub credential: ConfiguredAuth,
    pub headers: HeaderMap,
    pub proxy: Option<SecretString>,
}

#[derive(Debug, Clone)]
pub enum ConfiguredAuth {
    None,
    /// The caller's ChatGPT login.
    Forward,
    /// Never empty. The active key is first.
    Keys(Arc<[ApiKey]>),
}

/// A key as the file has it.
struct WrittenKey {
    /// Its path under the provider, for errors.
    path: String,
    id: Option<String>,
    secret: Secret,
}

impl ProviderEntry<'_> {
    pub(super) fn access(
        &self,
        address: &Address,
        cloud: Option<&Cloud>,
        quirks: &Quirks,
        warnings: &mut Vec<String>,
    ) -> Result<Access, String> {
        if address.is_public_http() && !self.settings.allow_http {
            let message = format!(
                "others on the network could read requests to this address; write https://, or run `ferrodex config set \
                 providers.{}.allowHttp true`",
                self.name
            );
            return Err(self.error("baseUrl", message));
        }
        let headers = self.headers()?;
        let proxy = self.proxy()?;
        let cloud_login = cloud.map(|cloud| cloud.login(self.settings).map_err(|key| self.missing(key)));
        // Bedrock's address needs the region, whatever the credential is.
        if let (Some(Cloud::Bedrock { .. }), Some(Err(no_region)), None) =
            (cloud, &cloud_login, &self.settings.base_url)
        {
            return Err(no_region.clone());
        }
        let credential = match (self.mode, self.secret_source(address)?, cloud_login) {
            ("forward", ..) => ConfiguredAuth::Forward,
            (_, Some(source), _) => fetched(source),
            ("key", None, Some(login)) if self.written_keys().is_empty() => fetched(login?),
            _ => self.credential(address, quirks, warnings)?,
        };
        Ok(Access { credential, headers, proxy })
    }

    /// The source that the entry names in place of a key.
    fn secret_source(&self, address: &Address) -> Result<Option<SecretSource>, String> {
        let settings = self.settings;
        Ok(match self.mode {
            "entra" => {
                let resource =
                    if address.is_foundry() { "https://ai.azure.com" } else { "https://cognitiveservices.azure.com" };
                Some(SecretSource::Entra { resource, may_ask_metadata: settings.instance_metadata })
            }
            "chatgpt" => {
                let not_logged_in = || format!("`{0}` is not logged in; run `ferrodex account add {0}`", self.name);
                let account_id = settings.chatgpt_account_id.clone().ok_or_else(not_logged_in)?;
                Some(SecretSource::ChatGptLogin { name: self.name.to_owned(), account_id })
            }
            _ if settings.api_key_command.is_empty() => None,
            _ if self.own_key().is_some() || !settings.api_key_pool.is_empty() => {
                return Err(self.error("apiKeyCommand", "the provider also has an `apiKey`; remove one of them"));
            }
            _ => Some(SecretSource::Command(settings.api_key_command.clone())),
        })
    }

    fn missing(&self, key: &str) -> String {
        let (name, placeholder) = (self.name, key.to_uppercase());
        format!("the provider `{name}` has no {key}; run `ferrodex config set providers.{name}.{key} {placeholder}`")
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, written) in &self.settings.headers {
            let (_, mut value) = self.header_value(&format!("headers.{name}"), written)?;
            value.set_sensitive(true);
            // The names have been checked already.
            if let Ok(name) = HeaderName::try_from(name) {
                headers.append(name, value);
            }
        }
        Ok(headers)
    }

    fn proxy(&self) -> Result<Option<SecretString>, String> {
        let Some(written) = self.settings.proxy.as_ref().filter(|proxy| !proxy.is_blank()) else { return Ok(None) };
        let proxy = written.resolve(self.env).map_err(|unresolved| self.error("proxy", unresolved))?;
        check_proxy(&proxy).map_err(|message| self.error("proxy", message))?;
        Ok(Some(proxy))
    }

    /// A key that cannot be resolved is only a warning while the provider has another.
    fn credential(
        &self,
        address: &Address,
        quirks: &Quirks,
        warnings: &mut Vec<String>,
    ) -> Result<ConfiguredAuth, String> {
        let mut keys = Vec::new();
        let mut errors = Vec::new();
        for WrittenKey { path, id, secret } in self.written_keys() {
            if secret.looks_like_variable_name() {
                warnings.push(
                    self.error(
                        &path,
                        "this looks like a variable's name, but is sent as the key; write it as `${NAME}`",
                    ),
                );
            }
            let fixed = || self.header_value(&path, &secret).map(|(secret, _)| KeyValue::Fixed(secret));
            match secret.in_keychain().map_or_else(fixed, |source| Ok(KeyValue::Fetched(source))) {
                Ok(value) => keys.push(ApiKey { id, value }),
                Err(error) => errors.push(error),
            }
        }
        if !keys.is_empty() {
            warnings.append(&mut errors);
            return Ok(ConfiguredAuth::Keys(keys.into()));
        }
        if let Some(error) = errors.into_iter().next() {
            return Err(error);
        }
        let needs_key = !quirks.key_optional && !address.is_local() && self.settings.headers.is_empty();
        match self.preset_for_key().and_then(|preset| preset.key_variables.first()) {
            Some(variable) if needs_key => Err(format!(
                "the provider `{}` has no key; export {variable} and run `ferrodex restart`, or run `ferrodex init`",
                self.name
            )),
            _ => Ok(ConfiguredAuth::None),
        }
    }

    /// The active key, and then the rest of the pool.
    fn written_keys(&self) -> Vec<WrittenKey> {
        let mut keys = Vec::new();
        for (index, entry) in self.settings.api_key_pool.iter().enumerate() {
            let path = format!("apiKeyPool.{index}.key");
            keys.push(WrittenKey { path, id: entry.id.clone(), secret: entry.key.clone() });
        }
        let presets_variable = self.preset_for_key().and_then(|preset| preset.key_variable_in(self.env));
        let from_environment = presets_variable.map(|variable| Secret::new(format!("${variable}")));
        if let Some(active) = self.own_key().cloned().or(from_environment) {
            match keys.iter().position(|key| key.secret == active) {
                Some(index) => keys.rotate_left(index),
                None => keys.insert(0, WrittenKey { path: "apiKey".to_owned(), id: None, secret: active }),
            }
        }
        keys.retain(|key| !key.secret.is_blank());
        keys
    }

    fn own_key(&self) -> Option<&Secret> {
        self.settings.api_key.as_ref().filter(|key| !key.is_blank())
    }

    /// The preset whose usual environment variable gives the key, if the entry has no key of its own.
    fn preset_for_key(&self) -> Option<&'static Preset> {
        let has_own_key =
            self.own_key().is_some() || !self.settings.api_key_pool.is_empty() || self.settings.profile.is_some();
        self.preset.filter(|_| self.is_named && self.mode == "key" && !has_own_key)
    }

    /// Resolves a secret, and checks that it can be sent in a header.
    fn header_value(&self, path: &str, written: &Secret) -> Result<(SecretString, HeaderValue), String> {
        let secret = written.resolve(self.env).map_err(|unresolved| self.error(path, unresolved))?;
        match HeaderValue::try_from(secret.expose_secret()) {
            Ok(value) if value == HIDDEN => Err(self.error(path, "it was hidden when it was printed; paste it again")),
            Ok(value) if value.to_str().is_ok() => Ok((secret, value)),
            _ => Err(self.error(path, "it holds a line break or a character outside ASCII; paste it again")),
        }
    }

    fn error(&self, path: &str, message: impl Display) -> String {
        format!("`providers.{}.{path}`: {message}", self.name)
    }
}

fn fetched(source: SecretSource) -> ConfiguredAuth {
    ConfiguredAuth::Keys([ApiKey { id: None, value: KeyValue::Fetched(source) }].into())
}
