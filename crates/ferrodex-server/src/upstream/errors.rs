//! The failures of a connection, worded so that the user knows what to do.

use std::error::Error;

use ferrodex_core::turn::UpstreamEvent;
use ferrodex_wire::failure::{Failure, FailureKind};

use crate::http_clients::root_cause;
use crate::open_files;

pub(super) fn connection_failure(error: &reqwest::Error) -> UpstreamEvent {
    if open_files::has_run_out(error) {
        return UpstreamEvent::LocalFault(format!("ferrodex has no file descriptor left; {}", open_files::ADVICE));
    }
    if was_not_begun(error) {
        return UpstreamEvent::from(Failure::not_begun());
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
    UpstreamEvent::from(failure)
}

pub(super) fn event_too_large(limit: usize) -> UpstreamEvent {
    let message = format!("an event of the reply is over ferrodex's limit of {limit} bytes; raise `maxEventBytes`");
    UpstreamEvent::from(Failure::new(FailureKind::Invalid, message))
}

/// HTTP/2 guarantees that the server did nothing with a stream that it refused, or that came after its goodbye.
fn was_not_begun(error: &reqwest::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn only_a_stream_that_the_server_did_not_begin_is_a_one_off_failure() {
        #[expect(deprecated, reason = "it is the provider that the binary installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        for (reason, is_one_off) in [(h2::Reason::REFUSED_STREAM, true), (h2::Reason::INTERNAL_ERROR, false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
                while let Some(Ok((_, mut response))) = connection.accept().await {
                    response.send_reset(reason);
                }
            });
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).retry(reqwest::retry::never());
            let error = builder.http2_prior_knowledge().build().unwrap().post(url).send().await.unwrap_err();
            let UpstreamEvent::Failed(failure) = connection_failure(&error) else { panic!("not a failure") };
            assert_eq!(failure.is_one_off(), is_one_off);
        }
    }
}
