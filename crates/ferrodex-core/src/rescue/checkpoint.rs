//! The fingerprints of the last request that a target accepted from a thread. What differs from it is the first suspect.
//!
//! Every turn makes one, so the hash is a fast one. A collision only makes a new item look like an old one.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ferrodex_wire::json::Text;
use ferrodex_wire::model::request::{Content, Item, ItemKind, MediaLocation, Request, Role};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// Of a longer history, only the last items are kept. The earlier ones count as old.
const MAX_ITEMS: usize = 4096;
/// The fields that differ from one request to the next, or from one transport to the other.
const VARYING_FIELDS: [&str; 13] = [
    "contents",
    "systemInstruction",
    "system_instruction",
    "input",
    "messages",
    "system",
    "instructions",
    "type",
    "stream",
    "generate",
    "previous_response_id",
    "client_metadata",
    "metadata",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    settings: u32,
    tools: u32,
    /// How many items come before those in `items`.
    skipped: usize,
    items: Vec<u32>,
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    settings: u32,
    tools: u32,
    skipped: usize,
    /// Four bytes for each item, in base64.
    items: String,
}

/// How a request differs from a checkpoint.
pub(crate) struct Difference {
    /// For each item, whether it is new.
    pub(crate) is_new: Vec<bool>,
    /// The target has accepted a request of this thread before.
    pub(super) has_checkpoint: bool,
    pub(super) has_new_settings: bool,
    pub(super) has_new_tools: bool,
}

impl Checkpoint {
    pub(crate) fn of(request: &Request) -> Self {
        let mut settings = 0_u64;
        let mut tools = 0;
        for (name, value) in &request.fields {
            let name = name.decode();
            if name == "tools" {
                tools = XxHash3_64::oneshot(value.as_bytes());
            } else if !VARYING_FIELDS.contains(&&*name) {
                // A sum does not depend on the order of the fields.
                settings = settings.wrapping_add(mix(XxHash3_64::oneshot(name.as_bytes()), value.as_bytes()));
            }
        }
        Self {
            settings: settings as u32,
            tools: tools as u32,
            skipped: 0,
            items: request.items.iter().map(fingerprint).collect(),
        }
    }

