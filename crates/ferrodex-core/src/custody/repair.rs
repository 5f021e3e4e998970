//! Repairs a history on disk, so that Codex can resume it without ferrodex.
//!
//! The history is filtered as if it were being sent to the ChatGPT backend, and the result replaces it. Because that
//! change is permanent, it relies only on permanent facts. A mark that expires is ignored, and so is a mark on a value
//! that OpenAI issued or has accepted.

use std::collections::HashSet;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::{Json, Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, ItemSource, Request, ToolKind};
use ferrodex_wire::profile::{Dialect, Profile};
use ferrodex_wire::protocols::responses::{conform, read_item, read_request, write_item};
use jiff::Timestamp;
use serde::Serialize;

use super::ledger::{Fact, LedgerQuery, LedgerView, Mark, MarkScope};
use super::{Destination, FilteredHistory, LedgerKeys, filter_history, token};
use crate::config::{CHATGPT_URL, OPENAI_URL, ResolvedConfig};
use crate::digest::Digest;
use crate::issuer::Issuer;
use crate::model_id::NATIVE;
use crate::notes;

/// The most item ids that are remembered for one history. Past it, a duplicate of a later id is not noticed.
const MAX_SEEN_IDS: usize = 1 << 20;
/// Stands for every account at OpenAI's endpoints, because it is not known which one will resume the thread.
const ANY_OPENAI_ISSUER: Issuer = Issuer { endpoint: 0, account: 0 };

/// What was wrong with an item. The serialised names are part of `ferrodex repair --json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Damage {
    /// Plain text was stored in a field for ciphertext.
    Text,
    /// A message or call has ciphertext that OpenAI cannot read. It is replaced with a note.
    Ciphertext,
    /// OpenAI would reject a reasoning item. Only its summary is kept.
    Reasoning,
    /// A compaction is an envelope. It is replaced with the summary inside.
    Summary,
    /// OpenAI cannot read a compaction. It is replaced with a note.
    Compaction,
    /// The ChatGPT backend would reject an item's id, name or role.
    Id,
}

/// The repair of one damaged item.
pub struct ItemRepair {
    pub damage: Damage,
    /// The items that replace it. There is always at least one, so that no item vanishes from its file.
    pub items: Vec<Raw>,
}

/// Repairs one history, whose items are passed to it in order, a few at a time.
pub struct HistoryRepairer {
    /// The [`Issuer::endpoint`] of each address at which OpenAI is reached.
    openai_endpoints: Vec<i64>,
    /// The ids of the threads that replay this history.
    threads: Vec<String>,
    /// An otherwise empty request, which holds the items while they are filtered.
    request: Request,
    /// A short hash of each id that a message or call has had so far.
    seen_ids: HashSet<i64>,
    /// The previous item was reasoning whose token was removed.
    follows_removed_token: bool,
}

impl HistoryRepairer {
    /// `threads` are the ids of all the threads that replay this history.
    pub fn new(config: &ResolvedConfig, threads: Vec<String>) -> Self {
        let configured_url = config.providers.get(NATIVE).map(|provider| provider.address.as_str());
        let urls = [CHATGPT_URL, OPENAI_URL].into_iter().chain(configured_url);
        let empty_body = Raw::written(|writer| writer.object(|writer| writer.field("model", "")));
        Self {
            openai_endpoints: urls.map(|url| Issuer::new(url, "").endpoint).collect(),
            threads,
            request: read_request(empty_body.reopen().root()).expect("a model is all that a request needs"),
            seen_ids: HashSet::new(),
            follows_removed_token: false,
        }
    }

    /// Forgets the items so far. Call it when the next items replace all the earlier ones, as after a compaction.
    pub fn start_over(&mut self) {
        self.seen_ids.clear();
        self.follows_removed_token = false;
    }

