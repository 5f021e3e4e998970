//! Makes stored history fit for plain Codex: the rule that clears a turn for the ChatGPT backend, applied for good.
//!
//! Since the change is for good, it rests only on what is settled. A mark that lapses changes nothing, and neither
//! does one on a value that OpenAI issued or has accepted.

use std::collections::HashSet;

use ferrodex_wire::UpstreamProtocol;
use ferrodex_wire::json::{Json, Raw, Text};
use ferrodex_wire::model::request::{Content, Item, ItemKind, Request, Source, ToolKind};
use ferrodex_wire::profile::{Dialect, Profile};
use ferrodex_wire::protocols::responses::{conform, read_item, read_request, write_item};
use jiff::Timestamp;
use serde::Serialize;

use super::ledger::{Digest, Fact, Issuer, LedgerQuery, LedgerView, Mark, Scope};
use super::{Destination, LedgerKeys, filter_history, token};
use crate::config::{CHATGPT_URL, NATIVE, OPENAI_URL, ResolvedConfig};
use crate::notes;

/// Past this many ids in one history, a repeat of a later one goes unnoticed.
const MAX_IDS: usize = 1 << 20;
/// Stands for every account at the native endpoints: who will resume the thread is not known.
const OPENAI: Issuer = Issuer { endpoint: 0, account: 0 };

/// What was wrong with an item. The serialised names are part of `ferrodex repair --json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Damage {
    /// Text was stored as ciphertext.
    Text,
    /// A message holds ciphertext that OpenAI cannot read, which gives way to a note.
    Ciphertext,
    Reasoning,
    /// A compaction is in an envelope.
    Summary,
    /// A compaction is one that OpenAI cannot read, and gives way to a note.
    Compaction,
    /// An id, or a name or a role, that the backend refuses.
    Id,
}

/// What takes the place of one item.
pub struct ItemRepair {
    pub fault: Damage,
    /// Never empty, so that every item keeps its place.
    pub items: Vec<Raw>,
}

/// Goes through one history, in order.
pub struct HistoryRepairer {
    native_endpoints: Vec<i64>,
    threads: Vec<String>,
    /// An empty request, to carry items to the rule.
    request: Request,
    ids: HashSet<i64>,
    follows_lost_token: bool,
}

impl HistoryRepairer {
    /// `threads` are the ids of all the threads that replay this history.
    pub fn new(config: &ResolvedConfig, threads: Vec<String>) -> Self {
        let configured = config.providers.get(NATIVE).map(|provider| provider.address.as_str());
        let urls = [CHATGPT_URL, OPENAI_URL].into_iter().chain(configured);
        let empty = Raw::written(|writer| writer.object(|writer| writer.field("model", "")));
        Self {
            native_endpoints: urls.map(|url| Issuer::new(url, "").endpoint).collect(),
            threads,
            request: read_request(empty.reopen().root()).expect("a model is all that a request needs"),
            ids: HashSet::new(),
            follows_lost_token: false,
        }
    }

    /// Says that the next items replace all the earlier ones, as after a compaction.
    pub fn start_over(&mut self) {
        self.ids.clear();
        self.follows_lost_token = false;
    }

