//! The failures of a connection, worded so that the user knows what to do.

use ferrodex_core::turn::UpstreamEvent;
use ferrodex_wire::failure::{Failure, FailureKind};

use super::clients::root_cause;
use crate::open_files;

pub(super) fn connection_failure(error: &reqwest::Error) -> UpstreamEvent {
    if open_files::has_run_out(error) {
        return UpstreamEvent::LocalFault(format!("ferrodex has no file descriptor left; {}", open_files::ADVICE));
    }
    let cause = root_cause(error);
    let failure = if cause.contains("UnknownIssuer") {
        let message = format!("{cause}; if your network has its own CA, name it in SSL_CERT_FILE");
        Failure::new(FailureKind::Unreachable, message)
    } else if error.is_connect() || error.is_builder() {
        let message = format!("cannot connect: {cause}; check that it is up, and its `baseUrl`");
        Failure::new(FailureKind::Unreachable, message)
    } else {
        Failure::new(FailureKind::Cut, format!("the connection broke: {cause}"))
    };
    UpstreamEvent::Failed(failure)
}

pub(super) fn event_too_large(limit: usize) -> UpstreamEvent {
    let message = format!("an event of the reply is over ferrodex's limit of {limit} bytes; raise `maxEventBytes`");
    UpstreamEvent::Failed(Failure::new(FailureKind::Invalid, message))
}
