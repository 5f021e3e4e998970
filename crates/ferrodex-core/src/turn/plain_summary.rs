//! Keeps a plain summary beside each compaction that OpenAI encrypts, so that the thread can move to another provider.
//!
//! When such a compaction completes, the turn starts a second one that no client sees. It asks the same model to
//! summarise the same history, whose prefix is still in the provider's cache, and stores the answer encrypted.

use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, Part, Role};
use ferrodex_wire::reply::ReplyFormat;
use jiff::Timestamp;

use super::attempt::Attempt;
use super::request::Purpose;
use super::{Action, AdmittedRequest, Turn};
use crate::custody::ledger::{DocumentKind, LedgerEntry};
use crate::custody::sealed;
use crate::digest::Digest;
use crate::notes;
use crate::routing::Route;

/// A longer answer is no summary, and is not stored.
const MAX_SUMMARY_BYTES: usize = 256 << 10;

/// What a relayed reply has returned that a plain summary needs.
#[derive(Default)]
pub(super) struct SummaryInputs {
    compaction: Option<Text>,
    /// The text of the model's latest message.
    answer: Option<Text>,
}

impl SummaryInputs {
    pub(super) fn observe(&mut self, item: &Item) {
        match &item.kind {
            ItemKind::Compaction(blob) => self.compaction = Some(blob.clone()),
            ItemKind::Message { role: Role::Assistant, parts } => {
                let texts = parts.iter().filter_map(|part| match &part.content {
                    Content::Text(text) => Some(text),
                    _ => None,
                });
                self.answer = Some(Text::join(texts, "\n"));
            }
            _ => {}
        }
    }
}

impl Turn {
    /// Call this for a reply that completed. It starts the second turn, or stores that turn's answer.
    pub(super) fn keep_plain_summary(&mut self, attempt: &mut Attempt, now: Timestamp) {
        let Some(SummaryInputs { compaction, answer }) = attempt.reply.summary_inputs.take() else { return };
        if let Purpose::PlainSummary(blob) = &self.request.purpose {
            let summary = answer.filter(|answer| !answer.is_blank() && answer.escaped().len() <= MAX_SUMMARY_BYTES);
            if let Some(sealed) = summary.and_then(|summary| sealed::seal(&summary.decode(), &blob.decoded_bytes())) {
                let entry = LedgerEntry::document(Digest::of_text(blob), DocumentKind::Summary, sealed);
                self.downstream.ledger_write.facts.push(entry);
            }
        } else if let Some(blob) = compaction {
            let admitted = self.summary_turn(blob, attempt, now);
            self.queued.push_back(Action::Spawn(Box::new(admitted)));
        }
    }

    /// Whether this turn is one of the two that make a plain summary.
    pub(super) fn takes_part_in_plain_summary(&self) -> bool {
        let starts_one = self.environment.config.keeps_plain_summaries && self.request.parsed.asks_for_compaction();
        starts_one || matches!(self.request.purpose, Purpose::PlainSummary(_))
    }

    fn summary_turn(&self, compaction: Text, attempt: &Attempt, now: Timestamp) -> AdmittedRequest {
        let mut request = self.request.parsed.clone();
        request.items.pop_if(|item| matches!(item.kind, ItemKind::CompactionTrigger));
        request.items.push(Item::note(vec![Part::text(notes::SUMMARISE, 0)], request.items.len()));
        request.compact_route = false;
        request.previous_response_id = None;
        request.continued = 0;
        request.fields.retain(|(name, _)| *name != "tool_choice" && *name != "input");
        request.fields.push(("tool_choice".into(), Raw::of("none")));
        let route = Ok(Route::single((*attempt.sent.peer.target).clone()));
        AdmittedRequest {
            purpose: Purpose::PlainSummary(compaction),
            for_request: Some(self.record.id().to_owned()),
            ..AdmittedRequest::new(request, self.request.client.clone(), route, ReplyFormat::Json, now)
        }
    }
}