    /// Identifies the whole request.
    pub(crate) fn id(&self) -> u64 {
        let words = self.items.iter().chain([&self.settings, &self.tools]);
        XxHash3_64::oneshot(&words.flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    /// Identifies the first `count` items. Returns `None` if there are fewer.
    pub(crate) fn id_of_first(&self, count: usize) -> Option<u32> {
        let bytes: Vec<u8> = self.items.get(..count)?.iter().flat_map(|item| item.to_le_bytes()).collect();
        Some(XxHash3_64::oneshot(&bytes) as u32)
    }

    /// The position of the first item that `accepted` is known to have had otherwise.
    pub(crate) fn first_changed_item(&self, accepted: &Self) -> Option<usize> {
        let compared = self.items.iter().skip(accepted.skipped);
        Some(accepted.skipped + compared.zip(&accepted.items).position(|(item, earlier)| item != earlier)?)
    }

    pub(crate) fn to_document(&self) -> String {
        let skipped = self.items.len().saturating_sub(MAX_ITEMS);
        let bytes: Vec<u8> = self.items[skipped..].iter().flat_map(|item| item.to_le_bytes()).collect();
        let items = STANDARD_NO_PAD.encode(bytes);
        serde_json::to_string(&StoredCheckpoint { settings: self.settings, tools: self.tools, skipped, items })
            .unwrap_or_default()
    }

    pub(crate) fn from_document(document: &str) -> Option<Self> {
        let StoredCheckpoint { settings, tools, skipped, items } = serde_json::from_str(document).ok()?;
        let bytes = STANDARD_NO_PAD.decode(items).ok()?;
        let items = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Some(Self { settings, tools, skipped, items })
    }

    /// How `items`, whose checkpoint this is, differ from those that were `accepted`.
    ///
    /// If nothing of this conversation has been accepted, the model's last response and what follows it count as new.
    pub(crate) fn difference_from(&self, accepted: Option<&Self>, items: &[Item]) -> Difference {
        let shares_conversation =
            |is_new: &Vec<bool>| items.iter().zip(is_new).any(|(item, is_new)| !is_new && !is_instruction(item));
        let is_new = accepted.map(|accepted| self.new_items(accepted)).filter(shares_conversation);
        let is_new = is_new.unwrap_or_else(|| latest_items(items));
        let declares_tools = |item: &Item| match &item.kind {
            ItemKind::Output(output) => !output.tools.is_empty(),
            kind => matches!(kind, ItemKind::Tools(_)),
        };
        let has_found_tools = items.iter().zip(&is_new).any(|(item, is_new)| *is_new && declares_tools(item));
        Difference {
            has_checkpoint: accepted.is_some(),
            has_new_settings: accepted.is_none_or(|accepted| accepted.settings != self.settings),
            has_new_tools: has_found_tools || accepted.is_none_or(|accepted| accepted.tools != self.tools),
            is_new,
        }
    }

    /// An item is old if the accepted request had it in the same place, or in a place where this one has another.
    fn new_items(&self, accepted: &Self) -> Vec<bool> {
        let skipped = if accepted.skipped < self.items.len() { accepted.skipped } else { 0 };
        let compared = &self.items[skipped..];
        let elsewhere = accepted.items.iter().enumerate().filter(|(index, item)| compared.get(*index) != Some(item));
        let moved: HashSet<u32> = elsewhere.map(|(_, item)| *item).collect();
        let is_new = |(index, item): (usize, &u32)| accepted.items.get(index) != Some(item) && !moved.contains(item);
        std::iter::repeat_n(false, skipped).chain(compared.iter().enumerate().map(is_new)).collect()
    }
}

pub(crate) fn is_instruction(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Message { role: Role::System | Role::Developer, .. } | ItemKind::Tools(_))
}

/// Marks the model's last response and what follows it, but for the instructions at the start of the history.
fn latest_items(items: &[Item]) -> Vec<bool> {
    let is_response = |item: &Item| item.kind.is_model_output() || matches!(item.kind, ItemKind::Reasoning(_));
    let start = match items.iter().rposition(is_response) {
        Some(last) => items[..last].iter().rposition(|item| !is_response(item)).map_or(0, |before| before + 1),
        None => items.iter().take_while(|item| is_instruction(item)).count(),
    };
    (0..items.len()).map(|position| position >= start).collect()
}

/// Hashes what an item says, and not how it is written, because clients move their cache markers from turn to turn.
fn fingerprint(item: &Item) -> u32 {
    let of_text = |seed: u64, text: &Text| mix(seed, text.escaped());
    let mut hash = match &item.kind {
        ItemKind::Message { role, .. } => *role as u64,
        ItemKind::Call(call) => of_text(of_text(0, &call.call_id), &call.input),
        ItemKind::Output(output) => of_text(1, &output.call_id),
        ItemKind::Reasoning(reasoning) => reasoning.summary.iter().chain(&reasoning.blob).fold(0, of_text),
        ItemKind::Compaction(blob) => of_text(0, blob),
        ItemKind::Tools(tools) => tools.iter().map(|tool| &tool.name.name).fold(0, of_text),
        ItemKind::Effort(effort) => mix(0, effort.as_bytes()),
        ItemKind::Other { kind, readable } => readable.iter().chain(&item.id).fold(mix(0, kind.as_bytes()), of_text),
        ItemKind::AgentMessage(_) | ItemKind::CompactionTrigger | ItemKind::Signature(_) => u64::MAX,
    };
    for part in item.kind.parts() {
        hash = match &part.content {
            Content::Text(text) | Content::Opaque(text) => of_text(hash, text),
            Content::Media(media) => match &media.location {
                MediaLocation::Inline { base64: data, .. } | MediaLocation::Remote(data) => of_text(hash, data),
                MediaLocation::Invalid => mix(hash, &[]),
            },
            Content::Other(kind) => mix(hash, kind.as_bytes()),
        };
    }
    hash as u32
}

/// Combines a hash with that of `bytes`. A seeded hash would have to derive a new secret for each long text.
pub(crate) fn mix(hash: u64, bytes: &[u8]) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ XxHash3_64::oneshot(bytes)
}
