//! The input that every protocol's splice takes.

use crate::model::request::{Item, Request};
use crate::profile::Profile;

/// How a spliced request travels to the upstream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SpliceTransport {
    Http,
    /// As a `response.create` message on a WebSocket, which may continue the socket's last response.
    Socket {
        previous_response_id: Option<String>,
    },
}

/// A client's request, and what is to differ in the upstream's copy.
pub struct Splice<'a> {
    pub request: &'a Request,
    /// The history to send in place of the request's own.
    pub items: &'a [Item],
    pub profile: &'a Profile,
    pub transport: &'a SpliceTransport,
    /// Replaces the output limit of a Messages request. `None` asks for the model's usual limit.
    pub max_output_tokens: Option<u64>,
    /// Makes the model write its messages to other agents as plain text.
    pub plaintext_messages: bool,
}