    /// For each of the next items, its cure if it needs one.
    pub fn heal(
        &mut self,
        stored: &[Json<'_>],
        lookup: impl FnOnce(&LedgerQuery) -> LedgerView,
    ) -> Vec<Option<ItemRepair>> {
        self.request.items = stored.iter().enumerate().map(|(position, item)| as_replayed(*item, position)).collect();
        let survey = LedgerKeys::of(&self.request, "", [].into_iter());
        let mut knowledge = LedgerView::default();
        if !survey.query.values.is_empty() {
            let found = lookup(&LedgerQuery { values: survey.query.values.clone(), ..LedgerQuery::default() });
            knowledge.facts.extend(found.facts.iter().map(|(key, facts)| (*key, self.settled(facts).into())));
        }
        let profile = Profile { dialect: Dialect::ChatGpt, ..Profile::default() };
        let to = Destination {
            issuer: OPENAI,
            protocol: UpstreamProtocol::Responses,
            profile: &profile,
            is_spliced: true,
            thread: "",
            now: Timestamp::UNIX_EPOCH,
        };
        let mut outcome = filter_history(&self.request, &survey, &knowledge, &to);
        conform(&mut outcome.items, Dialect::ChatGpt);

        let (before, mut after) = (std::mem::take(&mut self.request.items), outcome.items.into_iter().peekable());
        let cure = |(item, stored): (&Item, &Json<'_>)| {
            let mut items: Vec<Item> =
                std::iter::from_fn(|| after.next_if(|it| it.position == item.position)).collect();
            self.mend_ids(item, &mut items);
            items.extend(items.is_empty().then(|| without_blob(item)));
            // A shell call of an old Codex has no call id, and needs none.
            let is_hosted = matches!(&item.kind, ItemKind::Call(call) if call.kind == ToolKind::Hosted);
            if is_hosted || items.iter().all(Item::is_intact) {
                return None;
            }
            let is_unread = outcome.unread.iter().any(|unread| unread.position == item.position);
            let fault = fault(item, &items, is_unread);
            if let [only] = &mut items[..] {
                only.id = only.id.take().or_else(|| stored.get("id").text().map(|id| unsent(&id)));
            }
            Some(ItemRepair {
                fault,
                items: items.iter().map(|it| Raw::written(|writer| write_item(it, writer))).collect(),
            })
        };
        before.iter().zip(stored).map(cure).collect()
    }

    /// The facts that may change a history for good, with every native issuer as [`OPENAI`].
    fn settled(&self, facts: &[Fact]) -> Vec<Fact> {
        let is_native = |issuer: &Issuer| self.native_endpoints.contains(&issuer.endpoint);
        let applies = |scope: &Scope| match scope {
            Scope::Everywhere => true,
            Scope::Thread(thread) => self.threads.contains(thread),
            Scope::Content(_) => false,
        };
        if facts.iter().any(|fact| matches!(fact, Fact::Issued(by) | Fact::Accepted(by) if is_native(by))) {
            return vec![Fact::Issued(OPENAI)];
        }
        let settle = |fact: &Fact| match fact {
            Fact::Refused(mark) if is_native(&mark.issuer) && mark.expires_at.is_none() && applies(&mark.scope) => {
                Some(Fact::Refused(Mark { issuer: OPENAI, scope: Scope::Everywhere, ..mark.clone() }))
            }
            Fact::Issued(_) | Fact::Written => Some(fact.clone()),
            Fact::Refused(_) | Fact::Accepted(_) => None,
        };
        facts.iter().filter_map(settle).collect()
    }

    /// What [`cleared`] and [`conform`] do between neighbours, for neighbours that come in separate calls.
    fn mend_ids(&mut self, item: &Item, items: &mut [Item]) {
        if let ItemKind::Reasoning(reasoning) = &item.kind {
            let is_token = reasoning.blob.as_ref().is_some_and(|blob| token::is_canonical(&blob.decoded_bytes()));
            self.follows_lost_token = is_token && items.is_empty();
            return;
        }
        // Ciphertext is bound to its item's id.
        let is_bound = matches!(&item.kind, ItemKind::Call(call) if call.input.contains(token::START));
        let is_orphan = std::mem::take(&mut self.follows_lost_token);
        let ([item], true) = (items, item.kind.is_models() && !is_bound) else { return };
        let Some(id) = item.id.as_ref().map(|id| Digest::of_text(id).short()) else { return };
        if is_orphan || self.ids.contains(&id) {
            item.id = None;
            item.edit();
        } else if self.ids.len() < MAX_IDS {
            self.ids.insert(id);
        }
    }
}

/// The item as Codex sends it. Codex reads older shapes than it sends, so a shape alone is no fault.
fn as_replayed(stored: Json<'_>, position: usize) -> Item {
    let item = read_item(stored, position);
    Item { id: item.id.filter(|id| id.contains("_")), source: stored.raw().map_or(item.source, Source::Intact), ..item }
}

/// An id that Codex keeps but leaves out of requests. For a missing one it would invent another.
fn unsent(id: &Text) -> Text {
    Text::from(id.decode().replace('_', "-"))
}

/// Reasoning that does not go, in the form that the backend ignores: its summary, and no id.
fn without_blob(item: &Item) -> Item {
    let mut item = item.clone();
    let is_refused = matches!(&item.kind, ItemKind::Reasoning(it) if it.blob.is_some() || it.has_output_members);
    if (item.id.take().is_some() || is_refused)
        && let ItemKind::Reasoning(reasoning) = item.edit()
    {
        reasoning.blob = None;
    }
    item
}

fn fault(before: &Item, after: &[Item], is_unread: bool) -> Damage {
    let parts = || after.iter().flat_map(|item| item.kind.parts());
    let texts = parts().filter(|part| part.source.is_none()).filter_map(|part| match &part.content {
        Content::Text(text) => Some(text),
        _ => None,
    });
    let inputs = after.iter().filter_map(|item| match &item.kind {
        ItemKind::Call(call) => Some(&call.input),
        _ => None,
    });
    let is_sealed = |content: &Content| matches!(content, Content::Opaque(_));
    match (&before.kind, after) {
        (ItemKind::Reasoning(_), _) => Damage::Reasoning,
        (ItemKind::Compaction(_), [Item { kind: ItemKind::Compaction(_), .. }]) => Damage::Id,
        (ItemKind::Compaction(_), _) if is_unread => Damage::Compaction,
        (ItemKind::Compaction(_), _) => Damage::Summary,
        _ if texts.chain(inputs).any(|text| text.contains(notes::PART_WITHHELD)) => Damage::Ciphertext,
        (ItemKind::Call(old), [Item { kind: ItemKind::Call(new), .. }]) if old.marked_plain != new.marked_plain => {
            Damage::Text
        }
        (kind, _) if kind.parts().iter().any(|it| is_sealed(&it.content)) && parts().any(|it| it.source.is_none()) => {
            Damage::Text
        }
        _ => Damage::Id,
    }
}

#[cfg(test)]
mod tests;
