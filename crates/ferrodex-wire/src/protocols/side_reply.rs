//! The reply to a request that ferrodex makes for its own use, such as a search: only its text and its sources.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::json::{Raw, Text};
use crate::model::event::{RelayedEvent, RelayedKind, StopReason, Usage};
use crate::model::request::{Call, Content, Item, ItemKind, Role};
use crate::model::search::Source;
use crate::reply::{ClientError, ErrorResponse, Outbox, ReplyWriter};

const MAX_SOURCES: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SideReply {
    pub text: String,
    pub sources: Vec<Source>,
}

impl SideReply {
    /// Reads the body that the [`ReplyWriter`] has written, which is either the reply or the message of its failure.
    pub fn read(body: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(body).unwrap_or_else(|_| Err("it gave no answer".to_owned()))
    }

    fn add_text(&mut self, text: &Text) {
        if !self.text.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(&text.decode());
    }

    /// Takes the text and the annotations of a relayed Responses message.
    fn add_item(&mut self, item: &Item) {
        let ItemKind::Message { role: Role::Assistant, parts } = &item.kind else { return };
        for part in parts {
            if let Content::Text(text) = &part.content {
                self.add_text(text);
            }
            let Some(written) = part.source.as_ref().map(Raw::reopen) else { continue };
            for source in written.root().get("annotations").elements().filter_map(Source::read) {
                self.cite(&source);
            }
        }
    }
}

fn body_of(outcome: Result<&SideReply, &str>) -> Bytes {
    serde_json::to_vec(&outcome).unwrap_or_default().into()
}

impl ReplyWriter for SideReply {
    fn reasoning(&mut self, _: &Text, _: &mut Outbox) {}

    fn text(&mut self, _: &Text, delta: &Text, _: &mut Outbox) {
        self.text.push_str(&delta.decode());
    }

    fn close(&mut self, _: &Text, _: &mut Outbox) {}

    fn call(&mut self, _: &Call, _: &mut Outbox) {}

    fn cite(&mut self, source: &Source) {
        if self.sources.len() < MAX_SOURCES {
            self.sources.push(source.clone());
        }
    }

    fn relay(&mut self, event: &RelayedEvent, outbox: &mut Outbox) {
        match &event.kind {
            RelayedKind::Item(item) => self.add_item(item),
            RelayedKind::End { stop, .. } => self.finish(*stop, None, outbox),
            RelayedKind::Start | RelayedKind::Metadata | RelayedKind::Output { .. } => {}
        }
    }

    fn relayed_bytes_held(&self) -> usize {
        self.text.len()
    }

    fn keep_alive(&mut self, _: &mut Outbox) {}

    fn finish(&mut self, stop: StopReason, _: Option<&Usage>, outbox: &mut Outbox) {
        let outcome = if stop == StopReason::Filtered { Err("a safety filter stopped the answer") } else { Ok(&*self) };
        outbox.body(|writer| writer.raw_buffer().extend_from_slice(&body_of(outcome)));
    }

    fn fail(&mut self, client_error: &ClientError, _: bool, _: &mut Outbox) -> Option<ErrorResponse> {
        Some(client_error.to_response(client_error.status(), body_of(Err(&client_error.failure.message))))
    }
}
