//! Keeps what a model was given of a search, and gives it the same again whenever a client replays that search.

use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Call, Item, ItemKind, Output, Part, ToolKind, ToolName};
use ferrodex_wire::model::search::SEARCH_TOOL;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::custody::ledger::{DocumentKind, LedgerEntry, LedgerView};
use crate::custody::{FilteredHistory, key_of_id, sealed};
use crate::notes::OWN_PART;

const NO_LONGER_STORED: &str = "[The results of this search are no longer stored. Search again if you need them.]";

/// This is a stored format. It is sealed under the id of the search.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredSearch {
    pub(crate) arguments: String,
    pub(crate) output: String,
    pub(crate) is_error: bool,
    /// The model made another call in the same response. Providers check their signatures against that grouping.
    pub(crate) has_next_call: bool,
}

impl StoredSearch {
    pub(crate) fn to_entry(&self, id: &Text) -> Option<LedgerEntry> {
        let sealed = sealed::seal(&serde_json::to_string(self).ok()?, &id.decoded_bytes())?;
        Some(LedgerEntry::document(key_of_id(id), DocumentKind::Search, sealed))
    }

    fn load(id: &Text, ledger: &LedgerView) -> Option<Self> {
        let sealed = ledger.document(&key_of_id(id), DocumentKind::Search)?;
        serde_json::from_str(&sealed::open(sealed, &id.decoded_bytes())?).ok()
    }

    fn missing(item: &Item) -> Self {
        let query = match &item.kind {
            ItemKind::Other { readable: Some(query), .. } => query.to_string(),
            _ => String::new(),
        };
        let arguments = json!({"query": query}).to_string();
        Self { arguments, output: NO_LONGER_STORED.to_owned(), is_error: false, has_next_call: false }
    }

    fn into_items(self, id: &Text, position: usize) -> (Item, Item) {
        let kind = ToolKind::Function;
        let tool = ToolName::plain(SEARCH_TOOL.into());
        let call = Call { call_id: id.clone(), kind, tool, input: self.arguments.into(), marked_plain: false };
        let parts = vec![Part::text(self.output, OWN_PART)];
        let output = Output { call_id: id.clone(), kind, parts, is_error: self.is_error, tools: Vec::new() };
        (Item::made(ItemKind::Call(call), position), Item::made(ItemKind::Output(output), position))
    }
}

/// Replaces each search that ferrodex ran with a call and its output.
pub(crate) fn restore(ledger: &LedgerView, filtered: &mut FilteredHistory) {
    if !filtered.items.iter().any(|item| item.own_search_id().is_some()) {
        return;
    }
    // The outputs of one response come after all of its calls.
    let mut outputs = Vec::new();
    for item in std::mem::take(&mut filtered.items) {
        let Some(id) = item.own_search_id() else {
            if !matches!(item.kind, ItemKind::Call(_) | ItemKind::Signature(_)) {
                filtered.items.append(&mut outputs);
            }
            filtered.items.push(item);
            continue;
        };
        let search = StoredSearch::load(id, ledger).unwrap_or_else(|| {
            filtered.losses.add("search results no longer stored");
            StoredSearch::missing(&item)
        });
        let has_next_call = search.has_next_call;
        let (call, output) = search.into_items(id, item.position);
        filtered.items.push(call);
        outputs.push(output);
        if !has_next_call {
            filtered.items.append(&mut outputs);
        }
    }
    filtered.items.append(&mut outputs);
}
