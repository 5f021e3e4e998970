//! The error that ends a turn, in its two forms: for the client and for the log.

use std::time::Duration;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::failure::{ClassifiedFailure, Failure, FailureKind};
use ferrodex_wire::reply::ClientError;

use super::peer::Peer;
use crate::credential::Billing;
use crate::log::record::LoggedError;

/// A client that is told to wait longer than this would seem to hang, so it is told to stop instead.
pub(super) const LONGEST_CLIENT_WAIT: Duration = Duration::from_mins(2);
const MAX_LOGGED_CHARS: usize = 600;

#[derive(Debug, Clone)]
pub(super) struct TurnError {
    pub(super) for_client: ClientError,
    /// The message without the conversation text that a provider may have quoted.
    log_message: String,
}

impl TurnError {
    /// An error of ferrodex's own. The client is told to retry if its kind is transient.
    pub(super) fn own(failure: Failure) -> Self {
        let log_message = failure.message.clone();
        let retry = failure.kind.is_transient();
        Self { for_client: ClientError { failure, own_login: false, retry }, log_message }
    }

    /// An error of ferrodex's own that the client is told not to retry.
    pub(super) fn permanent(failure: Failure) -> Self {
        let mut error = Self::own(failure);
        error.for_client.retry = false;
        error
    }

    /// The failure of a send to `peer`.
    ///
    /// The message gets the provider's name, so that the user knows who refused. An error from the user's own login
    /// stays as it is, because the client recognises those.
    pub(super) fn from_peer(classified: ClassifiedFailure, peer: &Peer, retry: bool) -> Self {
        let ClassifiedFailure { mut failure, mut log_message } = classified;
        // Codex knows a plan's limit in the backend's own form. A named login's 401 would make it renew its own login.
        let own_login = peer.is_callers_own()
            || (peer.credential().billing == Billing::Plan && failure.kind == FailureKind::PlanLimit);
        if !(own_login && failure.from_upstream) {
            failure.message = format!("{}: {}", peer.provider(), failure.message);
            log_message = format!("{}: {log_message}", peer.provider());
        }
        let is_ollama_overflow =
            failure.kind == FailureKind::Overflow && peer.target.protocol == UpstreamProtocol::Ollama;
        let mut error = Self { for_client: ClientError { failure, own_login, retry }, log_message };
        if is_ollama_overflow {
            // Ollama's default window is often too small even for a client's first prompt.
            error.append(&format!(
                "(For a larger context window, run `ferrodex config set providers.{}.contextWindow 65536`.)",
                peer.provider()
            ));
        }
        error
    }

    /// Adds a sentence of ferrodex's own to the message.
    pub(super) fn append(&mut self, sentence: &str) {
        for message in [&mut self.for_client.failure.message, &mut self.log_message] {
            // A provider's message may lack its full stop.
            message.push_str(if message.ends_with(char::is_alphanumeric) { ". " } else { " " });
            message.push_str(sentence);
        }
    }

    /// Tells the client to send the request again after `wait`, when some peer is expected to take it.
    pub(super) fn advise_retry_in(&mut self, wait: Duration) {
        self.for_client.retry = true;
        // The advice is about all peers, so the error must not be passed on in one backend's own form.
        self.for_client.own_login = false;
        let failure = &mut self.for_client.failure;
        if wait.is_zero() {
            failure.retry_after = None;
        } else {
            failure.retry_after = Some(Duration::from_secs(wait.as_secs_f64().ceil() as u64));
            // A rate limit is the only error whose delay every client respects.
            failure.kind = FailureKind::RateLimited;
        }
    }

    /// Tells the client not to retry, because no peer can take the request for `wait`, which is too long.
    pub(super) fn advise_stop_for(&mut self, wait: Duration) {
        self.for_client.retry = false;
        let failure = &mut self.for_client.failure;
        if failure.kind == FailureKind::RateLimited {
            // The last peer's own delay may be longer than another peer's.
            failure.retry_after = Some(Duration::from_secs(wait.as_secs_f64().ceil() as u64));
        }
    }

    pub(super) fn logged(&self) -> LoggedError {
        logged_error(&self.for_client.failure, &self.log_message)
    }
}

/// A failure as the log and the health table keep it. `log_message` must hold no conversation text.
pub(super) fn logged_error(failure: &Failure, log_message: &str) -> LoggedError {
    let message = match log_message.char_indices().nth(MAX_LOGGED_CHARS) {
        Some((end, _)) => format!("{}… (cut)", &log_message[..end]),
        None => log_message.to_owned(),
    };
    LoggedError { kind: failure.kind, status: failure.status, message }
}