    /// Checks the next items of the history. For each, it returns the repair, or `None` if the item needs none.
    /// `lookup` queries the ledger, and is called only if the items have opaque values.
    pub fn repair_items(
        &mut self,
        stored_items: &[Json<'_>],
        lookup: impl FnOnce(&LedgerQuery) -> LedgerView,
    ) -> Vec<Option<ItemRepair>> {
        self.request.items =
            stored_items.iter().enumerate().map(|(position, item)| read_as_replayed(*item, position)).collect();
        let filtered = self.filter_for_chatgpt(lookup);
        let originals = std::mem::take(&mut self.request.items);

        let mut filtered_items = filtered.items.into_iter().peekable();
        let mut repairs = Vec::with_capacity(originals.len());
        for (original, stored) in originals.iter().zip(stored_items) {
            let mut replacements = Vec::new();
            while let Some(item) = filtered_items.next_if(|item| item.position == original.position) {
                replacements.push(item);
            }
            self.remove_rejected_id(original, &mut replacements);
            repairs.push(item_repair(original, *stored, replacements, &filtered.withheld_compactions));
        }
        repairs
    }

    /// Returns the items of `self.request` as they would be sent to the ChatGPT backend.
    fn filter_for_chatgpt(&self, lookup: impl FnOnce(&LedgerQuery) -> LedgerView) -> FilteredHistory {
        let keys = LedgerKeys::of(&self.request, "", std::iter::empty());
        let mut ledger = LedgerView::default();
        if !keys.query.values.is_empty() {
            let found = lookup(&LedgerQuery { values: keys.query.values.clone(), ..LedgerQuery::default() });
            ledger.facts.extend(found.facts.iter().map(|(key, facts)| (*key, self.permanent_facts(facts).into())));
        }
        let profile = Profile { dialect: Dialect::ChatGpt, ..Profile::default() };
        let destination = Destination {
            issuer: ANY_OPENAI_ISSUER,
            protocol: UpstreamProtocol::Responses,
            profile: &profile,
            is_spliced: true,
            thread: "",
            withheld: &[],
            now: Timestamp::UNIX_EPOCH,
        };
        let mut filtered = filter_history(&self.request, &keys, &ledger, &destination);
        conform(&mut filtered.items, Dialect::ChatGpt);
        filtered
    }

    /// Returns the facts about one value that justify a permanent change. Each issuer at OpenAI is replaced with
    /// [`ANY_OPENAI_ISSUER`].
    fn permanent_facts(&self, facts: &[Fact]) -> Vec<Fact> {
        let is_openai = |issuer: &Issuer| self.openai_endpoints.contains(&issuer.endpoint);
        let applies_here = |scope: &MarkScope| match scope {
            MarkScope::Everywhere => true,
            MarkScope::Thread(thread) => self.threads.contains(thread),
            MarkScope::Content(_) => false,
        };
        let mut permanent = Vec::new();
        for fact in facts {
            match fact {
                // A value that was once valid at OpenAI is kept, whatever else is known about it.
                Fact::Issued(issuer) | Fact::Accepted(issuer) if is_openai(issuer) => {
                    return vec![Fact::Issued(ANY_OPENAI_ISSUER)];
                }
                Fact::Refused(mark)
                    if is_openai(&mark.issuer) && mark.expires_at.is_none() && applies_here(&mark.scope) =>
                {
                    let mark = Mark { issuer: ANY_OPENAI_ISSUER, scope: MarkScope::Everywhere, ..mark.clone() };
                    permanent.push(Fact::Refused(mark));
                }
                Fact::Issued(_) | Fact::Written | Fact::Document(..) => permanent.push(fact.clone()),
                Fact::Refused(_) | Fact::Accepted(_) => {}
            }
        }
        permanent
    }

    /// Removes the id of a message or call if it is a duplicate, or if the item has lost its reasoning.
    ///
    /// [`filter_history`] and [`conform`] do the same within one list of items. This covers earlier items that were
    /// passed to the repairer separately.
    fn remove_rejected_id(&mut self, original: &Item, replacements: &mut [Item]) {
        if let ItemKind::Reasoning(reasoning) = &original.kind {
            let has_token = reasoning.blob.as_ref().is_some_and(|blob| token::is_canonical(&blob.decoded_bytes()));
            self.follows_removed_token = has_token && replacements.is_empty();
            return;
        }
        let has_lost_reasoning = self.follows_removed_token;
        self.follows_removed_token = false;

        // Ciphertext is valid only together with the id of its item, so that id has to stay.
        let has_ciphertext = matches!(&original.kind, ItemKind::Call(call) if call.input.contains(token::PREFIX));
        if has_ciphertext || !original.kind.is_model_output() {
            return;
        }
        let [item] = replacements else { return };
        let Some(id) = &item.id else { return };
        let id_hash = Digest::of_text(id).short();
        if has_lost_reasoning || self.seen_ids.contains(&id_hash) {
            item.id = None;
            item.edit();
        } else if self.seen_ids.len() < MAX_SEEN_IDS {
            self.seen_ids.insert(id_hash);
        }
    }
}

/// Reads a stored item as Codex would send it. Codex converts old formats itself and omits an id that has no
/// underscore, so neither counts as damage.
fn read_as_replayed(stored: Json<'_>, position: usize) -> Item {
    let item = read_item(stored, position);
    Item {
        id: item.id.filter(|id| id.contains("_")),
        source: stored.raw().map_or(item.source, ItemSource::Intact),
        ..item
    }
}

/// Returns the repair that puts `replacements` in the place of `original`, or `None` if that would change nothing.
/// `stored` is the original's JSON on disk.
fn item_repair(
    original: &Item,
    stored: Json<'_>,
    mut replacements: Vec<Item>,
    withheld_compactions: &[Item],
) -> Option<ItemRepair> {
    if replacements.is_empty() {
        replacements.push(without_blob_or_id(original));
    }
    // Old versions of Codex stored shell calls with no call id. They are valid as they are.
    let is_hosted_call = matches!(&original.kind, ItemKind::Call(call) if call.kind == ToolKind::Hosted);
    if is_hosted_call || replacements.iter().all(Item::is_intact) {
        return None;
    }
    let damage = classify_damage(original, &replacements, withheld_compactions);
    if let [item] = &mut replacements[..]
        && item.id.is_none()
    {
        item.id = stored.get("id").text().map(|id| id_that_codex_omits(&id));
    }
    let items = replacements.iter().map(|item| Raw::written(|writer| write_item(item, writer))).collect();
    Some(ItemRepair { damage, items })
}

/// Returns `id` in a form that Codex keeps on disk but leaves out of its requests. Removing the id would not work,
/// because Codex gives a new id to an item that has none.
fn id_that_codex_omits(id: &Text) -> Text {
    Text::from(id.decode().replace('_', "-"))
}

/// Returns a stand-in for an item that the filter dropped. The backend ignores reasoning that has only a summary.
fn without_blob_or_id(original: &Item) -> Item {
    let has_rejected_fields = match &original.kind {
        ItemKind::Reasoning(reasoning) => reasoning.blob.is_some() || reasoning.has_output_only_fields,
        _ => false,
    };
    let mut item = original.clone();
    if original.id.is_some() || has_rejected_fields {
        item.id = None;
        if let ItemKind::Reasoning(reasoning) = item.edit() {
            reasoning.blob = None;
        }
    }
    item
}

/// Works out what was wrong with `original` from how its `replacements` differ from it.
fn classify_damage(original: &Item, replacements: &[Item], withheld_compactions: &[Item]) -> Damage {
    let is_withheld = withheld_compactions.iter().any(|withheld| withheld.position == original.position);
    let had_opaque_part = original.kind.parts().iter().any(|part| matches!(part.content, Content::Opaque(_)));
    let has_new_part = replacements.iter().flat_map(|item| item.kind.parts()).any(|part| part.source.is_none());
    match (&original.kind, replacements) {
        (ItemKind::Reasoning(_), _) => Damage::Reasoning,
        (ItemKind::Compaction(_), [Item { kind: ItemKind::Compaction(_), .. }]) => Damage::Id,
        (ItemKind::Compaction(_), _) if is_withheld => Damage::Compaction,
        (ItemKind::Compaction(_), _) => Damage::Summary,
        _ if replacements.iter().any(has_note_for_ciphertext) => Damage::Ciphertext,
        (ItemKind::Call(old), [Item { kind: ItemKind::Call(new), .. }]) if old.marked_plain != new.marked_plain => {
            Damage::Text
        }
        _ if had_opaque_part && has_new_part => Damage::Text,
        _ => Damage::Id,
    }
}

/// Whether the filter replaced ciphertext in `item` with a note.
fn has_note_for_ciphertext(item: &Item) -> bool {
    if let ItemKind::Call(call) = &item.kind {
        return call.input.contains(notes::PART_WITHHELD);
    }
    let mut new_parts = item.kind.parts().iter().filter(|part| part.source.is_none());
    new_parts.any(|part| matches!(&part.content, Content::Text(text) if text.contains(notes::PART_WITHHELD)))
}

#[cfg(test)]
mod tests;
