//! The places that a secret is fetched from when a send needs it.

use ferrodex_wire::failure::{Failure, FailureKind};

/// Where a secret comes from that the config does not hold. Providers with equal sources share one secret.
///
/// `may_ask_metadata` is the provider's `instanceMetadata`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SecretSource {
    /// A program and its arguments.
    Command(Vec<String>),
    /// The name of an item in the OS keychain.
    Keychain(String),
    Aws {
        profile: Option<String>,
        region: String,
        may_ask_metadata: bool,
    },
    Google {
        may_ask_metadata: bool,
    },
    Entra {
        resource: &'static str,
        may_ask_metadata: bool,
    },
    /// A login that Codex keeps in a home of its own.
    ChatGptLogin {
        name: String,
        account_id: String,
    },
}

impl SecretSource {
    /// Whether it gives what a key in the config would be. The others give a cloud's or a login's token.
    pub(crate) fn yields_api_key(&self) -> bool {
        matches!(self, Self::Command(_) | Self::Keychain(_))
    }

    /// What stays the same when the secret rotates. Ledgers hold hashes of this text, so it cannot change.
    pub(super) fn account(&self) -> String {
        match self {
            Self::Command(words) => format!("command {}", words.join(" ")),
            Self::Keychain(name) => format!("keychain {name}"),
            Self::Aws { profile, .. } => format!("aws {}", profile.as_deref().unwrap_or_default()),
            Self::Google { .. } => "google".to_owned(),
            Self::Entra { .. } => "entra".to_owned(),
            Self::ChatGptLogin { account_id, .. } => account_id.clone(),
        }
    }

    /// Its name for the user. A command's arguments may hold a secret, so they are left out.
    pub fn title(&self) -> String {
        match self {
            Self::Command(words) => format!("the command `{}`", words.first().map_or("", String::as_str)),
            Self::Keychain(name) => format!("the keychain item `{name}`"),
            Self::Aws { profile: Some(profile), .. } => format!("the AWS profile `{profile}`"),
            Self::Aws { profile: None, .. } => "the AWS login".to_owned(),
            Self::Google { .. } => "the Google Cloud login".to_owned(),
            Self::Entra { .. } => "the Entra login".to_owned(),
            Self::ChatGptLogin { name, .. } => format!("the ChatGPT login `{name}`"),
        }
    }

    /// What the user should do if it gives no secret, or one that `provider` refuses.
    pub fn remedy(&self, provider: &str) -> String {
        let or_metadata = |may_ask: &bool| match may_ask {
            true => String::new(),
            false => format!(
                ", or to use this machine's own identity, `ferrodex config set providers.{provider}.instanceMetadata true`"
            ),
        };
        match self {
            Self::Command(_) => format!("run the `apiKeyCommand` of `{provider}` yourself, and correct it"),
            Self::Keychain(_) => format!("unlock the keychain, or run `ferrodex provider edit {provider} --keychain`"),
            Self::Aws { profile: Some(profile), .. } => {
                format!("run `aws sso login --profile {profile}` or `aws configure --profile {profile}`")
            }
            Self::Aws { profile: None, may_ask_metadata, .. } => {
                format!("run `aws sso login` or `aws configure`{}", or_metadata(may_ask_metadata))
            }
            Self::Google { may_ask_metadata } => {
                format!("run `gcloud auth application-default login`{}", or_metadata(may_ask_metadata))
            }
            Self::Entra { may_ask_metadata, .. } => format!("run `az login`{}", or_metadata(may_ask_metadata)),
            Self::ChatGptLogin { name, .. } => format!("run `ferrodex account add {name}`"),
        }
    }
}

impl super::Credential {
    /// Whether `failure` may say that its secret has expired, so that a new one could help.
    pub fn may_have_expired(&self, failure: &Failure) -> bool {
        let refusal_status = match self.secret_source() {
            None => return false,
            Some(SecretSource::Aws { .. } | SecretSource::Command(_) | SecretSource::Keychain(_)) => &[401, 403][..],
            Some(_) => &[401],
        };
        // Gemini refuses a key with a 400.
        let is_refused = failure.kind == FailureKind::Auth && failure.status != Some(403);
        failure.from_upstream && (is_refused || failure.status.is_some_and(|status| refusal_status.contains(&status)))
    }
}
