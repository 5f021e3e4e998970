//! Applies the custody rule to every slot of a history, which gives the history that one destination may receive.
//!
//! This file handles reasoning and compaction items. `parts` handles `encrypted_content` parts, and `arguments`
//! handles call arguments.

mod arguments;
mod parts;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::{Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemPosition, Part, Request, Role};
use ferrodex_wire::profile::Dialect;

use super::ledger::{DocumentKind, LedgerView, Slot};
use super::ledger_keys::LedgerKeys;
use super::rule::{self, Destination, Disposition, Trust};
use super::slots::{self, ArgumentSlots};
use super::{envelope, sealed, stored_reasoning};
use crate::digest::Digest;
use crate::notes;
use crate::notes::losses::{self, Losses};

/// A history that contains only what may be sent to one destination.
#[derive(Default)]
pub(crate) struct FilteredHistory {
    pub(crate) items: Vec<Item>,
    /// The opaque values in `items`, in order. If the upstream rejects the request, these are the possible causes.
    pub(crate) sent_values: Vec<SentValue>,
    /// The compaction items that were withheld. If this turn writes a new summary, its envelope carries them along.
    pub(crate) withheld_compactions: Vec<Item>,
    /// The hash of the latest compaction that the model gets in no form, not even as a summary.
    pub(crate) unread_compaction: Option<Digest>,
    /// Some of the task that the agent has to act on in this turn was withheld.
    pub(crate) lacks_task: bool,
    pub(crate) losses: Losses,
}

/// An opaque value that is included in a send.
#[derive(Debug, Clone)]
pub(crate) struct SentValue {
    /// The ledger key under which a mark on this value would be stored.
    pub(crate) key: Digest,
    pub(crate) slot: Slot,
    pub(crate) trust: Trust,
    /// Where the value is in the client's request.
    pub(crate) position: ItemPosition,
    pub(crate) value: Text,
    /// The id by which the upstream knows the value's item, and may name it in an error.
    pub(crate) item_id: Option<Text>,
}

/// Returns the history of `request` as `destination` may receive it. `ledger` is the answer to the query in `keys`.
pub(crate) fn filter_history(
    request: &Request,
    keys: &LedgerKeys,
    ledger: &LedgerView,
    destination: &Destination<'_>,
) -> FilteredHistory {
    let mut filter = HistoryFilter {
        request,
        argument_slots: ArgumentSlots::of(request),
        ledger,
        destination,
        task_position: current_task_position(&request.items),
        follows_withheld_reasoning: false,
        filtered: FilteredHistory { items: Vec::with_capacity(request.items.len()), ..FilteredHistory::default() },
    };
    for (item, &key) in request.items.iter().zip(&keys.item_keys) {
        match (&item.kind, key) {
            (ItemKind::Reasoning(_), _) => filter.add_reasoning(item, key),
            (ItemKind::Compaction(blob), Some(key)) => filter.add_compaction(item, blob, key, CarriedItems::Restore),
            (ItemKind::Message { role: Role::Assistant, parts }, _) if notes::starts_with_notice(parts) => {
                filter.add_without_notice(item, key);
            }
            _ => filter.add_other_item(item, key),
        }
    }
    filter.filtered
}

/// Returns the position of the task that the agent has to act on in this turn. That is a `NEW_TASK` message from
/// another agent, which is followed only by instructions, settings and other agent messages.
fn current_task_position(items: &[Item]) -> Option<usize> {
    for item in items.iter().rev() {
        match &item.kind {
            ItemKind::AgentMessage(parts) if is_task(parts) => return Some(item.position),
            ItemKind::AgentMessage(_)
            | ItemKind::Message { role: Role::Developer | Role::System, .. }
            | ItemKind::Tools(_)
            | ItemKind::Effort(_) => {}
            _ => return None,
        }
    }
    None
}

/// Whether these are the parts of an agent message that gives its reader a new task.
pub(crate) fn is_task(parts: &[Part]) -> bool {
    parts.first().is_some_and(|header| match &header.content {
        Content::Text(text) | Content::Opaque(text) => text.contains("Message Type: NEW_TASK"),
        Content::Media(_) | Content::Other(_) => false,
    })
}

/// What to do with the compaction items that an envelope carries.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CarriedItems {
    /// Put them back in the history.
    Restore,
    /// Drop them. This applies to an envelope inside an envelope, which ferrodex never writes.
    Ignore,
}

/// The state of one pass over a history.
struct HistoryFilter<'a> {
    request: &'a Request,
    argument_slots: ArgumentSlots<'a>,
    ledger: &'a LedgerView,
    destination: &'a Destination<'a>,
    /// See [`current_task_position`].
    task_position: Option<usize>,
    /// The latest reasoning item had a blob that was withheld, and the item that it led to has not come yet.
    follows_withheld_reasoning: bool,
    /// The result so far.
    filtered: FilteredHistory,
}

