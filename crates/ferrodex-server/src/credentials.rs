//! Fetches the secrets that the config does not hold, keeps them fresh, and adds them to requests.
//!
//! Nothing runs until a request needs a secret. A source is asked by one task at a time, which no turn can cancel, and
//! is asked again shortly before its token expires, while requests go on with the old one.

mod aws;
mod chatgpt;
mod command;
mod entra;
mod google;
mod keychain;
mod oauth;
mod token;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrodex_core::credential::{Credential, CredentialSource, SecretSource};
use ferrodex_core::routing::target::Target;
use ferrodex_wire::failure::{Failure, FailureKind};
use ferrodex_wire::json::Rope;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hashlink::LruCache;
use jiff::Timestamp;
use secrecy::SecretString;
use tokio::time::{Instant, timeout};

use crate::http_clients::HttpClients;
pub use aws::aws_profile_region;
pub use chatgpt::{LoginHome, LoginOwner};
pub use google::google_credentials_file;
pub use keychain::store_in_keychain;
use token::{SourceError, Token};

/// Long enough to unlock a keychain or a password manager.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A source that has failed is left alone for this long, and requests get its error at once.
const FAILURE_PAUSE: Duration = Duration::from_secs(2);
/// The same, while its last token is still valid.
const EARLY_FAILURE_PAUSE: Duration = Duration::from_secs(20);
/// Beyond this many, the source that was used longest ago is forgotten.
const MAX_SOURCES: usize = 256;

type Fetched = Result<Arc<Token>, SourceError>;

pub(crate) struct Credentials {
    clients: Arc<HttpClients>,
    data_dir: PathBuf,
    sources: Mutex<LruCache<SecretSource, SourceState>>,
}

#[derive(Default)]
struct SourceState {
    token: Option<Arc<Token>>,
    /// A provider has refused `token`.
    is_refused: bool,
    fetching: Option<Shared<BoxFuture<'static, Fetched>>>,
    last_failure: Option<(Instant, SourceError)>,
}

/// What a source needs to reach its token service.
#[derive(Clone, Debug)]
struct Network {
    clients: Arc<HttpClients>,
    /// The outbound proxy of the provider that needs the token.
    proxy: Option<SecretString>,
}

/// The token that one request was sent with.
pub(crate) struct UsedToken {
    credentials: Arc<Credentials>,
    credential: Credential,
    token: Arc<Token>,
}

impl Credentials {
    pub(crate) fn new(clients: Arc<HttpClients>, data_dir: &Path) -> Arc<Self> {
        Arc::new(Self { clients, data_dir: data_dir.to_owned(), sources: Mutex::new(LruCache::new(MAX_SOURCES)) })
    }

    /// Adds the secret of `credential` to a request that is otherwise complete, and whose body will be `body`.
    /// Returns `None` if the credential has no secret to fetch.
    pub(crate) async fn authorize(
        self: &Arc<Self>,
        request: &mut reqwest::Request,
        body: &Rope,
        target: &Target,
        credential: &Credential,
    ) -> Result<Option<UsedToken>, Failure> {
        let CredentialSource::Fetched { header, source } = &credential.source else { return Ok(None) };
        let failure = |error: SourceError| {
            let kind = if error.is_transient { FailureKind::Unreachable } else { FailureKind::Auth };
            let remedy = source.remedy(&target.provider);
            Failure::new(kind, format!("{} cannot be used: {}; {remedy}", source.title(), error.message))
        };
        let token = self.token(source, target.proxy.clone()).await.map_err(failure)?;
        token.add_to(request, header, body).await.map_err(failure)?;
        Ok(Some(UsedToken { credentials: Arc::clone(self), credential: credential.clone(), token }))
    }

    async fn token(self: &Arc<Self>, source: &SecretSource, proxy: Option<SecretString>) -> Fetched {
        let fetching = {
            let mut sources = self.sources();
            if !sources.contains_key(source) {
                sources.insert(source.clone(), SourceState::default());
            }
            let state = sources.get_mut(source).expect("it was just inserted");
            let now = Timestamp::now();
            let usable = state.token.clone().filter(|token| !state.is_refused && !token.has_expired(now));
            let pause = if usable.is_some() { EARLY_FAILURE_PAUSE } else { FAILURE_PAUSE };
            let recent_failure = state.last_failure.clone().filter(|(at, _)| at.elapsed() < pause);
            let is_due = usable.as_ref().is_none_or(|token| token.should_renew(now));
            if is_due && state.fetching.is_none() && recent_failure.is_none() {
                let refused = state.token.clone().filter(|_| state.is_refused);
                let fetching = Arc::clone(self).fetch(source.clone(), proxy, refused).boxed().shared();
                tokio::spawn(fetching.clone());
                state.fetching = Some(fetching);
            }
            match (usable, &state.fetching, recent_failure) {
                (Some(token), ..) => return Ok(token),
                (None, None, Some((_, error))) => return Err(error),
                (None, fetching, _) => fetching.clone().expect("a fetch was just started"),
            }
        };
        fetching.await
    }

