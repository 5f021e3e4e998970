//! A failure on its way to the client, and the HTTP status that it gets.

use std::time::Duration;

use bytes::Bytes;

use crate::failure::{Failure, FailureKind};

/// A failure, with what is needed to report it to the client.
#[derive(Debug, Clone)]
pub struct ClientError {
    pub failure: Failure,
    /// The request was sent with the client's own credential, so the client can act on the upstream's errors as they
    /// are.
    pub own_login: bool,
    /// Whether the client should send the request again.
    pub retry: bool,
}

impl ClientError {
    pub(crate) fn to_response(&self, status: u16, body: Bytes) -> ErrorResponse {
        ErrorResponse { status, retry_after: self.failure.retry_after, retry: self.retry, body }
    }

    /// Returns the HTTP status for the failure. It is 401 only if the client's own credential was refused, because a
    /// client reacts to a 401 by logging in again.
    pub fn status(&self) -> u16 {
        let stated = self.failure.status.filter(|status| *status >= 400);
        match (self.failure.kind, stated) {
            (FailureKind::Rejected, _) if self.retry => 503,
            (FailureKind::Rejected | FailureKind::Overflow | FailureKind::UnknownContinuation, _) => 400,
            (_, Some(status)) if self.own_login => status,
            (FailureKind::Auth, _) if self.own_login => 401,
            (FailureKind::Auth, _) => 403,
            (FailureKind::Policy | FailureKind::Invalid, _) => 400,
            (FailureKind::Quota, _) => 402,
            (FailureKind::UnknownModel, _) => 404,
            (FailureKind::PlanLimit | FailureKind::RateLimited, _) => 429,
            (FailureKind::Server, Some(status @ 500..)) => status,
            (
                FailureKind::Server
                | FailureKind::Unreachable
                | FailureKind::SocketUnusable
                | FailureKind::Cut
                | FailureKind::Unknown,
                _,
            ) => 502,
            (FailureKind::Stalled, _) => 504,
        }
    }
}

/// An HTTP error response, which is sent in place of the reply.
#[derive(Debug, Clone)]
pub struct ErrorResponse {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Whether to retry, for the `x-should-retry` header that SDKs obey.
    pub retry: bool,
    pub body: Bytes,
}