impl HistoryFilter<'_> {
    /// Applies the rule to one value of `item`, and adds the value to `sent_values` if it is to be sent.
    fn decide_and_record(
        &mut self,
        slot: Slot,
        value: &Text,
        key: Digest,
        item: &Item,
        part_position: Option<usize>,
    ) -> Disposition {
        if self.destination.withholds(key) {
            return Disposition::Withhold;
        }
        let disposition = rule::decide(slot, value, self.ledger.facts(&key), self.destination);
        let Disposition::Send(trust) = disposition else { return disposition };
        if !self.upstream_request_has(slot) {
            return Disposition::Withhold;
        }
        self.filtered.sent_values.push(SentValue {
            key,
            slot,
            trust,
            position: ItemPosition { item: item.position, part: part_position },
            value: value.clone(),
            item_id: item.id.clone(),
        });
        disposition
    }

    /// Whether the upstream request has a place for this kind of value. If it has none, the value cannot be sent even
    /// to its own issuer.
    fn upstream_request_has(&self, slot: Slot) -> bool {
        match slot {
            Slot::Part | Slot::Reasoning => self.destination.is_spliced,
            Slot::Compaction => self.destination.protocol == UpstreamProtocol::Responses,
            Slot::Argument | Slot::Signature | Slot::Item => true,
        }
    }

    /// Adds a reasoning item if it may be sent. Reasoning that is withheld leaves no note.
    fn add_reasoning(&mut self, item: &Item, blob_key: Option<Digest>) {
        let is_kept = if let Some((blob, key)) = slots::blob(item).zip(blob_key) {
            let disposition = self.decide_and_record(Slot::Reasoning, blob, key, item, None);
            matches!(disposition, Disposition::Send(_))
        } else if self.destination.is_spliced {
            self.is_stored_upstream(item)
        } else {
            // `stored_reasoning::restore` may give this item a signature. If it does not, the translation drops it.
            true
        };
        if is_kept {
            self.filtered.items.push(item.clone());
        } else {
            self.filtered.losses.add(losses::REASONING_LEFT_OUT);
        }
        self.follows_withheld_reasoning = blob_key.is_some() && !is_kept;
    }

    /// Whether the upstream can find a reasoning item by its id alone, as an API that stores responses does.
    fn is_stored_upstream(&self, item: &Item) -> bool {
        self.destination.profile.dialect != Dialect::ChatGpt
            && self.request.field("store").is_none_or(|store| *store != Raw::of(&false))
            && item.id.as_ref().is_some_and(|id| id.escaped().starts_with(b"rs_"))
    }

    /// Adds a compaction item as it is, as the summary in its envelope, or as a note that context is missing.
    fn add_compaction(&mut self, item: &Item, blob: &Text, key: Digest, carried_items: CarriedItems) {
        match self.decide_and_record(Slot::Compaction, blob, key, item, None) {
            Disposition::Send(_) => self.filtered.items.push(item.clone()),
            Disposition::OpenEnvelope => {
                let contents = envelope::open(&blob.decoded_bytes()).unwrap_or_default();
                if carried_items == CarriedItems::Restore {
                    self.add_carried_compactions(contents.carried, item.position);
                }
                if contents.summary.is_blank() {
                    self.add_missing_context_note(item.position);
                } else {
                    self.filtered.items.push(notes::summary(&contents.summary, item.position));
                }
            }
            Disposition::SendAsText | Disposition::Withhold => {
                self.filtered.withheld_compactions.push(item.clone());
                let sealed_summary = self.ledger.document(&key, DocumentKind::Summary);
                match sealed_summary.and_then(|sealed| sealed::open(sealed, &blob.decoded_bytes())) {
                    Some(summary) => {
                        self.filtered.losses.add("compaction sent as its plain summary");
                        self.filtered.items.push(notes::summary(&summary.into(), item.position));
                    }
                    None => {
                        self.filtered.unread_compaction = Some(key);
                        self.add_missing_context_note(item.position);
                    }
                }
            }
        }
    }

    /// Filters the compaction items that the envelope at `position` carried, as if they were in the history there.
    fn add_carried_compactions(&mut self, carried: Vec<Item>, position: usize) {
        for mut item in carried {
            item.position = position;
            item.edit();
            if let ItemKind::Compaction(blob) = &item.kind {
                self.add_compaction(&item, blob, Digest::of_text(blob), CarriedItems::Ignore);
            }
        }
    }

    fn add_missing_context_note(&mut self, position: usize) {
        self.filtered.losses.add("compaction withheld");
        self.filtered.items.push(Item::note(vec![Part::text(notes::COMPACTION_WITHHELD, 0)], position));
    }

    /// A notice is for the user, and no model wrote it. Some clients join it to the model's own message.
    fn add_without_notice(&mut self, item: &Item, stored_reasoning_key: Option<Digest>) {
        let mut item = item.clone();
        if let Some(parts) = item.edit().parts_mut().filter(|parts| parts.len() > 1) {
            parts.remove(0);
            self.add_other_item(&item, stored_reasoning_key);
        }
    }

    /// Adds any item but reasoning or a compaction, after filtering the values in its parts and arguments.
    fn add_other_item(&mut self, item: &Item, stored_reasoning_key: Option<Digest>) {
        let mut item = item.clone();
        let values_before = self.filtered.sent_values.len();
        self.filter_parts(&mut item);
        self.filter_arguments(&mut item);
        let has_ciphertext = self.filtered.sent_values.len() > values_before;

        // OpenAI recognises a message or call by its id, and rejects it if the reasoning that led to it is missing. So
        // the id is removed, unless the item has ciphertext, which is valid only together with that id.
        let has_lost_reasoning = self.follows_withheld_reasoning && item.kind.is_model_output();
        self.follows_withheld_reasoning = false;
        if has_lost_reasoning && item.id.is_some() && !has_ciphertext {
            item.id = None;
            item.edit();
        }

        if let Some(key) = stored_reasoning_key
            && !self.destination.is_spliced
        {
            let client = self.request.protocol;
            stored_reasoning::restore(key, &item, client, self.ledger, self.destination, &mut self.filtered);
        }
        self.filtered.items.push(item);
    }
}