    async fn fetch(
        self: Arc<Self>,
        source: SecretSource,
        proxy: Option<SecretString>,
        refused: Option<Arc<Token>>,
    ) -> Fetched {
        let network = Network { clients: Arc::clone(&self.clients), proxy };
        let asking = async {
            match &source {
                SecretSource::Command(words) => command::token(words).await,
                SecretSource::Keychain(name) => keychain::token(name).await,
                SecretSource::Aws { profile, region, may_ask_metadata } => {
                    aws::token(profile.as_deref(), region, *may_ask_metadata, network).await
                }
                SecretSource::Google { may_ask_metadata } => google::token(*may_ask_metadata, &network).await,
                SecretSource::Entra { resource, may_ask_metadata } => {
                    entra::token(resource, *may_ask_metadata, &network).await
                }
                SecretSource::ChatGptLogin { name, account_id } => {
                    LoginHome::new(&self.data_dir, name).token(account_id, refused.as_deref()).await
                }
            }
        };
        let timed_out = || SourceError::new(format!("it gave no answer within {} seconds", SOURCE_TIMEOUT.as_secs()));
        let fetched = timeout(SOURCE_TIMEOUT, asking).await.unwrap_or_else(|_| Err(timed_out())).map(Arc::new);
        if let Some(state) = self.sources().get_mut(&source) {
            match &fetched {
                Ok(token) => *state = SourceState { token: Some(Arc::clone(token)), ..SourceState::default() },
                Err(error) => {
                    state.fetching = None;
                    state.last_failure = Some((Instant::now(), error.clone()));
                }
            }
        }
        fetched
    }

    fn sources(&self) -> MutexGuard<'_, LruCache<SecretSource, SourceState>> {
        self.sources.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl UsedToken {
    pub(crate) fn secrets(&self) -> Vec<&str> {
        self.token.secrets()
    }

    /// Takes the token out of the provider's error, and drops it if that may say that it has expired. A newer token
    /// is kept, so many refusals of one token make one refresh.
    pub(crate) fn on_failure(&self, failure: &mut Failure) {
        failure.redact(self.token.secrets());
        let Some(source) = self.credential.secret_source().filter(|_| self.credential.may_have_expired(failure)) else {
            return;
        };
        if let Some(state) = self.credentials.sources().get_mut(source) {
            state.is_refused |= state.token.as_ref().is_some_and(|token| Arc::ptr_eq(token, &self.token));
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use arc_swap::ArcSwap;
    use futures_util::future::join_all;

    use super::*;

    fn credentials(dir: &Path) -> Arc<Credentials> {
        Credentials::new(Arc::new(HttpClients::new(Arc::new(ArcSwap::default()))), dir)
    }

    #[tokio::test]
    async fn a_thousand_turns_at_an_expiry_make_one_refresh() {
        let dir = tempfile::tempdir().unwrap();
        let runs = dir.path().join("runs");
        let script = format!("echo >> '{0}'; wc -l < '{0}'", runs.display());
        let source = SecretSource::Command(["sh", "-c", &script].map(str::to_owned).into());
        let credentials = credentials(dir.path());
        for expected in ["1", "2"] {
            let tokens = join_all((0..1000).map(|_| credentials.token(&source, None))).await;
            assert!(tokens.iter().all(|token| token.as_ref().unwrap().secrets() == [expected]));
            let expired = Token::key("old", Some(Timestamp::UNIX_EPOCH)).unwrap();
            credentials.sources().get_mut(&source).unwrap().token = Some(Arc::new(expired));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_fails_and_is_not_waited_for_again_at_once() {
        let credentials = credentials(Path::new(""));
        let source = SecretSource::Command(["sleep", "1000"].map(str::to_owned).into());
        let started = Instant::now();
        for _ in 0..2 {
            let error = credentials.token(&source, None).await.err().unwrap();
            assert_eq!((&*error.message, started.elapsed().as_secs()), ("it gave no answer within 30 seconds", 30));
        }
    }
}
