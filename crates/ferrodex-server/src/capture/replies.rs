//! Answers sends from a capture, in place of the network.

use std::sync::{Mutex, PoisonError};
use std::vec;

use ferrodex_core::turn::UpstreamEvent;
use ferrodex_wire::failure::Failure;
use jiff::Timestamp;

use super::{CapturedReply, Recorder, body_bytes, header_map};

pub(crate) struct CapturedReplies(Mutex<vec::IntoIter<CapturedReply>>);

impl CapturedReplies {
    pub(crate) fn new(replies: Vec<CapturedReply>) -> Self {
        Self(Mutex::new(replies.into_iter()))
    }

    /// The events of the next reply.
    pub(crate) fn next(&self, recorder: Option<&Recorder>) -> Vec<UpstreamEvent> {
        let Some(reply) = self.0.lock().unwrap_or_else(PoisonError::into_inner).next() else {
            return vec![UpstreamEvent::LocalFault(
                "this version makes a send that the capture has no reply to".to_owned(),
            )];
        };
        let headers = header_map(&reply.headers);
        let mut events = vec![UpstreamEvent::Headers(headers.clone())];
        if let Some(status) = reply.error_status {
            let body = reply.events.first().map(body_bytes).unwrap_or_default();
            if let Some(recorder) = recorder {
                recorder.on_error_status(status, &body, &[]);
            }
            events.push(UpstreamEvent::from(Failure::from_http(status, &headers, &body, Timestamp::now())));
        } else {
            events.extend(reply.events.iter().map(body_bytes).map(UpstreamEvent::Payload));
            let failure = reply.failure.map(|it| Failure { status: it.status, ..Failure::new(it.kind, it.message) });
            events.extend(failure.map(UpstreamEvent::from));
        }
        events
    }
}
